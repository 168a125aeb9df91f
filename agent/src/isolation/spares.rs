//! Things made ahead of time, so that a start need not wait for one.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

/// Kinds kept at once. Beyond that, the kind that was wanted least recently goes.
const MAX_KINDS: usize = 8;

/// Why spares are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fill {
    /// A deploy waits for them.
    Awaited,
    /// A start has taken one. If another such fill has yet to begin, that one does the work.
    Replacing,
}

struct Shelf<K, T> {
    kind: K,
    spares: Vec<T>,
    /// Has a clone for the replacing fill that waits its turn.
    queued: Arc<()>,
}

pub(super) struct Spares<K, T> {
    per_kind: usize,
    /// Most recently wanted last.
    shelves: Mutex<Vec<Shelf<K, T>>>,
    /// One is made at a time, to leave the other cores to requests.
    filling: tokio::sync::Mutex<()>,
}

impl<K: Copy + Eq, T> Spares<K, T> {
    pub(super) fn new(per_kind: usize) -> Self {
        Self { per_kind, shelves: Mutex::default(), filling: tokio::sync::Mutex::default() }
    }

    /// The oldest spare that is still `usable`.
    pub(super) fn take(&self, kind: K, usable: impl Fn(&T) -> bool) -> Option<T> {
        self.with_shelf(kind, |Shelf { spares, .. }| {
            spares.retain(usable);
            (!spares.is_empty()).then(|| spares.remove(0))
        })
    }

    /// Makes one shelf's worth at most, so that it ends even if starts take each spare as it comes.
    pub(super) async fn fill<F>(&self, kind: K, why: Fill, make: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let mut queued = None;
        if why == Fill::Replacing {
            queued = self.with_shelf(kind, |Shelf { queued, .. }| {
                (Arc::strong_count(queued) == 1).then(|| queued.clone())
            });
            if queued.is_none() {
                return Ok(());
            }
        }
        let _turn = self.filling.lock().await;
        drop(queued);
        for _ in 0..self.per_kind {
            if self.with_shelf(kind, |shelf| shelf.spares.len()) == self.per_kind {
                break;
            }
            let spare = make().await?;
            self.with_shelf(kind, |shelf| shelf.spares.push(spare));
        }
        Ok(())
    }

    fn with_shelf<R>(&self, kind: K, action: impl FnOnce(&mut Shelf<K, T>) -> R) -> R {
        let mut shelves = self.shelves.lock();
        let mut shelf = match shelves.iter().position(|shelf| shelf.kind == kind) {
            Some(index) => shelves.remove(index),
            None => Shelf { kind, spares: Vec::new(), queued: Arc::default() },
        };
        let result = action(&mut shelf);
        if shelves.len() == MAX_KINDS {
            shelves.remove(0);
        }
        shelves.push(shelf);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, time::Duration};

    use futures_util::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test]
    async fn the_kind_wanted_least_recently_makes_room() {
        let spares = Spares::new(2);
        for kind in 0..=MAX_KINDS {
            spares.fill(kind, Fill::Awaited, || async move { Ok(kind) }).await.unwrap();
        }
        let take = |kind| spares.take(kind, |_| true);
        assert_eq!([take(1), take(1), take(1), take(0)], [Some(1), Some(1), None, None]);
        assert_eq!(spares.take(MAX_KINDS, |_| false), None);
    }

    async fn slowly() -> Result<()> {
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn one_replacing_fill_waits_and_replaces_all_that_was_taken() {
        let spares = Spares::new(2);
        let fill = || spares.fill((), Fill::Replacing, slowly);
        let (mut running, mut queued) = (pin!(fill()), pin!(fill()));
        assert!((&mut running).now_or_never().is_none() && (&mut queued).now_or_never().is_none());
        assert!(fill().now_or_never().is_some());

        let take_all = || std::iter::from_fn(|| spares.take((), |()| true)).count();
        running.await.unwrap();
        assert_eq!(take_all(), 2);
        queued.await.unwrap();
        assert_eq!(take_all(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fill_ends_though_every_spare_is_taken_as_it_comes() {
        let spares = Spares::new(2);
        let fill = spares.fill((), Fill::Awaited, || {
            spares.take((), |()| true);
            slowly()
        });
        assert!(timeout(Duration::from_secs(60), fill).await.is_ok());
    }
}
