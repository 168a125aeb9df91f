//! An edge's copy of the cluster's view.
//!
//! This file polls, `guard` decides which views to believe, `mirror` makes the edge serve them, and `repair`
//! replaces files that are lost. No request waits for any of it.

mod builder;
mod guard;
mod mirror;
mod objects;
mod progress;
mod proxy;
mod recipe;
mod repair;
mod settings;
#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tindra_cluster::{Backoff, ControlClient};
use tindra_protocol::{
    SiteName,
    api::DeployId,
    fleet::{self, EdgeReport, Poll, Trial, View},
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

pub use self::settings::Following;
pub(crate) use self::{
    builder::BuildError,
    proxy::{Proxy, Route},
    recipe::Recipe,
};
use self::{
    builder::Builder,
    guard::{Guard, Refusal},
    mirror::Mirror,
    objects::Objects,
    progress::Progress,
};
use super::vault::Vault;

const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How much longer than it was asked to the control plane may hold a poll.
const POLL_SLACK: Duration = Duration::from_secs(10);
/// Most views are applied within this. Waiting for that saves breaking off a poll to report it.
const QUICK_APPLY: Duration = Duration::from_millis(100);
/// How long an edge that has lost part of its last good state keeps visitors waiting while it gets it back.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(5);
/// For a call from the control plane that names a view still on its way.
const VIEW_TIMEOUT: Duration = Duration::from_secs(300);

/// Follows the view until it is dropped.
pub(crate) struct Follower<P: Proxy> {
    builder: Arc<Builder<P>>,
    views: watch::Receiver<Arc<View>>,
    progress: watch::Receiver<Progress<P::Deploy>>,
    /// The longest that [`Self::ready`] waits for a view.
    timeout: Duration,
    _tasks: JoinSet<()>,
}

impl<P: Proxy> Follower<P> {
    /// Returns once `proxy` serves the state in `vault`, if there is one. It needs no control plane for that.
    pub(crate) async fn start(
        proxy: P,
        client: ControlClient,
        objects: PathBuf,
        vault: Vault,
        settings: Following,
    ) -> Result<Self> {
        let objects = Objects::open(objects.clone())
            .with_context(|| format!("cannot use {}", objects.display()))?;
        let builder = Arc::new(Builder::new(proxy, client.clone(), objects));
        let proxy = builder.proxy.clone();
        let mirror = Mirror::restore(builder.clone(), vault, settings.clone()).await;

        let timeout = match mirror.view().version {
            0 => Duration::MAX,
            _ if mirror.is_whole() => Duration::ZERO,
            _ => RESTORE_TIMEOUT,
        };
        let (believed, views) = watch::channel(mirror.view());
        let (tell, progress) = watch::channel(Progress {
            applied: 0,
            saved: 0,
            deploys: HashMap::new(),
            unserved: Vec::new(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(mirror.run(views.clone(), tell));
        tasks.spawn(repair::run(builder.clone(), views.clone(), progress.clone()));
        tasks.spawn(poll(proxy, client, settings, believed, progress.clone()));
        Ok(Self { builder, views, progress, timeout, _tasks: tasks })
    }

    /// Returns once the edge has something to serve: its last good state, or a first view.
    pub(crate) async fn ready(&self) {
        _ = timeout(self.timeout, self.applied(1)).await;
    }

    /// Returns once the edge serves this version of the view, or a later one.
    pub(crate) async fn applied(&self, version: u64) {
        _ = self.progress.clone().wait_for(|progress| progress.applied >= version).await;
    }

    /// Each view that the edge believes, before it is applied. Version 0 stands for none.
    pub(crate) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.views.clone()
    }

    /// A deploy that the control plane asks about, as of `version` of the view or later. One that is on
    /// `trial` or closed is compiled for the caller alone.
    pub(crate) async fn deploy(
        &self,
        version: u64,
        site: &SiteName,
        id: DeployId,
        trial: Option<Trial>,
    ) -> Result<P::Deploy, BuildError> {
        let applied = timeout(VIEW_TIMEOUT, self.applied(version)).await;
        applied.with_context(|| format!("the edge has not applied view {version}"))?;
        let absent = || format!("the view has no deploy {id} of {site}");
        if trial.is_none() {
            let found = self.progress.borrow().deploys.get(&(site.clone(), id)).cloned();
            let unserved = |cause| anyhow!("the edge cannot serve deploy {id} of {site}: {cause}");
            if let Some(served) = found.with_context(absent)?.map_err(unserved)? {
                return Ok(served);
            }
        }
        let view = self.views.borrow().clone();
        let site = view.sites.iter().find(|known| known.name == *site).with_context(absent)?;
        let deploy = site.deploys.iter().find(|known| known.id == id).with_context(absent)?;
        let recipe = Recipe::new(site, deploy);
        let manifest = self.builder.gather(&recipe, Some((site, deploy))).await?;
        let (recipe, variables) = match trial {
            Some(Trial { published: true, variables }) => (recipe.into_published(), variables),
            Some(Trial { variables, .. }) => (recipe, variables),
            None => {
                let variables = self.builder.variables_of(&recipe, true).await?;
                (recipe, variables)
            }
        };
        self.builder.compile(Arc::new(recipe), manifest, variables).await
    }
}

async fn poll<P: Proxy>(
    proxy: Arc<P>,
    client: ControlClient,
    settings: Following,
    believed: watch::Sender<Arc<View>>,
    mut progress: watch::Receiver<Progress<P::Deploy>>,
) {
    let mut backoff = Backoff::new("follow the view", MAX_BACKOFF);
    let mut guard = Guard::new(settings.doubt);
    let mut seen = believed.borrow().version;
    let mut doubted: Option<(View, Instant)> = None;
    loop {
        let (applied, unserved) = {
            let progress = progress.borrow_and_update();
            (progress.saved, progress.unserved.clone())
        };
        let doubt_left =
            doubted.as_ref().map(|(_, until)| until.saturating_duration_since(Instant::now()));
        let wait = doubt_left.unwrap_or(Duration::MAX).min(settings.poll_wait);
        let wait_ms = wait.as_millis().try_into().unwrap_or(u64::MAX).max(1);
        let request =
            Poll { seen, wait_ms, report: EdgeReport { applied, unserved, ..proxy.report() } };
        let answer = tokio::select! {
            answer = client.post::<View>(fleet::VIEW_PATH, &request, wait + POLL_SLACK) => answer,
            Ok(()) = progress.changed() => continue,
        };
        client.status().called(answer.is_ok());
        let view = match answer {
            Ok(view) => view,
            Err(error) => {
                sleep(backoff.failed(anyhow::Error::new(error))).await;
                continue;
            }
        };
        // A doubted view counts as having lasted only while the control plane answers and has no other.
        let lasted =
            || doubted.take_if(|(_, until)| *until <= Instant::now()).map(|(view, _)| view);
        let Some(view) = view.or_else(lasted) else {
            backoff.succeeded();
            continue;
        };

        let version = view.version;
        let verdict = guard.judge(&believed.borrow(), &view, Instant::now());
        if let Err(refusal @ Refusal::Older(_)) = &verdict {
            sleep(backoff.failed(format!("refused view {version}: {refusal}"))).await;
            continue;
        }
        backoff.succeeded();
        (seen, doubted) = (seen.max(version), None);
        match verdict {
            Ok(()) => {
                believed.send_replace(Arc::new(view));
                _ = timeout(QUICK_APPLY, progress.changed()).await;
            }
            Err(refusal) => {
                tracing::warn!("refused view {version}: {refusal}");
                if let Refusal::NearEmpty { until, .. } = refusal {
                    doubted = Some((view, until));
                }
            }
        }
    }
}
