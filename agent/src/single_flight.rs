//! Work that is done once, however many wait for it.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

type Running<K, V> = HashMap<K, Shared<BoxFuture<'static, V>>>;

/// Holds only work in progress, so it is bounded by its callers, and a failure is not remembered.
pub(crate) struct Flights<K, V>(Arc<Mutex<Running<K, V>>>);

impl<K, V> Default for Flights<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> Flights<K, V>
where
    K: Clone + Eq + Hash + Send + 'static,
    V: Clone + Send + Sync + 'static,
{
    /// Joins the work for `key`, or begins `work`. The work goes on even if every caller leaves.
    pub(crate) async fn join(&self, key: K, work: impl Future<Output = V> + Send + 'static) -> V {
        let begin = |key: &K| {
            let (running, key) = (self.0.clone(), key.clone());
            let task = tokio::spawn(async move {
                let value = work.await;
                running.lock().remove(&key);
                value
            });
            let outcome = async {
                match task.await {
                    Ok(value) => value,
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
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
