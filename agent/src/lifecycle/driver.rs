//! Drives the scheduler: tells it what happens, and carries out what it decides.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use http::HeaderValue;
use tindra_net::BriefLock;
use tindra_protocol::{ErrorCode, fleet::NodeLoad, guest::Level};
use tindra_scheduler::{
    Action, Arrival, Grant, InstanceKey, Profile, Scheduler, ServiceKey, Ticket,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
};

use crate::{
    edges::Edge,
    failure::Failure,
    host::{self, CpuTime},
    instance::{Event, Instance},
    isolation::{StartKind, Starter},
    service::Service,
    state::AgentState,
};

const PRESSURE_INTERVAL: Duration = Duration::from_millis(250);
/// The host is short of memory when less than one part in this many is available.
const MEMORY_RESERVE: u64 = 20;

type Assignment = (Grant, Arc<Instance>, StartKind);
type Waiter = oneshot::Sender<Result<Assignment, Failure>>;

struct State {
    scheduler: Scheduler<Waiter>,
    /// By the spec's text, so that a warm request neither parses it nor takes its SHA-256.
    keys: HashMap<Box<[u8]>, ServiceKey>,
    services: HashMap<ServiceKey, Arc<Service>>,
    instances: HashMap<InstanceKey, Arc<Instance>>,
    /// When the timer will next tick.
    alarm: Instant,
    draining: bool,
}

pub(crate) struct Lifecycle {
    node: Arc<AgentState>,
    starter: Arc<Starter>,
    /// Where instances are started and watched, so that none of it holds up a worker.
    runtime: Handle,
    state: BriefLock<State>,
    tenants: RandomState,
    alarm_moved: Arc<Notify>,
    instance_stopped: Notify,
}

impl Lifecycle {
    pub(crate) fn start(node: Arc<AgentState>, starter: Arc<Starter>) -> Arc<Self> {
        let now = Instant::now();
        let state = State {
            scheduler: Scheduler::new(node.config.scheduler.clone(), fastrand::u64(..), now),
            keys: HashMap::default(),
            services: HashMap::default(),
            instances: HashMap::default(),
            alarm: now,
            draining: false,
        };
        let lifecycle = Arc::new(Self {
            node,
            starter,
            runtime: Handle::current(),
            state: BriefLock::new(state),
            tenants: RandomState::new(),
            alarm_moved: Arc::default(),
            instance_stopped: Notify::new(),
        });
        tokio::spawn(keep_time(Arc::downgrade(&lifecycle), lifecycle.alarm_moved.clone()));
        lifecycle
    }

    /// A place on an instance of `spec`'s service, which is created if it is new.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        spec: &HeaderValue,
        edge: Arc<Edge>,
        nested: bool,
        now: Instant,
    ) -> Result<Lease, Failure> {
        enum Found {
            Now(Assignment),
            Later(Ticket),
        }
        let mut receiver = None;
        let found = self.update(now, |state| {
            let key = self.service_key(state, spec, &edge, now)?;
            let wait = || {
                let (sender, waiting) = oneshot::channel();
                receiver = Some(waiting);
                sender
            };
            match state.scheduler.arrive(key, nested, now, wait) {
                Arrival::Run(grant) => Ok(Found::Now(state.assign(grant, false))),
                Arrival::Refuse(refusal) => Err(Failure::from(refusal)),
                Arrival::Wait(ticket) => {
                    state.services[&key].set_edge(edge);
                    Ok(Found::Later(ticket))
                }
            }
        })?;
        let (grant, instance, start) = match found {
            Found::Now(assignment) => assignment,
            Found::Later(ticket) => {
                let receiver = receiver.expect("a waiting request has a waiter");
                let mut waiting = Waiting { lifecycle: self, ticket, receiver };
                let answer = (&mut waiting.receiver).await;
                self.node.metrics.queue.record(now.elapsed());
                answer
                    .map_err(|_| Failure::new(ErrorCode::Overloaded, "the node is stopping"))??
            }
        };
        Ok(Lease { lifecycle: self.clone(), grant: Some(grant), instance, start })
    }

    /// Refuses new work, and returns once every instance has finished its own and stopped.
    pub(crate) async fn drain(self: &Arc<Self>) {
        let now = Instant::now();
        self.update(now, |state| {
            state.draining = true;
            state.scheduler.drain(now);
        });
        while !self.state.lock().instances.is_empty() {
            self.instance_stopped.notified().await;
        }
    }

    pub(crate) fn load(&self) -> NodeLoad {
        let state = self.state.lock();
        let stats = state.scheduler.stats();
        let (requests, instances) = (stats.waiting + stats.in_flight, state.instances.len());
        NodeLoad { requests: requests as u64, instances: instances as u64 }
    }

    pub(crate) fn levels(&self) -> Vec<(&'static str, u64)> {
        let state = self.state.lock();
        let stats = state.scheduler.stats();
        let counts = [
            ("services", state.services.len()),
            ("instances", state.instances.len()),
            ("waiting_requests", stats.waiting),
            ("running_requests", stats.in_flight),
        ];
        let mut levels: Vec<_> = counts.map(|(name, count)| (name, count as u64)).into();
        levels.push(("reserved_mib", stats.memory_mib));
        levels
    }

    fn service_key(
        &self,
        state: &mut State,
        spec: &HeaderValue,
        edge: &Arc<Edge>,
        now: Instant,
    ) -> Result<ServiceKey, Failure> {
        if let Some(&key) = state.keys.get(spec.as_bytes()) {
            return Ok(key);
        }
        let service = Service::new(spec, edge.clone(), self.node.config.dns_queries_per_second)?;
        let tenant = self.tenants.hash_one(&service.spec.site);
        let profile = Profile { tenant, memory_mib: service.spec.limits.memory_mib };
        let key = state.scheduler.add_service(profile, now);
        state.keys.insert(spec.as_bytes().into(), key);
        state.services.insert(key, Arc::new(service));
        Ok(key)
    }

    /// Every event goes through here, so that no decision is left undone and no deadline is missed.
    fn update<T>(self: &Arc<Self>, now: Instant, event: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = event(&mut state);
        while let Some(action) = state.scheduler.poll_action() {
            self.perform(&mut state, action, now);
        }
        if let Some(deadline) =
            state.scheduler.deadline().filter(|&deadline| deadline < state.alarm)
        {
            state.alarm = deadline;
            self.alarm_moved.notify_one();
        }
        result
    }

    fn tell(self: &Arc<Self>, event: impl FnOnce(&mut Scheduler<Waiter>, Instant)) {
        let now = Instant::now();
        self.update(now, |state| event(&mut state.scheduler, now));
    }

    fn perform(self: &Arc<Self>, state: &mut State, action: Action<Waiter>, now: Instant) {
        match action {
            Action::Start { instance, service } => {
                let service = state.services[&service].clone();
                self.runtime.spawn(self.clone().run_instance(instance, service));
            }
            Action::Run { waiter, grant, waited_for_start } => {
                if let Err(Ok((grant, ..))) = waiter.send(Ok(state.assign(grant, waited_for_start)))
                {
                    state.scheduler.finished(grant, now);
                }
            }
            Action::Refuse { waiter, refusal } => _ = waiter.send(Err(refusal.into())),
            Action::Settle { instance } => state.with_instance(instance, Instance::settle),
            Action::Freeze { instance } => state.with_instance(instance, Instance::freeze),
            Action::Stop { instance } => state.with_instance(instance, Instance::stop),
            Action::Forget { service } => {
                if let Some(service) = state.services.remove(&service) {
                    state.keys.remove(service.spec.to_string().as_bytes());
                }
            }
        }
    }

    /// One instance's whole life.
    async fn run_instance(self: Arc<Self>, key: InstanceKey, service: Arc<Service>) {
        let started = match self.starter.start(&service).await {
            Ok(started) => started,
            Err(failure) => return self.fail_start(key, &service, &failure),
        };
        let (instance, watch) = started.into_instance(service.timeouts(self.node.config.timeouts));
        let now = Instant::now();
        self.update(now, |state| {
            state.instances.insert(key, instance.clone());
            state.scheduler.started(key, now);
        });

        let on_event = |event| match event {
            Event::UnderWay if self.state.lock().draining => {}
            Event::UnderWay => self.starter.restock(&service),
            Event::Settled => self.tell(|scheduler, now| scheduler.settled(key, now)),
            Event::Failed(failure) => {
                self.node.tell_owner(
                    &service,
                    Level::Error,
                    format!("{}: {failure}", failure.code),
                );
                self.tell(|scheduler, now| scheduler.condemn(key, failure.is_the_sites(), now));
            }
        };
        watch.run(&instance, self.node.config.timeouts.busy, on_event).await;

        let now = Instant::now();
        self.update(now, |state| {
            state.scheduler.stopped(key, now);
            state.instances.remove(&key);
        });
        self.instance_stopped.notify_one();
    }

    fn fail_start(self: &Arc<Self>, key: InstanceKey, service: &Arc<Service>, failure: &Failure) {
        if failure.is_the_sites() {
            self.node.tell_owner(service, Level::Error, format!("{}: {failure}", failure.code));
            self.starter.refill_pool(service);
        }
        self.tell(|scheduler, now| {
            let waiters = scheduler.start_failed(key, failure.is_the_sites(), now);
            if waiters.is_empty() && !failure.is_the_sites() {
                tracing::warn!("an instance of {} did not start: {failure}", service.spec.site);
            }
            for waiter in waiters {
                _ = waiter.send(Err(failure.clone()));
            }
        });
    }
}

impl State {
    fn assign(&self, grant: Grant, waited_for_start: bool) -> Assignment {
        let instance = self.instances[&grant.instance].clone();
        let start = if grant.thaw && instance.thaw() {
            StartKind::Thawed
        } else if waited_for_start {
            instance.start
        } else {
            StartKind::Warm
        };
        (grant, instance, start)
    }

    fn with_instance(&self, key: InstanceKey, action: fn(&Instance)) {
        if let Some(instance) = self.instances.get(&key) {
            action(instance);
        }
    }
}

/// Ticks at the scheduler's deadlines, and tells it how loaded the host is.
async fn keep_time(lifecycle: Weak<Lifecycle>, alarm_moved: Arc<Notify>) {
    let (mut cpu, mut next_sample) = (CpuTime::now(), Instant::now() + PRESSURE_INTERVAL);
    while let Some(lifecycle) = lifecycle.upgrade() {
        if next_sample <= Instant::now() {
            let earlier = std::mem::replace(&mut cpu, CpuTime::now());
            let short = host::memory()
                .is_some_and(|host| host.available_mib < host.total_mib / MEMORY_RESERVE);
            lifecycle.tell(|scheduler, now| {
                scheduler.set_pressure(cpu.busy_per_mille_since(earlier), short, now)
            });
            next_sample = Instant::now() + PRESSURE_INTERVAL;
        }
        let now = Instant::now();
        let alarm = lifecycle.update(now, |state| {
            state.scheduler.tick(now);
            state.alarm = state.scheduler.deadline().map_or(next_sample, |at| at.min(next_sample));
            state.alarm
        });
        drop(lifecycle);
        _ = tokio::time::timeout_at(alarm.into(), alarm_moved.notified()).await;
    }
}

/// Gives up its place in the queue, or the place that it was just given, if the client leaves.
struct Waiting<'a> {
    lifecycle: &'a Arc<Lifecycle>,
    ticket: Ticket,
    receiver: oneshot::Receiver<Result<Assignment, Failure>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.receiver.is_terminated() {
            self.lifecycle.tell(|scheduler, now| match self.receiver.try_recv() {
                Ok(Ok((grant, ..))) => scheduler.finished(grant, now),
                _ => scheduler.cancel(self.ticket, now),
            });
        }
    }
}

/// One request's place on an instance, freed when dropped.
pub(crate) struct Lease {
    lifecycle: Arc<Lifecycle>,
    grant: Option<Grant>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) start: StartKind,
}

impl Lease {
    pub(crate) fn responded(&mut self) {
        if let Some(grant) = &mut self.grant {
            self.lifecycle.tell(|scheduler, now| scheduler.responded(grant, now));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(grant) = self.grant.take() {
            self.lifecycle.tell(|scheduler, now| scheduler.finished(grant, now));
        }
    }
}
