//! Steady traffic, with every outcome counted.

use std::{
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Reply, Request, Streaming, scaled, wait_until};

/// Runs until it is finished or dropped.
pub(crate) struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    begun: AtomicUsize,
    tally: Mutex<Tally>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    /// Every whole response, whatever its status, in the order that they ended.
    pub(crate) replies: Vec<Sample>,
    /// A line for each request that broke or had a status other than 2xx.
    pub(crate) failures: Vec<String>,
    /// The numbers of the requests that have ended, either way.
    ended: Vec<usize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) number: usize,
    pub(crate) reply: Reply,
}

impl Load {
    /// Each client sends a request, reads all of the response and pauses. Requests are numbered from 0.
    pub(crate) fn start(
        clients: usize,
        pause: Duration,
        request: impl Fn(usize) -> Request + Send + Sync + 'static,
    ) -> Self {
        let (shared, request) = (Arc::<Shared>::default(), Arc::new(request));
        let client = |_| {
            let (shared, request) = (shared.clone(), request.clone());
            thread::spawn(move || {
                while !shared.stop.load(SeqCst) {
                    let number = shared.begun.fetch_add(1, SeqCst);
                    let result = request(number).try_stream().and_then(Streaming::finish);
                    shared.tally.lock().unwrap().add(number, result);
                    thread::sleep(scaled(pause));
                }
            })
        };
        Self { clients: (0..clients).map(client).collect(), shared }
    }

    /// Waits for `count` requests that begin after this call to end.
    #[track_caller]
    pub(crate) fn wait_for_more(&self, count: usize) {
        let first = self.shared.begun.load(SeqCst);
        wait_until("more requests", || {
            let tally = self.shared.tally.lock().unwrap();
            tally.ended.iter().filter(|&&number| number >= first).count() >= count
        });
    }

    pub(crate) fn so_far(&self) -> Tally {
        self.shared.tally.lock().unwrap().clone()
    }

    /// Lets the requests in progress end.
    pub(crate) fn finish(mut self) -> Tally {
        self.shared.stop.store(true, SeqCst);
        for client in mem::take(&mut self.clients) {
            client.join().unwrap();
        }
        self.so_far()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

impl Tally {
    /// There were requests, and none failed.
    #[track_caller]
    pub(crate) fn assert_clean(&self) {
        let (failed, sent) = (self.failures.len(), self.ended.len());
        let first: Vec<_> = self.failures.iter().take(10).collect();
        assert!(sent > 0 && failed == 0, "{failed} of {sent} requests failed: {first:#?}");
    }

    fn add(&mut self, number: usize, result: std::io::Result<Reply>) {
        self.ended.push(number);
        match result {
            Ok(reply) => {
                if !(200..300).contains(&reply.status) {
                    let (status, code) = (reply.status, reply.error().unwrap_or_default());
                    self.failures.push(format!("request {number}: {status} {code}"));
                }
                self.replies.push(Sample { number, reply });
            }
            Err(error) => self.failures.push(format!("request {number}: {error}")),
        }
    }
}
