//! Many different deploys from one build, since bundling each would take too long.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tindra_protocol::Digest;

use super::tools;
use crate::cluster::{Cluster, Role};

/// A deploy with one function image.
pub(super) struct Build {
    pub(super) manifest: Value,
    pub(super) image: Vec<u8>,
}

/// Where the control plane keeps all that is a site's, under the site's ID.
pub(super) fn sites_dir(cluster: &Cluster) -> PathBuf {
    cluster.data_dir(Role::Control).join("objects/sites")
}

pub(super) fn site_id(cluster: &Cluster, site: &str) -> Result<String> {
    let site = cluster.admin().call("GET", &format!("/v1/sites/{site}"), &Value::Null)?;
    Ok(site["id"].as_str().context("the site has no ID")?.into())
}

impl Build {
    /// The only deploy of `site`.
    pub(super) fn of(cluster: &Cluster, site: &str) -> Result<Self> {
        let dir = sites_dir(cluster).join(site_id(cluster, site)?);
        let file = tools::files_under(&dir.join("deploys"))?.pop().context("there is no deploy")?;
        let manifest: Value = serde_json::from_slice(&fs::read(dir.join("deploys").join(file))?)?;
        let image = manifest["image"].as_str().context("the deploy has no function")?;
        Ok(Self { image: fs::read(dir.join("blobs").join(image))?, manifest })
    }

    /// The same function in an image of its own, which has `number` in a block after its end.
    pub(super) fn copy(&self, number: usize) -> Self {
        self.with_image([&self.image, format!("{number:4096}").as_bytes()].concat())
    }

    pub(super) fn with_image(&self, image: Vec<u8>) -> Self {
        let mut manifest = self.manifest.clone();
        manifest["image"] = json!(Digest::of(&image));
        Self { manifest, image }
    }
}
