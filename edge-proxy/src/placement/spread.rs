//! How many nodes a service is spread over.
//!
//! Load is the number of its requests that await a response, averaged over about a second. The width
//! rises as soon as the load passes `spill_above` a node. It falls only when, for all of `shrink_after`,
//! fewer nodes would have been under half of that, so a load near the threshold moves nothing.
//!
//! Each edge sees only its own requests. So the width also follows what nodes say, which all edges hear alike:
//! it rises while an instance is saturated, and holds while one is busy.

use std::time::{Duration, Instant};

use super::{Placement, decay};

const AVERAGE_OVER: Duration = Duration::from_secs(1);
const SATURATED_PERCENT: u8 = 80;

pub(super) struct Spread {
    width: usize,
    waiting: u32,
    load: f64,
    measured: Instant,
    /// When the last node of the slice was last of use.
    needed: Instant,
    widened: Instant,
}

impl Spread {
    pub(super) fn new(now: Instant) -> Self {
        Self { width: 1, waiting: 0, load: 0.0, measured: now, needed: now, widened: now }
    }

    pub(super) fn begin(&mut self, now: Instant) {
        self.measure(now);
        self.waiting += 1;
    }

    pub(super) fn end(&mut self, now: Instant) {
        self.measure(now);
        self.waiting = self.waiting.saturating_sub(1);
    }

    /// A node had no room for the service, which takes one more, though not twice in a second.
    pub(super) fn shed(&mut self, now: Instant) {
        self.needed = now;
        if now >= self.widened + AVERAGE_OVER {
            self.width += 1;
            self.widened = now;
        }
    }

    /// A node says that the service's instance is this busy.
    pub(super) fn busy(&mut self, percent: u8, now: Instant) {
        self.needed = now;
        // The figure is an average, so it takes a while to show that the last node has helped.
        if percent >= SATURATED_PERCENT && now >= self.widened + 2 * AVERAGE_OVER {
            self.shed(now);
        }
    }

    pub(super) fn width(&mut self, nodes: usize, settings: &Placement, now: Instant) -> usize {
        self.measure(now);
        let most = nodes.min(settings.max_spread).max(1);
        let share = self.load / f64::from(settings.spill_above.max(1));
        let nodes_for = |share: f64| (1..most).find(|&n| share <= n as f64).unwrap_or(most);

        self.width = self.width.clamp(nodes_for(share), most);
        let ample = nodes_for(2.0 * share);
        if ample >= self.width {
            self.needed = now;
        } else if now >= self.needed + settings.shrink_after {
            (self.width, self.needed) = (ample, now);
        }
        self.width
    }

    fn measure(&mut self, now: Instant) {
        let waiting = f64::from(self.waiting);
        self.load = waiting + (self.load - waiting) * decay(&mut self.measured, now, AVERAGE_OVER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The width after each tenth of a second, through steps of (requests waiting, tenths).
    fn widths(nodes: usize, steps: &[(u32, usize)]) -> Vec<usize> {
        let mut now = Instant::now();
        let mut spread = Spread::new(now);
        let loads = steps.iter().flat_map(|&(waiting, tenths)| vec![waiting; tenths]);
        let step = |waiting| {
            spread.waiting = waiting;
            now += Duration::from_millis(100);
            spread.width(nodes, &Placement::default(), now)
        };
        loads.map(step).collect()
    }

    #[test]
    fn width_grows_with_load_up_to_the_limits() {
        for (waiting, nodes, width) in
            [(15, 9, 1), (20, 9, 2), (75, 9, 5), (75, 3, 3), (9000, 200, 16)]
        {
            assert_eq!(widths(nodes, &[(waiting, 100)]).last(), Some(&width));
        }
    }

    #[test]
    fn a_short_burst_does_not_spill() {
        assert!(widths(9, &[(2, 20), (50, 2), (2, 20)]).iter().all(|&width| width == 1));
    }

    #[test]
    fn hovering_at_the_threshold_changes_the_width_once() {
        let mut seen = widths(9, &[(20, 50), (10, 300)].repeat(10));
        seen.dedup();
        assert_eq!(seen, [1, 2]);
    }

    #[test]
    fn width_falls_only_after_a_calm_spell() {
        let seen = widths(9, &[(75, 100), (1, 200)]);
        assert_eq!((seen[240], seen[299]), (5, 1));
    }

    #[test]
    fn a_saturated_instance_adds_a_node_and_a_busy_one_keeps_it() {
        let start = Instant::now();
        let mut spread = Spread::new(start);
        let mut width = |second, percent: Option<u8>| {
            let now = start + Duration::from_secs(second);
            percent.inspect(|&percent| spread.busy(percent, now));
            spread.width(9, &Placement::default(), now)
        };
        let steps =
            [(5, Some(50)), (6, Some(95)), (7, Some(90)), (20, Some(50)), (30, None), (40, None)];
        assert_eq!(steps.map(|(second, percent)| width(second, percent)), [1, 2, 2, 2, 2, 1]);
    }

    #[test]
    fn shedding_adds_one_node_a_second() {
        let start = Instant::now();
        let mut spread = Spread::new(start);
        let at = |millis| start + Duration::from_millis(millis);
        (1000..2500).for_each(|millis| spread.shed(at(millis)));
        assert_eq!(spread.width(9, &Placement::default(), at(2500)), 3);
    }
}
