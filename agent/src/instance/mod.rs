//! The agent's end of an instance. Whatever comes from one is untrusted.
//!
//! A [`Guest`] is a machine whose server listens. After its handshake it becomes an [`Instance`], which
//! requests share, and a [`Watch`], which enforces its limits until it stops.

mod callbacks;
mod channel;
mod guest;
mod relay;
mod watch;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{Request, Response};
use tindra_net::{Body, Mux, error_chain};
use tindra_protocol::ErrorCode;
use tokio::{
    sync::{SetOnce, mpsc},
    time::timeout,
};

use self::{channel::InvokePort, watch::Command};
pub(crate) use self::{
    channel::{Channel, Listeners},
    guest::Guest,
    watch::{Event, Watch},
};
use crate::{
    Timeouts,
    failure::Failure,
    isolation::{Freezer, StartKind, Started},
};

pub(crate) struct Instance {
    pub(crate) start: StartKind,
    /// How long each stage of the start took.
    pub(crate) stages: Vec<(&'static str, Duration)>,
    link: Arc<Mux<InvokePort>>,
    /// The scheduler has a few commands outstanding at most.
    commands: mpsc::UnboundedSender<Command>,
    freezer: Option<Freezer>,
    frozen: AtomicBool,
    responses: AtomicU64,
    /// Why it ended. The scheduler knows by the time this is set.
    end: SetOnce<Failure>,
}

impl Instance {
    pub(crate) fn new(Started { guest, kind, stages }: Started) -> (Arc<Self>, Watch) {
        let (commands, receiver) = mpsc::unbounded_channel();
        let instance = Self {
            start: kind,
            stages,
            link: guest.link.clone(),
            commands,
            freezer: guest.machine.freezer(),
            frozen: AtomicBool::new(false),
            responses: AtomicU64::new(0),
            end: SetOnce::new(),
        };
        (Arc::new(instance), Watch::new(guest, receiver))
    }

    pub(crate) async fn send(
        &self,
        request: Request<Body>,
        timeouts: &Timeouts,
    ) -> Result<Response<Body>, Failure> {
        match timeout(timeouts.response, pin!(self.link.pass_on(request))).await {
            Ok(Ok(response)) => {
                if self.responses.fetch_add(1, Relaxed) == 0 {
                    self.command(Command::FirstResponse);
                }
                Ok(response)
            }
            // A connection breaks a moment before the cause is known.
            Ok(Err(error)) => Err(match timeout(timeouts.busy, self.end.wait()).await {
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
        self.thaw();
        self.command(Command::Settle);
    }

    pub(crate) fn stop(&self) {
        self.command(Command::Stop);
    }

    /// Does nothing on a host with no cgroup v2.
    pub(crate) fn freeze(&self) {
        if let Some(freezer) = &self.freezer {
            self.frozen.store(freezer.set(true), Relaxed);
        }
    }

    /// Whether it was frozen.
    pub(crate) fn thaw(&self) -> bool {
        self.frozen.swap(false, Relaxed)
            && self.freezer.as_ref().is_some_and(|freezer| freezer.set(false))
    }

    fn command(&self, command: Command) {
        // An instance that has ended needs no telling.
        _ = self.commands.send(command);
    }
}
