//! Brings an edge in line with the newest view that it believes.
//!
//! Each deploy and each release image is fetched by a task of its own, so a slow or broken one holds up no
//! other site and no change of nodes. A host moves to a deploy only when that is whole and compiled.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tindra_cluster::Backoff;
use tindra_daemon::blocking;
use tindra_protocol::{
    Digest, Variables,
    fleet::{MAX_UNSERVED, NodeView, Unserved, View},
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior, interval, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Following, Progress, Proxy, Recipe, Route,
    builder::{BuildError, Builder},
};
use crate::cluster::vault::Vault;

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Outcomes that wait for the mirror. Tasks with more to tell wait their turn.
const MAX_OUTCOMES: usize = 1024;

/// Of the reason why a deploy is not served, so that a report of many stays small.
const MAX_CAUSE_BYTES: usize = 1024;

/// The last good state.
#[derive(Serialize, Deserialize)]
struct Saved {
    view: Arc<View>,
    routes: HashMap<String, Arc<Recipe>>,
    variables: HashMap<Digest, Variables>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Need {
    Image(Digest),
    Deploy(Arc<Recipe>),
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(image) => write!(f, "the image {}", image.short()),
            Self::Deploy(recipe) => write!(f, "deploy {} of {}", recipe.deploy, recipe.site),
        }
    }
}

enum Outcome<D> {
    Fetched,
    /// `None` for a closed deploy.
    Built(Option<D>),
    /// The task may go on trying, but the view no longer waits for it.
    Failing(String),
}

struct Task {
    failing: Option<String>,
    _running: AbortOnDropHandle<()>,
}

pub(super) struct Mirror<P: Proxy> {
    builder: Arc<Builder<P>>,
    vault: Vault,
    settings: Following,
    view: Arc<View>,
    /// Where the view would have each host lead.
    wanted: HashMap<String, Arc<Recipe>>,
    /// Where each host leads now. All of these are in `built`.
    routes: HashMap<String, Arc<Recipe>>,
    built: HashMap<Arc<Recipe>, Option<P::Deploy>>,
    tasks: HashMap<Need, Task>,
    outcomes: mpsc::Receiver<(Need, Outcome<P::Deploy>)>,
    tell: mpsc::Sender<(Need, Outcome<P::Deploy>)>,
    unused: HashSet<Digest>,
    /// The view's images that are here, or once were. Losing one takes no node out of use, since most nodes
    /// have their own copy.
    had: HashSet<Digest>,
}

impl<P: Proxy> Mirror<P> {
    /// Serves the last good state, if there is one.
    pub(super) async fn restore(
        builder: Arc<Builder<P>>,
        vault: Vault,
        settings: Following,
    ) -> Self {
        let (tell, outcomes) = mpsc::channel(MAX_OUTCOMES);
        let mut mirror = Self {
            builder,
            vault: vault.clone(),
            settings,
            view: Arc::default(),
            wanted: HashMap::new(),
            routes: HashMap::new(),
            built: HashMap::new(),
            tasks: HashMap::new(),
            outcomes,
            tell,
            unused: HashSet::new(),
            had: HashSet::new(),
        };
        let saved = blocking(move || vault.load::<Saved>()).await;
        let saved = saved.inspect_err(|error| tracing::warn!("starting afresh: {error:#}"));
        let Ok(Some(saved)) = saved else { return mirror };

        *mirror.builder.variables.lock() = saved.variables;
        for recipe in saved.routes.values().collect::<HashSet<_>>() {
            match mirror.builder.build(recipe, None).await {
                Ok(built) => _ = mirror.built.insert(recipe.clone(), built),
                Err(BuildError::Missing(error) | BuildError::Unusable(error)) => {
                    tracing::warn!("cannot restore {}: {error:#}", Need::Deploy(recipe.clone()));
                }
            }
        }
        (mirror.view, mirror.wanted) = (saved.view, saved.routes);
        mirror.had = mirror.images().collect();
        mirror.set_nodes();
        mirror.set_routes();
        tracing::info!("Serving view {} from the disk", mirror.view.version);
        mirror
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.view.clone()
    }

    /// Whether every host leads to its deploy.
    pub(super) fn is_whole(&self) -> bool {
        self.routes == self.wanted
    }

    pub(super) async fn run(
        mut self,
        mut views: watch::Receiver<Arc<View>>,
        progress: watch::Sender<Progress<P::Deploy>>,
    ) {
        let mut sweeps = interval(self.settings.sweep_interval.max(Duration::from_millis(1)));
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        if self.view.version > 0 {
            views.mark_changed();
        }
        let (mut saving, mut save_again) = (Backoff::new("save the view", MAX_BACKOFF), None);
        let mut saved = 0;
        loop {
            tokio::select! {
                () = sleep(save_again.unwrap_or_default()), if save_again.is_some() => {}
                changed = views.changed() => match changed {
                    Ok(()) => self.aim_at(views.borrow_and_update().clone()),
                    Err(_) => return,
                },
                Some(first) = self.outcomes.recv() => {
                    self.note(first);
                    while let Ok(next) = self.outcomes.try_recv() {
                        self.note(next);
                    }
                }
                _ = sweeps.tick() => {
                    self.sweep().await;
                    continue;
                }
            }
            self.set_routes();
            if self.is_settled() {
                // Saved before it is reported, so that what a deploy was told outlasts a restart.
                save_again = self.save().await.err().map(|error| saving.failed(error));
                if save_again.is_none() {
                    saving.succeeded();
                    saved = self.view.version;
                }
                progress.send_replace(self.progress(saved));
            }
        }
    }

    /// Starts the tasks that `view` calls for, and ends the others.
    fn aim_at(&mut self, view: Arc<View>) {
        self.view = view.clone();
        self.set_nodes();
        let mut needs: Vec<_> =
            self.missing_images().map(|image| (Need::Image(image), (0, 0))).collect();
        self.wanted.clear();
        for (site_index, site) in view.sites.iter().enumerate() {
            for (deploy_index, deploy) in site.deploys.iter().enumerate() {
                let recipe = Arc::new(Recipe::new(site, deploy));
                let hosts = site
                    .hosts
                    .iter()
                    .filter(|_| recipe.published)
                    .chain([&deploy.host])
                    .chain(&deploy.alias_host);
                self.wanted.extend(hosts.map(|host| (host.clone(), recipe.clone())));
                if !self.built.contains_key(&recipe) {
                    needs.push((Need::Deploy(recipe), (site_index, deploy_index)));
                }
            }
        }
        // Downloads go in the order asked for, so previews come last.
        needs.sort_by_key(|(need, _)| matches!(need, Need::Deploy(recipe) if !recipe.published));
        let mut earlier = std::mem::take(&mut self.tasks);
        for (need, place) in needs {
            if !self.tasks.contains_key(&need) {
                let task = earlier.remove(&need).unwrap_or_else(|| self.start(need.clone(), place));
                self.tasks.insert(need, task);
            }
        }
    }

    /// `place` is a deploy's position among the view's sites and their deploys.
    fn start(&self, need: Need, place: (usize, usize)) -> Task {
        let (builder, view, tell) = (self.builder.clone(), self.view.clone(), self.tell.clone());
        let give_up = Instant::now() + self.settings.fetch_timeout;
        let running = tokio::spawn(async move {
            let mut backoff = Backoff::new(format!("fetch {need}"), MAX_BACKOFF);
            let mut awaited = true;
            let outcome = loop {
                let result = match &need {
                    Need::Image(image) => {
                        let fetched = builder.fetch_image(*image).await;
                        fetched.map(|()| Outcome::Fetched).map_err(BuildError::Missing)
                    }
                    Need::Deploy(recipe) => {
                        let site = &view.sites[place.0];
                        let source = Some((site, &site.deploys[place.1]));
                        builder.build(recipe, source).await.map(Outcome::Built)
                    }
                };
                let error = match result {
                    Ok(outcome) => break outcome,
                    Err(BuildError::Unusable(error)) => {
                        tracing::warn!("cannot serve {need}: {error:#}");
                        break Outcome::Failing(format!("{error:#}"));
                    }
                    Err(BuildError::Missing(error)) => error,
                };
                if awaited && Instant::now() >= give_up {
                    awaited = false;
                    _ = tell.send((need.clone(), Outcome::Failing(format!("{error:#}")))).await;
                }
                sleep(backoff.failed(error)).await;
            };
            _ = tell.send((need, outcome)).await;
        });
        Task { failing: None, _running: AbortOnDropHandle::new(running) }
    }

    fn note(&mut self, (need, outcome): (Need, Outcome<P::Deploy>)) {
        if let Outcome::Failing(cause) = outcome {
            self.tasks.entry(need).and_modify(|task| task.failing = Some(cause));
            return;
        }
        match (self.tasks.remove_entry(&need), outcome) {
            (Some((Need::Deploy(recipe), _)), Outcome::Built(built)) => {
                _ = self.built.insert(recipe, built)
            }
            (Some(_), _) => self.set_nodes(),
            // A newer view has done away with the need.
            (None, _) => {}
        }
    }

    fn is_settled(&self) -> bool {
        self.view.version > 0 && self.tasks.values().all(|task| task.failing.is_some())
    }

    fn images(&self) -> impl Iterator<Item = Digest> {
        self.view.nodes.iter().flat_map(|node| node.release.images())
    }

    fn missing_images(&self) -> impl Iterator<Item = Digest> {
        self.images().filter(|image| !self.had.contains(image))
    }

    /// A node gets its images from the edge, so it is of no use until they are here.
    fn set_nodes(&mut self) {
        let mut images: HashSet<_> = self.images().collect();
        images.retain(|&image| self.had.contains(&image) || self.builder.objects.has(image));
        self.had = images;
        let usable =
            |node: &&NodeView| node.release.images().all(|image| self.had.contains(&image));
        self.builder.proxy.set_nodes(&self.view, self.view.nodes.iter().filter(usable).collect());
    }

    /// A site whose next deploy is not ready stays on the one that it has. A preview's host does so only while
    /// its deploy may still become ready, and a closed one's not at all.
    fn set_routes(&mut self) {
        let mut routes = HashMap::new();
        let mut moves = HashMap::<_, Vec<_>>::new();
        for (host, wanted) in &self.wanted {
            let now = self.routes.get(host);
            let ready = self.built.contains_key(wanted).then_some(wanted);
            let may_stay = |now: &&Arc<Recipe>| {
                let is_as_guarded =
                    !wanted.closed && now.preview_password == wanted.preview_password;
                let is_coming = || is_as_guarded && self.failure(wanted).is_none();
                now.site_id == wanted.site_id && (wanted.published || is_coming())
            };
            if let Some(next) = ready.or(now.filter(may_stay)) {
                routes.insert(host.clone(), next.clone());
                if now != Some(next) {
                    moves.entry(Some(next)).or_default().push(host.clone());
                }
            }
        }
        for host in self.routes.keys().filter(|host| !routes.contains_key(*host)) {
            moves.entry(None).or_default().push(host.clone());
        }
        for (recipe, hosts) in moves {
            let route = match recipe.map(|recipe| &self.built[recipe]) {
                Some(Some(deploy)) => Route::To(deploy),
                Some(None) => Route::Closed,
                None => Route::Nowhere,
            };
            self.builder.proxy.route(hosts, route);
        }
        self.routes = routes;

        let used: HashSet<_> = self.routes.values().chain(self.wanted.values()).collect();
        self.built.retain(|recipe, _| used.contains(recipe));
        let manifests: HashSet<_> = used.iter().map(|recipe| recipe.manifest).collect();
        self.builder.parts.lock().retain(|digest, _| manifests.contains(digest));
        let variables: HashSet<_> = used.iter().map(|recipe| recipe.variables).collect();
        self.builder.variables.lock().retain(|digest, _| variables.contains(digest));
    }

    fn failure(&self, recipe: &Arc<Recipe>) -> Option<&String> {
        self.tasks.get(&Need::Deploy(recipe.clone()))?.failing.as_ref()
    }

    fn progress(&self, saved: u64) -> Progress<P::Deploy> {
        let outcome = |recipe: &Arc<Recipe>| {
            let deploy = self.built.get(recipe).cloned();
            let failure = || self.failure(recipe).cloned().unwrap_or_default();
            ((recipe.site.clone(), recipe.deploy), deploy.ok_or_else(failure))
        };
        let deploys: HashMap<_, _> = self.wanted.values().map(outcome).collect();
        // Each site's newest first, since those are what a client may be waiting for.
        let mut unserved = Vec::new();
        for site in &self.view.sites {
            for (age, deploy) in site.deploys.iter().enumerate() {
                if let Some(Err(cause)) = deploys.get(&(site.name.clone(), deploy.id)) {
                    let age = if site.published == Some(deploy.id) { 0 } else { age };
                    let cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].into();
                    unserved.push((
                        age,
                        Unserved { site: site.name.clone(), deploy: deploy.id, cause },
                    ));
                }
            }
        }
        unserved.sort_by_key(|(age, _)| *age);
        let unserved = unserved.into_iter().take(MAX_UNSERVED).map(|(_, deploy)| deploy).collect();
        Progress { applied: self.view.version, saved, deploys, unserved }
    }

    async fn save(&self) -> Result<()> {
        let variables = self.builder.variables.lock().clone();
        let saved = Saved { view: self.view.clone(), routes: self.routes.clone(), variables };
        let (vault, objects) = (self.vault.clone(), self.builder.objects.clone());
        blocking(move || {
            objects.sync()?;
            vault.save(&saved)
        })
        .await
    }

    /// Only when settled, as a new deploy may need an object that nothing has claimed yet.
    async fn sweep(&mut self) {
        if !self.is_settled() {
            return;
        }
        let mut used: HashSet<_> = self.images().chain(self.settings.keep.clone()).collect();
        for (manifest, parts) in self.builder.parts.lock().iter() {
            used.extend(parts.iter().chain([manifest]));
        }
        let (objects, unused) = (self.builder.objects.clone(), std::mem::take(&mut self.unused));
        match blocking(move || Ok(objects.sweep(&used, &unused)?)).await {
            Ok(spared) => self.unused = spared,
            Err(error) => tracing::warn!("cannot remove unused files: {error:#}"),
        }
    }
}
