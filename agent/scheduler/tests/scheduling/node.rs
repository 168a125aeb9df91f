//! A pretend node that obeys the scheduler, and panics when told to do something unsafe.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use tindra_scheduler::{
    Action, Arrival, Config, Grant, InstanceKey, Loan, Profile, Refusal, Scheduler, Served,
    ServiceKey, Stats, Ticket,
};

pub(crate) const MIB: u32 = 128;
const SAMPLE_EVERY: Duration = Duration::from_millis(250);

pub(crate) fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A request computes, waits, sends its head, streams its body, and leaves background work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Work {
    pub(crate) cpu: Duration,
    pub(crate) io: Duration,
    pub(crate) stream: Duration,
    pub(crate) background: Duration,
    pub(crate) nested: bool,
    pub(crate) is_event_stream: bool,
    pub(crate) crashes: bool,
    /// Its client sends another as soon as this one ends.
    pub(crate) repeats: bool,
}

pub(crate) fn io(io: Duration) -> Work {
    Work { io, ..Work::default() }
}

pub(crate) fn cpu(cpu: Duration) -> Work {
    Work { cpu, ..Work::default() }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Served,
    Refused(Refusal),
    Failed,
    Cancelled,
}

#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) service: ServiceKey,
    pub(crate) arrived: Duration,
    /// How long it waited, and where it then ran.
    pub(crate) ran: Option<(Duration, InstanceKey)>,
    pub(crate) thawed: bool,
    pub(crate) cold: bool,
    pub(crate) end: Option<(Duration, End)>,
    work: Work,
    ticket: Option<Ticket>,
    grant: Option<Grant>,
}

impl Request {
    pub(crate) fn served(&self) -> bool {
        matches!(self.end, Some((_, End::Served)))
    }

    pub(crate) fn waited(&self) -> Duration {
        self.ran.expect("it ran").0
    }

    pub(crate) fn took(&self) -> Duration {
        self.end.expect("it ended").0 - self.arrived
    }
}

#[derive(Debug, Default)]
pub(crate) struct Instance {
    pub(crate) service: ServiceKey,
    pub(crate) served: u64,
    pub(crate) stopped_at: Option<Duration>,
    /// It was stopped or killed with work in hand.
    pub(crate) cut_short: bool,
    pub(crate) ready: bool,
    frozen: bool,
    in_flight: u32,
    busy_until: Duration,
    computing: VecDeque<usize>,
}

enum Event {
    Send(ServiceKey, Work),
    Started(InstanceKey, bool),
    Settled(InstanceKey),
    Stopped(InstanceKey),
    Computed(usize),
    Head(usize),
    Finish(usize),
}

pub(crate) struct TestNode {
    pub(crate) scheduler: Scheduler<usize>,
    pub(crate) now: Duration,
    pub(crate) start_time: Duration,
    pub(crate) starts_fail: bool,
    pub(crate) memory_short: bool,
    /// CPU use that no request causes. The node has one core, which instances take in turns.
    pub(crate) other_cpu_per_mille: u32,
    pub(crate) requests: Vec<Request>,
    pub(crate) instances: HashMap<InstanceKey, Instance>,
    pub(crate) started: Vec<InstanceKey>,
    pub(crate) forgotten: Vec<ServiceKey>,
    pub(crate) frozen: HashSet<ServiceKey>,
    /// Each request that runs at once asks for a loan of this many places, which stay unused.
    pub(crate) lent_places: u32,
    pub(crate) loans: Vec<Loan>,
    pub(crate) peak_memory_mib: u64,
    pub(crate) peak_starting: usize,
    starting: usize,
    epoch: Instant,
    events: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    runnable: VecDeque<InstanceKey>,
    core_free_at: Duration,
    core_taken: bool,
    next_sample: Duration,
    computed: Duration,
}

impl TestNode {
    pub(crate) fn new(config: Config) -> Self {
        let epoch = Instant::now();
        Self {
            scheduler: Scheduler::new(config, 7, epoch),
            now: Duration::ZERO,
            start_time: ms(10),
            starts_fail: false,
            memory_short: false,
            other_cpu_per_mille: 0,
            requests: Vec::new(),
            instances: HashMap::new(),
            started: Vec::new(),
            forgotten: Vec::new(),
            frozen: HashSet::new(),
            lent_places: 0,
            loans: Vec::new(),
            peak_memory_mib: 0,
            peak_starting: 0,
            starting: 0,
            epoch,
            events: BTreeMap::new(),
            scheduled: 0,
            runnable: VecDeque::new(),
            core_free_at: Duration::ZERO,
            core_taken: false,
            next_sample: SAMPLE_EVERY,
            computed: Duration::ZERO,
        }
    }

    pub(crate) fn instant(&self) -> Instant {
        self.epoch + self.now
    }

    pub(crate) fn service(&mut self, tenant: u64) -> ServiceKey {
        self.sized_service(tenant, MIB)
    }

    pub(crate) fn sized_service(&mut self, tenant: u64, memory_mib: u32) -> ServiceKey {
        let service = self.scheduler.add_service(Profile { tenant, memory_mib }, self.instant());
        self.act();
        service
    }

    /// Returns the request's index in `requests`.
    pub(crate) fn send(&mut self, service: ServiceKey, work: Work) -> usize {
        let (id, arrived) = (self.requests.len(), self.now);
        let (ran, end, ticket, grant) = (None, None, None, None);
        self.requests.push(Request {
            service,
            arrived,
            ran,
            thawed: false,
            cold: false,
            end,
            work,
            ticket,
            grant,
        });
        if self.scheduler.lacks_lent_places(service) {
            self.repay_loans();
        }
        match self.scheduler.arrive(service, work.nested, self.instant(), || id) {
            Arrival::Run(grant) => {
                self.loans.extend(self.scheduler.lend(&grant, self.lent_places));
                self.begin(id, grant);
            }
            Arrival::Wait(ticket) => self.requests[id].ticket = Some(ticket),
            Arrival::Refuse(refusal) => self.end(id, End::Refused(refusal)),
        }
        self.act();
        id
    }

    /// Sends one request, and waits for its end.
    pub(crate) fn call(&mut self, service: ServiceKey, work: Work) -> &Request {
        let id = self.send(service, work);
        while self.requests[id].end.is_none() {
            self.step(Duration::MAX);
        }
        &self.requests[id]
    }

    /// Plans requests at random moments, `per_second` on average, from now on for `span`.
    pub(crate) fn plan(
        &mut self,
        service: ServiceKey,
        work: Work,
        per_second: u32,
        span: Duration,
    ) {
        let mut rng = fastrand::Rng::with_seed(self.scheduled);
        for _ in 0..(span * per_second).as_secs() {
            self.schedule(span.mul_f64(rng.f64()), Event::Send(service, work));
        }
    }

    pub(crate) fn cancel(&mut self, id: usize) {
        let Some(ticket) = self.requests[id].ticket else { return };
        self.scheduler.cancel(ticket, self.instant());
        if self.requests[id].ran.is_none() && self.requests[id].end.is_none() {
            self.end(id, End::Cancelled);
        }
        self.act();
    }

    pub(crate) fn kill(&mut self, key: InstanceKey) {
        self.scheduler.condemn(key, true, self.instant());
        if self.instances[&key].ready && self.instances[&key].stopped_at.is_none() {
            self.stop(key);
        }
        self.act();
    }

    pub(crate) fn speculate(&mut self, service: ServiceKey) {
        self.scheduler.speculate(service, self.instant());
        self.act();
    }

    fn repay_loans(&mut self) {
        for loan in std::mem::take(&mut self.loans) {
            self.scheduler.repay(loan, &Served::default(), self.instant());
        }
    }

    pub(crate) fn drain(&mut self) {
        self.scheduler.drain(self.instant());
        self.act();
    }

    pub(crate) fn run(&mut self, span: Duration) {
        let until = self.now + span;
        while self.step(until) {}
    }

    /// Lets everything end, and checks that nothing is left.
    pub(crate) fn wind_down(&mut self) {
        self.requests.iter_mut().for_each(|request| request.work.repeats = false);
        self.events.retain(|_, event| !matches!(event, Event::Send(_, work) if work.repeats));
        let limit = self.now + secs(7200);
        while self.scheduler.stats().instances() + self.scheduler.stats().waiting > 0
            || !self.events.is_empty()
        {
            self.run(secs(5));
            assert!(self.now < limit, "stuck at {:?}", self.scheduler.stats());
        }
        let stats = self.scheduler.stats();
        assert_eq!(
            stats,
            Stats { services: stats.services, limit: stats.limit, ..Stats::default() }
        );
        assert!(
            self.requests.iter().all(|request| request.end.is_some()),
            "a request has no outcome"
        );
    }

    pub(crate) fn assert_all_served(&self) {
        let unserved: Vec<_> = self.requests.iter().filter(|request| !request.served()).collect();
        assert!(
            unserved.is_empty(),
            "{} of {} unserved, as {:?}",
            unserved.len(),
            self.requests.len(),
            unserved[0]
        );
        assert!(
            self.instances.values().all(|instance| !instance.cut_short),
            "an instance was cut short"
        );
    }

    pub(crate) fn live(&self, service: ServiceKey) -> usize {
        self.instances
            .values()
            .filter(|it| it.service == service && it.stopped_at.is_none())
            .count()
    }

    fn step(&mut self, until: Duration) -> bool {
        let event = self.events.first_key_value().map_or(Duration::MAX, |(&(at, _), _)| at);
        let timer =
            self.scheduler.deadline().map_or(Duration::MAX, |at| at - self.epoch).max(self.now);
        let next = event.min(timer).min(self.next_sample);
        self.now = next.min(until);
        if next > until {
            return false;
        } else if next == timer {
            self.scheduler.tick(self.instant());
            assert!(
                self.scheduler.deadline().is_none_or(|at| at > self.instant()),
                "the driver would spin"
            );
        } else if next == event {
            let (_, event) = self.events.pop_first().unwrap();
            self.handle(event);
        } else {
            let overrun = self.core_free_at.saturating_sub(self.now);
            let used = std::mem::replace(&mut self.computed, overrun) - overrun;
            let used = u32::try_from(used.as_nanos() * 1000 / SAMPLE_EVERY.as_nanos()).unwrap();
            self.scheduler.set_pressure(
                used + self.other_cpu_per_mille,
                self.memory_short,
                self.instant(),
            );
            self.next_sample += SAMPLE_EVERY;
        }
        self.act();
        true
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + delay, self.scheduled), event);
    }

    fn handle(&mut self, event: Event) {
        let now = self.instant();
        match event {
            Event::Send(service, work) => _ = self.send(service, work),
            Event::Started(key, fails) => {
                self.starting -= 1;
                if fails {
                    self.instances.get_mut(&key).unwrap().stopped_at = Some(self.now);
                    self.scheduler
                        .start_failed(key, true, now)
                        .into_iter()
                        .for_each(|id| self.end(id, End::Failed));
                } else {
                    self.instances.get_mut(&key).unwrap().ready = true;
                    self.scheduler.started(key, now);
                }
            }
            Event::Settled(key) => self.scheduler.settled(key, now),
            Event::Stopped(key) => self.scheduler.stopped(key, now),
            Event::Computed(id) => {
                self.core_taken = false;
                self.schedule(self.requests[id].work.io, Event::Head(id));
                self.compute();
            }
            Event::Head(id) if self.requests[id].work.crashes => {
                self.kill(self.requests[id].ran.unwrap().1);
                self.handle(Event::Finish(id));
            }
            Event::Head(id) => {
                let Request { grant, work, .. } = &mut self.requests[id];
                self.scheduler.responded(grant.as_mut().unwrap(), now);
                if work.is_event_stream {
                    self.scheduler.streaming(grant.as_mut().unwrap(), now);
                }
                self.schedule(self.requests[id].work.stream, Event::Finish(id));
            }
            Event::Finish(id) => {
                let grant = self.requests[id].grant.take().unwrap();
                let instance = self.instances.get_mut(&grant.instance).unwrap();
                instance.in_flight -= 1;
                instance.busy_until =
                    instance.busy_until.max(self.now + self.requests[id].work.background);
                let end = if instance.stopped_at.is_some() { End::Failed } else { End::Served };
                self.scheduler.finished(grant, now);
                self.end(id, end);
            }
        }
    }

    fn act(&mut self) {
        while let Some(action) = self.scheduler.poll_action() {
            match action {
                Action::Start { instance, service } => {
                    assert!(
                        self.instances
                            .insert(instance, Instance { service, ..Instance::default() })
                            .is_none()
                    );
                    self.frozen.remove(&service);
                    self.started.push(instance);
                    self.starting += 1;
                    self.peak_starting = self.peak_starting.max(self.starting);
                    self.peak_memory_mib = self.peak_memory_mib.max(self.scheduler.memory_mib());
                    self.schedule(self.start_time, Event::Started(instance, self.starts_fail));
                }
                Action::Run { waiter, grant, waited_for_start } => {
                    self.requests[waiter].cold = waited_for_start;
                    self.begin(waiter, grant);
                }
                Action::Refuse { waiter, refusal } => self.end(waiter, End::Refused(refusal)),
                Action::Settle { instance: key } => {
                    let instance = &self.instances[&key];
                    assert!(instance.ready && !instance.frozen, "it cannot answer: {instance:?}");
                    self.schedule(
                        instance.busy_until.saturating_sub(self.now) + ms(1),
                        Event::Settled(key),
                    );
                }
                Action::Freeze { instance } => {
                    let instance = self.instances.get_mut(&instance).unwrap();
                    assert!(
                        instance.in_flight == 0 && instance.busy_until <= self.now,
                        "frozen at work"
                    );
                    assert!(!std::mem::replace(&mut instance.frozen, true), "frozen twice");
                }
                Action::Stop { instance } => self.stop(instance),
                Action::Recall => self.repay_loans(),
                Action::KeepFrozen { service, .. } => {
                    assert_eq!(self.live(service), 0);
                    assert!(self.frozen.insert(service));
                }
                Action::DropFrozen { service } => assert!(self.frozen.remove(&service)),
                Action::Forget { service } => {
                    assert!(!self.frozen.contains(&service));
                    assert_eq!(self.live(service), 0);
                    self.forgotten.push(service);
                }
            }
        }
    }

    fn stop(&mut self, key: InstanceKey) {
        let instance = self.instances.get_mut(&key).unwrap();
        assert!(
            instance.ready && instance.stopped_at.replace(self.now).is_none(),
            "not running: {instance:?}"
        );
        instance.cut_short = instance.in_flight > 0 || instance.busy_until > self.now;
        self.schedule(ms(2), Event::Stopped(key));
    }

    fn begin(&mut self, id: usize, grant: Grant) {
        let (key, request) = (grant.instance, &mut self.requests[id]);
        let instance = self.instances.get_mut(&key).unwrap();
        assert!(
            instance.ready && instance.stopped_at.is_none() && instance.service == request.service
        );
        assert_eq!(grant.thaw, std::mem::take(&mut instance.frozen));
        assert!(
            request.end.is_none()
                && request.ran.replace((self.now - request.arrived, key)).is_none()
        );
        instance.in_flight += 1;
        instance.served += 1;
        request.thawed = grant.thaw;
        request.grant = Some(grant);
        if request.work.cpu.is_zero() {
            let io = request.work.io;
            return self.schedule(io, Event::Head(id));
        }
        if instance.computing.is_empty() {
            self.runnable.push_back(key);
        }
        instance.computing.push_back(id);
        self.compute();
    }

    fn compute(&mut self) {
        let Some(key) = self.runnable.pop_front_if(|_| !self.core_taken) else { return };
        let computing = &mut self.instances.get_mut(&key).unwrap().computing;
        let id = computing.pop_front().unwrap();
        if !computing.is_empty() {
            self.runnable.push_back(key);
        }
        let cpu = self.requests[id].work.cpu;
        (self.core_taken, self.core_free_at) = (true, self.now + cpu);
        self.computed += cpu;
        self.schedule(cpu, Event::Computed(id));
    }

    fn end(&mut self, id: usize, end: End) {
        let request = &mut self.requests[id];
        assert!(request.end.replace((self.now, end)).is_none(), "two outcomes for {request:?}");
        if request.work.repeats {
            let again = Event::Send(request.service, request.work);
            self.schedule(Duration::from_micros(20), again);
        }
    }
}
