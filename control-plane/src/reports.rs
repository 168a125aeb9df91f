//! The last word from each edge and agent.
//!
//! A replica notes what it hears in memory. Once a tick it writes that down and reads what the others
//! have written, in one query however many edges there are.

use std::{collections::BTreeMap, mem, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tindra_protocol::fleet::{EdgeReport, NodeLoad, Role};
use tokio::sync::watch;

use crate::{
    Error, Result, clock,
    store::{Db, Int, Store, Text, args, json},
};

/// Edges, and agents, in one cluster.
const MAX_MEMBERS: usize = 10_000;
/// Older pulses are forgotten.
const KEPT: Duration = Duration::from_secs(24 * 3600);
/// How long an edge must be silent before an older process of its name is heard again.
const HANDOVER_MILLIS: u64 = 5000;

#[derive(Clone, Debug)]
pub(crate) struct LastReport<T> {
    pub(crate) seen_at: u64,
    pub(crate) report: T,
}

type ById<T> = BTreeMap<String, LastReport<T>>;

#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) edges: watch::Sender<ById<EdgeReport>>,
    nodes: Mutex<ById<NodeLoad>>,
    /// As JSON, by role and ID.
    unwritten: Mutex<BTreeMap<(&'static str, String), LastReport<String>>>,
    /// Since when the exchanges have not failed. Silence before that proves nothing.
    sound_since: Mutex<Option<u64>>,
    /// When this replica first read the pulses, and the time of the newest edge's then.
    first_read: OnceLock<(u64, u64)>,
}

impl Reports {
    pub(crate) fn hear_edge(&self, report: EdgeReport, now: u64) -> Result<()> {
        // While an edge hands over, two processes report under one name. The newer one counts.
        let replaced = |known: &LastReport<EdgeReport>| {
            known.report.started_at > report.started_at && now < known.seen_at + HANDOVER_MILLIS
        };
        if self.edges.borrow().get(&report.id).is_some_and(replaced) {
            return Ok(());
        }
        self.note(Role::Edge, &report.id, json(&report), now);
        let (id, mut fits) = (report.id.clone(), false);
        self.edges
            .send_modify(|edges| fits = merge(edges, id, LastReport { seen_at: now, report }));
        fits.then_some(()).ok_or_else(full)
    }

    pub(crate) fn hear_node(&self, id: &str, report: NodeLoad, now: u64) -> Result<()> {
        self.note(Role::Agent, id, json(&report), now);
        let fits = merge(&mut self.nodes.lock(), id.into(), LastReport { seen_at: now, report });
        fits.then_some(()).ok_or_else(full)
    }

    pub(crate) fn node(&self, id: &str) -> Option<LastReport<NodeLoad>> {
        self.nodes.lock().get(id).cloned()
    }

    pub(crate) fn sound_since(&self) -> Option<u64> {
        *self.sound_since.lock()
    }

    fn note(&self, role: Role, id: &str, report: String, seen_at: u64) {
        let mut unwritten = self.unwritten.lock();
        if unwritten.len() < 2 * MAX_MEMBERS {
            unwritten.insert((role.as_str(), id.into()), LastReport { seen_at, report });
        }
    }

    pub(crate) async fn exchange(&self, store: &Store) -> Result<()> {
        let result = self.write_and_read(store).await;
        let mut since = self.sound_since.lock();
        *since = result.is_ok().then(|| since.unwrap_or_else(clock::now));
        result
    }

    async fn write_and_read(&self, store: &Store) -> Result<()> {
        let unwritten = mem::take(&mut *self.unwritten.lock());
        if !unwritten.is_empty() {
            let mut tx = store.write().await?;
            let sql = "INSERT INTO pulses (role, id, seen_at, report) VALUES ($1, $2, $3, $4)
                       ON CONFLICT (role, id) DO UPDATE SET seen_at = $3, report = $4
                       WHERE pulses.seen_at <= $3";
            for ((role, id), last) in unwritten {
                tx.execute(sql, args![role, id, last.seen_at, last.report]).await?;
            }
            tx.commit().await?;
        }

        let oldest = oldest_kept();
        let sql = "SELECT role, id, seen_at, report FROM pulses WHERE seen_at >= $1";
        let mut db = store.db().await?;
        let rows = db.all(sql, args![oldest]).await?.into_iter();
        let rows: Vec<_> = rows
            .map(|(Text(role), id, Int(seen_at), report)| (role, id, seen_at, report))
            .collect();
        self.edges.send_modify(|edges| take_in(edges, Role::Edge, &rows, oldest));
        take_in(&mut self.nodes.lock(), Role::Agent, &rows, oldest);
        let newest = || self.edges.borrow().values().map(|edge| edge.seen_at).max();
        self.first_read.get_or_init(|| (clock::now(), newest().unwrap_or(0)));
        Ok(())
    }

    /// The reports of edges that have polled within `timeout`.
    pub(crate) fn live_edges(&self, timeout: Duration) -> Vec<LastReport<EdgeReport>> {
        self.edges_since(clock::now().saturating_sub(clock::millis(timeout)))
    }

    /// The live edges, and just after a start also those that were live before the outage: they are
    /// still serving, and have not had time to call again.
    pub(crate) fn expected_edges(
        &self,
        timeout: Duration,
        now: u64,
    ) -> Vec<LastReport<EdgeReport>> {
        let timeout = clock::millis(timeout);
        let starting = self.first_read.get().filter(|(at, _)| now < at + timeout);
        self.edges_since(starting.map_or(now, |&(_, newest)| newest).saturating_sub(timeout))
    }

    fn edges_since(&self, oldest: u64) -> Vec<LastReport<EdgeReport>> {
        let counts =
            |edge: &&LastReport<EdgeReport>| edge.seen_at >= oldest && !edge.report.leaving;
        self.edges.borrow().values().filter(counts).cloned().collect()
    }
}

impl Db {
    pub(crate) async fn prune_pulses(&mut self) -> Result<()> {
        self.execute("DELETE FROM pulses WHERE seen_at < $1", args![oldest_kept()]).await.map(drop)
    }
}

fn oldest_kept() -> u64 {
    clock::now().saturating_sub(clock::millis(KEPT))
}

fn take_in<T: serde::de::DeserializeOwned>(
    known: &mut ById<T>,
    role: Role,
    rows: &[(Role, String, u64, String)],
    oldest: u64,
) {
    known.retain(|_, last| last.seen_at >= oldest);
    for (_, id, seen_at, report) in rows.iter().filter(|row| row.0 == role) {
        if known.get(id).is_none_or(|last| last.seen_at < *seen_at)
            && let Ok(report) = serde_json::from_str(report)
        {
            merge(known, id.clone(), LastReport { seen_at: *seen_at, report });
        }
    }
}

/// Returns whether there was room.
fn merge<T>(known: &mut ById<T>, id: String, last: LastReport<T>) -> bool {
    let fits = known.len() < MAX_MEMBERS || known.contains_key(&id);
    if fits {
        known.insert(id, last);
    }
    fits
}

fn full() -> Error {
    Error::Conflict(format!("the cluster has heard from {MAX_MEMBERS} of this role in a day"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_an_outage_the_edges_that_were_live_get_time_to_call_again() {
        let pulses = Reports::default();
        for (id, seen_at) in [("long-gone", 1000), ("serving", 50_000)] {
            pulses
                .hear_edge(EdgeReport { id: id.into(), ..EdgeReport::default() }, seen_at)
                .unwrap();
        }
        pulses.first_read.set((900_000, 50_000)).unwrap();
        let expected = |now| pulses.expected_edges(Duration::from_secs(10), now).len();
        assert_eq!([909_999, 910_000].map(expected), [1, 0]);
    }

    #[test]
    fn a_full_cluster_still_hears_its_members() {
        let pulses = Reports::default();
        let hear = |number: usize| pulses.hear_node(&number.to_string(), NodeLoad::default(), 1);
        assert!((0..MAX_MEMBERS).all(|number| hear(number).is_ok()));
        assert!(hear(MAX_MEMBERS).is_err());
        assert!(hear(0).is_ok());
    }
}
