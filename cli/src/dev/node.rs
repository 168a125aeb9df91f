//! The one compute node of `tindra dev`, as its edge knows it.

use std::path::PathBuf;

use anyhow::Result;
use tindra_edge::{ComputeNode, Edge};
use tindra_net::Endpoint;
use tindra_protocol::{Release, manifest::Manifest};

pub(super) struct DevNode {
    pub(super) edge: Edge,
    pub(super) endpoint: Endpoint,
    pub(super) release: Release,
    /// The Node that the flags name.
    pub(super) configured_node: Option<PathBuf>,
    pub(super) deno: PathBuf,
    pub(super) init: PathBuf,
    pub(super) objects: PathBuf,
}

impl DevNode {
    /// Tells the edge of the node, with Node if `manifest` is the first to need it. Blocks.
    pub(super) fn equip_for(&mut self, manifest: &Manifest) -> Result<()> {
        self.equip(manifest.needs_node())
    }

    /// The same for the image service, which is set up when it is first asked for. Blocks.
    pub(super) fn equip_for_images(&mut self) -> Result<()> {
        if self.release.transformer.is_none() {
            self.release.transformer =
                Some(tindra_images::transformer_image(&self.deno, &self.objects)?);
        }
        self.equip(true)
    }

    fn equip(&mut self, needs_node: bool) -> Result<()> {
        if self.release.node.is_none() && needs_node {
            let configured = self.configured_node.as_deref();
            self.release.node =
                Some(tindra_images::node_image(configured, &self.init, &self.objects)?);
        }
        let (endpoint, release) = (self.endpoint.clone(), self.release);
        self.edge.set_nodes(vec![ComputeNode { id: "dev".into(), endpoint, weight: 1, release }]);
        Ok(())
    }
}
