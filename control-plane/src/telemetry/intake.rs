//! Stores a shipment, whole and once.

use std::collections::BTreeMap;

use axum::response::NoContent;
use tindra_protocol::fleet::{Counted, Line, MAX_SHIPMENT_BYTES, Role, Shipment, SiteLog};

use crate::{
    Control, Error, Result, clock,
    http::{Call, Json},
    store::{Tx, args},
};

/// One site's part of a shipment.
#[derive(Default)]
struct Batch {
    lines: Vec<Line>,
    counts: Vec<Counted>,
}

pub(crate) async fn receive(
    call: Call,
    Json(shipment): Json<Shipment, MAX_SHIPMENT_BYTES>,
) -> Result<NoContent> {
    if call.peer()?.identity.role != Role::Edge && !shipment.counts.is_empty() {
        return Err(Error::Forbidden("only an edge counts requests".into()));
    }

    let control = &call.control;
    let (sender, number) = (format!("{} {}", call.actor(), shipment.run), shipment.number);
    let batches = sort(control, shipment, clock::now()).await?;
    store(control, &sender, number, &batches).await.map(|()| NoContent)
}

/// By site's ID, without what belongs to sites that are gone. No time is left in the future, where it
/// would never expire.
async fn sort(control: &Control, shipment: Shipment, now: u64) -> Result<BTreeMap<String, Batch>> {
    let mut batches = BTreeMap::<_, Batch>::new();
    for SiteLog { site, site_id, mut lines } in shipment.logs {
        let Some(site) = control.known_site(&site, site_id.as_ref()).await? else { continue };
        lines.retain(|line| site_id.is_some() || line.at >= site.created_at);
        if !lines.is_empty() {
            let lines = lines.into_iter().map(|line| Line { at: line.at.min(now), ..line });
            batches.entry(site.id).or_default().lines.extend(lines);
        }
    }
    for counted in shipment.counts {
        if let Some(site) = control.known_site(&counted.site, Some(&counted.site_id)).await? {
            batches
                .entry(site.id)
                .or_default()
                .counts
                .push(Counted { at: counted.at.min(now), ..counted });
        }
    }
    Ok(batches)
}

/// Every replica locks sites in the same order, so none waits for another that waits for it.
async fn store(
    control: &Control,
    sender: &str,
    number: u64,
    batches: &BTreeMap<String, Batch>,
) -> Result<()> {
    let (_turn, mut tx) = control.telemetry.write().await?;
    if !tx.is_new_shipment(sender, number).await? {
        return Ok(());
    }
    for (site, Batch { lines, counts }) in batches {
        tx.append_lines(site, lines, control.config.logs.site_bytes).await?;
        for counted in counts {
            tx.add_counts(counted).await?;
        }
        if control.config.database.is_some() && !lines.is_empty() {
            tx.notify_replicas(site).await?;
        }
    }
    tx.commit().await?;
    for (site, _) in batches.iter().filter(|(_, batch)| !batch.lines.is_empty()) {
        control.telemetry.followers.notify(site);
    }
    Ok(())
}

impl Tx {
    async fn is_new_shipment(&mut self, sender: &str, number: u64) -> Result<bool> {
        let sql = "INSERT INTO log_senders (sender, shipment, seen_at) VALUES ($1, $2, $3)
                   ON CONFLICT (sender) DO UPDATE SET shipment = $2, seen_at = $3
                   WHERE log_senders.shipment < $2";
        Ok(self.execute(sql, args![sender, number, clock::now()]).await? == 1)
    }
}
