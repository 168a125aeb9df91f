//! Makes each request see every edit that was saved before it arrived.
//!
//! The kernel queues a file's change before the write returns, so a request that finds the queue empty and
//! no build running can go on at once. Any other waits for a check, and the build if one is due, that
//! begins after it arrived.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tindra_edge::Gate;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{blocking, node::DevNode, versions::Versions};

/// How often edits are looked for when no request does it, so that errors show as they are saved.
const CHECK_EVERY: Duration = Duration::from_millis(200);
/// With no request waiting, an editor has this long to finish saving.
const SETTLE: Duration = Duration::from_millis(30);

#[derive(Default)]
pub(super) struct Reloader {
    /// Absent during a build.
    versions: Mutex<Option<Versions>>,
    /// The last ticket taken by a waiting request.
    taken: watch::Sender<u64>,
    /// Tickets up to this one may go on.
    served: watch::Sender<u64>,
}

impl Reloader {
    pub(super) fn gate(self: Arc<Self>) -> Gate {
        Box::new(move || {
            if self.versions.lock().as_mut().is_some_and(|versions| !versions.is_stale()) {
                return None;
            }
            let mut ticket = 0;
            self.taken.send_modify(|taken| {
                *taken += 1;
                ticket = *taken;
            });
            let mut served = self.served.subscribe();
            Some(Box::pin(async move { _ = served.wait_for(|served| *served >= ticket).await }))
        })
    }

    /// Lets every request through from now on, as no more will be built.
    pub(super) fn give_up(&self) {
        self.served.send_replace(u64::MAX);
    }

    /// Rebuilds for as long as it is polled. Returns only if a build panics.
    pub(super) async fn run(&self, versions: Versions, node: Arc<Mutex<DevNode>>) -> Result<()> {
        *self.versions.lock() = Some(versions);
        let mut taken = self.taken.subscribe();
        let mut broken = false;
        loop {
            let tickets = *taken.borrow_and_update();
            let stale = self.versions.lock().take_if(|versions| versions.is_stale());
            if let Some(mut versions) = stale {
                if tickets == *self.served.borrow() {
                    sleep(SETTLE).await;
                }
                let node = node.clone();
                (versions, broken) = blocking(move || {
                    let broken = rebuild(&mut versions, &mut node.lock(), broken);
                    // The first look after a build is the slow one, so no request should make it.
                    versions.is_stale();
                    Ok((versions, broken))
                })
                .await?;
                *self.versions.lock() = Some(versions);
            }
            self.served.send_replace(tickets);
            _ = timeout(CHECK_EVERY, taken.changed()).await;
        }
    }
}

/// Gives whether the site is now broken.
fn rebuild(versions: &mut Versions, node: &mut DevNode, was_broken: bool) -> bool {
    let began = Instant::now();
    match versions.build().and_then(|version| node.equip_for(&version.manifest).map(|()| version)) {
        Ok(version) if versions.is_current(&version) && !was_broken => false,
        Ok(version) => {
            let summary = version.summary();
            versions.publish(version, node.release);
            tracing::info!("Reloaded in {} ms: {summary}", began.elapsed().as_millis());
            false
        }
        Err(error) => {
            tracing::error!("{error:#}");
            tracing::info!("Still serving the last version that worked");
            true
        }
    }
}
