//! What a rollout does next. It does no I/O and reads no clock.

use std::{collections::BTreeMap, time::Duration};

use tindra_protocol::{
    api::{Phase, Rollout},
    fleet::{EdgeReport, NodeView},
};

use super::{
    Rollouts,
    judge::{self, Counts},
    state::{State, Step, Task},
};
use crate::{clock, reports::LastReport};

/// A step with traffic is held until green has had this many requests,
const ENOUGH_REQUESTS: u64 = 20;
/// or for this many times as long as usual.
const LONGEST_HOLD: u64 = 3;
/// In a message.
const MAX_NAMES: usize = 10;
const SIDES: [&str; 2] = ["green", "blue"];

pub(super) struct Observed {
    /// Since when this replica has been listening. Silence before that proves nothing.
    pub(super) since: u64,
    /// Of the view that `nodes` come from.
    pub(super) version: u64,
    /// With `draining` set for any that gets no traffic.
    pub(super) nodes: Vec<SeenNode>,
    /// Live or not.
    pub(super) edges: BTreeMap<String, LastReport<EdgeReport>>,
    pub(super) node_timeout: u64,
    pub(super) edge_timeout: u64,
}

pub(super) struct SeenNode {
    pub(super) is: NodeView,
    pub(super) seen_at: u64,
    pub(super) requests: u64,
}

/// No steps means wait. A [`Step::Run`] comes alone, and comes again until its result is stored.
pub(super) fn plan(state: &State, observed: &Observed, settings: &Rollouts, now: u64) -> Vec<Step> {
    let planner = Planner { state, observed, settings, now };
    if state.public.phase.is_over() || observed.version < state.version {
        return Vec::new();
    }
    let newcomers = planner.new_edges();
    if !newcomers.is_empty() {
        return newcomers;
    }
    planner.next().unwrap_or_else(|reason| undo(state, reason))
}

/// What follows from a task. On success it has a line for the rollout's log.
pub(super) fn after(state: &State, task: Task, result: Result<String, String>) -> Vec<Step> {
    match (task, result) {
        (Task::Stop, Ok(note)) => finish(state, note),
        (Task::Stop, Err(cause)) => {
            finish(state, format!("Stop the fleet {} yourself, because {cause}", state.fates().0))
        }
        (_, Err(reason)) => undo(state, reason),
        (Task::Start, Ok(note)) => vec![Step::Note(note), Step::Enter(Phase::Joining)],
        (Task::Check, Ok(note)) => vec![Step::Note(note), Step::Enter(Phase::Warming)],
        (Task::Warm, Ok(note)) => [vec![Step::Note(note)], shift(state)].concat(),
    }
}

/// Whether blue is still there to go back to.
pub(super) fn can_undo(rollout: &Rollout) -> bool {
    rollout.failure.is_none() && rollout.phase != Phase::Stopping && !rollout.phase.is_over()
}

pub(super) fn undo(state: &State, reason: String) -> Vec<Step> {
    let note = format!("Rolling back to {}: {reason}", state.public.from);
    vec![Step::Fail(reason), Step::Share(0), Step::Note(note), Step::Enter(Phase::Draining)]
}

fn shift(state: &State) -> Vec<Step> {
    let Rollout { from, to, share, .. } = &state.public;
    match state.steps.iter().find(|&step| step > share) {
        Some(&next) => {
            let note = Step::Note(format!("Sending {next}% of requests to {to}"));
            vec![Step::Share(next), note, Step::Enter(Phase::Shifting)]
        }
        None => vec![Step::Note(format!("Draining {from}")), Step::Enter(Phase::Draining)],
    }
}

fn finish(state: &State, note: String) -> Vec<Step> {
    let end = if state.public.failure.is_some() { Phase::RolledBack } else { Phase::Done };
    vec![Step::Note(note), Step::Enter(end)]
}

/// An error is a reason to roll back.
type Plan = Result<Vec<Step>, String>;

struct Planner<'a> {
    state: &'a State,
    observed: &'a Observed,
    settings: &'a Rollouts,
    now: u64,
}

impl Planner<'_> {
    fn next(&self) -> Plan {
        if can_undo(&self.state.public) {
            self.green_is_whole()?;
        }
        match self.state.public.phase {
            Phase::Starting => Ok(vec![Step::Run(Task::Start)]),
            Phase::Joining => self.join(),
            Phase::Checking => Ok(vec![Step::Run(Task::Check)]),
            Phase::Warming => Ok(vec![Step::Run(Task::Warm)]),
            Phase::Shifting => self.await_edges(),
            Phase::Watching => self.watch(),
            Phase::Draining => self.drain(),
            Phase::Stopping => Ok(vec![Step::Run(Task::Stop)]),
            Phase::Done | Phase::RolledBack => Ok(Vec::new()),
        }
    }

    fn join(&self) -> Plan {
        let Rollout { to, nodes: wanted, .. } = &self.state.public;
        let ready: Vec<_> = self.serving(to).collect();
        for (region, &wanted) in wanted {
            let count = ready.iter().filter(|node| node.is.region == *region).count();
            if count < wanted as usize {
                let reason = format!("only {count} of {wanted} green nodes joined in {region}");
                return self.wait(self.settings.start_timeout, reason);
            }
        }
        let green = ready.iter().map(|node| (node.is.id.clone(), node.is.started_at)).collect();
        let note = Step::Note(format!("Nodes of {to} that have joined: {}", ready.len()));
        Ok(vec![Step::RememberGreen(green), note, Step::Enter(Phase::Checking)])
    }

    fn await_edges(&self) -> Plan {
        self.no_more_errors()?;
        let lagging = self.edges_unless(|edge| edge.report.applied >= self.state.version);
        if !lagging.is_empty() {
            let reason = format!("these edges did not confirm the new share: {}", list(lagging));
            return self.wait(self.settings.confirm_timeout, reason);
        }
        Ok(vec![Step::RememberCounts(self.counts()), Step::Enter(Phase::Watching)])
    }

    fn watch(&self) -> Plan {
        self.no_more_errors()?;
        let (State { hold, since, public, .. }, counts) = (self.state, self.counts());
        let (step, all) = (counts.since(&self.state.at_step), counts.since(&self.state.at_start));
        let thin =
            step.green.requests < ENOUGH_REQUESTS && step.green.requests + step.blue.requests > 0;
        let hold = if thin { hold * LONGEST_HOLD } else { *hold };

        // Only word from after the hold shows that it went well.
        let end = since + hold;
        let mut unheard = self.edges_unless(|edge| edge.seen_at >= end);
        let green =
            self.observed.nodes.iter().filter(|node| self.state.green.contains_key(&node.is.id));
        unheard.extend(green.filter(|node| node.seen_at < end).map(|node| node.is.id.as_str()));
        if self.now < end || !unheard.is_empty() {
            let timeout = Duration::from_millis(hold) + self.settings.confirm_timeout;
            return self.wait(timeout, format!("there is no word from {}", list(unheard)));
        }
        let slower = judge::slower(&step.green, [&step.blue, &all.blue], SIDES, self.settings);
        if let Some(reason) = judge::starved(&step, public.share).or(slower) {
            return Err(reason);
        }
        let failed = step.green.failed();
        let note =
            format!("Requests on {}: {}, of which {failed} failed", public.to, step.green.requests);
        Ok([vec![Step::Note(note)], shift(self.state)].concat())
    }

    /// Going forward, every edge has confirmed by now. Going back, one that never does falls back on blue
    /// by itself when green stops.
    fn drain(&self) -> Plan {
        let (State { public, since, version, .. }, (going, staying)) =
            (self.state, self.state.fates());
        if public.failure.is_none() {
            self.no_more_errors()?;
        }
        let open = |edge: &EdgeReport| edge.fleets.get(going).map_or(0, |stats| stats.in_flight);
        let mut busy =
            self.edges_unless(|edge| edge.report.applied >= *version && open(&edge.report) == 0);
        let working = self.alive(going).filter(|node| node.requests > 0 || node.seen_at < *since);
        busy.extend(working.map(|node| node.is.id.as_str()));

        let late = self.has_waited(self.settings.drain_timeout);
        if !self.serving(staying).any(|node| node.seen_at >= *since) {
            let note =
                format!("Leaving {going} running, because {staying} has no node that serves");
            return Ok(if late { finish(self.state, note) } else { Vec::new() });
        }
        let note = match (busy.is_empty(), late) {
            (true, _) => format!("No request is open on {going}"),
            (false, true) => {
                format!("Giving up waiting for requests on {going}, at {}", list(busy))
            }
            (false, false) => return Ok(Vec::new()),
        };
        Ok(vec![Step::Retire, Step::Note(note), Step::Enter(Phase::Stopping)])
    }

    fn green_is_whole(&self) -> Result<(), String> {
        let nodes: BTreeMap<_, _> =
            self.observed.nodes.iter().map(|node| (&node.is.id, node)).collect();
        for (id, &started_at) in &self.state.green {
            let fate = match nodes.get(id) {
                None => "is gone",
                Some(node) if node.is.started_at != started_at => "restarted",
                Some(node) if node.is.draining => "was taken out of service",
                Some(node) if !self.is_alive(node) => "fell silent",
                Some(_) => continue,
            };
            return Err(format!("the green node {id} {fate}"));
        }
        Ok(())
    }

    /// Over the whole rollout, which has the most requests, and over this step, which the others would dilute.
    fn no_more_errors(&self) -> Result<(), String> {
        let counts = self.counts();
        let (step, all) = (counts.since(&self.state.at_step), counts.since(&self.state.at_start));
        let worse =
            |green| judge::more_errors(green, [&step.blue, &all.blue], SIDES, self.settings);
        worse(&step.green).or_else(|| worse(&all.green)).map_or(Ok(()), Err)
    }

    fn counts(&self) -> Counts {
        let edges = self.state.edges.iter().filter_map(|id| self.observed.edges.get(id));
        Counts::of(edges.map(|edge| &edge.report), &self.state.public.from, &self.state.public.to)
    }

    fn new_edges(&self) -> Vec<Step> {
        let live = self.observed.edges.iter().filter(|(id, edge)| {
            let is_live = self.now <= edge.seen_at + self.observed.edge_timeout;
            is_live && !edge.report.leaving && !self.state.edges.contains(*id)
        });
        live.map(|(id, _)| Step::RequireEdge(id.clone())).collect()
    }

    /// An edge that has left, or has been removed, sends nothing and so need not confirm.
    fn edges_unless(&self, good: impl Fn(&LastReport<EdgeReport>) -> bool) -> Vec<&str> {
        let edges = self.state.edges.iter().map(String::as_str);
        let holds_up = |edge: &LastReport<EdgeReport>| !edge.report.leaving && !good(edge);
        edges.filter(|&id| self.observed.edges.get(id).is_some_and(holds_up)).collect()
    }

    fn is_alive(&self, node: &SeenNode) -> bool {
        self.now <= node.seen_at.max(self.observed.since) + self.observed.node_timeout
    }

    fn alive(&self, fleet: &str) -> impl Iterator<Item = &SeenNode> {
        self.observed.nodes.iter().filter(move |node| node.is.fleet == fleet && self.is_alive(node))
    }

    fn serving(&self, fleet: &str) -> impl Iterator<Item = &SeenNode> {
        self.alive(fleet).filter(|node| !node.is.draining)
    }

    /// Time that the control plane spent down does not count.
    fn has_waited(&self, timeout: Duration) -> bool {
        self.now >= self.state.since.max(self.observed.since) + clock::millis(timeout)
    }

    fn wait(&self, timeout: Duration, reason: String) -> Plan {
        if self.has_waited(timeout) { Err(reason) } else { Ok(Vec::new()) }
    }
}

pub(super) fn list(mut names: Vec<&str>) -> String {
    if names.len() > MAX_NAMES {
        names.truncate(MAX_NAMES);
        names.push("and more");
    }
    names.join(", ")
}
