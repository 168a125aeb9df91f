//! Background work that one replica at a time runs.

use std::time::Duration;

use tindra_net::error_chain;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{Control, clock};

impl Control {
    /// Runs `work` whenever this replica holds the lease `name`, and drops it before the lease can pass
    /// to another. So `work` may stop at any await, and must find its place again from the store.
    pub(crate) fn lead<F>(&self, name: &'static str, work: impl Fn(Control) -> F + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        let control = self.clone();
        self.spawn(async move {
            loop {
                if let Some(until) = control.take_lease(name).await {
                    tokio::select! {
                        biased;
                        () = control.keep_lease(name, until) => {
                            tracing::debug!("this replica lost the lease on the {name}");
                        }
                        () = work(control.clone()) => {}
                    }
                }
                sleep(control.lease_pause()).await;
            }
        });
    }

    /// Returns until when it is safe to work, which leaves a margin for clocks that differ.
    async fn take_lease(&self, name: &str) -> Option<Instant> {
        let (asked, now, term) = (Instant::now(), clock::now(), self.config.timing.lease);
        let take = async {
            let mut db = self.store.db().await?;
            db.take_lease(name, &self.replica, now, now + clock::millis(term)).await
        };
        let taken = take.await.inspect_err(|error| tracing::debug!("{}", error_chain(error)));
        taken.ok()?.then_some(asked + term.mul_f64(0.8))
    }

    async fn keep_lease(&self, name: &str, mut until: Instant) {
        let renew = || async {
            sleep(self.lease_pause()).await;
            self.take_lease(name).await
        };
        while Instant::now() < until {
            until = timeout_at(until, renew()).await.ok().flatten().unwrap_or(until);
        }
    }

    fn lease_pause(&self) -> Duration {
        clock::jittered(self.config.timing.lease / 4)
    }
}
