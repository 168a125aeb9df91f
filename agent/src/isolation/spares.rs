//! Things made ahead of time, so that a start need not wait for one.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Kinds kept at once.
const MAX_KINDS: usize = 8;
/// A further kind gets no spares until one has gone unwanted for this long. If each displaced another, more
/// kinds in turn would all make spares, and none would find one.
const STALE_AFTER: Duration = Duration::from_secs(120);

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
    wanted_at: Instant,
    spares: Vec<T>,
    /// Has a clone for the replacing fill that waits its turn.
    queued: Arc<()>,
}

pub(super) struct Spares<K, T> {
    per_kind: usize,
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
        })?
    }

    /// Makes one shelf's worth at most, so that it ends even if starts take each spare as it comes.
    pub(super) async fn fill<F>(&self, kind: K, why: Fill, make: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let mut queued = None;
        if why == Fill::Replacing {
            queued = self
                .with_shelf(kind, |Shelf { queued, .. }| {
                    (Arc::strong_count(queued) == 1).then(|| queued.clone())
                })
                .flatten();
            if queued.is_none() {
                return Ok(());
            }
        }
        let _turn = self.filling.lock().await;
        drop(queued);
        for _ in 0..self.per_kind {
            if self.with_shelf(kind, |shelf| shelf.spares.len() < self.per_kind) != Some(true) {
                break;
            }
            let spare = make().await?;
            self.with_shelf(kind, |shelf| shelf.spares.push(spare));
        }
        Ok(())
    }

    /// `None` if there is no room for this kind.
    fn with_shelf<R>(&self, kind: K, action: impl FnOnce(&mut Shelf<K, T>) -> R) -> Option<R> {
        let (mut shelves, now) = (self.shelves.lock(), Instant::now());
        if shelves.iter().all(|shelf| shelf.kind != kind) {
            if shelves.len() == MAX_KINDS {
                let stalest = (0..MAX_KINDS).min_by_key(|&index| shelves[index].wanted_at);
                let stale =
                    stalest.filter(|&index| shelves[index].wanted_at + STALE_AFTER <= now)?;
                shelves.remove(stale);
            }
            shelves.push(Shelf {
                kind,
                wanted_at: now,
                spares: Vec::new(),
                queued: Arc::default(),
            });
        }
        let shelf = shelves.iter_mut().find(|shelf| shelf.kind == kind)?;
        shelf.wanted_at = now;
        Some(action(shelf))
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, pin::pin};

    use futures_util::FutureExt;
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn more_kinds_than_fit_do_not_displace_each_other_until_one_is_stale() {
        let (spares, made) = (Spares::new(1), Cell::new(0));
        let start = async |kind| {
            let found = spares.take(kind, |_| true).is_some();
            spares
                .fill(kind, Fill::Replacing, || async {
                    made.update(|count| count + 1);
                    Ok(())
                })
                .await
                .unwrap();
            found
        };
        let mut found = 0;
        for kind in (0..2 * MAX_KINDS).cycle().take(6 * MAX_KINDS) {
            found += usize::from(start(kind).await);
        }
        assert_eq!((found, made.get()), (2 * MAX_KINDS, 3 * MAX_KINDS));

        sleep(STALE_AFTER).await;
        assert_eq!([start(MAX_KINDS).await, start(MAX_KINDS).await], [false, true]);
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
