//! Wakes those who wait for a site's next line, on whichever replica they wait.

use std::{collections::HashMap, convert::Infallible};

use parking_lot::Mutex;
use sqlx::postgres::PgListener;
use tokio::{sync::watch, time::sleep};

use crate::{
    Control, Error, Result, clock,
    store::{Tx, args},
};

/// Of one site, on one replica.
pub(crate) const MAX_FOLLOWERS: usize = 64;
const CHANNEL: &str = "tindra_logs";

/// By site's ID.
#[derive(Default)]
pub(super) struct Bells(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bells {
    pub(super) fn follow(&self, site: &str) -> Result<watch::Receiver<()>> {
        let mut bells = self.0.lock();
        if bells.len() == bells.capacity() {
            bells.retain(|_, bell| !bell.is_closed());
        }
        let bell = bells.entry(site.into()).or_default();
        if bell.receiver_count() >= MAX_FOLLOWERS {
            return Err(Error::Unavailable(format!(
                "{MAX_FOLLOWERS} readers already follow this site's log: close one, and try again"
            )));
        }
        Ok(bell.subscribe())
    }

    pub(super) fn ring(&self, site: &str) {
        if let Some(bell) = self.0.lock().get(site) {
            bell.send_replace(());
        }
    }

    fn ring_all(&self) {
        self.0.lock().values().for_each(|bell| bell.send_replace(()));
    }
}

impl Tx {
    /// Has PostgreSQL tell every replica, once this is committed.
    pub(super) async fn ring_replicas(&mut self, site: &str) -> Result<()> {
        self.execute("SELECT COUNT(*) FROM pg_notify($1, $2)", args![CHANNEL, site]).await.map(drop)
    }
}

/// Followers also look for themselves now and then, so a failure here only makes them slower.
pub(crate) async fn listen_for_ever(control: Control, url: String) {
    loop {
        let Err(error) = listen(&control.telemetry.bells, &url).await;
        tracing::debug!("cannot hear of other replicas' log lines: {error}");
        sleep(clock::jittered(control.config.timing.lease / 4)).await;
    }
}

async fn listen(bells: &Bells, url: &str) -> sqlx::Result<Infallible> {
    let mut listener = PgListener::connect(url).await?;
    listener.listen(CHANNEL).await?;
    bells.ring_all();
    loop {
        match listener.try_recv().await? {
            Some(notice) => bells.ring(notice.payload()),
            // It has connected again, and what was said meanwhile is lost.
            None => bells.ring_all(),
        }
    }
}
