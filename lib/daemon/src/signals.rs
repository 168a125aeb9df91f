//! How a server begins and ends: its runtime, and the signals that stop or restart it.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::children;

/// How long an interrupted build has to remove its temporary files.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs `serve`, then ends every process that it has left.
pub fn run<T>(serve: impl AsyncFnOnce(Stop) -> Result<T>) -> Result<T> {
    run_then(serve, children::end_all)
}

/// For a role whose only child is its successor, which must outlive it.
pub fn run_childless(serve: impl AsyncFnOnce(Stop) -> Result<()>) -> Result<()> {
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
pub fn restarts() -> Result<Signal> {
    Ok(signal(SignalKind::user_defined2())?)
}

/// SIGINT and SIGTERM.
pub struct Stop {
    interrupt: Signal,
    terminate: Signal,
}

impl Stop {
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }

    /// `None` if a signal comes first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            result = work => Some(result),
            () = self.next() => None,
        }
    }
}

/// Runs `work` on a thread where it may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
