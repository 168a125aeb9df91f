//! Fetches a deploy's parts, and compiles it.

use std::{collections::HashMap, fs, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tindra_cluster::ControlClient;
use tindra_daemon::blocking;
use tindra_protocol::{
    Digest, Variables,
    fleet::{self, DeployView, SiteView},
    manifest::Manifest,
};
use tokio::sync::Semaphore;

use super::{
    Proxy, Recipe,
    objects::{MAX_DOWNLOADS, MAX_OBJECT_BYTES, Objects},
};

/// Deploys being read or compiled at once, which leaves the other cores to requests.
const MAX_COMPILING: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BuildError {
    /// A part could not be had, and may be later.
    #[error("{0:#}")]
    Missing(anyhow::Error),
    /// The edge cannot serve this deploy as it is.
    #[error("{0:#}")]
    Unusable(anyhow::Error),
}

impl From<anyhow::Error> for BuildError {
    fn from(error: anyhow::Error) -> Self {
        Self::Missing(error)
    }
}

pub(super) struct Builder<P> {
    pub(super) proxy: Arc<P>,
    pub(super) objects: Arc<Objects>,
    pub(super) variables: Mutex<HashMap<Digest, Variables>>,
    /// The objects that each manifest names, from when it is first read.
    pub(super) parts: Mutex<HashMap<Digest, Arc<[Digest]>>>,
    client: ControlClient,
    compiling: Semaphore,
}

impl<P: Proxy> Builder<P> {
    pub(super) fn new(proxy: P, client: ControlClient, objects: Objects) -> Self {
        let (proxy, objects) = (Arc::new(proxy), Arc::new(objects));
        Self {
            proxy,
            objects,
            client,
            variables: Mutex::default(),
            parts: Mutex::default(),
            compiling: Semaphore::new(MAX_COMPILING),
        }
    }

    pub(super) async fn fetch_image(&self, image: Digest) -> Result<()> {
        self.fetch(&format!("{}{image}", fleet::IMAGES_PATH), image).await
    }

    /// An object whose size is not known.
    pub(super) async fn fetch(&self, from: &str, digest: Digest) -> Result<()> {
        self.objects.fetch(&self.client, from, digest, MAX_OBJECT_BYTES).await
    }

    /// Fetches what is missing from `source`, or with `None` makes do with what is on the disk. A closed
    /// deploy gives nothing.
    pub(super) async fn build(
        &self,
        recipe: &Arc<Recipe>,
        source: Option<(&SiteView, &DeployView)>,
    ) -> Result<Option<P::Deploy>, BuildError> {
        let manifest = self.gather(recipe, source).await?;
        if recipe.closed && recipe.skew_until.is_none() {
            return Ok(None);
        }
        let variables = self.variables_of(recipe, source.is_some()).await?;
        self.compile(recipe.clone(), manifest, variables).await.map(Some)
    }

    pub(super) async fn compile(
        &self,
        recipe: Arc<Recipe>,
        manifest: Manifest,
        variables: Variables,
    ) -> Result<P::Deploy, BuildError> {
        let proxy = self.proxy.clone();
        let _turn = self.compiling.acquire().await;
        let deploy = blocking(move || proxy.compile(&recipe, manifest, variables));
        deploy.await.map_err(BuildError::Unusable)
    }

    pub(super) async fn variables_of(&self, recipe: &Recipe, may_fetch: bool) -> Result<Variables> {
        if let Some(known) = self.variables.lock().get(&recipe.variables) {
            return Ok(known.clone());
        }
        ensure!(may_fetch, "its variables are gone");
        let path = format!("{}{}", fleet::VARIABLES_PATH, recipe.variables);
        let variables: Variables = self.client.get(&path).await.context("its variables")?;
        self.variables.lock().insert(recipe.variables, variables.clone());
        Ok(variables)
    }

    /// Its manifest, once all that it names is here.
    pub(super) async fn gather(
        &self,
        recipe: &Recipe,
        source: Option<(&SiteView, &DeployView)>,
    ) -> Result<Manifest, BuildError> {
        if let Some((site, deploy)) = source {
            self.fetch(&site.manifest_path(deploy), recipe.manifest).await?;
        }
        let (manifest, missing) = {
            let _turn = self.compiling.acquire().await;
            let (objects, digest) = (self.objects.clone(), recipe.manifest);
            blocking(move || Ok(read_manifest(&objects, digest))).await??
        };
        self.parts.lock().insert(recipe.manifest, parts(&manifest).map(|(part, _)| part).collect());
        // A file that is gone fails alone, until it is fetched again.
        let Some((site, _)) = source else { return Ok(manifest) };

        let fetch = async |(digest, limit)| {
            self.objects.fetch(&self.client, &site.object_path(&digest), digest, limit).await
        };
        stream::iter(missing)
            .map(fetch)
            .buffer_unordered(MAX_DOWNLOADS)
            .try_collect::<()>()
            .await?;
        Ok(manifest)
    }
}

/// Each object that `manifest` names, and how long it may be.
fn parts(manifest: &Manifest) -> impl Iterator<Item = (Digest, u64)> {
    let files = manifest.files.values().map(|file| (file.digest, file.size));
    manifest.images().map(|image| (image, MAX_OBJECT_BYTES)).chain(files)
}

/// With those of its parts that are not here. A damaged copy is removed, so that it is fetched again.
fn read_manifest(
    objects: &Objects,
    digest: Digest,
) -> Result<(Manifest, HashMap<Digest, u64>), BuildError> {
    let json = fs::read(objects.path(digest)).context("cannot read its manifest")?;
    if Digest::of(&json) != digest {
        fs::remove_file(objects.path(digest)).context("cannot remove its damaged manifest")?;
        return Err(anyhow!("the copy of its manifest was damaged").into());
    }
    let manifest = serde_json::from_slice(&json).context("cannot read its manifest");
    let manifest = manifest.map_err(BuildError::Unusable)?;
    let missing = parts(&manifest).filter(|&(digest, _)| !objects.has(digest)).collect();
    Ok((manifest, missing))
}
