//! Polls the control plane, and stores what it is told.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use tindra_cluster::{Backoff, ControlClient};
use tindra_protocol::fleet::{self, EdgeReport, Poll, Position, SiteChange, Update, View};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::{
    Following, Proxy,
    guard::{Guard, Refusal, is_collapse_of_sites},
    loader::Loader,
    mirror::{Progress, Stir},
    store::Bookmark,
};

const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How much longer than it was asked to the control plane may hold a poll.
const POLL_SLACK: Duration = Duration::from_secs(10);
/// Most changes are applied within this. Waiting for that saves breaking off a poll to report it.
const QUICK_APPLY: Duration = Duration::from_millis(20);

pub(super) struct Poller<P: Proxy> {
    pub(super) loader: Arc<Loader<P>>,
    pub(super) client: ControlClient,
    pub(super) settings: Following,
    pub(super) believed: watch::Sender<Arc<View>>,
    pub(super) stirs: mpsc::Sender<Stir>,
    pub(super) progress: watch::Receiver<Progress>,
    pub(super) bookmark: Bookmark,
}

/// What is held back until it has lasted, because it would take away nearly every node or site.
#[derive(Default)]
struct Doubts {
    view: Option<(View, Instant)>,
    leftovers: Option<Instant>,
    /// The last view to come has not been believed.
    is_refusing: bool,
}

impl<P: Proxy> Poller<P> {
    pub(super) async fn run(mut self) {
        let mut backoff = Backoff::new("follow the view", MAX_BACKOFF);
        let (mut guard, mut doubts) = (Guard::new(self.settings.doubt), Doubts::default());
        // So the first poll is answered at once, with the view.
        self.bookmark.position.view = 0;
        loop {
            match self.turn(&mut guard, &mut doubts).await {
                Ok(()) => backoff.succeeded(),
                Err(error) => sleep(backoff.failed(error)).await,
            }
        }
    }

    async fn turn(&mut self, guard: &mut Guard, doubts: &mut Doubts) -> Result<()> {
        if self.loader.found_damage.swap(false, Relaxed) {
            self.bookmark.position = Position::default();
        }
        let ends = doubts.view.iter().map(|(_, until)| *until).chain(doubts.leftovers);
        let wait = ends.map(|end| end.saturating_duration_since(Instant::now()));
        let answer = self.poll(wait.fold(self.settings.poll_wait, Duration::min)).await?;

        // A doubt has lasted only while the control plane answers and has nothing else to say.
        let is_caught_up = answer.as_ref().is_none_or(|update| !update.more);
        let (mut view, mut changes, mut bookmark) = (None, Vec::new(), self.bookmark);
        let has_news = answer.is_some();
        if let Some(update) = answer {
            if update.from_start {
                bookmark =
                    Bookmark { seen: 0, pass: bookmark.pass + 1, has_leftovers: true, ..bookmark };
                doubts.leftovers = None;
            }
            bookmark.seen = bookmark.seen.max(update.version);
            (view, changes, bookmark.position) = (update.view, update.changes, update.position);
        }
        let lasted =
            || doubts.view.take_if(|(_, until)| *until <= Instant::now()).map(|(view, _)| view);
        let view =
            view.or_else(lasted).map(|view| self.judge(view, guard, doubts)).transpose()?.flatten();
        if has_news || view.is_some() {
            self.store(view, changes, bookmark).await?;
        }
        if is_caught_up && self.bookmark.has_leftovers {
            self.remove_leftovers(doubts).await?;
        }
        let (version, is_sure) =
            (self.bookmark.seen, !doubts.is_refusing && !self.bookmark.has_leftovers);
        if is_caught_up && is_sure && self.progress.borrow().received != version {
            self.stirs.send(Stir { version: Some(version), sites: Vec::new() }).await?;
            let mut progress = self.progress.clone();
            _ = timeout(QUICK_APPLY, progress.wait_for(|it| it.applied >= version)).await;
        }
        Ok(())
    }

    /// It begins again whenever there is progress to report.
    async fn poll(&mut self, wait: Duration) -> Result<Option<Update>> {
        loop {
            let Progress { applied, received, pending, unserved } =
                self.progress.borrow_and_update().clone();
            let poll = Poll {
                seen: self.bookmark.seen,
                position: Some(self.bookmark.position),
                wait_ms: wait.as_millis().try_into().unwrap_or(u64::MAX).max(1),
                report: EdgeReport {
                    applied,
                    received,
                    pending,
                    unserved,
                    ..self.loader.builder.proxy.report()
                },
            };
            tokio::select! {
                answer = self.client.post(fleet::VIEW_PATH, &poll, wait + POLL_SLACK) => {
                    self.client.status().called(answer.is_ok());
                    return Ok(answer?);
                }
                Ok(()) = self.progress.changed() => {}
            }
        }
    }

    /// Puts `view` to use and returns it, if it is to be believed.
    fn judge(
        &self,
        view: View,
        guard: &mut Guard,
        doubts: &mut Doubts,
    ) -> Result<Option<Arc<View>>> {
        let current = self.believed.borrow().clone();
        // It comes again when the feed does, or when it could not be stored.
        if view == *current {
            (doubts.view, doubts.is_refusing) = (None, false);
            return Ok(Some(current));
        }
        let verdict = guard.judge(&current, &view, Instant::now());
        if let Err(refusal @ Refusal::Older(_)) = &verdict {
            bail!("refused view {}: {refusal}", view.version);
        }
        (doubts.view, doubts.is_refusing) = (None, verdict.is_err());
        let Err(refusal) = verdict else {
            self.believed.send_replace(Arc::new(view));
            return Ok(Some(self.believed.borrow().clone()));
        };
        tracing::warn!("refused view {}: {refusal}", view.version);
        if let Refusal::NearEmpty { until, .. } = refusal {
            doubts.view = Some((view, until));
        }
        Ok(None)
    }

    async fn store(
        &mut self,
        view: Option<Arc<View>>,
        changes: Vec<SiteChange>,
        bookmark: Bookmark,
    ) -> Result<()> {
        let builder = &self.loader.builder;
        let (sites, hosts) = builder
            .with_store(move |store| store.record(view.as_deref(), &changes, bookmark))
            .await?;
        self.bookmark = bookmark;
        self.loader.forget(hosts);
        Ok(self.stirs.send(Stir { version: None, sites }).await?)
    }

    /// The sites that the feed has not named since it began again.
    async fn remove_leftovers(&mut self, doubts: &mut Doubts) -> Result<()> {
        let pass = self.bookmark.pass;
        let (all, left) =
            self.loader.builder.with_store(move |store| store.leftovers(pass)).await?;
        if is_collapse_of_sites(all, all - left.len()) {
            let until = *doubts.leftovers.get_or_insert_with(|| {
                tracing::warn!(
                    "{} of {all} sites have gone, so that must last to be believed",
                    left.len()
                );
                Instant::now() + self.settings.doubt
            });
            if Instant::now() < until {
                return Ok(());
            }
        }
        doubts.leftovers = None;
        self.store(None, left, Bookmark { has_leftovers: false, ..self.bookmark }).await
    }
}
