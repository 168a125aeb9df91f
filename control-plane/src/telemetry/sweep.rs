//! Removes what has expired, and all that a deleted site had. Readers see neither even before that.

use tindra_net::error_chain;
use tokio::time::{Instant, sleep_until};

use crate::{
    Control, Result, clock,
    store::{Int, args},
};

/// For how long a shipment that is repeated is known again, in milliseconds.
const SENDERS_KEPT: u64 = 7 * 24 * 3_600_000;

pub(crate) async fn sweep_for_ever(control: Control) {
    let mut snapshots = control.snapshot.subscribe();
    let (mut seen, mut due) = (control.snapshot().version, Instant::now());
    loop {
        let swept = tokio::select! {
            () = sleep_until(due) => {
                due = Instant::now() + clock::jittered(control.config.timing.collect);
                forget_deleted(&control).await.and(expire(&control, clock::now()).await)
            }
            Ok(()) = snapshots.changed() => {
                let before = std::mem::replace(&mut seen, control.snapshot().version);
                forget_if_deleted_after(&control, before).await
            }
        };
        if let Err(error) = swept {
            tracing::warn!("cannot remove old logs: {}", error_chain(&error));
        }
    }
}

async fn forget_if_deleted_after(control: &Control, version: u64) -> Result<()> {
    let was_deleted = control.store.db().await?.was_site_deleted_after(version).await?;
    if was_deleted { forget_deleted(control).await } else { Ok(()) }
}

/// Each site that has had a line or a count, with the bytes of all its lines.
async fn written(control: &Control) -> Result<Vec<(String, u64)>> {
    let mut db = control.telemetry.store.db().await?;
    let sql = "SELECT site, bytes FROM log_sites";
    Ok(db.all(sql, args![]).await?.into_iter().map(|(site, Int(bytes))| (site, bytes)).collect())
}

async fn forget_deleted(control: &Control) -> Result<()> {
    for (site, _) in written(control).await? {
        if control.store.db().await?.has_site(&site).await? {
            continue;
        }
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

/// What each site's lines come to now.
async fn kept_bytes(control: &Control) -> Result<Vec<u64>> {
    let sql =
        "SELECT bytes - COALESCE((SELECT first_byte FROM log_lines WHERE site = log_sites.site
                                        ORDER BY id LIMIT 1), bytes) FROM log_sites";
    let rows = control.telemetry.store.db().await?.all(sql, args![]).await?;
    Ok(rows.into_iter().map(|(Int(bytes),)| bytes).collect())
}

/// The most that each site may keep for all to fit in `total`. Only the largest logs are cut.
fn fair_share(mut sizes: Vec<u64>, mut total: u64) -> u64 {
    sizes.sort_unstable();
    for (left, size) in (1..=sizes.len() as u64).rev().zip(sizes) {
        if size > total / left {
            return total / left;
        }
        total -= size;
    }
    u64::MAX
}

/// One site at a time, so that shipments get their turns in between.
pub(crate) async fn expire(control: &Control, now: u64) -> Result<()> {
    let logs = control.config.logs;
    let share = fair_share(kept_bytes(control).await?, logs.total_bytes).min(logs.site_bytes);
    for (site, bytes) in written(control).await? {
        let (_turn, mut tx) = control.telemetry.write().await?;
        // With no lines, this only locks the site.
        tx.append_lines(&site, &[], logs.site_bytes).await?;
        tx.trim_lines(&site, bytes.saturating_sub(share), logs.oldest(now)).await?;
        tx.trim_counts(&site, now).await?;
        tx.commit().await?;
    }
    let (_turn, mut tx) = control.telemetry.write().await?;
    let sql = "DELETE FROM log_senders WHERE seen_at < $1";
    tx.execute(sql, args![now.saturating_sub(SENDERS_KEPT)]).await?;
    tx.commit().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_largest_logs_are_cut_to_fit() {
        let share = |total| fair_share(vec![100, 10, 60], total);
        assert_eq!([170, 150, 90, 15].map(share), [u64::MAX, 80, 40, 5]);
    }
}
