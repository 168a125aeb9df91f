//! Fires scheduled functions.
//!
//! A replica claims each minute in the database before it fires what is due then, so no time fires twice,
//! whichever replica leads.

use std::time::Duration;

use tindra_net::error_chain;
use tindra_protocol::fleet::Run;
use tokio::time::{Instant, sleep};

use crate::{Control, Error, Result, clock};

/// The setting that holds the last minute to be claimed, counted from 1970.
const CLAIMED: &str = "schedules_claimed";
const MINUTE_MS: u64 = 60_000;
/// Times that passed while no control plane ran are fired late, up to this many minutes.
const MAX_MINUTES_LATE: u64 = 10;
/// How long a run that no edge or node can take is offered again.
const OFFER_FOR: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(crate) async fn fire_for_ever(control: Control) {
    let mut has_watched_since = None;
    loop {
        let minute = clock::now() / MINUTE_MS;
        match fire(&control, minute, has_watched_since).await {
            Ok(()) => {
                has_watched_since = Some(minute);
                let next = (minute + 1) * MINUTE_MS;
                sleep(Duration::from_millis(next.saturating_sub(clock::now()).min(MINUTE_MS)))
                    .await;
            }
            Err(error) => {
                tracing::warn!("cannot fire scheduled functions: {}", error_chain(&error));
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

/// Fires all that is due up to `minute`. This replica has already looked at those up to `seen`.
async fn fire(control: &Control, minute: u64, seen: Option<u64>) -> Result<()> {
    let deploys = control.store.db().await?.scheduled_deploys().await?;
    if deploys.is_empty() {
        return Ok(());
    }
    let mut tx = control.store.write().await?;
    let claimed: Option<u64> = tx.setting(CLAIMED).await?;
    let last = claimed.max(seen).unwrap_or(minute - 1).max(minute - MAX_MINUTES_LATE);
    tx.set_setting(CLAIMED, &minute.max(last)).await?;
    let version = tx.version().await?;
    tx.commit().await?;
    for due in last + 1..=minute {
        for (site, deploy) in &deploys {
            for function in &deploy.serverless {
                if function.schedule.as_ref().is_some_and(|schedule| schedule.is_due(due)) {
                    let (site, function) = (site.clone(), function.name.clone());
                    let run = Run { version, site, deploy: deploy.id, function };
                    control.spawn(offer(control.clone(), run));
                }
            }
        }
    }
    Ok(())
}

async fn offer(control: Control, run: Run) {
    let give_up = Instant::now() + OFFER_FOR;
    loop {
        match control.run_function(&run).await {
            Ok(_) => return,
            Err(Error::Unavailable(_)) if Instant::now() < give_up => sleep(RETRY_PAUSE).await,
            Err(error) => {
                let Run { site, function, .. } = &run;
                return tracing::warn!("the schedule of {site}'s {function} failed: {error}");
            }
        }
    }
}
