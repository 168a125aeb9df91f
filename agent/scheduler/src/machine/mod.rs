//! The state machine, and the events that concern the whole node.
//!
//! An event changes a few records, then calls `advance`. That *reviews* the service, which brings
//! its queues and instances in line with the time and sets its one timer, and then *dispatches*,
//! which hands out memory and start slots. A warm request skips both.

mod admission;
mod capacity;
mod lifecycle;
mod loans;
mod recycling;
mod requests;
mod review;
mod speculation;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use slotmap::SlotMap;

use crate::api::{Action, InstanceKey, Profile, ServiceKey, Stats};
use crate::config::Config;
use crate::instance::{Instance, Phase, Rest};
use crate::policy::frozen::FrozenSet;
use crate::policy::keep_alive::Keeper;
use crate::policy::limiter::Limiter;
use crate::policy::order::StartOrder;
use crate::policy::speculator::Speculator;
use crate::service::Service;
use crate::time::{Average, MILLISECOND, NEVER, Nanos, SECOND, nanos};

/// What a start is taken to last before the node has seen one.
const ASSUMED_START: Nanos = 100 * MILLISECOND;
/// Idle instances are settled after this long at the latest, so that they can be evicted at once.
const SETTLE_AFTER: Nanos = SECOND;

/// The instances and waiting requests of one node. `W` is the driver's handle on a waiting request.
pub struct Scheduler<W> {
    config: Config,
    rng: fastrand::Rng,
    epoch: Instant,
    now: Nanos,
    services: SlotMap<ServiceKey, Service<W>>,
    instances: SlotMap<InstanceKey, Instance>,
    actions: VecDeque<Action<W>>,
    timers: BTreeSet<(Nanos, ServiceKey)>,
    /// The first of `timers`, or earlier.
    next_timer: Nanos,
    sleepers: BTreeSet<(Nanos, ServiceKey)>,
    order: StartOrder,
    keeper: Keeper,
    limiter: Limiter,
    frozen: FrozenSet,
    speculator: Speculator,
    /// When the loans are due back.
    recall_at: Nanos,
    start_time: Average,
    tickets: u64,
    starting: usize,
    memory_mib: u64,
    /// The part of `memory_mib` that is on its way back.
    releasing_mib: u64,
    /// Set while a start lacks memory that eviction could not find: when to look again.
    search_again: Option<Nanos>,
    host_is_short: bool,
    shutting_down: bool,
}

impl<W> Scheduler<W> {
    pub fn new(mut config: Config, seed: u64, now: Instant) -> Self {
        config.memory_mib = config.memory_mib.max(1);
        config.start_slots = config.start_slots.max(1);
        config.concurrency = config.concurrency.max(1);
        config.max_instances = config.max_instances.max(1);
        config.max_waiting = config.max_waiting.max(1);
        config.starvation = config.starvation.min(config.queue_timeout / 2);
        config.max_requests = config.max_requests.map(|requests| requests.max(1));
        Self {
            rng: fastrand::Rng::with_seed(seed),
            epoch: now,
            now: 0,
            services: SlotMap::with_key(),
            instances: SlotMap::with_key(),
            actions: VecDeque::new(),
            timers: BTreeSet::new(),
            next_timer: NEVER,
            sleepers: BTreeSet::new(),
            order: StartOrder::new(&config),
            keeper: Keeper::new(&config),
            limiter: Limiter::default(),
            frozen: FrozenSet::new(config.frozen_memory_mib),
            speculator: Speculator::default(),
            recall_at: NEVER,
            start_time: Average::default(),
            tickets: 0,
            starting: 0,
            memory_mib: 0,
            releasing_mib: 0,
            search_again: None,
            host_is_short: false,
            shutting_down: false,
            config,
        }
    }

    /// Registers a service, asleep. This may forget another to make room.
    pub fn add_service(&mut self, profile: Profile, now: Instant) -> ServiceKey {
        self.set_time(now);
        while self.services.len() >= self.config.max_services
            && let Some(&(_, oldest)) = self.sleepers.first()
        {
            self.forget(oldest);
        }
        let memory_mib = u64::from(profile.memory_mib).clamp(1, self.config.memory_mib);
        let key = self.services.insert(Service::new(
            self.limiter.join(profile.tenant),
            memory_mib,
            self.now,
        ));
        self.review(key);
        key
    }

    /// Begins a shutdown: only nested requests are taken, and each instance stops once it is idle.
    pub fn drain(&mut self, now: Instant) {
        self.set_time(now);
        self.shutting_down = true;
        self.recall();
        self.review_awake();
        self.dispatch();
    }

    /// Reports the host's state, about four times a second. While memory is short, each report
    /// evicts some idle instances, starts run one at a time, and no service scales out.
    pub fn set_pressure(&mut self, cpu_per_mille: u32, memory_short: bool, now: Instant) {
        self.set_time(now);
        let saturated =
            self.config.overload.is_some_and(|overload| cpu_per_mille >= overload.cpu_per_mille);
        self.limiter.sample(saturated, self.now);
        if std::mem::replace(&mut self.host_is_short, memory_short) != memory_short {
            self.review_awake();
        }
        if memory_short {
            while let Some(key) = self.frozen.least() {
                self.drop_frozen(key);
            }
            self.relieve_host();
        }
        self.dispatch();
    }

    /// Whether an instance has a request that is no stream. Lent places count as requests.
    pub fn is_working(&self, key: InstanceKey) -> bool {
        self.instances.get(key).is_some_and(|instance| instance.in_flight > instance.streams)
    }

    /// Whether an instance has mostly had no use for a core since the last report. The requests of a service
    /// whose instances all wait are not load, however long they take.
    pub fn set_waiting(&mut self, key: InstanceKey, is_waiting: bool, now: Instant) {
        self.set_time(now);
        let Some(instance) = self.instances.get_mut(key) else { return };
        instance.is_waiting = is_waiting;
        let key = instance.service;
        let service = &mut self.services[key];
        let mut busy = service
            .instances
            .iter()
            .map(|&it| &self.instances[it])
            .filter(|it| it.in_flight > it.streams);
        // One that has only just started has not been seen yet.
        let all_wait =
            busy.all(|it| it.is_waiting || self.now < it.awaited_until + SECOND) && is_waiting;
        if service.flow.set_waiting(all_wait) {
            self.advance(key);
        }
    }

    /// Does whatever is due.
    pub fn tick(&mut self, now: Instant) {
        self.set_time(now);
        if self.recall_at <= self.now {
            self.recall();
        }
        while let Some(&(at, key)) = self.timers.first()
            && at <= self.now
        {
            self.review(key);
        }
        self.dispatch();
        self.next_timer = self.timers.first().map_or(NEVER, |&(at, _)| at);
    }

    /// When `tick` is next needed. It may be early, and any call may bring it forward.
    pub fn deadline(&self) -> Option<Instant> {
        let at = self.next_timer.min(self.search_again.unwrap_or(NEVER)).min(self.recall_at);
        if at == NEVER { None } else { self.epoch.checked_add(Duration::from_nanos(at)) }
    }

    pub fn poll_action(&mut self) -> Option<Action<W>> {
        self.actions.pop_front()
    }

    /// Memory charged to instances. Unlike `stats`, this takes constant time.
    pub fn memory_mib(&self) -> u64 {
        self.memory_mib
    }

    /// Counts everything, in time proportional to the number of services.
    pub fn stats(&self) -> Stats {
        let overload = self.config.overload.filter(|_| self.limiter.is_saturated(self.now));
        let load: u64 = self.services.values().map(Service::load).sum();
        let mut stats = Stats {
            services: self.services.len(),
            waiting: self.limiter.waiting(),
            in_flight: self.services.values().map(|service| service.in_flight as usize).sum(),
            memory_mib: self.memory_mib,
            limit: overload
                .map(|overload| load - self.limiter.excess() + u64::from(overload.allowance)),
            ..Stats::default()
        };
        for instance in self.instances.values() {
            *match instance.phase {
                Phase::Starting => &mut stats.starting,
                Phase::Stopping => &mut stats.stopping,
                Phase::Draining { .. } | Phase::Yielding { .. } => &mut stats.draining,
                _ if instance.in_flight > 0 => &mut stats.busy,
                _ if instance.rest == Rest::Frozen => &mut stats.frozen,
                _ => &mut stats.idle,
            } += 1;
        }
        stats
    }

    /// Threads read the clock before they take the driver's lock, so `now` may step back a little.
    fn set_time(&mut self, now: Instant) {
        self.now = self.now.max(self.moment(now));
    }

    fn moment(&self, instant: Instant) -> Nanos {
        nanos(instant.saturating_duration_since(self.epoch))
    }

    fn drop_frozen(&mut self, key: ServiceKey) {
        if self.frozen.remove(key) {
            self.actions.push_back(Action::DropFrozen { service: key });
        }
    }

    fn advance(&mut self, key: ServiceKey) {
        self.review(key);
        self.dispatch();
    }

    fn review_awake(&mut self) {
        let awake = self.services.iter().filter(|(_, service)| service.asleep_since.is_none());
        for key in awake.map(|(key, _)| key).collect::<Vec<_>>() {
            self.review(key);
        }
    }

    fn set_timer(&mut self, key: ServiceKey, at: Nanos) {
        let old = std::mem::replace(&mut self.services[key].timer, at);
        if old != at {
            self.timers.remove(&(old, key));
            if at != NEVER {
                self.timers.insert((at, key));
                self.next_timer = self.next_timer.min(at);
            }
        }
    }

    fn forget(&mut self, key: ServiceKey) {
        self.drop_frozen(key);
        let Some(service) = self.services.remove(key) else { return };
        self.timers.remove(&(service.timer, key));
        self.sleepers.remove(&(service.asleep_since.unwrap_or(NEVER), key));
        self.limiter.leave(service.tenant);
        self.actions.push_back(Action::Forget { service: key });
    }

    fn expected_start(&self, service: &Service<W>) -> Nanos {
        service.start_time.get().or(self.start_time.get()).unwrap_or(ASSUMED_START)
    }

    fn settle_after(&self) -> Nanos {
        self.config.freeze_after.map_or(NEVER, nanos).min(SETTLE_AFTER)
    }
}
