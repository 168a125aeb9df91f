//! The lock for what every worker touches on each request.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// It spins for longer than it is usually held, and then sleeps.
///
/// `parking_lot`'s lock soon yields instead. On a busy core, Linux then makes the worker wait out a whole time
/// slice, with every request that it carries.
#[derive(Default)]
pub struct BriefLock<T>(Mutex<T>);

impl<T> BriefLock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// One request's panic does not fail those that follow.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
