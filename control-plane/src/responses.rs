//! Counts the responses on both listeners.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

/// By the first digit of their status.
#[derive(Default)]
pub(crate) struct ResponseCounts([AtomicU64; 4]);

impl ResponseCounts {
    pub(crate) fn count(&self, status: StatusCode) {
        self.0[usize::from(status.as_u16() / 100).clamp(2, 5) - 2].fetch_add(1, Relaxed);
    }

    pub(crate) fn by_class(&self) -> impl Iterator<Item = (String, u64)> {
        (2..).zip(&self.0).map(|(class, count)| (format!("{class}xx"), count.load(Relaxed)))
    }
}
