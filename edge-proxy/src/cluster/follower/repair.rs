//! Fetches again the objects that go missing while they are served: by hand, or because the edge found one
//! corrupt and removed it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use tindra_cluster::Backoff;
use tindra_daemon::blocking;
use tindra_protocol::{
    Digest,
    fleet::{self, View},
};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use super::{Progress, Proxy, builder::Builder, objects::MAX_DOWNLOADS};

/// A look costs one `stat`, unless the folder has changed.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(10);

pub(super) async fn run<P: Proxy>(
    builder: Arc<Builder<P>>,
    views: watch::Receiver<Arc<View>>,
    progress: watch::Receiver<Progress<P::Deploy>>,
) {
    let mut backoff = Backoff::new("replace a lost file", MAX_BACKOFF);
    // What one look finds is fetched as a batch. Later looks do not wait for it, as an image takes long.
    let mut batches = JoinSet::<(HashSet<Digest>, Result<()>)>::new();
    let mut fetching = HashSet::<Digest>::new();
    let mut looked_at = None;
    loop {
        sleep(LOOK_INTERVAL).await;
        while let Some(Ok((batch, result))) = batches.try_join_next() {
            fetching = &fetching - &batch;
            looked_at = None;
            match result {
                Ok(()) => backoff.succeeded(),
                Err(error) => sleep(backoff.failed(error)).await,
            }
        }
        let (view, changed_at) = (views.borrow().clone(), builder.objects.changed_at());
        // Until a view is applied, what is missing may be on its way.
        let applied = progress.borrow().applied == view.version;
        if !applied || looked_at.is_some_and(|at| Some(at) == changed_at) {
            continue;
        }
        let searcher = builder.clone();
        let mut lost = match blocking(move || lost(&searcher, &view)).await {
            Ok(lost) => lost,
            Err(error) => {
                sleep(backoff.failed(error)).await;
                continue;
            }
        };
        // The file system's clock is coarse, so a change just after the last could have the same time.
        looked_at = changed_at.filter(|at| !at.elapsed().is_ok_and(|age| age < LOOK_INTERVAL));
        lost.retain(|&digest, _| fetching.insert(digest));
        if !lost.is_empty() {
            let (builder, batch) = (builder.clone(), lost.keys().copied().collect::<HashSet<_>>());
            batches.spawn(async move { (batch, fetch_all(&builder, lost).await) });
        }
    }
}

/// One object that cannot be had does not hold up the others.
async fn fetch_all<P: Proxy>(builder: &Builder<P>, lost: HashMap<Digest, String>) -> Result<()> {
    let fetch = async |(digest, from): (Digest, String)| {
        builder.fetch(&from, digest).await?;
        tracing::info!("Fetched {} again, which was lost or corrupt", digest.short());
        Ok(())
    };
    let fetched = stream::iter(lost).map(fetch).buffer_unordered(MAX_DOWNLOADS);
    fetched.fold(Ok(()), async |all: Result<()>, one| all.and(one)).await
}

/// Each, with where the control plane has it.
fn lost<P: Proxy>(builder: &Builder<P>, view: &View) -> Result<HashMap<Digest, String>> {
    let (here, mut lost) = (builder.objects.list()?, HashMap::new());
    let mut need = |digest: Digest, from: &dyn Fn() -> String| {
        if !here.contains(&digest) {
            lost.insert(digest, from());
        }
    };
    for image in view.nodes.iter().flat_map(|node| node.release.images()) {
        need(image, &|| format!("{}{image}", fleet::IMAGES_PATH));
    }
    for site in &view.sites {
        for deploy in &site.deploys {
            let Some(parts) = builder.parts.lock().get(&deploy.manifest).cloned() else { continue };
            need(deploy.manifest, &|| site.manifest_path(deploy));
            parts.iter().for_each(|part| need(*part, &|| site.object_path(part)));
        }
    }
    Ok(lost)
}
