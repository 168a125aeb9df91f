//! What a follower needs of the edge that it keeps up to date.

use anyhow::Result;
use tindra_protocol::{
    Variables,
    fleet::{EdgeReport, NodeView, View},
    manifest::Manifest,
};

use super::recipe::Recipe;

pub(crate) trait Proxy: Send + Sync + 'static {
    type Deploy: Clone + Send + Sync + 'static;

    /// `nodes` are those of `view` that can be sent requests.
    fn set_nodes(&self, view: &View, nodes: Vec<&NodeView>);
    /// Called once every object that `manifest` names is in the folder. It may block.
    fn compile(
        &self,
        recipe: &Recipe,
        manifest: Manifest,
        variables: Variables,
    ) -> Result<Self::Deploy>;
    /// All but how far it has got with the view.
    fn report(&self) -> EdgeReport;
}
