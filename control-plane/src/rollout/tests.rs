//! Whole rollouts against a pretend cluster, in virtual time.

use std::collections::BTreeMap;

use fastrand::Rng;
use tindra_protocol::{
    Digest, Release,
    api::{Phase, Rollout},
    fleet::{EdgeReport, LATENCY_BOUNDS_MS, NodeView},
};

use super::{
    Rollouts,
    judge::Counts,
    plan::{self, Observed, SeenNode},
    state::{State, Step, Task},
};
use crate::reports::LastReport;

const TICK: u64 = 250;
const MINUTE: u64 = 60_000;
const SEEDS: u64 = 8;

#[derive(Clone, Copy)]
struct Conduct {
    errors: f64,
    latency_ms: u64,
}

const SOUND: Conduct = Conduct { errors: 0.0, latency_ms: 8 };

struct World {
    /// As JSON, so that nothing survives a tick but what is stored.
    stored: String,
    observed: Observed,
    now: u64,
    rng: Rng,
    blue: Conduct,
    green: Conduct,
    /// On each edge, in each tick.
    requests: u32,
    green_that_start: usize,
    green_is_unreachable: bool,
    failing: Option<Task>,
    /// Nodes and edges that the control plane does not hear from.
    silent: Vec<&'static str>,
    /// What each edge has applied.
    applied_shares: BTreeMap<String, u32>,
    taken: Vec<Step>,
    stopped: Option<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let edges = ["edge-0", "edge-1"].map(String::from);
        let state = State {
            public: Rollout {
                id: 1,
                from: "blue".into(),
                to: "green".into(),
                release: None,
                nodes: [("local".into(), 2)].into(),
                phase: Phase::Starting,
                share: 0,
                failure: None,
                events: Vec::new(),
            },
            steps: Rollouts::default().steps,
            hold: 30_000,
            since: 0,
            version: 1,
            edges: edges.clone().into(),
            green: BTreeMap::new(),
            at_start: Counts::default(),
            at_step: Counts::default(),
        };
        let edges = edges.map(|id| (id.clone(), edge(id))).into();
        let nodes = fleet("blue", 2);
        Self {
            stored: serde_json::to_string(&state).unwrap(),
            observed: Observed {
                since: 0,
                version: 1,
                nodes,
                edges,
                node_timeout: 15_000,
                edge_timeout: 10_000,
            },
            now: 0,
            rng: Rng::with_seed(seed),
            blue: SOUND,
            green: SOUND,
            requests: 10,
            green_that_start: 2,
            green_is_unreachable: false,
            failing: None,
            silent: Vec::new(),
            applied_shares: BTreeMap::new(),
            taken: Vec::new(),
            stopped: None,
        }
    }

    fn state(&self) -> State {
        serde_json::from_str(&self.stored).unwrap()
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.control();
        self.serve();
    }

    fn control(&mut self) {
        let state = self.state();
        let mut steps = plan::plan(&state, &self.observed, &Rollouts::default(), self.now);
        if let [Step::Run(task)] = steps[..] {
            self.taken.push(Step::Run(task));
            let fails = self.failing == Some(task);
            if task == Task::Start {
                self.observed.nodes.extend(fleet("green", self.green_that_start));
            } else if task == Task::Stop && !fails {
                self.observed.nodes.retain(|node| node.is.fleet != state.fates().0);
                self.stopped = Some(state.fates().0.into());
            }
            steps = plan::after(
                &state,
                task,
                if fails { Err("it broke".into()) } else { Ok("ok".into()) },
            );
        }
        self.take(steps);
    }

    fn take(&mut self, steps: Vec<Step>) {
        if steps.is_empty() {
            return;
        }
        let mut state = self.state();
        self.observed.version += 1;
        for step in steps {
            self.taken.push(step.clone());
            state.apply(step, self.observed.version, self.now);
        }
        self.stored = serde_json::to_string(&state).unwrap();
    }

    fn serve(&mut self) {
        let share = self.state().public.share;
        for node in &mut self.observed.nodes {
            if !self.silent.contains(&node.is.id.as_str()) {
                node.seen_at = self.now;
            }
        }
        for (id, edge) in &mut self.observed.edges {
            if self.silent.contains(&id.as_str()) {
                continue;
            }
            (edge.seen_at, edge.report.applied) = (self.now, self.observed.version);
            self.applied_shares.insert(id.clone(), share);
            for _ in 0..self.requests {
                let green = self.rng.u32(..100) < share && !self.green_is_unreachable;
                let (name, conduct) =
                    if green { ("green", self.green) } else { ("blue", self.blue) };
                let stats = edge.report.fleets.entry(name.into()).or_default();
                stats.requests += 1;
                stats.site_errors += u64::from(self.rng.f64() < conduct.errors);
                stats.latency[LATENCY_BOUNDS_MS.partition_point(|&ms| ms < conduct.latency_ms)] +=
                    1;
            }
        }
        if self.stopped.as_deref() == Some("blue") {
            assert!(
                self.applied_shares.values().all(|&share| share == 100),
                "an edge still needs blue"
            );
        }
    }

    fn until(&mut self, reached: impl Fn(&Rollout) -> bool) -> &mut Self {
        while !reached(&self.state().public) {
            assert!(
                self.now < 600 * MINUTE && !self.state().public.phase.is_over(),
                "{:#?}",
                self.state()
            );
            self.tick();
        }
        self
    }

    fn watching(&mut self, share: u32) -> &mut Self {
        self.until(|rollout| rollout.phase == Phase::Watching && rollout.share == share)
    }

    fn end(&mut self) -> Rollout {
        self.until(|rollout| rollout.phase.is_over()).state().public
    }

    fn shares(&self) -> Vec<u32> {
        self.taken
            .iter()
            .filter_map(|step| if let Step::Share(share) = step { Some(*share) } else { None })
            .collect()
    }

    #[track_caller]
    fn assert_done(&mut self) {
        let end = self.end();
        assert_eq!(
            (end.failure, end.phase, self.stopped.as_deref()),
            (None, Phase::Done, Some("blue"))
        );
        assert_eq!(self.shares(), [5, 25, 50, 100]);
    }

    #[track_caller]
    fn assert_undone(&mut self, reason: &str, shares: &[u32]) {
        let end = self.end();
        assert_eq!((end.phase, self.stopped.as_deref()), (Phase::RolledBack, Some("green")));
        assert!(end.failure.as_ref().unwrap().contains(reason), "{:?}", end.failure);
        assert_eq!(self.shares(), shares);
        assert_eq!(self.state().shares(), [("blue".into(), 100)].into());
    }
}

fn fleet(name: &str, count: usize) -> Vec<SeenNode> {
    let node = |number| NodeView {
        id: format!("{name}-{number}"),
        region: "local".into(),
        fleet: name.into(),
        endpoint: String::new(),
        weight: 1,
        release: Release {
            deno: Digest::of(name),
            node: None,
            transformer: None,
            platform: Digest::of(name),
        },
        started_at: 1,
        draining: false,
        isolation: None,
    };
    (0..count).map(|number| SeenNode { is: node(number), seen_at: 0, requests: 0 }).collect()
}

fn edge(id: String) -> LastReport<EdgeReport> {
    LastReport { seen_at: 0, report: EdgeReport { id, ..EdgeReport::default() } }
}

#[test]
fn green_is_started_checked_and_warmed_before_any_traffic_moves() {
    let mut world = World::new(0);
    world.assert_done();
    world.taken.retain(|step| matches!(step, Step::Run(_) | Step::Share(5 | 100) | Step::Retire));
    let [start, check, warm, stop] =
        [Task::Start, Task::Check, Task::Warm, Task::Stop].map(Step::Run);
    assert_eq!(
        world.taken,
        [start, check, warm, Step::Share(5), Step::Share(100), Step::Retire, stop]
    );
    assert!((2 * MINUTE..2 * MINUTE + 5000).contains(&world.now));
}

#[test]
fn errors_and_slowness_that_blue_has_too_undo_nothing() {
    for seed in 0..SEEDS {
        let shared = Conduct {
            errors: [0.002, 0.05, 0.5, 1.0][usize::try_from(seed % 4).unwrap()],
            latency_ms: 900,
        };
        World { blue: shared, green: shared, ..World::new(seed) }.assert_done();
    }
}

#[test]
fn a_fleet_that_fails_outright_is_dropped_within_a_few_requests() {
    for seed in 0..SEEDS {
        let mut world = World { green: Conduct { errors: 1.0, ..SOUND }, ..World::new(seed) };
        world.assert_undone("requests failed on green", &[5, 0]);
        let failed: u64 = world
            .observed
            .edges
            .values()
            .filter_map(|edge| edge.report.fleets.get("green"))
            .map(|stats| stats.requests)
            .sum();
        assert!(failed < 12, "{failed}");
    }
}

#[test]
fn a_small_rise_in_errors_never_reaches_all_traffic() {
    for seed in 0..SEEDS {
        let mut world = World { green: Conduct { errors: 0.05, ..SOUND }, ..World::new(seed) };
        assert_eq!(world.end().phase, Phase::RolledBack);
        assert!(!world.shares().contains(&100));
    }
}

#[test]
fn errors_that_begin_after_the_switch_undo_it() {
    let mut world = World::new(0);
    world.watching(100).green.errors = 0.1;
    world.assert_undone("requests failed on green", &[5, 25, 50, 100, 0]);
}

#[test]
fn slowness_undoes_it_only_above_the_floor() {
    let taking = |latency_ms| World { green: Conduct { latency_ms, ..SOUND }, ..World::new(0) };
    taking(150).assert_undone("took over 100 ms on green", &[5, 0]);
    taking(90).assert_done();
}

#[test]
fn a_fleet_that_edges_route_around_is_not_taken_for_a_sound_one() {
    World { green_is_unreachable: true, ..World::new(0) }
        .assert_undone("answered only 0 of", &[5, 0]);
}

#[test]
fn a_fleet_that_is_partly_registered_or_fails_a_task_gets_no_traffic() {
    World { green_that_start: 1, ..World::new(0) }.assert_undone("only 1 of 2 green nodes", &[0]);
    for task in [Task::Start, Task::Check, Task::Warm] {
        World { failing: Some(task), ..World::new(0) }.assert_undone("it broke", &[0]);
    }
}

#[test]
fn a_green_node_that_dies_at_the_last_moment_saves_blue() {
    let mut world = World::new(0);
    let end = world.watching(100).now + 30_000;
    while world.now < end - 2 * TICK {
        world.tick();
    }
    world.silent.push("green-1");
    world.assert_undone("green-1 fell silent", &[5, 25, 50, 100, 0]);
}

#[test]
fn a_green_node_that_restarts_undoes_it() {
    let mut world = World::new(0);
    world.watching(25).observed.nodes.last_mut().unwrap().is.started_at += 1;
    world.assert_undone("green-1 restarted", &[5, 25, 0]);
}

#[test]
fn blue_stays_if_an_edge_never_confirms_even_one_that_came_late() {
    let mut world = World::new(0);
    world.watching(5).observed.edges.insert("late".into(), edge("late".into()));
    world.until(|rollout| rollout.share == 50);
    while world.state().public.share < 100 {
        world.serve();
        world.now += TICK;
        world.control();
    }
    world.silent.push("late");
    world.assert_undone("did not confirm the new share: late", &[5, 25, 50, 100, 0]);
}

#[test]
fn blue_stays_while_a_stream_is_open_but_not_for_ever() {
    let mut world = World::new(0);
    let edge = world.watching(100).observed.edges.get_mut("edge-0").unwrap();
    edge.report.fleets.get_mut("blue").unwrap().in_flight = 1;
    let began = world.until(|rollout| rollout.phase == Phase::Draining).now;
    assert_eq!(world.until(|rollout| rollout.phase == Phase::Stopping).now - began, 5 * MINUTE);
    world.assert_done();
}

#[test]
fn an_hour_without_a_control_plane_at_any_point_changes_nothing() {
    let mut plain = World::new(0);
    let mut moments = vec![0];
    while !plain.state().public.phase.is_over() {
        let before = plain.taken.len();
        plain.tick();
        moments.extend((plain.taken.len() > before).then_some(plain.now));
    }
    for moment in moments {
        let mut world = World::new(0);
        while world.now < moment {
            world.tick();
        }
        world.now += 60 * MINUTE;
        world.observed.since = world.now;
        // Nobody has called again yet.
        (0..8).for_each(|_| world.control());
        world.assert_done();
    }
}

#[test]
fn an_abort_works_in_every_phase_until_blue_is_stopped() {
    use Phase::{Checking, Draining, Joining, Shifting, Starting, Stopping, Warming, Watching};
    for phase in [Starting, Joining, Checking, Warming, Shifting, Watching, Draining] {
        let mut world = World::new(0);
        let state = world.until(|rollout| rollout.phase == phase).state();
        assert!(plan::can_undo(&state.public));
        world.take(plan::undo(&state, "aborted".into()));
        let shares = world.shares();
        world.assert_undone("aborted", &shares);
    }
    assert!(!plan::can_undo(
        &World::new(0).until(|rollout| rollout.phase == Stopping).state().public
    ));
}

#[test]
fn green_is_left_running_if_blue_is_dead_when_it_is_undone() {
    let mut world = World::new(0);
    world.watching(50).silent = vec!["blue-0", "blue-1"];
    world.tick();
    world.take(plan::undo(&world.state(), "aborted".into()));
    assert_eq!((world.end().phase, world.stopped), (Phase::RolledBack, None));
}

#[test]
fn an_idle_cluster_and_a_restarted_edge_hold_nothing_up() {
    let mut idle = World { requests: 0, ..World::new(0) };
    idle.assert_done();
    assert!(idle.now < 3 * MINUTE);

    let mut world = World::new(0);
    let report = &mut world.watching(50).observed.edges.get_mut("edge-1").unwrap().report;
    (report.started_at, report.fleets) = (7, BTreeMap::new());
    world.assert_done();
}

#[test]
fn a_provider_that_cannot_stop_blue_leaves_the_rollout_done_and_says_so() {
    let end = World { failing: Some(Task::Stop), ..World::new(0) }.end();
    assert_eq!((end.phase, end.share), (Phase::Done, 100));
    assert_eq!(end.events.last().unwrap().text, "Stop the fleet blue yourself, because it broke");
}
