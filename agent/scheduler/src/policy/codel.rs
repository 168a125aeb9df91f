//! Controlled delay for the requests that the in-flight limit holds back.
//!
//! A burst may wait: the queue is first in, first out until its oldest request has been late for a
//! whole interval. From then on every late request is shed, and the newest is served first, since
//! its client is the likeliest to be listening still.

use crate::config::Overload;
use crate::time::{Nanos, after};

#[derive(Debug, Default)]
pub(crate) struct Codel {
    late_since: Option<Nanos>,
    shedding_until: Nanos,
}

impl Codel {
    /// When the oldest request, which came at `arrived`, is to be shed if it is still waiting.
    pub(crate) fn shed_at(&mut self, arrived: Nanos, settings: &Overload, now: Nanos) -> Nanos {
        let late_at = after(arrived, settings.target);
        self.late_since = (late_at <= now).then(|| self.late_since.unwrap_or(late_at));
        if late_at < self.shedding_until {
            late_at
        } else {
            after(self.late_since.unwrap_or(late_at), settings.interval)
        }
    }

    pub(crate) fn shed(&mut self, settings: &Overload, now: Nanos) {
        self.shedding_until = after(after(now, settings.target), settings.interval);
    }

    pub(crate) fn emptied(&mut self) {
        self.late_since = None;
    }

    /// `clearable` requests can be served within the target. A queue that short goes back to
    /// oldest first: otherwise its tail would starve, and keep the shedding going for ever.
    pub(crate) fn newest_first(&self, waiting: usize, clearable: u64, now: Nanos) -> bool {
        now < self.shedding_until && waiting as u64 > clearable
    }
}
