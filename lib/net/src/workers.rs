//! The threads that carry requests.
//!
//! Each has a runtime of its own, and a connection stays on one of them together with every connection that
//! it leads to. So a request never waits for another thread to wake, and what is ready at the same moment
//! goes out in one write.

use std::{
    cell::Cell,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
    time::sleep,
};

thread_local! {
    static LANE: Cell<usize> = const { Cell::new(0) };
}

/// Which worker this thread is, from 1. All other threads are 0.
pub fn lane() -> usize {
    LANE.get()
}

/// Clones share the threads. Dropping the last ends them and their tasks.
#[derive(Clone, Debug)]
pub struct Workers {
    all: Arc<[Worker]>,
    turn: Arc<AtomicUsize>,
}

#[derive(Debug)]
struct Worker {
    runtime: Handle,
    /// Each task that was given to this worker holds a clone.
    tasks: Arc<()>,
    _stop: oneshot::Sender<()>,
}

impl Workers {
    /// One for each core.
    pub fn usual_count() -> usize {
        thread::available_parallelism().map_or(1, usize::from)
    }

    /// Starts `count` threads, and at least one.
    pub fn start(name: &str, count: usize) -> io::Result<Self> {
        let all = (1..=count.max(1)).map(|lane| Worker::start(name, lane));
        Ok(Self { all: all.collect::<Result<_, _>>()?, turn: Arc::default() })
    }

    /// The runtime of each in turn, for work that is not to count in [`Self::spawn`]'s choice.
    pub fn any(&self) -> &Handle {
        &self.all[self.turn.fetch_add(1, Relaxed) % self.all.len()].runtime
    }

    /// Runs `task` on the worker that has the fewest.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let worker = self.all.iter().min_by_key(|worker| Arc::strong_count(&worker.tasks));
        let worker = worker.expect("there is at least one worker");
        let counted = worker.tasks.clone();
        worker.runtime.spawn(async move {
            task.await;
            drop(counted);
        });
    }
}

impl Worker {
    fn start(name: &str, lane: usize) -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (give, take) = std::sync::mpsc::channel();
        thread::Builder::new().name(format!("{name}-{lane}")).spawn(move || {
            LANE.set(lane);
            let runtime = match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime,
                Err(error) => return drop(give.send(Err(error))),
            };
            _ = give.send(Ok(runtime.handle().clone()));
            runtime.spawn(keep_a_timer_due());
            _ = runtime.block_on(stopped);
        })?;
        let runtime = take.recv().map_err(io::Error::other)??;
        Ok(Self { runtime, tasks: Arc::default(), _stop: stop })
    }
}

/// Tokio makes a system call to set a timer that is due before all others. With this one about, a request's
/// timeouts never are.
async fn keep_a_timer_due() {
    loop {
        sleep(Duration::from_secs(1)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn tasks_spread_over_the_workers_and_end_with_them() {
        let workers = Workers::start("test", 3).unwrap();
        let (report, mut reports) = mpsc::unbounded_channel();
        for report in vec![report; 6] {
            workers.spawn(async move {
                report.send(lane()).unwrap();
                std::future::pending().await
            });
        }
        let mut lanes = Vec::new();
        while lanes.len() < 6 {
            lanes.push(reports.recv().await.unwrap());
        }
        lanes.sort_unstable();
        assert_eq!(lanes, [1, 1, 2, 2, 3, 3]);
        assert_eq!(lane(), 0);
        drop(workers);
        assert_eq!(reports.recv().await, None);
    }
}
