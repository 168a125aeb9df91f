//! State that is split between the workers, so that none waits for another.

use std::sync::MutexGuard;

use crate::{BriefLock, lane};

/// A `T` for each worker, and one for all other threads. Only [`Self::each`] contends for a worker's.
pub struct PerWorker<T>(Box<[Shard<T>]>);

/// On cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Shard<T>(BriefLock<T>);

impl<T: Default> PerWorker<T> {
    pub fn new(workers: usize) -> Self {
        Self((0..=workers).map(|_| Shard::default()).collect())
    }
}

impl<T> PerWorker<T> {
    /// This thread's.
    pub fn own(&self) -> MutexGuard<'_, T> {
        self.of(lane())
    }

    /// That of the thread whose [`lane`] this is.
    pub fn of(&self, lane: usize) -> MutexGuard<'_, T> {
        self.0[lane % self.0.len()].0.lock()
    }

    /// Locks one after another.
    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, T>> {
        self.0.iter().map(|shard| shard.0.lock())
    }
}
