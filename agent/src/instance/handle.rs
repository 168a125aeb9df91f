//! A running instance, as the requests that share it see it.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response};
use parking_lot::Mutex;
use tindra_net::{Body, Mux, error_chain};
use tindra_protocol::ErrorCode;
use tokio::{
    sync::{SetOnce, mpsc},
    time::timeout,
};

use super::{channel::InvokePort, guest::Guest};
use crate::{
    Timeouts,
    failure::Failure,
    isolation::{Freezer, StartKind},
};

pub(super) enum Command {
    FirstResponse,
    Settle,
    Stop,
}

pub(crate) struct Instance {
    pub(crate) start: StartKind,
    /// How long each stage of the start took.
    pub(crate) stages: Vec<(&'static str, Duration)>,
    /// Of its sandbox, or its Firecracker.
    pub(crate) pid: u32,
    /// How much of the last second or so it has wanted a core.
    pub(crate) busy_percent: AtomicU8,
    pub(super) timeouts: Timeouts,
    link: Arc<Mux<InvokePort>>,
    /// The scheduler has a few commands outstanding at most.
    commands: mpsc::UnboundedSender<Command>,
    freezer: Option<Mutex<Freezer>>,
    pub(super) frozen: AtomicBool,
    pub(super) responses: AtomicU64,
    /// Why it ended. The scheduler knows by the time this is set.
    pub(super) end: SetOnce<Failure>,
}

impl Instance {
    pub(super) fn new(
        guest: &Guest,
        start: StartKind,
        stages: Vec<(&'static str, Duration)>,
        timeouts: Timeouts,
        commands: mpsc::UnboundedSender<Command>,
    ) -> Self {
        Self {
            start,
            stages,
            pid: guest.machine.pid,
            busy_percent: AtomicU8::new(0),
            timeouts,
            link: guest.link.clone(),
            commands,
            freezer: guest.machine.freezer().map(Mutex::new),
            frozen: AtomicBool::new(false),
            responses: AtomicU64::new(0),
            end: SetOnce::new(),
        }
    }

    /// If the connection breaks, it waits `cause_wait` to learn why.
    pub(crate) async fn send(
        &self,
        request: Request<Body>,
        cause_wait: Duration,
    ) -> Result<Response<Body>, Failure> {
        let timeouts = &self.timeouts;
        match timeout(timeouts.response, pin!(self.link.pass_on(request))).await {
            Ok(Ok(response)) => {
                if self.responses.fetch_add(1, Relaxed) == 0 {
                    self.command(Command::FirstResponse);
                }
                Ok(response)
            }
            // A connection breaks a moment before the cause is known.
            Ok(Err(error)) => Err(match timeout(cause_wait, self.end.wait()).await {
                Ok(failure) => failure.clone(),
                Err(_) => Failure::new(ErrorCode::BadOutcome, error_chain(&error)),
            }),
            Err(_) => {
                let cause = format!("no response headers after {:?}", timeouts.response);
                Err(Failure::new(ErrorCode::ResponseTimeout, cause))
            }
        }
    }

    pub(crate) fn settle(&self) {
        self.command(Command::Settle);
    }

    pub(crate) fn stop(&self) {
        self.command(Command::Stop);
    }

    /// Says what [`Self::update_freezer`] is to do, and whether that is a change. A host with no cgroup v2
    /// freezes nothing.
    pub(crate) fn set_frozen(&self, frozen: bool) -> bool {
        self.freezer.is_some() && self.frozen.swap(frozen, Relaxed) != frozen
    }

    /// Threads may get here in any order, so each writes the latest wish.
    pub(crate) fn update_freezer(&self) {
        if let Some(freezer) = &self.freezer {
            freezer.lock().set(self.frozen.load(Relaxed));
        }
    }

    fn command(&self, command: Command) {
        // An instance that has ended needs no telling.
        _ = self.commands.send(command);
    }
}
