//! The invocations in progress: the edge's own record, from which it answers their callbacks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use tindra_net::{BriefLock, unix_seconds};

use super::token::Claims;
use crate::{
    pipeline::{Stage, Trail},
    request::{Request, Visit},
};

const SHARDS: u64 = 64;

#[derive(Clone)]
pub(crate) struct Flight {
    pub visit: Arc<Visit>,
    pub request: Request,
    /// What `next()` reaches.
    pub behind: Stage,
    pub trail: Trail,
}

pub(crate) struct Flights {
    next: AtomicU64,
    shards: Vec<BriefLock<HashMap<u64, Arc<Flight>>>>,
    /// In seconds.
    background: u64,
    /// When each flight ended that took so long that its token's age says too little.
    long: BriefLock<HashMap<u64, u64>>,
}

/// Keeps a flight on record. It travels with the response's body.
pub(super) struct Ticket {
    pub number: u64,
    pub issued: u64,
    pub flight: Arc<Flight>,
}

impl Flights {
    pub(super) fn new(background: Duration) -> Self {
        Self {
            // The key may outlive the process, and an old token must not name a new flight.
            next: fastrand::u64(..).into(),
            shards: (0..SHARDS).map(|_| BriefLock::default()).collect(),
            background: background.as_secs(),
            long: BriefLock::default(),
        }
    }

    fn shard(&self, number: u64) -> &BriefLock<HashMap<u64, Arc<Flight>>> {
        &self.shards[usize::try_from(number % SHARDS).unwrap_or(0)]
    }

    pub(super) fn enter(&self, flight: Flight) -> Ticket {
        let (number, flight) = (self.next.fetch_add(1, Ordering::Relaxed), Arc::new(flight));
        self.shard(number).lock().insert(number, flight.clone());
        Ticket { number, issued: unix_seconds(), flight }
    }

    pub(crate) fn get(&self, number: u64) -> Option<Arc<Flight>> {
        self.shard(number).lock().get(&number).cloned()
    }

    /// Whether an ended flight may still call back. It may for at least the background time after its
    /// end, and for at most twice that.
    pub(crate) fn lingers(&self, claims: &Claims, now: u64) -> bool {
        now < claims.issued + 2 * self.background
            || self
                .long
                .lock()
                .get(&claims.flight)
                .is_some_and(|ended| now < ended + self.background)
    }

    fn leave(&self, number: u64, issued: u64, now: u64) {
        if now > issued + self.background {
            let mut long = self.long.lock();
            if long.len() == long.capacity() {
                long.retain(|_, ended| now < *ended + self.background);
            }
            long.insert(number, now);
        }
        self.shard(number).lock().remove(&number);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.flight.visit.edge.functions.flights.leave(self.number, self.issued, unix_seconds());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::{Client, Host};

    #[test]
    fn a_token_lingers_from_the_end_of_its_flight() {
        let flights = Flights::new(Duration::from_secs(100));
        let client = Client { ip: [127, 0, 0, 1].into(), https: false };
        let host = Host::parse(&"site".parse().unwrap()).unwrap();
        for (flight, ended, last_good) in [(1, 0, 199), (2, 100, 199), (3, 5000, 5099)] {
            let claims =
                Claims { flight, issued: 0, deploy: 0, depth: 0, client, host: host.clone() };
            flights.leave(flight, 0, ended);
            assert!(
                flights.lingers(&claims, last_good) && !flights.lingers(&claims, last_good + 1)
            );
        }
    }
}
