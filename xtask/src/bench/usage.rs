//! The CPU time and memory of running processes.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{time::ClockId, unistd::Pid};

use crate::{
    cluster::{Cluster, Role},
    usage::{private_kib, processes},
};

/// Processes whose costs are added up.
#[derive(Clone, Copy)]
pub(super) enum Group {
    Only(u32),
    /// A process and its descendants.
    Family(u32),
    Descendants(u32),
}

/// Each group, with what the report calls it.
pub(super) type Groups = Vec<(&'static str, Group)>;

/// The processes on a request's path, in a cluster of one agent.
pub(super) fn of_cluster(cluster: &Cluster) -> Result<Groups> {
    let agent = cluster.pid(Role::Agent(0))?;
    Ok(vec![
        ("edge", Group::Only(cluster.pid(Role::Edge)?)),
        ("agent", Group::Only(agent)),
        ("instance", Group::Descendants(agent)),
    ])
}

impl Group {
    fn pids(self) -> Vec<u32> {
        match self {
            Self::Only(pid) => vec![pid],
            Self::Family(pid) => family(pid),
            Self::Descendants(pid) => family(pid).split_off(1),
        }
    }

    pub(super) fn meter(self) -> Meter {
        Meter { group: self, before: self.cpu_times() }
    }

    fn cpu_times(self) -> HashMap<u32, Duration> {
        let time = |pid: u32| {
            let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.cast_signed())).ok()?;
            Some((pid, clock.now().ok()?.into()))
        };
        self.pids().into_iter().filter_map(time).collect()
    }

    /// Resident memory that no file backs, in KiB.
    pub(super) fn private_kib(self) -> Result<f64> {
        let of = |pid| private_kib(pid).ok().map(|kib| kib as f64);
        self.pids().into_iter().filter_map(of).reduce(|a, b| a + b).context("a process has ended")
    }

    /// Until it uses under a tenth of a core, or for `limit`.
    pub(super) fn wait_until_calm(self, limit: Duration) {
        const WINDOW: Duration = Duration::from_millis(100);
        let began = Instant::now();
        while began.elapsed() < limit {
            let meter = self.meter();
            thread::sleep(WINDOW);
            if meter.micros() < WINDOW.as_secs_f64() * 1e5 {
                return;
            }
        }
    }
}

pub(super) struct Meter {
    group: Group,
    before: HashMap<u32, Duration>,
}

impl Meter {
    /// User and system time since it was made. That of a process which has since ended is missed.
    pub(super) fn micros(&self) -> f64 {
        let used = |(pid, now): (u32, Duration)| {
            now.saturating_sub(self.before.get(&pid).copied().unwrap_or_default())
        };
        self.group.cpu_times().into_iter().map(used).sum::<Duration>().as_secs_f64() * 1e6
    }
}

/// `root` first.
fn family(root: u32) -> Vec<u32> {
    let all: Vec<_> = processes().collect();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|one| one.parent == parent).map(|one| one.pid));
        next += 1;
    }
    found
}
