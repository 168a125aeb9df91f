//! Decides whether an edge believes a view. It does no I/O and reads no clock.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use tindra_net::Endpoint;
use tindra_protocol::fleet::{self, View};

/// A view is near-empty if it keeps fewer than one in this many of the sites, or of the serving nodes.
const COLLAPSE: usize = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is no newer than view {0}")]
    Older(u64),
    #[error("it is invalid: {0}")]
    Invalid(String),
    /// Worth judging again at `until`, if no better view has come.
    #[error("it has {now} nodes where there were {before}, so it must last to be believed")]
    NearEmpty { before: usize, now: usize, until: Instant },
}

pub(super) struct Guard {
    doubt: Duration,
    /// Since when every valid view has been near-empty.
    doubting: Option<Instant>,
}

impl Guard {
    pub(super) fn new(doubt: Duration) -> Self {
        Self { doubt, doubting: None }
    }

    /// Whether `next` may take the place of `current`.
    pub(super) fn judge(
        &mut self,
        current: &View,
        next: &View,
        now: Instant,
    ) -> Result<(), Refusal> {
        if next.version <= current.version {
            return Err(Refusal::Older(current.version));
        }
        validate(next).map_err(Refusal::Invalid)?;
        let (before, left) = (serving(current), next.nodes.len());
        if left * COLLAPSE < before {
            let until = *self.doubting.get_or_insert(now) + self.doubt;
            if now < until {
                return Err(Refusal::NearEmpty { before, now: left, until });
            }
        }
        self.doubting = None;
        Ok(())
    }
}

/// Nodes that had begun to drain are expected to go.
fn serving(view: &View) -> usize {
    view.nodes.iter().filter(|node| !node.draining).count()
}

/// Of the sites that go unmentioned when the feed begins again. An owner may well have deleted a few.
pub(super) fn is_collapse_of_sites(before: usize, now: usize) -> bool {
    before >= COLLAPSE && now * COLLAPSE < before
}

fn validate(view: &View) -> Result<(), String> {
    let require = |holds: bool, what: &str, fault: &str| {
        if holds { Ok(()) } else { Err(format!("{what:?} {fault}")) }
    };
    let mut nodes = HashSet::new();
    for node in &view.nodes {
        require(fleet::is_name(&node.id), &node.id, "is not a node's name")?;
        require(nodes.insert(&node.id), &node.id, "names two nodes")?;
        let tcp = node.endpoint.parse().is_ok_and(|endpoint: Endpoint| !endpoint.is_unix());
        require(tcp, &node.endpoint, "is not HOST:PORT")?;
    }
    let shared: u64 = view.shares.values().copied().map(u64::from).sum();
    require(view.shares.is_empty() || shared == 100, "shares", "do not add up to 100")?;
    for shift in &view.shifts {
        require(shift.percent <= 100, &shift.from, "shifts over 100%")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::follower::tests::node;

    const DOUBT: Duration = Duration::from_secs(30);

    fn view(version: u64, nodes: u8) -> View {
        View { version, nodes: (0..nodes).map(node).collect(), ..View::default() }
    }

    fn judge(current: &View, next: &View) -> Result<(), Refusal> {
        Guard::new(DOUBT).judge(current, next, Instant::now())
    }

    #[test]
    fn versions_only_rise() {
        let verdicts = [4, 5, 6].map(|version| judge(&view(5, 1), &view(version, 1)));
        assert_eq!(verdicts, [Err(Refusal::Older(5)), Err(Refusal::Older(5)), Ok(())]);
    }

    #[test]
    fn each_kind_of_invalid_view_is_refused() {
        let faults: [fn(&mut View); 5] = [
            |view| view.nodes[0].id = "Not a name".into(),
            |view| view.nodes[0].id = view.nodes[1].id.clone(),
            |view| view.nodes[0].endpoint = "unix:/run/other.sock".into(),
            |view| view.shares = [("blue".into(), 60), ("green".into(), u32::MAX)].into(),
            |view| {
                view.shifts.push(fleet::RegionShift {
                    from: "a".into(),
                    to: "b".into(),
                    percent: 101,
                })
            },
        ];
        for (number, fault) in faults.iter().enumerate() {
            let mut next = view(2, 2);
            fault(&mut next);
            assert!(matches!(judge(&view(1, 2), &next), Err(Refusal::Invalid(_))), "{number}");
        }
    }

    #[test]
    fn near_empty_means_under_a_quarter() {
        let believed = |(before, after)| judge(&view(1, before), &view(2, after)).is_ok();
        assert_eq!([(8, 2), (8, 1), (1, 0)].map(believed), [true, false, false]);
        let doubted = |(before, after)| is_collapse_of_sites(before, after);
        assert_eq!([(8, 2), (8, 1), (4, 0), (3, 0)].map(doubted), [false, true, true, false]);
    }

    #[test]
    fn nodes_that_were_draining_may_all_go() {
        let mut current = view(1, 8);
        current.nodes.iter_mut().for_each(|node| node.draining = true);
        assert_eq!(judge(&current, &view(2, 0)), Ok(()));
    }

    #[test]
    fn emptiness_is_believed_once_it_has_lasted_without_a_break() {
        let (mut guard, start, full) = (Guard::new(DOUBT), Instant::now(), view(1, 8));
        let mut believes = |next: View, seconds| {
            guard.judge(&full, &next, start + Duration::from_secs(seconds)).is_ok()
        };
        assert!(!believes(view(2, 0), 0));
        assert!(believes(view(3, 8), 20));
        assert!(!believes(view(4, 0), 31));
        assert!(!believes(view(5, 1), 60));
        assert!(believes(view(5, 1), 61));
    }
}
