//! Removes the objects that no deploy or node needs. It looks only at sites that have changed.

use std::{collections::HashSet, sync::Arc};

use anyhow::Result;
use tindra_protocol::{Digest, fleet::View};
use tokio::{sync::watch, time::sleep};

use super::{
    Following, Proxy,
    builder::{BuildError, Builder, parts},
    mirror::{Progress, images},
    uses::RELEASES,
};

pub(super) async fn run<P: Proxy>(
    builder: Arc<Builder<P>>,
    settings: Following,
    views: watch::Receiver<Arc<View>>,
    mut progress: watch::Receiver<Progress>,
) {
    // Until then, a site that has not come yet may need what is here.
    _ = progress.wait_for(|progress| progress.applied > 0).await;
    loop {
        sleep(settings.sweep_interval).await;
        let images = images(&views.borrow()).chain(settings.keep.clone()).collect();
        if let Err(error) = sweep(&builder, images).await {
            tracing::warn!("cannot remove unused files: {error:#}");
        }
    }
}

async fn sweep<P: Proxy>(builder: &Builder<P>, images: HashSet<Digest>) -> Result<()> {
    keep(builder, RELEASES.into(), None, images).await?;
    for site in builder.with_store(|store| store.unswept_sites()).await? {
        if let Err(error) = sweep_site(builder, site.clone()).await {
            tracing::warn!(site_id = site, "cannot find a site's unused files: {error:#}");
        }
    }
    let objects = builder.objects.clone();
    builder
        .with_store(move |store| store.take_out_garbage(|digest| Ok(objects.remove(digest)?)))
        .await
}

async fn sweep_site<P: Proxy>(builder: &Builder<P>, id: String) -> Result<()> {
    let Some(stored) = builder.with_store(move |store| store.site(&id)).await? else {
        return Ok(());
    };
    let site = stored.record.site;
    let served: HashSet<_> = stored.routes.by_host.values().map(|recipe| recipe.manifest).collect();
    let mut needed: HashSet<_> =
        site.deploys.iter().map(|deploy| deploy.manifest).chain(served.clone()).collect();
    for manifest in needed.clone() {
        let list = |manifest, _| Ok(parts(&manifest).map(|(digest, _)| digest).collect::<Vec<_>>());
        match builder.with_manifest(manifest, list).await {
            Ok(parts) => needed.extend(parts),
            Err(BuildError::Missing(error)) if served.contains(&manifest) => return Err(error),
            // Nothing has been fetched for it.
            Err(_) => {}
        }
    }
    keep(builder, site.id, Some(stored.revision), needed).await
}

async fn keep<P: Proxy>(
    builder: &Builder<P>,
    site: String,
    revision: Option<i64>,
    needed: HashSet<Digest>,
) -> Result<()> {
    builder
        .with_store(move |store| {
            store.claim(&site, &needed.iter().copied().collect::<Vec<_>>())?;
            store.keep_only(&site, revision, &needed)
        })
        .await
}
