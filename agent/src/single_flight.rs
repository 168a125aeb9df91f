//! Single flight: work that is done once, however many wait for it.

use std::{
    collections::HashMap,
    hash::Hash,
    panic::{AssertUnwindSafe, resume_unwind},
    sync::Arc,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

type Running<K, V> = HashMap<K, Shared<BoxFuture<'static, V>>>;

/// Holds only work in progress, so it is bounded by its callers, and a failure or a panic is not remembered.
pub(crate) struct SingleFlight<K, V>(Arc<Mutex<Running<K, V>>>);

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> SingleFlight<K, V>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Joins the work for `key`, or begins `work`. The work goes on even if every caller leaves.
    pub(crate) async fn join(&self, key: K, work: impl Future<Output = V> + Send + 'static) -> V {
        let begin = |key: &K| {
            let (running, key) = (self.0.clone(), key.clone());
            let task = tokio::spawn(async move {
                let outcome = AssertUnwindSafe(work).catch_unwind().await;
                running.lock().remove(&key);
                outcome
            });
            let outcome = async {
                match task.await {
                    Ok(outcome) => outcome.unwrap_or_else(|panic| resume_unwind(panic)),
                    // The runtime is shutting down, and this waiter with it.
                    Err(_) => std::future::pending().await,
                }
            };
            outcome.boxed().shared()
        };
        let flight = self.0.lock().entry(key).or_insert_with_key(begin).clone();
        flight.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn work_that_panicked_is_begun_afresh() {
        let flights = SingleFlight::default();
        let failed = AssertUnwindSafe(flights.join((), async { panic!("on purpose") }));
        assert!(failed.catch_unwind().await.is_err());
        assert_eq!(flights.join((), async { 1 }).await, 1);
    }
}
