//! The lengths of a service's pauses, after the hybrid histogram of "Serverless in the Wild".
//!
//! Bins are logarithmic, because a start here takes milliseconds and seconds of idling matter.
//! Counts are halved as they grow, so old habits fade. There is no forecast for longer pauses.

use crate::time::{NEVER, Nanos, SECOND};

/// Anything shorter is part of a burst, and is not recorded.
pub(super) const SHORTEST_PAUSE: Nanos = SECOND;
/// Four bins to each doubling, from one second to four and a half hours, then one for the rest.
const BINS: usize = 14 * 4 + 1;
const MIN_SAMPLES: u64 = 10;
const MAX_SAMPLES: u64 = 512;

/// The span in which the next request is expected, from the end of the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forecast {
    pub(super) from: Nanos,
    pub(super) until: Nanos,
}

#[derive(Debug)]
pub(super) struct Histogram {
    counts: [u16; BINS],
    forecast: Option<Forecast>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: [0; BINS], forecast: None }
    }
}

fn lower_edge(bin: usize) -> Nanos {
    if bin == BINS { NEVER } else { (SHORTEST_PAUSE << (bin / 4)) / 4 * (4 + bin as u64 % 4) }
}

impl Histogram {
    pub(super) fn record(&mut self, pause: Nanos) {
        let Some(bin) = (0..BINS).take_while(|&bin| lower_edge(bin) <= pause).last() else {
            return;
        };
        if self.samples() >= MAX_SAMPLES {
            self.counts = self.counts.map(|count| count / 2);
        }
        self.counts[bin] += 1;
        self.forecast = self.is_telling().then(|| {
            let (head, tail) =
                (lower_edge(self.percentile(5)), lower_edge(self.percentile(99) + 1));
            Forecast { from: head - head / 10, until: tail.saturating_add(tail / 10) }
        });
    }

    /// `None` until the pauses show a pattern.
    pub(super) fn forecast(&self) -> Option<Forecast> {
        self.forecast
    }

    fn samples(&self) -> u64 {
        self.counts.iter().map(|&count| u64::from(count)).sum()
    }

    /// There are enough samples, and the counts' coefficient of variation is at least 2.
    fn is_telling(&self) -> bool {
        let samples = self.samples();
        let squares: u64 = self.counts.iter().map(|&count| u64::from(count).pow(2)).sum();
        // CV² = bins × Σcount² / (Σcount)² − 1
        samples >= MIN_SAMPLES && BINS as u64 * squares >= 5 * samples * samples
    }

    fn percentile(&self, percent: u64) -> usize {
        let wanted = (self.samples() * percent).div_ceil(100);
        let mut seen = 0;
        let reached = |&count: &u16| {
            seen += u64::from(count);
            seen >= wanted
        };
        self.counts.iter().position(reached).unwrap_or(BINS - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pauses: impl IntoIterator<Item = Nanos>) -> Option<Forecast> {
        let mut histogram = Histogram::default();
        pauses.into_iter().for_each(|pause| histogram.record(pause));
        histogram.forecast()
    }

    #[test]
    fn a_steady_period_is_bracketed_with_margins() {
        // 60 s falls in the bin from 56 s to 64 s.
        assert_eq!(
            of([60 * SECOND; 10]),
            Some(Forecast { from: 504 * SECOND / 10, until: 704 * SECOND / 10 })
        );
    }

    #[test]
    fn few_short_or_scattered_pauses_give_no_forecast() {
        assert_eq!(of([60 * SECOND; 9]), None);
        assert_eq!(of([SECOND / 2; 100]), None);
        assert_eq!(of((0..BINS).map(lower_edge)), None);
    }

    #[test]
    fn an_old_habit_fades() {
        let pauses = [600 * SECOND; 500].into_iter().chain([2 * SECOND; 2500]);
        assert!(of(pauses).unwrap().until < 3 * SECOND);
    }

    #[test]
    fn pauses_beyond_the_range_set_no_end() {
        assert_eq!(of([86_400 * SECOND; 10]).unwrap().until, NEVER);
    }
}
