//! An edge's copy of the cluster's view, and of every site.
//!
//! `poll` writes what changes into the `store`, if the `guard` believes it. The `mirror` then has each changed
//! site fetched, and the `loader` compiles a deploy when a request needs it. No request waits for the control
//! plane.

mod builder;
mod guard;
mod import;
mod loader;
mod mirror;
mod objects;
mod outbox;
mod poll;
mod proxy;
mod recipe;
mod repair;
mod routes;
mod settings;
mod settle;
mod store;
mod sweep;
#[cfg(test)]
mod tests;
mod uses;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use tindra_cluster::ControlClient;
use tindra_daemon::blocking;
use tindra_protocol::{
    SiteName,
    api::DeployId,
    fleet::{Trial, View},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

pub use self::settings::Following;
use self::{
    builder::Builder,
    mirror::{Mirror, Progress},
    objects::Objects,
    poll::Poller,
};
pub(super) use self::{
    builder::{BuildError, Built},
    loader::Loader,
    proxy::Proxy,
    recipe::Recipe,
    store::Store,
};
use super::vault::{Seal, Vault};

/// For a call from the control plane that names a version still on its way.
const VIEW_TIMEOUT: Duration = Duration::from_secs(300);
/// Updates that wait for the mirror.
const MAX_STIRS: usize = 64;

/// Follows the cluster until it is dropped.
pub(super) struct Follower<P: Proxy> {
    pub(super) loader: Arc<Loader<P>>,
    pub(super) store: Arc<Store>,
    views: watch::Receiver<Arc<View>>,
    progress: watch::Receiver<Progress>,
    /// An earlier run left something to serve.
    has_state: bool,
    _tasks: JoinSet<()>,
}

impl<P: Proxy> Follower<P> {
    /// Its loader at once serves what is in `state`. It needs no control plane for that.
    pub(super) async fn start(
        proxy: P,
        client: ControlClient,
        objects: PathBuf,
        (state, secret): (&Path, &[u8]),
        settings: Following,
    ) -> Result<Self> {
        let (path, seal) = (state.join("sites.db"), Seal::new(secret, "sites"));
        let earlier = Vault::new(state, "view", secret);
        let store = blocking(move || {
            let store = Store::open(&path, &seal)?;
            if let Err(error) = import::import(&earlier, &store) {
                tracing::warn!("cannot use the saved view: {error:#}");
            }
            Ok(Arc::new(store))
        });
        let store = store.await?;
        let (view, bookmark) = store.state()?;
        let has_state = view.version > 0;
        if has_state {
            tracing::info!("Serving view {} from the disk", view.version);
        }

        let objects = Objects::open(objects)?;
        let builder = Arc::new(Builder::new(proxy, client.clone(), objects, store.clone()));
        let loader = Arc::new(Loader::new(builder.clone()));
        let mirror = Mirror::new(loader.clone(), settings.clone(), view.clone());
        let ((believed, views), (tell, progress)) =
            (watch::channel(view), watch::channel(Progress::default()));
        let (stirs, stirred) = mpsc::channel(MAX_STIRS);
        let mut tasks = JoinSet::new();
        tasks.spawn(mirror.run(views.clone(), stirred, tell));
        tasks.spawn(repair::run(builder.clone(), stirs.clone()));
        tasks.spawn(sweep::run(builder, settings.clone(), views.clone(), progress.clone()));
        let poller = Poller {
            loader: loader.clone(),
            client,
            settings,
            believed,
            stirs,
            progress: progress.clone(),
            bookmark,
        };
        tasks.spawn(poller.run());
        Ok(Self { loader, store, views, progress, has_state, _tasks: tasks })
    }

    /// Returns once the edge has something to serve: its last good state, or every site.
    pub(super) async fn ready(&self) {
        if !self.has_state {
            _ = self.progress.clone().wait_for(|progress| progress.applied > 0).await;
        }
    }

    /// Returns once the edge has this version or a later one of the view, and of `site`.
    pub(super) async fn caught_up(&self, version: u64, site: Option<&SiteName>) {
        let has_it = |progress: &Progress| {
            progress.received >= version && site.is_none_or(|site| !progress.pending.contains(site))
        };
        _ = self.progress.clone().wait_for(has_it).await;
    }

    /// Each view that the edge believes, before it is applied. Version 0 stands for none.
    pub(super) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.views.clone()
    }

    /// A deploy that the control plane asks about, as of `version` or later. One that is on `trial` or closed
    /// is compiled for the caller alone.
    pub(super) async fn deploy(
        &self,
        version: u64,
        name: &SiteName,
        id: DeployId,
        trial: Option<Trial>,
    ) -> Result<P::Deploy, BuildError> {
        let caught_up = timeout(VIEW_TIMEOUT, self.caught_up(version, Some(name))).await;
        caught_up.with_context(|| format!("the edge has not applied view {version}"))?;
        let failed = self
            .progress
            .borrow()
            .unserved
            .iter()
            .find(|it| it.site == *name && it.deploy == id)
            .cloned();
        if let Some(failed) = failed.filter(|_| trial.is_none()) {
            return Err(
                anyhow!("the edge cannot serve deploy {id} of {name}: {}", failed.cause).into()
            );
        }

        let (builder, site) = (&self.loader.builder, name.clone());
        let absent = || format!("the edge has no deploy {id} of {name}");
        let stored =
            builder.with_store(move |store| store.site_named(&site)).await?.with_context(absent)?;
        let mut record = stored.record;
        let deploy =
            record.site.deploys.iter().find(|known| known.id == id).with_context(absent)?;
        let recipe = Recipe::new(&record.site, deploy);
        let variables = record.variables.remove(&recipe.variables).unwrap_or_default();
        if !stored.routes.has_files_of(&recipe) {
            builder.gather(&recipe).await?;
        }
        let built = match trial {
            Some(Trial { published, variables }) => {
                let recipe = if published { recipe.into_published() } else { recipe };
                Arc::new(builder.compile(recipe.into(), variables).await?)
            }
            None if recipe.closed => Arc::new(builder.compile(recipe.into(), variables).await?),
            None => builder.build(&recipe.into(), variables).await?,
        };
        Ok(built.deploy.clone().with_context(absent)?)
    }
}
