//! Drives the scheduler through a workload in virtual time, and measures the result.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use super::trace::Trace;
use super::workload::{Request, Workload};
use crate::time::{NEVER, Nanos, nanos};
use crate::{Action, Arrival, Config, Grant, InstanceKey, Profile, Scheduler, ServiceKey};

/// How one policy fared. Completion time runs from a request's arrival to the end of its run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    pub requests: u64,
    /// They waited past the queue timeout, and count in none of the times.
    pub failed: u64,
    pub mean_completion: Duration,
    /// Rounded down, by less than 1%.
    pub p99_completion: Duration,
    pub mean_wait: Duration,
    pub worst_wait: Duration,
    /// The share of requests that waited for the start of the instance that ran them.
    pub cold_share: f64,
    /// Restores of frozen clones count too.
    pub starts: u64,
    /// Averaged over the span in which requests arrive.
    pub mean_memory_mib: f64,
    pub peak_memory_mib: u64,
}

/// Plays `workload` on a node set up as `config`, until its last request ends. `epoch` is any
/// moment: it anchors virtual time, and has no bearing on the outcome.
pub fn replay(trace: &Trace, workload: &Workload, config: Config, epoch: Instant) -> Outcome {
    let config = Config {
        overload: None,
        max_waiting: usize::MAX,
        max_services: usize::MAX,
        forget_after: Duration::MAX,
        drain_timeout: Duration::MAX,
        // Freezing takes no time here and frees no memory.
        freeze_after: None,
        ..config
    };
    let mut node = SimulatedNode {
        scheduler: Scheduler::new(config, workload.seed, epoch),
        start_time: nanos(workload.start_time),
        events: BTreeMap::new(),
        scheduled: 0,
        frozen: HashSet::new(),
        thawed: HashSet::new(),
        tally: Tally::default(),
    };
    let profiles =
        trace.functions.iter().map(|it| Profile { tenant: it.owner, memory_mib: it.memory_mib });
    let services: Vec<_> =
        profiles.map(|profile| node.scheduler.add_service(profile, epoch)).collect();
    let span = nanos(workload.span(trace));
    let mut requests = workload.requests(trace).peekable();
    let (mut now, mut unfinished) = (0, 0_u64);

    while now < span || unfinished > node.tally.failed {
        let arrival = requests
            .peek()
            .map_or(if now < span { span } else { NEVER }, |request| request.arrives);
        let event = node.events.first_key_value().map_or(NEVER, |(&(at, _), _)| at);
        let timer = node.scheduler.deadline().map_or(NEVER, |at| nanos(at - epoch).max(now));
        let next = arrival.min(event).min(timer);
        node.tally.hold(node.scheduler.memory_mib(), next.min(span) - now.min(span));
        now = next;
        let instant = epoch + Duration::from_nanos(now);

        if event == now {
            match node.events.pop_first() {
                Some((_, Event::Started(instance))) => node.scheduler.started(instance, instant),
                Some((_, Event::Finished(mut grant))) => {
                    node.scheduler.responded(&mut grant, instant);
                    node.scheduler.finished(grant, instant);
                    unfinished -= 1;
                }
                None => break,
            }
        } else if let Some(request) = requests.next_if(|request| request.arrives == now) {
            unfinished += 1;
            let service = services[request.function];
            let mut request = Some(request);
            if let Arrival::Run(grant) =
                node.scheduler.arrive(service, false, instant, || request.take())
            {
                node.run(request, grant, false, now);
            }
        } else {
            node.scheduler.tick(instant);
        }
        node.act(now, instant);
    }
    node.tally.outcome(span)
}

enum Event {
    Started(InstanceKey),
    Finished(Grant),
}

struct SimulatedNode {
    scheduler: Scheduler<Option<Request>>,
    start_time: Nanos,
    /// By time, then in the order they were scheduled.
    events: BTreeMap<(Nanos, u64), Event>,
    scheduled: u64,
    frozen: HashSet<ServiceKey>,
    /// The instances that were frozen clones, whose start takes no time.
    thawed: HashSet<InstanceKey>,
    tally: Tally,
}

impl SimulatedNode {
    fn schedule(&mut self, at: Nanos, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    fn run(&mut self, request: Option<Request>, grant: Grant, cold: bool, now: Nanos) {
        let Some(request) = request else { return };
        self.tally.record(now - request.arrives, request.runs, cold);
        self.schedule(now.saturating_add(request.runs), Event::Finished(grant));
    }

    fn act(&mut self, now: Nanos, instant: Instant) {
        while let Some(action) = self.scheduler.poll_action() {
            match action {
                Action::Start { instance, service } if self.frozen.remove(&service) => {
                    self.thawed.insert(instance);
                    self.schedule(now, Event::Started(instance));
                }
                Action::KeepFrozen { service, .. } => {
                    self.tally.starts += 1;
                    self.frozen.insert(service);
                }
                Action::DropFrozen { service } => _ = self.frozen.remove(&service),
                Action::Start { instance, .. } => {
                    self.tally.starts += 1;
                    self.schedule(now.saturating_add(self.start_time), Event::Started(instance));
                }
                Action::Run { waiter, grant, waited_for_start } => {
                    let cold = waited_for_start && !self.thawed.contains(&grant.instance);
                    self.run(waiter, grant, cold, now);
                }
                Action::Settle { instance } => self.scheduler.settled(instance, instant),
                Action::Stop { instance } => {
                    self.thawed.remove(&instance);
                    self.scheduler.stopped(instance, instant);
                }
                Action::Refuse { .. } => self.tally.failed += 1,
                Action::Freeze { .. } | Action::Forget { .. } | Action::Recall => {
                    unreachable!("the replay's settings rule out freezing, forgetting and loans")
                }
            }
        }
    }
}

#[derive(Default)]
struct Tally {
    requests: u64,
    failed: u64,
    cold: u64,
    starts: u64,
    waits: u128,
    runs: u128,
    worst_wait: Nanos,
    /// Counts of completion times, cut to their eight highest bits.
    completions: BTreeMap<Nanos, u64>,
    mib_nanos: f64,
    peak_memory_mib: u64,
}

impl Tally {
    fn record(&mut self, wait: Nanos, run: Nanos, cold: bool) {
        self.requests += 1;
        self.cold += u64::from(cold);
        self.waits += u128::from(wait);
        self.runs += u128::from(run);
        self.worst_wait = self.worst_wait.max(wait);
        let completion = wait.saturating_add(run);
        let cut = completion.max(1).ilog2().saturating_sub(7);
        *self.completions.entry(completion >> cut << cut).or_default() += 1;
    }

    fn hold(&mut self, memory_mib: u64, span: Nanos) {
        self.mib_nanos += memory_mib as f64 * span as f64;
        self.peak_memory_mib = self.peak_memory_mib.max(memory_mib);
    }

    fn outcome(self, span: Nanos) -> Outcome {
        let requests = self.requests.max(1);
        let mean = |total: u128| {
            Duration::from_nanos(Nanos::try_from(total / u128::from(requests)).unwrap_or(NEVER))
        };
        let mut seen = 0;
        let p99 = self.completions.iter().find(|&(_, count)| {
            seen += count;
            seen * 100 >= requests * 99
        });
        Outcome {
            requests: self.requests + self.failed,
            failed: self.failed,
            mean_completion: mean(self.waits + self.runs),
            p99_completion: Duration::from_nanos(p99.map_or(0, |(&completion, _)| completion)),
            mean_wait: mean(self.waits),
            worst_wait: Duration::from_nanos(self.worst_wait),
            cold_share: self.cold as f64 / requests as f64,
            starts: self.starts,
            mean_memory_mib: self.mib_nanos / span.max(1) as f64,
            peak_memory_mib: self.peak_memory_mib,
        }
    }
}
