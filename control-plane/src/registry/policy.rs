//! When to evict a silent node and when to decommission a failing one.
//!
//! Edges route around a dead node by themselves, so keeping one too long costs little, and evicting
//! live ones can empty the cluster. Many silences at once more likely mean that the registry is cut off.

use crate::{Timing, clock::millis};

/// More than this share silent is too many to believe, and it is also the size of a batch.
const SHARE_PERCENT: usize = 15;
/// No more than one in this many of the nodes that are heard from is decommissioned unasked.
const DECOMMISSION_ONE_IN: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Observed {
    pub(super) id: String,
    pub(super) seen_at: u64,
    /// The same, or when the registry began to listen if that is later.
    pub(super) counted_from: u64,
    pub(super) decommissioned: bool,
    /// The edges that send it traffic.
    pub(super) judges: usize,
    /// Those of them for which it keeps failing.
    pub(super) accusers: usize,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdict {
    pub(super) evict: Vec<String>,
    pub(super) decommission: Option<String>,
}

pub(super) struct Registry {
    timeout: u64,
    protection: u64,
    next_batch: u64,
}

impl Registry {
    pub(super) fn new(timing: Timing) -> Self {
        let timeout = millis(timing.node_timeout);
        Self { timeout, protection: millis(timing.protection).max(timeout), next_batch: 0 }
    }

    /// It holds well before the timeout, so nodes that went together are all silent before one is due.
    pub(super) fn is_silent(&self, now: u64, seen_at: u64) -> bool {
        now.saturating_sub(seen_at) > self.timeout / 2
    }

    /// One death never sets it off, however small the cluster, unless that was the only node.
    pub(super) fn protects(&self, now: u64, nodes: &[Observed]) -> bool {
        let serving = nodes.iter().filter(|node| !node.decommissioned);
        let silent = serving.clone().filter(|node| self.is_silent(now, node.seen_at)).count();
        let all = serving.count();
        silent * 100 > all * SHARE_PERCENT && (silent > 1 || silent == all)
    }

    pub(super) fn review(&mut self, now: u64, nodes: &[Observed]) -> Verdict {
        let protects = self.protects(now, nodes);
        Verdict {
            evict: self.batch(now, nodes, if protects { self.protection } else { self.timeout }),
            decommission: self.worst(now, nodes).filter(|_| !protects),
        }
    }

    /// The longest silent go first.
    fn batch(&mut self, now: u64, nodes: &[Observed], timeout: u64) -> Vec<String> {
        let mut due: Vec<_> = nodes.iter().filter(|node| !node.decommissioned).collect();
        let size = (due.len() * SHARE_PERCENT / 100).max(1);
        due.retain(|node| now.saturating_sub(node.counted_from) > timeout);
        if due.is_empty() || now < self.next_batch {
            return Vec::new();
        }
        self.next_batch = now + self.timeout;
        due.sort_by_key(|node| node.seen_at);
        due.into_iter().take(size).map(|node| node.id.clone()).collect()
    }

    /// A silent node is left to eviction, which it can come back from by itself.
    fn worst(&self, now: u64, nodes: &[Observed]) -> Option<String> {
        let heard = nodes.iter().filter(|node| !self.is_silent(now, node.seen_at));
        let out = heard.clone().filter(|node| node.decommissioned).count();
        if (out + 1) * DECOMMISSION_ONE_IN > heard.clone().count() {
            return None;
        }
        let accused = heard.filter(|node| !node.decommissioned && node.accusers * 2 > node.judges);
        accused.max_by_key(|node| node.accusers).map(|node| node.id.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: u64 = 15_000;
    const PROTECTION: u64 = 900_000;

    fn node(number: usize, seen_at: u64) -> Observed {
        let id = format!("n{number}");
        Observed {
            id,
            seen_at,
            counted_from: seen_at,
            decommissioned: false,
            judges: 2,
            accusers: 0,
        }
    }

    /// The time and size of each batch, when the first nodes fall silent at `deaths`.
    fn batches(all: usize, deaths: &[u64]) -> Vec<(u64, usize)> {
        let mut registry = Registry::new(Timing::default());
        let (mut left, mut batches) = ((0..all).collect::<Vec<_>>(), Vec::new());
        for now in (0..2 * PROTECTION).step_by(1000) {
            let seen = |number: usize| deaths.get(number).map_or(now, |&death| death.min(now));
            let nodes: Vec<_> = left.iter().map(|&number| node(number, seen(number))).collect();
            let evict = registry.review(now, &nodes).evict;
            left.retain(|number| !evict.contains(&format!("n{number}")));
            batches.extend((!evict.is_empty()).then_some((now, evict.len())));
        }
        assert!(left.into_iter().eq(deaths.len()..all), "the dead, and only they, go in the end");
        batches
    }

    #[test]
    fn one_death_is_evicted_at_the_timeout_in_a_cluster_of_any_size() {
        for all in [2, 3, 7, 100] {
            assert_eq!(batches(all, &[0]), [(TIMEOUT + 1000, 1)]);
        }
    }

    #[test]
    fn a_few_deaths_in_a_large_cluster_are_believed() {
        assert_eq!(batches(100, &[0; 15]), [(TIMEOUT + 1000, 15)]);
    }

    #[test]
    fn many_deaths_at_once_are_doubted_and_then_evicted_in_batches() {
        let start = PROTECTION + 1000;
        let expected = [(start, 15), (start + TIMEOUT, 12), (start + 2 * TIMEOUT, 3)];
        assert_eq!(batches(100, &[0; 30]), expected);
    }

    #[test]
    fn heartbeats_out_of_step_do_not_slip_past_the_protection() {
        assert!(batches(7, &[0, 2000, 4000])[0].0 > PROTECTION);
    }

    #[test]
    fn the_only_node_is_protected() {
        assert_eq!(batches(1, &[0]), [(PROTECTION + 1000, 1)]);
    }

    #[test]
    fn silence_from_before_the_registry_listened_does_not_count() {
        let now = 10 * PROTECTION;
        let nodes = [Observed { counted_from: now - 1000, ..node(0, 0) }, node(1, now)];
        assert_eq!(Registry::new(Timing::default()).review(now, &nodes), Verdict::default());
    }

    fn decommissioned(all: usize, change: impl Fn(usize, &mut Observed)) -> Vec<String> {
        let mut nodes: Vec<_> = (0..all).map(|number| node(number, TIMEOUT)).collect();
        nodes.iter_mut().enumerate().for_each(|(number, node)| change(number, node));
        let mut registry = Registry::new(Timing::default());
        std::iter::from_fn(|| {
            let id = registry.review(TIMEOUT, &nodes).decommission?;
            nodes.iter_mut().find(|node| node.id == id)?.decommissioned = true;
            Some(id)
        })
        .collect()
    }

    #[test]
    fn it_takes_most_of_a_nodes_edges_to_decommission_it() {
        assert_eq!(decommissioned(9, |number, node| node.accusers = number * 2 / 8), ["n8"]);
    }

    #[test]
    fn a_fault_everywhere_decommissions_a_third_at_most() {
        for (all, expected) in [(1, 0), (2, 0), (3, 1), (10, 3)] {
            assert_eq!(decommissioned(all, |_, node| node.accusers = 2).len(), expected);
        }
    }

    #[test]
    fn a_silent_node_is_not_decommissioned() {
        let kill_first = |number, node: &mut Observed| {
            if number == 0 {
                (node.seen_at, node.accusers) = (0, 2);
            }
        };
        assert!(decommissioned(9, kill_first).is_empty());
    }
}
