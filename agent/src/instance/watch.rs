//! Watches a running instance from outside, and ends it when it is told to or breaks a limit.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tindra_protocol::{
    ErrorCode, StartKind,
    guest::{Order, Report},
};
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval_at},
};

use super::{Guest, Instance, guest::out_of_turn, handle::Command};
use crate::{Timeouts, failure::Failure};

/// The event loop is checked this many times in each of the node's busy timeouts.
const CHECKS: u32 = 8;
/// A blocked loop that takes this share of the memory limit meanwhile is a heap bomb that has yet to go off.
const HEAP_BOMB_GROWTH: f64 = 0.125;

/// A guest that has finished its handshake.
pub(crate) struct Started {
    pub(crate) guest: Guest,
    pub(crate) kind: StartKind,
    pub(crate) stages: Vec<(&'static str, Duration)>,
}

impl Started {
    pub(crate) fn into_instance(self, timeouts: Timeouts) -> (Arc<Instance>, Watch) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let instance = Instance::new(&self.guest, self.kind, self.stages, timeouts, commands);
        (Arc::new(instance), Watch::new(self.guest, receiver))
    }
}

pub(crate) enum Event {
    /// It has answered, or had time to, so background work will not slow its first visitor. Comes once.
    UnderWay,
    /// One for each [`Instance::settle`].
    Settled,
    /// It has died or is about to be killed.
    Failed(Failure),
}

pub(crate) struct Watch {
    guest: Guest,
    commands: mpsc::UnboundedReceiver<Command>,
    under_way: bool,
    /// When each unanswered `Settle` stops being waited for.
    settling: VecDeque<Instant>,
    /// Answers that are still due for those that were given up on.
    overdue: usize,
    pinged: bool,
    responses: u64,
    silent_checks: u32,
    /// The share of its memory in use when it fell silent.
    memory_before: Option<f64>,
}

impl Watch {
    fn new(guest: Guest, commands: mpsc::UnboundedReceiver<Command>) -> Self {
        Self {
            guest,
            commands,
            under_way: false,
            settling: VecDeque::new(),
            overdue: 0,
            pinged: false,
            responses: 0,
            silent_checks: 0,
            memory_before: None,
        }
    }

    /// Returns once nothing of the instance is left. `usual_busy` is the node's busy timeout.
    pub(crate) async fn run(
        mut self,
        instance: &Instance,
        usual_busy: Duration,
        on_event: impl Fn(Event),
    ) {
        let end = match self.watch(instance, usual_busy, &on_event).await {
            Ok(()) => {
                Failure::new(ErrorCode::ResponseTimeout, "the instance was stopped with work left")
            }
            Err(failure) => {
                on_event(Event::Failed(failure.clone()));
                failure
            }
        };
        self.mark_under_way(&on_event);
        _ = instance.end.set(end);
        self.guest.machine.stop().await;
    }

    async fn watch(
        &mut self,
        instance: &Instance,
        usual_busy: Duration,
        on_event: &impl Fn(Event),
    ) -> Result<(), Failure> {
        let timeouts = &instance.timeouts;
        let period = (usual_busy / CHECKS).max(Duration::from_millis(1));
        let mut checks = interval_at(Instant::now() + period, period);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                report = self.guest.next_report() => match report? {
                    Report::Pong => (self.pinged, self.silent_checks) = (false, 0),
                    Report::Settled if self.overdue > 0 => self.overdue -= 1,
                    Report::Settled if self.settling.pop_front().is_some() => on_event(Event::Settled),
                    _ => return Err(out_of_turn()),
                },
                command = self.commands.recv() => match command {
                    Some(Command::FirstResponse) => self.mark_under_way(on_event),
                    Some(Command::Settle) => {
                        self.settling.push_back(Instant::now() + timeouts.drain);
                        self.guest.order(&Order::Settle).await;
                    }
                    Some(Command::Stop) | None => return Ok(()),
                },
                now = checks.tick() => {
                    self.mark_under_way(on_event);
                    while self.settling.pop_front_if(|deadline| *deadline <= now).is_some() {
                        self.overdue += 1;
                        on_event(Event::Settled);
                    }
                    self.check_event_loop(instance, period).await?;
                }
            }
        }
    }

    fn mark_under_way(&mut self, on_event: &impl Fn(Event)) {
        if !std::mem::replace(&mut self.under_way, true) {
            on_event(Event::UnderWay);
        }
    }

    /// A response shows that the loop turns, so only an instance that has given none lately is pinged.
    /// Silence is counted in checks, not in time: a stalled host must not be blamed on the tenant.
    async fn check_event_loop(
        &mut self,
        instance: &Instance,
        period: Duration,
    ) -> Result<(), Failure> {
        let timeouts = &instance.timeouts;
        let responses = instance.responses.load(Relaxed);
        if std::mem::replace(&mut self.responses, responses) != responses
            || instance.frozen.load(Relaxed)
        {
            self.silent_checks = 0;
        } else if !std::mem::replace(&mut self.pinged, true) {
            self.guest.order(&Order::Ping).await;
        } else {
            self.silent_checks += 1;
            if self.silent_checks == 1 {
                self.memory_before = self.guest.machine.memory_share();
            }
        }
        if period * self.silent_checks < timeouts.busy {
            return Ok(());
        }
        let cause = format!("the event loop was blocked for over {:?}", timeouts.busy);
        match self.memory_before.zip(self.guest.machine.memory_share()) {
            Some((before, now)) if now - before > HEAP_BOMB_GROWTH => {
                Err(Failure::new(ErrorCode::MemoryLimit, format!("{cause}, filling memory")))
            }
            _ => Err(Failure::new(ErrorCode::CpuLimit, cause)),
        }
    }
}
