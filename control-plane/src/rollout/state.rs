//! All that is remembered of a rollout, and how each step changes it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tindra_protocol::api::{Phase, Rollout, RolloutEvent};

use super::judge::Counts;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) public: Rollout,
    pub(super) steps: Vec<u32>,
    pub(super) hold: u64,
    /// When the phase began.
    pub(super) since: u64,
    /// The version of the view that has the present share.
    pub(super) version: u64,
    /// Those that must confirm each share, even if they fall silent.
    pub(super) edges: BTreeSet<String>,
    /// When each of the green nodes that are checked started.
    pub(super) green: BTreeMap<String, u64>,
    /// The edges' counts when the rollout began.
    pub(super) at_start: Counts,
    /// And when they had all confirmed the present share.
    pub(super) at_step: Counts,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Enter(Phase),
    /// Gives green this percentage, and blue the rest.
    Share(u32),
    /// Turns the rollout round.
    Fail(String),
    Note(String),
    RequireEdge(String),
    RememberGreen(BTreeMap<String, u64>),
    RememberCounts(Counts),
    /// Marks the nodes of the fleet that is going as drained.
    Retire,
    /// Slow work, whose result goes to `plan::after`.
    Run(Task),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Task {
    Start,
    Check,
    Warm,
    Stop,
}

impl State {
    /// The fleet that is to go, then the one that is to stay.
    pub(super) fn fates(&self) -> (&str, &str) {
        let Rollout { from, to, failure, .. } = &self.public;
        if failure.is_some() { (to, from) } else { (from, to) }
    }

    pub(super) fn shares(&self) -> BTreeMap<String, u32> {
        let Rollout { from, to, share, .. } = &self.public;
        let both = [(from.clone(), 100 - share), (to.clone(), *share)];
        both.into_iter().filter(|(_, share)| *share > 0).collect()
    }

    /// `version` is that of the view which will carry the step, if edges must see it.
    pub(super) fn apply(&mut self, step: Step, version: u64, now: u64) {
        match step {
            Step::Enter(phase) => (self.public.phase, self.since) = (phase, now),
            Step::Share(share) => (self.public.share, self.version) = (share, version),
            Step::Fail(reason) => self.public.failure = Some(reason),
            Step::Note(text) => self.public.events.push(RolloutEvent { at: now, text }),
            Step::RequireEdge(edge) => _ = self.edges.insert(edge),
            Step::RememberGreen(green) => self.green = green,
            Step::RememberCounts(counts) => self.at_step = counts,
            Step::Retire | Step::Run(_) => {}
        }
    }
}
