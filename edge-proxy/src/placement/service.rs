//! What an edge remembers of one service: its rate, its rankings, and how each of its nodes treats it.

use std::time::{Duration, Instant};

use super::{GroupKey, NodeKey, budget::Budget, decay, spread::Spread};

const RATE_OVER: Duration = Duration::from_secs(10);
const LATENCY_OVER: Duration = Duration::from_millis(600);
/// A node that answered for a service this recently is taken to have an instance of it.
const WARM_FOR: Duration = Duration::from_secs(30);
/// A node that keeps losing the draw is tried this often, since its figures would otherwise never mend.
const RETEST_AFTER: Duration = Duration::from_secs(3);
/// How long a service keeps off a node that failed it when another did not.
const SHUN_FOR: Duration = Duration::from_secs(5);
/// Something crawls when it takes this many times as long as usual, and this many seconds more.
const CRAWL: (f64, f64) = (5.0, 0.25);

pub(super) fn crawls(seconds: f64, usual: f64) -> bool {
    seconds > CRAWL.0 * usual + CRAWL.1
}

pub(super) struct Service<W> {
    pub(super) work: W,
    pub(super) refreshed: Instant,
    pub(super) budget: Budget<10>,
    /// One for each group that the service has gone to.
    pub(super) places: Vec<Place>,
    pub(super) last_request: Instant,
    requests: f64,
    /// Seconds to a response on a warm instance. It follows changes slowly.
    usual: Option<f64>,
}

impl<W> Service<W> {
    pub(super) fn new(work: W, now: Instant) -> Self {
        Self {
            work,
            refreshed: now,
            budget: Budget::FULL,
            places: Vec::new(),
            last_request: now,
            requests: 0.0,
            usual: None,
        }
    }

    pub(super) fn count(&mut self, requests: u32, now: Instant) {
        self.requests =
            self.requests * decay(&mut self.last_request, now, RATE_OVER) + f64::from(requests);
    }

    /// Requests a second.
    pub(super) fn rate(&self, now: Instant) -> f64 {
        self.requests * decay(&mut { self.last_request }, now, RATE_OVER) / RATE_OVER.as_secs_f64()
    }

    /// Takes in a warm response's time, and says whether it crawled.
    pub(super) fn timed(&mut self, took: Duration) -> bool {
        let took = took.as_secs_f64();
        let usual = *self.usual.get_or_insert(took);
        self.usual = Some(usual + (took - usual) / 256.0);
        crawls(took, usual)
    }

    pub(super) fn place(&mut self, group: GroupKey, now: Instant) -> &mut Place {
        let found = self.places.iter().position(|place| place.group == group);
        let index = found.unwrap_or_else(|| {
            let (ranking, spread) = (Box::default(), Spread::new(now));
            self.places.push(Place { group, ranked_for: 0, ranking, spread, seats: Vec::new() });
            self.places.len() - 1
        });
        &mut self.places[index]
    }
}

/// A service in one group of nodes.
pub(super) struct Place {
    pub(super) group: GroupKey,
    /// The version of the group's membership that `ranking` indexes.
    pub(super) ranked_for: u64,
    pub(super) ranking: Box<[u16]>,
    pub(super) spread: Spread,
    seats: Vec<Seat>,
}

impl Place {
    pub(super) fn seat(&self, node: NodeKey) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.node == node)
    }

    pub(super) fn take_seat(&mut self, node: NodeKey, now: Instant) -> &mut Seat {
        let found = self.seats.iter().position(|seat| seat.node == node);
        let index = found.unwrap_or_else(|| {
            self.seats.retain(|seat| seat.waiting > 0 || now < seat.chosen + WARM_FOR);
            let seat =
                Seat { node, waiting: 0, chosen: now, answered: None, latency: 0.0, shunned: None };
            self.seats.push(seat);
            self.seats.len() - 1
        });
        &mut self.seats[index]
    }
}

/// A service on one node.
pub(super) struct Seat {
    node: NodeKey,
    pub(super) waiting: u32,
    pub(super) chosen: Instant,
    answered: Option<Instant>,
    /// In seconds. Seats of one service are compared, so the function's own time cancels out.
    latency: f64,
    shunned: Option<Instant>,
}

impl Seat {
    pub(super) fn is_warm(&self, now: Instant) -> bool {
        self.answered.is_some_and(|answered| now < answered + WARM_FOR)
    }

    pub(super) fn is_shunned(&self, now: Instant) -> bool {
        self.shunned.is_some_and(|shunned| now < shunned + SHUN_FOR)
    }

    pub(super) fn shun(&mut self, now: Instant) {
        self.shunned = Some(now);
    }

    /// `took` is absent for a request that may have waited for a start.
    pub(super) fn answered(&mut self, took: Option<Duration>, now: Instant) {
        let kept = decay(self.answered.get_or_insert(now), now, LATENCY_OVER);
        if let Some(took) = took.map(|took| took.as_secs_f64()) {
            let kept = if self.latency == 0.0 { 0.0 } else { kept };
            self.latency = took + (self.latency - took) * kept;
        }
    }

    /// A quick refusal must not look like a quick answer.
    pub(super) fn failed(&mut self) {
        self.latency = (2.0 * self.latency + 0.005).min(10.0);
    }

    /// What one more request here should cost, before the node's weight. `busy` counts the node's
    /// requests for all services. A cold seat takes one request, and no more until that has started it.
    pub(super) fn cost(seat: Option<&Self>, busy: u32, now: Instant) -> f64 {
        match seat {
            None => 0.0,
            Some(seat) if seat.waiting == 0 && now >= seat.chosen + RETEST_AFTER => 0.0,
            Some(seat) if !seat.is_warm(now) => f64::INFINITY,
            Some(seat) => (seat.latency + 0.005).sqrt() * f64::from(busy + 1),
        }
    }
}
