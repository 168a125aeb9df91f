//! The last word from each edge, agent and replica.
//!
//! A replica notes what it hears in memory. Once a tick it writes that down and reads what the others
//! have written, in one query however many edges there are.

use std::{collections::BTreeMap, mem, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tindra_protocol::fleet::{EdgeReport, NodeLoad, Removed, Role, Trust};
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

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeReport {
    #[serde(flatten)]
    pub(crate) load: NodeLoad,
    /// Of its certificate.
    pub(crate) stamp: u64,
    pub(crate) leaving: bool,
    /// An operator or a rollout has taken it out of service, so it is not missed once it leaves.
    pub(crate) drained: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplicaReport {
    pub(crate) host: String,
    /// Of the trust that it uses.
    pub(crate) version: u64,
    /// False while a rotation needs a master key that is not in `next_file`.
    pub(crate) has_next_key: bool,
    pub(crate) next_file: String,
}

type ById<T> = BTreeMap<String, LastReport<T>>;

#[derive(Default)]
pub(crate) struct Reports {
    pub(crate) edges: watch::Sender<ById<EdgeReport>>,
    pub(crate) nodes: Mutex<ById<NodeReport>>,
    replicas: Mutex<ById<ReplicaReport>>,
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

    pub(crate) fn hear_node(&self, id: &str, report: NodeReport, now: u64) -> Result<()> {
        self.note(Role::Agent, id, json(&report), now);
        let fits = merge(&mut self.nodes.lock(), id.into(), LastReport { seen_at: now, report });
        fits.then_some(()).ok_or_else(full)
    }

    /// The same report is written down again only after `interval`.
    pub(crate) fn hear_replica(&self, id: &str, report: ReplicaReport, interval: Duration) {
        let (mut replicas, now) = (self.replicas.lock(), clock::now());
        let is_fresh = |last: &LastReport<_>| {
            last.report == report && now < last.seen_at + clock::millis(interval)
        };
        if !replicas.get(id).is_some_and(is_fresh) {
            self.note(Role::Control, id, json(&report), now);
            replicas.insert(id.into(), LastReport { seen_at: now, report });
        }
    }

    pub(crate) fn live_replicas(&self, timeout: Duration) -> Vec<ReplicaReport> {
        let (replicas, oldest) =
            (self.replicas.lock(), clock::now().saturating_sub(clock::millis(timeout)));
        replicas
            .values()
            .filter(|last| last.seen_at >= oldest)
            .map(|last| last.report.clone())
            .collect()
    }

    /// Each member that may call again, with the stamp of the certificate that it last called with.
    pub(crate) fn stamps(&self) -> Vec<(Role, String, u64)> {
        let edges = self.edges.borrow();
        let mut stamps: Vec<_> =
            edges.iter().map(|(id, last)| (Role::Edge, id.clone(), last.report.stamp)).collect();
        drop(edges);
        for (id, LastReport { report, .. }) in self.nodes.lock().iter() {
            stamps.extend(
                (!report.leaving || !report.drained)
                    .then(|| (Role::Agent, id.clone(), report.stamp)),
            );
        }
        stamps
    }

    pub(crate) fn forget_removed(&self, trust: &Trust) {
        for Removed { identity, version } in &trust.removed {
            let name = &identity.name;
            if identity.role == Role::Edge {
                self.edges.send_if_modified(|edges| {
                    edges.get(name).is_some_and(|last| last.report.stamp < *version)
                        && edges.remove(name).is_some()
                });
            } else {
                let mut nodes = self.nodes.lock();
                if nodes.get(name).is_some_and(|last| last.report.stamp < *version) {
                    nodes.remove(name);
                }
            }
        }
    }

    pub(crate) fn node(&self, id: &str) -> Option<LastReport<NodeReport>> {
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

    pub(crate) async fn exchange(&self, store: &Store, trust: &Trust) -> Result<()> {
        let result = self.write_and_read(store).await;
        self.forget_removed(trust);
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
        take_in(&mut self.replicas.lock(), Role::Control, &rows, oldest);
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
    pub(crate) async fn forget_pulse(&mut self, role: Role, id: &str) -> Result<()> {
        self.execute("DELETE FROM pulses WHERE role = $1 AND id = $2", args![role.as_str(), id])
            .await
            .map(drop)
    }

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
        let hear = |number: usize| pulses.hear_node(&number.to_string(), NodeReport::default(), 1);
        assert!((0..MAX_MEMBERS).all(|number| hear(number).is_ok()));
        assert!(hear(MAX_MEMBERS).is_err());
        assert!(hear(0).is_ok());
    }
}
