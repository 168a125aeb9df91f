//! Fetches a deploy's parts, and compiles it.

use std::{
    collections::HashMap,
    fs,
    sync::{Arc, Weak},
};

use anyhow::{Context, Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tindra_cluster::ControlClient;
use tindra_daemon::{blocking, disk::NoRoom};
use tindra_protocol::{Digest, Variables, fleet, manifest::Manifest};
use tokio::sync::Semaphore;

use super::{
    Proxy, Recipe,
    objects::{MAX_OBJECT_BYTES, Objects},
    store::Store,
};

/// Of one deploy's files, at once.
const MAX_DOWNLOADS: usize = 8;
/// Large manifests being read or compiled at once, which leaves the other cores to requests. Small ones
/// do not wait for them.
const MAX_COMPILING: usize = 2;
const LARGE_MANIFEST_BYTES: usize = 64 << 10;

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

impl BuildError {
    pub(super) fn is_lack_of_room(&self) -> bool {
        matches!(self, Self::Missing(error) if error.is::<NoRoom>())
    }
}

/// A compiled deploy, which all of its hosts share.
pub(crate) struct Built<D> {
    /// `None` if it is closed.
    pub(crate) deploy: Option<D>,
    pub(super) manifest_bytes: usize,
}

type ByRecipe<D> = HashMap<Arc<Recipe>, Weak<Built<D>>>;

pub(super) struct Builder<P: Proxy> {
    pub(super) proxy: P,
    pub(super) objects: Arc<Objects>,
    pub(super) store: Arc<Store>,
    client: ControlClient,
    compiling: Semaphore,
    /// Those that are in use.
    built: Mutex<ByRecipe<P::Deploy>>,
}

impl<P: Proxy> Builder<P> {
    pub(super) fn new(
        proxy: P,
        client: ControlClient,
        objects: Objects,
        store: Arc<Store>,
    ) -> Self {
        let (objects, compiling) = (Arc::new(objects), Semaphore::new(MAX_COMPILING));
        Self { proxy, objects, store, client, compiling, built: Mutex::default() }
    }

    /// Runs `work` on a thread that may block.
    pub(super) async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        blocking(move || work(&store)).await
    }

    pub(super) async fn fetch_image(&self, image: Digest) -> Result<()> {
        let from = format!("{}{image}", fleet::IMAGES_PATH);
        self.objects.fetch(&self.client, &from, image, MAX_OBJECT_BYTES).await
    }

    /// From what is on the disk, unless it is in use already.
    pub(super) async fn build(
        self: &Arc<Self>,
        recipe: &Arc<Recipe>,
        variables: Variables,
    ) -> Result<Arc<Built<P::Deploy>>, BuildError> {
        if let Some(built) = self.built.lock().get(recipe).and_then(Weak::upgrade) {
            return Ok(built);
        }
        let new = Arc::new(match recipe.closed && recipe.skew_until.is_none() {
            true => Built { deploy: None, manifest_bytes: 0 },
            false => self.compile(recipe.clone(), variables).await?,
        });
        let mut built = self.built.lock();
        if built.len() == built.capacity() {
            built.retain(|_, built| built.strong_count() > 0);
        }
        let known = built.entry(recipe.clone()).or_default();
        Ok(known.upgrade().unwrap_or_else(|| {
            *known = Arc::downgrade(&new);
            new
        }))
    }

    /// For the caller alone.
    pub(super) async fn compile(
        self: &Arc<Self>,
        recipe: Arc<Recipe>,
        variables: Variables,
    ) -> Result<Built<P::Deploy>, BuildError> {
        let (builder, digest) = (self.clone(), recipe.manifest);
        self.with_manifest(digest, move |manifest, manifest_bytes| {
            let deploy = builder.proxy.compile(&recipe, manifest, variables);
            Ok(Built { deploy: Some(deploy.map_err(BuildError::Unusable)?), manifest_bytes })
        })
        .await
    }

    /// Fetches whatever of the deploy is not on the disk. It fetches nothing that would not fit.
    pub(super) async fn gather(&self, recipe: &Recipe) -> Result<(), BuildError> {
        let (site, digest) = (recipe.site_id.clone(), recipe.manifest);
        self.fetch_manifest(recipe).await?;
        let (store, objects) = (self.store.clone(), self.objects.clone());
        let missing = self.with_manifest(digest, move |manifest, _| {
            let mut parts: HashMap<_, _> = parts(&manifest).collect();
            store.claim(&site, &parts.keys().copied().chain([digest]).collect::<Vec<_>>())?;
            parts.retain(|&digest, _| !objects.has(digest));
            Ok(parts)
        });
        let missing = missing.await?;
        if !missing.is_empty() {
            self.objects.require_room(missing.values().flatten().sum())?;
        }
        let fetch = async |(digest, size): (Digest, Option<u64>)| {
            let from = fleet::object_path(&recipe.site_id, digest);
            self.objects.fetch(&self.client, &from, digest, size.unwrap_or(MAX_OBJECT_BYTES)).await
        };
        Ok(stream::iter(missing).map(fetch).buffer_unordered(MAX_DOWNLOADS).try_collect().await?)
    }

    pub(super) async fn fetch_manifest(&self, recipe: &Recipe) -> Result<()> {
        let from = fleet::manifest_path(&recipe.site_id, recipe.deploy, recipe.manifest);
        self.objects.fetch(&self.client, &from, recipe.manifest, MAX_OBJECT_BYTES).await
    }

    /// Runs `work` on a thread that may block. It gets the manifest, and the length of its JSON.
    pub(super) async fn with_manifest<T: Send + 'static>(
        &self,
        digest: Digest,
        work: impl FnOnce(Manifest, usize) -> Result<T, BuildError> + Send + 'static,
    ) -> Result<T, BuildError> {
        let path = self.objects.path(digest);
        let is_large = fs::metadata(&path).is_ok_and(|it| it.len() > LARGE_MANIFEST_BYTES as u64);
        let _turn = if is_large { Some(self.compiling.acquire().await) } else { None };
        let read = move || {
            let json = fs::read(&path).context("cannot read its manifest")?;
            if Digest::of(&json) != digest {
                fs::remove_file(&path).context("cannot remove its damaged manifest")?;
                return Err(anyhow!("the copy of its manifest was damaged").into());
            }
            let manifest = serde_json::from_slice(&json).context("cannot read its manifest");
            work(manifest.map_err(BuildError::Unusable)?, json.len())
        };
        blocking(move || Ok(read())).await?
    }
}

/// Each object that `manifest` names, with its size if it is a file.
pub(super) fn parts(manifest: &Manifest) -> impl Iterator<Item = (Digest, Option<u64>)> {
    let files = manifest.files.values().map(|file| (file.digest, Some(file.size)));
    manifest.images().map(|image| (image, None)).chain(files)
}
