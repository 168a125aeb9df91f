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
    #[error("it has {now} {what} where there were {before}, so it must last to be believed")]
    NearEmpty { what: &'static str, before: usize, now: usize, until: Instant },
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
        if let Some((what, before, left)) = collapse(current, next) {
            let until = *self.doubting.get_or_insert(now) + self.doubt;
            if now < until {
                return Err(Refusal::NearEmpty { what, before, now: left, until });
            }
        }
        self.doubting = None;
        Ok(())
    }
}

/// Nodes that had begun to drain are expected to go, and an owner may well delete a few sites at once.
fn collapse(current: &View, next: &View) -> Option<(&'static str, usize, usize)> {
    let serving = current.nodes.iter().filter(|node| !node.draining).count();
    let sites = current.sites.len();
    let counts =
        [("nodes", serving, next.nodes.len(), 1), ("sites", sites, next.sites.len(), COLLAPSE)];
    let found = counts
        .into_iter()
        .find(|&(_, before, now, fewest)| before >= fewest && now * COLLAPSE < before);
    found.map(|(what, before, now, _)| (what, before, now))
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
    let (mut sites, mut hosts) = (HashSet::new(), HashSet::new());
    for site in &view.sites {
        require(sites.insert(&site.id), &site.id, "names two sites")?;
        let listed = |id| site.deploys.iter().any(|deploy| deploy.id == id);
        require(
            site.published.is_none_or(listed),
            site.name.as_str(),
            "lacks its published deploy",
        )?;
        for host in site.hosts.iter().chain(site.deploys.iter().map(|deploy| &deploy.host)) {
            require(hosts.insert(host), host, "has two owners")?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::follower::tests::{node, site};

    const DOUBT: Duration = Duration::from_secs(30);

    fn view(version: u64, nodes: u8, sites: u8) -> View {
        let (nodes, sites) = ((0..nodes).map(node).collect(), (0..sites).map(site).collect());
        View { version, nodes, sites, ..View::default() }
    }

    fn judge(current: &View, next: &View) -> Result<(), Refusal> {
        Guard::new(DOUBT).judge(current, next, Instant::now())
    }

    #[test]
    fn versions_only_rise() {
        let verdicts = [4, 5, 6].map(|version| judge(&view(5, 1, 1), &view(version, 1, 1)));
        assert_eq!(verdicts, [Err(Refusal::Older(5)), Err(Refusal::Older(5)), Ok(())]);
    }

    #[test]
    fn each_kind_of_invalid_view_is_refused() {
        let faults: [fn(&mut View); 8] = [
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
            |view| view.sites[0].id = view.sites[1].id.clone(),
            |view| view.sites[0].published = Some(tindra_protocol::api::DeployId([9; 6])),
            |view| view.sites[0].hosts = view.sites[1].hosts.clone(),
        ];
        for (number, fault) in faults.iter().enumerate() {
            let mut next = view(2, 2, 2);
            fault(&mut next);
            assert!(matches!(judge(&view(1, 2, 2), &next), Err(Refusal::Invalid(_))), "{number}");
        }
    }

    #[test]
    fn near_empty_means_under_a_quarter() {
        for (before, after, believed) in [
            ((8, 0), (2, 0), true),
            ((8, 0), (1, 0), false),
            ((1, 0), (0, 0), false),
            ((0, 8), (0, 2), true),
            ((0, 8), (0, 1), false),
            ((0, 4), (0, 0), false),
            ((0, 3), (0, 0), true),
        ] {
            let verdict = judge(&view(1, before.0, before.1), &view(2, after.0, after.1));
            assert_eq!(verdict.is_ok(), believed, "{before:?} to {after:?}");
        }
    }

    #[test]
    fn nodes_that_were_draining_may_all_go() {
        let mut current = view(1, 8, 0);
        current.nodes.iter_mut().for_each(|node| node.draining = true);
        assert_eq!(judge(&current, &view(2, 0, 0)), Ok(()));
    }

    #[test]
    fn emptiness_is_believed_once_it_has_lasted_without_a_break() {
        let (mut guard, start, full) = (Guard::new(DOUBT), Instant::now(), view(1, 8, 8));
        let mut believes = |next: View, seconds| {
            guard.judge(&full, &next, start + Duration::from_secs(seconds)).is_ok()
        };
        assert!(!believes(view(2, 0, 8), 0));
        assert!(believes(view(3, 8, 8), 20));
        assert!(!believes(view(4, 0, 8), 31));
        assert!(!believes(view(5, 1, 8), 60));
        assert!(believes(view(5, 1, 8), 61));
    }
}
