//! Removes what has expired, and all that a deleted site had. Readers see neither even before that.

use std::collections::HashSet;

use tindra_net::error_chain;
use tokio::time::{Instant, sleep_until};

use crate::{
    Control, Result, clock,
    snapshot::Snapshot,
    store::{Int, args},
};

/// For how long a shipment that is repeated is known again, in milliseconds.
const SENDERS_KEPT: u64 = 7 * 24 * 3_600_000;

pub(crate) async fn sweep_for_ever(control: Control) {
    let mut snapshots = control.snapshot.subscribe();
    let (mut known, mut due) = (site_ids(&control.snapshot()), Instant::now());
    loop {
        let swept = tokio::select! {
            () = sleep_until(due) => {
                due = Instant::now() + clock::jittered(control.config.timing.collect);
                forget_deleted(&control).await.and(expire(&control, clock::now()).await)
            }
            Ok(()) = snapshots.changed() => {
                let before = std::mem::replace(&mut known, site_ids(&control.snapshot()));
                if before.is_subset(&known) { Ok(()) } else { forget_deleted(&control).await }
            }
        };
        if let Err(error) = swept {
            tracing::warn!("cannot remove old logs: {}", error_chain(&error));
        }
    }
}

fn site_ids(snapshot: &Snapshot) -> HashSet<String> {
    snapshot.sites.values().map(|site| site.id.clone()).collect()
}

/// Each site that has had a line or a count, with the bytes of all its lines.
async fn written(control: &Control) -> Result<Vec<(String, u64)>> {
    let mut db = control.telemetry.store.db().await?;
    let sql = "SELECT site, bytes FROM log_sites";
    Ok(db.all(sql, args![]).await?.into_iter().map(|(site, Int(bytes))| (site, bytes)).collect())
}

async fn forget_deleted(control: &Control) -> Result<()> {
    // In this order, a site that has just been made cannot be taken for a deleted one.
    let mut gone = written(control).await?;
    let mut keep_only_unknown = || {
        let known = site_ids(&control.snapshot());
        gone.retain(|(site, _)| !known.contains(site));
        !gone.is_empty()
    };
    if keep_only_unknown() {
        control.catch_up_with_view().await?;
        keep_only_unknown();
    }
    for (site, _) in gone {
        let (_turn, mut tx) = control.telemetry.write().await?;
        for sql in [
            "DELETE FROM log_sites WHERE site = $1",
            "DELETE FROM log_lines WHERE site = $1",
            "DELETE FROM log_counts WHERE site = $1",
        ] {
            tx.execute(sql, args![site]).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}

/// One site at a time, so that shipments get their turns in between.
pub(crate) async fn expire(control: &Control, now: u64) -> Result<()> {
    let logs = control.config.logs;
    for (site, bytes) in written(control).await? {
        let (_turn, mut tx) = control.telemetry.write().await?;
        // With no lines, this only locks the site.
        tx.append_lines(&site, &[], logs.site_bytes).await?;
        tx.trim_lines(&site, bytes.saturating_sub(logs.site_bytes), logs.oldest(now)).await?;
        tx.trim_counts(&site, now).await?;
        tx.commit().await?;
    }
    let (_turn, mut tx) = control.telemetry.write().await?;
    let sql = "DELETE FROM log_senders WHERE seen_at < $1";
    tx.execute(sql, args![now.saturating_sub(SENDERS_KEPT)]).await?;
    tx.commit().await
}
