//! What the commands that serve have in common. This file is how each begins and ends.

pub(crate) mod data_dir;
pub(crate) mod flags;
pub(crate) mod handover;
pub(crate) mod isolation;
pub(crate) mod monitor;
pub(crate) mod service;
pub(crate) mod sockets;

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::children;

/// How long an interrupted build has to remove its temporary files.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `serve`, then ends every process that it has left.
pub(crate) fn run<T>(serve: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    run_then(serve, children::end_all)
}

/// For a role whose only child is its successor, which must outlive it.
pub(crate) fn run_childless(serve: impl AsyncFnOnce(Stop) -> Result<()>) -> Result<()> {
    run_then(serve, || {})
}

fn run_then<T>(serve: impl AsyncFnOnce(Stop) -> Result<T>, end_children: fn()) -> Result<T> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, most, most) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
    let result = runtime.block_on(async {
        let (interrupt, terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        serve(Stop { interrupt, terminate }).await
    });
    end_children();
    runtime.shutdown_timeout(UNWIND_TIMEOUT);
    // An interrupted build may have gone on to its next program.
    end_children();
    result
}

/// SIGUSR2, which asks for a restart that refuses no connection.
pub(crate) fn restarts() -> Result<Signal> {
    Ok(signal(SignalKind::user_defined2())?)
}

/// SIGINT and SIGTERM.
pub(crate) struct Stop {
    interrupt: Signal,
    terminate: Signal,
}

impl Stop {
    pub(crate) async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// `None` if a signal comes first.
    pub(crate) async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = work => Some(result),
            () = self.next() => None,
        }
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
