//! When each host's next order is due. It does no I/O and reads no clock.

use std::{collections::BTreeMap, time::Duration};

use tindra_net::HostCertificate;
use tindra_protocol::Digest;

const LONGEST_RETRY: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    pub(crate) version: Digest,
    pub(crate) from_acme: bool,
    pub(crate) stored_at: u64,
    pub(crate) not_after: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Failed {
    pub(crate) failures: u64,
    pub(crate) retry_at: u64,
    pub(crate) error: String,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// Those that ACME looks after.
    pub(crate) hosts: Vec<String>,
    pub(crate) held: BTreeMap<String, Held>,
    pub(crate) failed: BTreeMap<String, Failed>,
}

impl Ledger {
    /// 0 for a host that has no certificate and has not failed.
    pub(crate) fn order_at(&self, host: &str) -> u64 {
        let wildcard = HostCertificate::wildcard_for(host).and_then(|name| self.held.get(&name));
        let renew_at = self.held.get(host).into_iter().chain(wildcard).map(renew_at).max();
        renew_at.unwrap_or(0).max(self.failed.get(host).map_or(0, |failed| failed.retry_at))
    }

    /// Hosts that keep failing come last, so that they starve no other.
    pub(crate) fn due(&self, now: u64) -> Option<&String> {
        let due = self.hosts.iter().filter(|host| self.order_at(host) <= now);
        due.min_by_key(|host| {
            (self.failed.get(*host).map(|failed| failed.failures), self.order_at(host))
        })
    }

    /// Certificates and failures that are of no more use. A certificate is kept until it expires, in case
    /// its host comes back.
    pub(crate) fn stale(&self, now: u64) -> Option<&String> {
        let expired = self.held.iter().filter(|(_, held)| held.from_acme && held.not_after < now);
        let failed = self.failed.iter().filter(|(_, failed)| failed.retry_at < now);
        let mut old = expired.map(|(host, _)| host).chain(failed.map(|(host, _)| host));
        old.find(|host| self.hosts.binary_search(host).is_err())
    }
}

/// Two thirds of the way to its end, less up to 5% so that certificates from one day are not renewed on
/// one day. An operator's own is left until 90%, for the operator to replace.
fn renew_at(held: &Held) -> u64 {
    let spread = u64::from(held.version.to_string().bytes().fold(0, u8::wrapping_add)) % 50;
    let per_mille = if held.from_acme { 667 - spread } else { 900 };
    held.stored_at + held.not_after.saturating_sub(held.stored_at) * per_mille / 1000
}

/// The pause after so many failures in a row, before jitter.
pub(crate) fn backoff(first: Duration, failures: u64) -> Duration {
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(20));
    doubled.min(LONGEST_RETRY.max(first))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 3600 * 1000;

    fn held(from_acme: bool, seed: u64) -> Held {
        Held { version: Digest::of(seed.to_string()), from_acme, stored_at: 0, not_after: 90 * DAY }
    }

    fn ledger(hosts: &[&str]) -> Ledger {
        Ledger { hosts: hosts.iter().map(ToString::to_string).collect(), ..Ledger::default() }
    }

    #[test]
    fn renewals_are_spread_out_and_leave_a_third_of_the_life() {
        let days: Vec<_> = (0..100).map(|seed| renew_at(&held(true, seed)) / DAY).collect();
        assert!(
            days.iter().all(|day| (55..=60).contains(day))
                && days.iter().any(|day| *day != days[0])
        );
    }

    #[test]
    fn an_uploaded_wildcard_saves_orders_until_it_is_about_to_expire() {
        let mut ledger = ledger(&["a.shop.test"]);
        assert!(ledger.due(0).is_some());
        ledger.held.insert("*.shop.test".into(), held(false, 0));
        assert_eq!((ledger.due(80 * DAY), ledger.due(82 * DAY)), (None, Some(&ledger.hosts[0])));
    }

    #[test]
    fn a_failing_host_waits_ever_longer_and_goes_behind_the_others() {
        let minutes = [1, 2, 3, 8, u64::MAX]
            .map(|count| backoff(Duration::from_secs(300), count).as_secs() / 60);
        assert_eq!(minutes, [5, 10, 20, 360, 360]);
        let mut ledger = ledger(&["a.test", "b.test"]);
        ledger
            .failed
            .insert("a.test".into(), Failed { failures: 1, retry_at: DAY, error: String::new() });
        ledger.held.insert("b.test".into(), held(true, 0));
        let due = [0, DAY, 70 * DAY].map(|now| ledger.due(now).map(String::as_str));
        assert_eq!(due, [None, Some("a.test"), Some("b.test")]);
    }

    #[test]
    fn only_an_expired_order_for_a_host_that_has_gone_is_stale() {
        let mut ledger = ledger(&["kept.test"]);
        for (host, from_acme) in
            [("a-upload.test", false), ("kept.test", true), ("z-gone.test", true)]
        {
            ledger.held.insert(host.into(), held(from_acme, 0));
        }
        assert_eq!(
            [89, 91].map(|day| ledger.stale(day * DAY).map(String::as_str)),
            [None, Some("z-gone.test")]
        );
    }
}
