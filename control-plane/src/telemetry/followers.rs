//! Wakes those who wait for a site's next line, on whichever replica they wait.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use parking_lot::Mutex;
use sqlx::postgres::PgListener;
use tokio::{sync::watch, time::sleep};

use crate::{
    Error, Result, clock,
    store::{Tx, args},
};

/// Of one site, on one replica.
pub(crate) const MAX_FOLLOWERS: usize = 64;
const CHANNEL: &str = "tindra_logs";

/// By site's ID.
#[derive(Default)]
pub(crate) struct Followers(Mutex<HashMap<String, watch::Sender<()>>>);

impl Followers {
    pub(super) fn follow(&self, site: &str) -> Result<watch::Receiver<()>> {
        let mut sites = self.0.lock();
        if sites.len() == sites.capacity() {
            sites.retain(|_, sender| !sender.is_closed());
        }
        let sender = sites.entry(site.into()).or_default();
        if sender.receiver_count() >= MAX_FOLLOWERS {
            return Err(Error::Unavailable(format!(
                "{MAX_FOLLOWERS} readers already follow this site's log: close one, and try again"
            )));
        }
        Ok(sender.subscribe())
    }

    pub(super) fn notify(&self, site: &str) {
        if let Some(sender) = self.0.lock().get(site) {
            sender.send_replace(());
        }
    }

    /// Wakes followers for lines that other replicas store. They also poll, so a failure only slows them.
    pub(crate) async fn listen_for_ever(&self, url: &str, retry_after: Duration) {
        loop {
            let Err(error) = listen(self, url).await;
            tracing::debug!("cannot hear of other replicas' log lines: {error}");
            sleep(clock::jittered(retry_after)).await;
        }
    }

    fn notify_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_replace(()));
    }
}

impl Tx {
    /// Has PostgreSQL tell every replica, once this is committed.
    pub(super) async fn notify_replicas(&mut self, site: &str) -> Result<()> {
        self.execute("SELECT COUNT(*) FROM pg_notify($1, $2)", args![CHANNEL, site]).await.map(drop)
    }
}

async fn listen(followers: &Followers, url: &str) -> sqlx::Result<Infallible> {
    let mut listener = PgListener::connect(url).await?;
    listener.listen(CHANNEL).await?;
    followers.notify_all();
    loop {
        match listener.try_recv().await? {
            Some(notice) => followers.notify(notice.payload()),
            // It has connected again, and what was said meanwhile is lost.
            None => followers.notify_all(),
        }
    }
}
