//! Turns counts by minute into single requests. The same seed gives every policy the same ones.

use std::time::Duration;

use super::trace::{Function, Trace};
use crate::time::{Nanos, SECOND, nanos};

/// The most requests in one replay. On too small a node, nearly all of them are queued at once.
pub const MAX_REQUESTS: u64 = 50_000_000;

const MINUTE: Nanos = 60 * SECOND;

/// How a trace is played.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    /// Multiplies every count.
    pub load: f64,
    /// How much of the trace is played, from its start. `None` plays it all.
    pub duration: Option<Duration>,
    /// How long every start takes.
    pub start_time: Duration,
    pub seed: u64,
}

pub(super) struct Request {
    pub(super) arrives: Nanos,
    pub(super) runs: Nanos,
    pub(super) function: usize,
}

impl Workload {
    /// The span in which requests arrive.
    pub fn span(&self, trace: &Trace) -> Duration {
        Duration::from_secs(u64::from(trace.minutes) * 60)
            .min(self.duration.unwrap_or(Duration::MAX))
    }

    /// About how many requests there will be.
    pub fn expected_requests(&self, trace: &Trace) -> f64 {
        let span = nanos(self.span(trace));
        let calls = trace.functions.iter().flat_map(|function| &function.calls);
        let played = calls.filter(|&&(minute, _)| u64::from(minute) * MINUTE < span);
        played.map(|&(_, count)| f64::from(count)).sum::<f64>() * self.load
    }

    /// Calls fall at random within their minute, except a timer's, which are evenly spaced.
    pub(super) fn requests<'a>(&self, trace: &'a Trace) -> impl Iterator<Item = Request> + use<'a> {
        let (load, span) = (self.load, nanos(self.span(trace)));
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mut cursors: Vec<_> =
            trace.functions.iter().map(|it| (it.calls.iter().peekable(), rng.f64())).collect();
        let minutes = (0..span.div_ceil(MINUTE)).flat_map(move |minute| {
            let mut requests = Vec::new();
            for (index, (function, (calls, phase))) in
                trace.functions.iter().zip(&mut cursors).enumerate()
            {
                let Some(&(_, count)) = calls.next_if(|&&(at, _)| u64::from(at) == minute) else {
                    continue;
                };
                let count = floor(f64::from(count) * load + rng.f64());
                for call in 0..count {
                    let share = if function.on_timer {
                        (call as f64 + *phase) / count as f64
                    } else {
                        rng.f64()
                    };
                    let arrives = minute * MINUTE + floor(share * MINUTE as f64);
                    requests.push(Request {
                        arrives,
                        runs: run_time(function, rng.f64()),
                        function: index,
                    });
                }
            }
            requests.sort_unstable_by_key(|request| (request.arrives, request.function));
            requests
        });
        minutes.take_while(move |request| request.arrives < span)
    }
}

fn run_time(function: &Function, share: f64) -> Nanos {
    let segment = function.run_ms.windows(2).find(|pair| share < pair[1].0);
    let ms = segment.map_or(0.0, |pair| {
        let ((from, low), (to, high)) = (pair[0], pair[1]);
        low + (high - low) * (share - from) / (to - from)
    });
    floor(ms * 1e6)
}

#[expect(clippy::cast_possible_truncation, reason = "rounding down is the purpose")]
fn floor(number: f64) -> u64 {
    number as u64
}
