//! Runs the tasks that fetch sites and releases' images, and says how far they have got.
//!
//! Each site and each image has a task of its own, so a slow or broken one holds up no other.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tindra_cluster::Backoff;
use tindra_net::unix_millis;
use tindra_protocol::{
    Digest, SiteName,
    fleet::{NodeView, Unserved, View},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{Following, Proxy, loader::Loader, settle::settle, uses::RELEASES};

/// Sites that are fetched at once.
const MAX_SITES: u32 = 32;
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// After the store has failed.
const PAUSE: Duration = Duration::from_secs(1);

/// What the store holds now that it did not before.
pub(super) struct Stir {
    /// It has the whole of this version.
    pub(super) version: Option<u64>,
    /// Whatever is being fetched for these sites is out of date.
    pub(super) sites: Vec<String>,
}

/// As in an edge's report. All of it outlasts a restart.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Progress {
    pub(super) applied: u64,
    pub(super) received: u64,
    pub(super) pending: Vec<SiteName>,
    pub(super) unserved: Vec<Unserved>,
}

pub(super) struct Mirror<P: Proxy> {
    loader: Arc<Loader<P>>,
    settings: Following,
    view: Arc<View>,
    /// The newest that the store has the whole of.
    version: u64,
    /// The view's images that are here, or once were. Losing one takes no node out of use, since most nodes
    /// have their own copy.
    had: HashSet<Digest>,
    /// Those being fetched, each with the time until which the view waits for it.
    images: HashMap<Digest, (Instant, CancellationToken)>,
    sites: HashMap<String, CancellationToken>,
    image_tasks: JoinSet<Digest>,
    site_tasks: JoinSet<String>,
}

impl<P: Proxy> Mirror<P> {
    /// Puts the nodes of the last good view to use.
    pub(super) fn new(loader: Arc<Loader<P>>, settings: Following, view: Arc<View>) -> Self {
        let (had, images, sites) = (images(&view).collect(), HashMap::new(), HashMap::new());
        let (image_tasks, site_tasks) = (JoinSet::new(), JoinSet::new());
        let mut mirror = Self {
            loader,
            settings,
            view,
            version: 0,
            had,
            images,
            sites,
            image_tasks,
            site_tasks,
        };
        mirror.set_nodes();
        mirror
    }

    pub(super) async fn run(
        mut self,
        mut views: watch::Receiver<Arc<View>>,
        mut stirs: mpsc::Receiver<Stir>,
        progress: watch::Sender<Progress>,
    ) {
        let mut backoff = Backoff::new("use the edge's store", MAX_BACKOFF);
        self.fetch_images();
        loop {
            // A view is believed before the version that has it is announced.
            if views.has_changed().unwrap_or(false) {
                self.view = views.borrow_and_update().clone();
                self.set_nodes();
                self.fetch_images();
            }
            let turn =
                async { anyhow::Ok((self.start_sites().await?, self.report(&progress).await?)) };
            let pause = match turn.await {
                Ok((pause, ())) => {
                    backoff.succeeded();
                    pause
                }
                Err(error) => Some(backoff.failed(error)),
            };
            let awaited =
                self.images.values().map(|(until, _)| *until).filter(|it| *it > Instant::now());
            let wake_at = awaited.chain(pause.map(|pause| Instant::now() + pause)).min();
            tokio::select! {
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
                Ok(()) = views.changed() => views.mark_changed(),
                Some(Stir { version, sites }) = stirs.recv() => {
                    self.version = version.unwrap_or(self.version);
                    sites.iter().filter_map(|site| self.sites.get(site)).for_each(CancellationToken::cancel);
                    if sites.iter().any(|site| site == RELEASES) {
                        self.fetch_images();
                    }
                }
                Some(Ok(image)) = self.image_tasks.join_next() => {
                    self.images.remove(&image);
                    self.set_nodes();
                    self.fetch_images();
                }
                Some(Ok(site)) = self.site_tasks.join_next() => {
                    self.sites.remove(&site);
                    while let Some(Ok(site)) = self.site_tasks.try_join_next() {
                        self.sites.remove(&site);
                    }
                }
            }
        }
    }

    /// A node gets its images from the edge, so it is of no use until they are here.
    fn set_nodes(&mut self) {
        let builder = &self.loader.builder;
        let mut images: HashSet<_> = images(&self.view).collect();
        images.retain(|&image| self.had.contains(&image) || builder.objects.has(image));
        self.had = images;
        let usable =
            |node: &&NodeView| node.release.images().all(|image| self.had.contains(&image));
        builder.proxy.set_nodes(&self.view, self.view.nodes.iter().filter(usable).collect());
    }

    fn fetch_images(&mut self) {
        let needed: HashSet<_> = images(&self.view).collect();
        self.images
            .iter()
            .filter(|(image, _)| !needed.contains(image))
            .for_each(|(_, (_, stop))| stop.cancel());
        for image in needed {
            let builder = self.loader.builder.clone();
            if self.images.contains_key(&image) || builder.objects.has(image) {
                continue;
            }
            let (stop, is_new) = (CancellationToken::new(), !self.had.contains(&image));
            let patience = if is_new { self.settings.fetch_timeout } else { Duration::ZERO };
            self.images.insert(image, (Instant::now() + patience, stop.clone()));
            let fetch = async move {
                let mut backoff =
                    Backoff::new(format!("fetch the image {}", image.short()), MAX_BACKOFF);
                while let Err(error) = builder.fetch_image(image).await {
                    sleep(backoff.failed(error)).await;
                }
            };
            self.image_tasks.spawn(async move {
                stop.run_until_cancelled(fetch).await.map_or(image, |()| image)
            });
        }
    }

    /// Starts the sites that are due, and returns the time until the next one is.
    async fn start_sites(&mut self) -> Result<Option<Duration>> {
        for (site, due_at) in
            self.loader.builder.with_store(|store| store.due(2 * MAX_SITES)).await?
        {
            if self.sites.len() >= MAX_SITES as usize || self.sites.contains_key(&site) {
                continue;
            }
            if let wait @ 1.. = due_at.saturating_sub(unix_millis()) {
                return Ok(Some(Duration::from_millis(wait)));
            }
            let (loader, patience) = (self.loader.clone(), self.settings.fetch_timeout);
            let stop = self.sites.entry(site.clone()).or_default().clone();
            self.site_tasks.spawn(async move {
                if let Err(error) = settle(&loader, site.clone(), patience, &stop).await {
                    tracing::warn!(site_id = site, "cannot update a site: {error:#}");
                    loader.note_failure(&error);
                    sleep(PAUSE).await;
                }
                site
            });
        }
        Ok(None)
    }

    async fn report(&self, progress: &watch::Sender<Progress>) -> Result<()> {
        let builder = &self.loader.builder;
        let awaits_image = self.images.values().any(|(until, _)| *until > Instant::now());
        if awaits_image || self.version == 0 {
            return Ok(());
        }
        let Some((pending, unserved)) = builder.with_store(|store| store.troubles()).await? else {
            return Ok(());
        };
        let last = progress.borrow().clone();
        let applied =
            if pending.is_empty() { self.version } else { last.applied.min(self.version) };
        let next = Progress { applied, received: self.version, pending, unserved };
        if next != last {
            // Saved before it is reported, so that what a deploy was told outlasts a power cut.
            let objects = builder.objects.clone();
            builder
                .with_store(move |store| {
                    objects.sync().map_err(Into::into).and_then(|()| store.sync())
                })
                .await?;
            progress.send_replace(next);
        }
        Ok(())
    }
}

pub(super) fn images(view: &View) -> impl Iterator<Item = Digest> {
    view.nodes.iter().flat_map(|node| node.release.images())
}
