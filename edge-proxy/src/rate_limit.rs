//! Sliding-window rate limits, counted by this edge alone.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tindra_protocol::{ErrorCode, manifest::RateLimit};

use crate::{failure::Failure, path::Target, plan::limit::Limit, request::RequestContext};

/// Counters kept for all sites together. Past this the least used are forgotten.
const MAX_COUNTERS: usize = 250_000;
/// A window is kept in this many slices, so a request may count for one slice longer than it should.
const SLICES: u32 = 32;

/// The page to serve in place of the answer.
pub(crate) struct Limited(pub Target);

pub(crate) struct RateLimiter {
    hasher: RandomState,
    windows: Cache<u64, Arc<Mutex<Window>>>,
}

impl RateLimiter {
    pub(crate) fn new() -> Self {
        Self { hasher: RandomState::new(), windows: Cache::new(MAX_COUNTERS) }
    }

    /// Counts a request. One over the limit fails, unless the limit has a page.
    pub(crate) fn admit(
        &self,
        context: &RequestContext,
        limit: &Limit,
    ) -> Result<Option<Limited>, Failure> {
        let RateLimit { limit: allowed, window_seconds, by_ip, by_domain, .. } = limit.settings;
        let ip = by_ip.then(|| subscriber(context.client.ip));
        let domain = by_domain.then(|| context.host.name());
        let key = (&context.deploy.site, &limit.owner, ip, domain);
        match (self.count(key, allowed, Duration::from_secs(window_seconds.into())), &limit.page) {
            (Ok(()), _) => Ok(None),
            (Err(_), Some(page)) => Ok(Some(Limited(page.clone()))),
            (Err(wait), None) => {
                let retry_after = Some((wait.as_secs() + 1).min(window_seconds.into()).into());
                Err(Failure { retry_after, ..ErrorCode::RateLimited.into() })
            }
        }
    }

    /// Counts one event under `key`, or says how long it is until one is allowed.
    pub(crate) fn count(
        &self,
        key: impl Hash,
        allowed: u32,
        length: Duration,
    ) -> Result<(), Duration> {
        let fresh = || Ok::<_, std::convert::Infallible>(Arc::default());
        let Ok(window) = self.windows.get_or_insert_with(&self.hasher.hash_one(key), fresh);
        window.lock().admit(Instant::now(), allowed, length)
    }

    /// What [`Self::count`] would say, without counting.
    pub(crate) fn peek(
        &self,
        key: impl Hash,
        allowed: u32,
        length: Duration,
    ) -> Result<(), Duration> {
        let window = self.windows.get(&self.hasher.hash_one(key));
        window.map_or(Ok(()), |window| window.lock().has_room(Instant::now(), allowed, length))
    }
}

/// One IPv6 subscriber has a whole /64 to choose addresses from.
pub(crate) fn subscriber(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => ip,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}

#[derive(Default)]
struct Window {
    slices: VecDeque<Slice>,
    total: u32,
}

struct Slice {
    first: Instant,
    last: Instant,
    count: u32,
}

impl Window {
    fn has_room(&mut self, now: Instant, allowed: u32, length: Duration) -> Result<(), Duration> {
        while let Some(past) = self.slices.pop_front_if(|slice| slice.last + length <= now) {
            self.total -= past.count;
        }
        if self.total >= allowed {
            return Err(self.slices.front().map_or(length, |oldest| oldest.last + length - now));
        }
        Ok(())
    }

    fn admit(&mut self, now: Instant, allowed: u32, length: Duration) -> Result<(), Duration> {
        self.has_room(now, allowed, length)?;
        self.total += 1;
        match self.slices.back_mut().filter(|slice| now < slice.first + length / SLICES) {
            Some(slice) => (slice.last, slice.count) = (now, slice.count + 1),
            None => self.slices.push_back(Slice { first: now, last: now, count: 1 }),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn the_window_slides_and_refusals_do_not_count() {
        let (start, mut window) = (Instant::now(), Window::default());
        let mut at = |second| window.admit(start + Duration::from_secs(second), 2, MINUTE);
        assert_eq!([at(0), at(40)], [Ok(()), Ok(())]);
        assert_eq!(at(59), Err(Duration::from_secs(1)));
        assert_eq!([at(60), at(61)], [Ok(()), Err(Duration::from_secs(39))]);
    }

    #[test]
    fn counters_stay_within_their_limit() {
        let limiter = RateLimiter::new();
        for key in 0..MAX_COUNTERS + 20_000 {
            assert_eq!(limiter.count(key, 1, MINUTE), Ok(()));
        }
        assert!(limiter.windows.len() <= limiter.windows.capacity().try_into().unwrap());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_window_ever_holds_more_than_the_limit(gaps in prop::collection::vec(0..9_000_u64, 0..120)) {
            let (mut now, mut window, mut admitted) = (Instant::now(), Window::default(), Vec::new());
            for gap in gaps {
                now += Duration::from_millis(gap);
                if window.admit(now, 5, MINUTE).is_ok() {
                    admitted.push(now);
                }
            }
            prop_assert!(admitted.windows(6).all(|six| six[5] - six[0] >= MINUTE));
        }
    }
}
