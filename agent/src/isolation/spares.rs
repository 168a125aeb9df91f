//! Things made ahead of time, so that a start need not wait for one.

use anyhow::Result;
use parking_lot::Mutex;

/// Kinds kept at once. Beyond that, the kind that was wanted least recently goes.
const MAX_KINDS: usize = 4;

pub(super) struct Spares<K, T> {
    per_kind: usize,
    /// Most recently wanted last.
    shelves: Mutex<Vec<(K, Vec<T>)>>,
    /// One is made at a time, to leave the other cores to requests.
    filling: tokio::sync::Mutex<()>,
}

impl<K: Copy + Eq, T> Spares<K, T> {
    pub(super) fn new(per_kind: usize) -> Self {
        Self { per_kind, shelves: Mutex::default(), filling: tokio::sync::Mutex::default() }
    }

    /// The oldest spare that is still `usable`.
    pub(super) fn take(&self, kind: K, usable: impl Fn(&T) -> bool) -> Option<T> {
        self.with_shelf(kind, |shelf| {
            shelf.retain(usable);
            (!shelf.is_empty()).then(|| shelf.remove(0))
        })
    }

    pub(super) async fn fill<F>(&self, kind: K, make: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<T>>,
    {
        let _turn = self.filling.lock().await;
        while self.with_shelf(kind, |shelf| shelf.len()) < self.per_kind {
            let spare = make().await?;
            self.with_shelf(kind, |shelf| shelf.push(spare));
        }
        Ok(())
    }

    fn with_shelf<R>(&self, kind: K, action: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let mut shelves = self.shelves.lock();
        let found = shelves.iter().position(|(other, _)| *other == kind);
        let mut shelf = found.map_or_else(Vec::new, |index| shelves.remove(index).1);
        let result = action(&mut shelf);
        if shelves.len() == MAX_KINDS {
            shelves.remove(0);
        }
        shelves.push((kind, shelf));
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kind_wanted_least_recently_makes_room() {
        let spares = Spares::new(2);
        for kind in 0..=MAX_KINDS {
            spares.fill(kind, || async move { Ok(kind) }).await.unwrap();
        }
        let take = |kind| spares.take(kind, |_| true);
        assert_eq!([take(1), take(1), take(1), take(0)], [Some(1), Some(1), None, None]);
        assert_eq!(spares.take(MAX_KINDS, |_| false), None);
    }
}
