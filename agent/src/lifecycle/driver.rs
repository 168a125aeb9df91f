//! Drives the scheduler: tells it what happens, and carries out what it decides.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use http::HeaderValue;
use tindra_net::BriefLock;
use tindra_protocol::{fleet::NodeLoad, guest::Level};
use tindra_scheduler::{
    Action, Grant, InstanceKey, Profile, Scheduler, ServiceKey, Speculation, Stats,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, oneshot},
};

use super::loans::Loans;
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

pub(super) type Assignment = (Grant, Arc<Instance>, StartKind);
type Waiter = oneshot::Sender<Result<Assignment, Failure>>;

pub(super) struct State {
    pub(super) scheduler: Scheduler<Waiter>,
    /// By the spec's text, so that a warm request neither parses it nor takes its SHA-256.
    keys: HashMap<Box<[u8]>, ServiceKey>,
    pub(super) services: HashMap<ServiceKey, Arc<Service>>,
    pub(super) instances: HashMap<InstanceKey, Arc<Instance>>,
    /// When the timer will next tick.
    alarm: Instant,
    draining: bool,
    /// Instances to freeze or thaw, once the lock is released.
    freezer_changes: Vec<Arc<Instance>>,
}

pub(crate) struct Lifecycle {
    pub(super) node: Arc<AgentState>,
    starter: Arc<Starter>,
    /// Where instances are started and watched, so that none of it holds up a worker.
    runtime: Handle,
    state: BriefLock<State>,
    /// For each worker. Whoever needs both locks takes `state` first.
    pub(super) loans: Vec<BriefLock<Loans>>,
    /// The size of a loan. Together the workers get half of an instance.
    pub(super) lent_places: u32,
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
            freezer_changes: Vec::new(),
        };
        let workers = node.config.workers;
        let shares = u32::try_from(2 * workers.max(1)).unwrap_or(u32::MAX);
        let lifecycle = Arc::new(Self {
            loans: (0..=workers).map(|_| BriefLock::default()).collect(),
            lent_places: (node.config.scheduler.concurrency / shares).max(1),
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

    /// A request for `spec`'s service is likely.
    pub(crate) fn speculate(
        self: &Arc<Self>,
        spec: &HeaderValue,
        edge: Arc<Edge>,
    ) -> Result<(), Failure> {
        let now = Instant::now();
        self.update(now, |state| {
            // A scanner's services are not even remembered.
            if state.keys.contains_key(spec.as_bytes()) || state.scheduler.may_speculate(0, now) {
                let key = self.service_key(state, spec, &edge, now)?;
                state.services[&key].set_edge(edge);
                state.scheduler.speculate(key, now);
            }
            Ok(())
        })
    }

    pub(crate) fn speculation(&self) -> Speculation {
        self.state.lock().scheduler.speculation()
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

    /// With the number of instances.
    fn stats(self: &Arc<Self>) -> (Stats, usize) {
        let now = Instant::now();
        self.update(now, |state| {
            self.repay_loans(state, now);
            (state.scheduler.stats(), state.instances.len())
        })
    }

    pub(crate) fn load(self: &Arc<Self>) -> NodeLoad {
        let (stats, instances) = self.stats();
        NodeLoad { requests: (stats.waiting + stats.in_flight) as u64, instances: instances as u64 }
    }

    pub(crate) fn levels(self: &Arc<Self>) -> Vec<(&'static str, u64)> {
        let (stats, instances) = self.stats();
        let counts = [
            ("services", stats.services),
            ("instances", instances),
            ("waiting_requests", stats.waiting),
            ("running_requests", stats.in_flight),
        ];
        let mut levels: Vec<_> = counts.map(|(name, count)| (name, count as u64)).into();
        levels.push(("reserved_mib", stats.memory_mib));
        levels
    }

    pub(super) fn repay_loans(&self, state: &mut State, now: Instant) {
        self.loans.iter().for_each(|loans| loans.lock().repay(&mut state.scheduler, now));
    }

    pub(super) fn service_key(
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
    pub(super) fn update<T>(
        self: &Arc<Self>,
        now: Instant,
        event: impl FnOnce(&mut State) -> T,
    ) -> T {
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
        let changes = std::mem::take(&mut state.freezer_changes);
        drop(state);
        changes.iter().for_each(|instance| instance.update_freezer());
        result
    }

    pub(super) fn tell(self: &Arc<Self>, event: impl FnOnce(&mut Scheduler<Waiter>, Instant)) {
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
            Action::Settle { instance } => {
                state.set_frozen(instance, false);
                state.with_instance(instance, Instance::settle);
            }
            Action::Freeze { instance } => _ = state.set_frozen(instance, true),
            Action::Recall => self.repay_loans(state, now),
            Action::KeepFrozen { service, memory_mib } => {
                self.starter.keep_frozen(state.services[&service].clone(), memory_mib);
            }
            Action::DropFrozen { service } => self.starter.drop_frozen(&state.services[&service]),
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
    pub(super) fn assign(&mut self, grant: Grant, waited_for_start: bool) -> Assignment {
        let instance = self.instances[&grant.instance].clone();
        let start = if grant.thaw && self.set_frozen(grant.instance, false) {
            StartKind::Thawed
        } else if waited_for_start {
            instance.start
        } else {
            StartKind::Warm
        };
        (grant, instance, start)
    }

    /// Whether that is a change.
    fn set_frozen(&mut self, key: InstanceKey, frozen: bool) -> bool {
        let changed = self.instances.get(&key).filter(|instance| instance.set_frozen(frozen));
        self.freezer_changes.extend(changed.cloned());
        changed.is_some()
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
