//! Whether a canary goes on, by a rollout's tests of errors and latency. It does no I/O and reads no clock.
//!
//! A site has far fewer requests than a fleet. So a step also lasts until there have been enough to tell.

use tindra_protocol::api::Canary;

use crate::{
    Rollouts,
    rollout::judge::{self, Traffic},
};

/// A deploy that fails one request in five gets through so many with no failure once in 260 times.
const ENOUGH_IF_CLEAN: u64 = 25;
/// Once it has failed more than the old one, so many settle whether that is chance.
const ENOUGH_IF_SUSPECT: u64 = 100;
/// The longest that a step waits for those, as multiples of its hold.
const LONGEST_IF_CLEAN: u64 = 10;
const LONGEST_IF_SUSPECT: u64 = 60;
/// If they never come, this much more failure is too much.
const CLEAR_EXCESS: f64 = 0.1;
const SIDES: [&str; 2] = ["the new deploy", "the old one"];

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Wait,
    Advance,
    Withdraw(String),
}

/// `traffic` is since the canary began, with the old deploy as blue. Every live edge has reported since
/// `heard_at`, and with no such edge that is 0.
pub(super) fn judge(
    canary: &Canary,
    traffic: &Traffic,
    heard_at: u64,
    settings: &Rollouts,
    now: u64,
) -> Verdict {
    let Traffic { blue: old, green: new } = traffic;
    if let Some(reason) = judge::more_errors(new, [old, old], SIDES, settings) {
        return Verdict::Withdraw(reason);
    }
    let has_lasted = |holds: u64| now >= canary.since + holds * canary.hold_ms;
    if heard_at < canary.since + canary.hold_ms {
        let is_lost = heard_at == 0 && has_lasted(LONGEST_IF_SUSPECT);
        return if is_lost {
            Verdict::Withdraw("no edge has reported on it".into())
        } else {
            Verdict::Wait
        };
    }
    if let Some(reason) = judge::slower(new, [old, old], SIDES, settings) {
        return Verdict::Withdraw(reason);
    }

    let [new_rate, old_rate] =
        [new, old].map(|side| side.failed() as f64 / side.requests.max(1) as f64);
    let is_suspect = new_rate > old_rate + f64::from(settings.extra_errors_per_mille) / 1000.0;
    let (enough, longest) = match is_suspect {
        true => (ENOUGH_IF_SUSPECT, LONGEST_IF_SUSPECT),
        false => (ENOUGH_IF_CLEAN, LONGEST_IF_CLEAN),
    };
    if new.requests >= enough || new.requests + old.requests == 0 {
        Verdict::Advance
    } else if !has_lasted(longest) {
        Verdict::Wait
    } else if new_rate > old_rate + CLEAR_EXCESS {
        Verdict::Withdraw(format!(
            "{} of its {} requests failed, and too few came to clear it",
            new.failed(),
            new.requests
        ))
    } else {
        Verdict::Advance
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fastrand::Rng;
    use tindra_protocol::api::{CanaryState, DeployId};

    use super::*;

    const SEEDS: u64 = 200;

    /// A share of failures, and a time in milliseconds.
    type Conduct = (f64, u64);
    const SOUND: Conduct = (0.0, 8);

    /// Runs a canary of 5, 25 and 100% a second at a time. It gives the share at which it was withdrawn.
    fn run(seed: u64, per_second: f64, old: Conduct, new: Conduct) -> Option<u32> {
        let (mut rng, mut traffic, mut now) = (Rng::with_seed(seed), Traffic::default(), 0);
        for share in [5, 25, 100] {
            let canary = Canary {
                from: DeployId([0; 6]),
                state: CanaryState::Running,
                steps: Vec::new(),
                share,
                hold_ms: 30_000,
                started_at: 0,
                since: now,
                old: Default::default(),
                new: Default::default(),
                failure: None,
                events: Vec::new(),
            };
            loop {
                now += 1000;
                let mut due = per_second - rng.f64();
                while due > 0.0 {
                    let (side, (failures, millis)) = match rng.u32(..100) < share {
                        true => (&mut traffic.green, new),
                        false => (&mut traffic.blue, old),
                    };
                    side.requests += 1;
                    side.site_errors += u64::from(rng.f64() < failures);
                    side.add_latency(Duration::from_millis(millis));
                    due -= 1.0;
                }
                match judge(&canary, &traffic, now, &Rollouts::default(), now) {
                    Verdict::Wait => {}
                    Verdict::Advance => break,
                    Verdict::Withdraw(_) => return Some(share),
                }
            }
        }
        None
    }

    fn share_of_runs(
        per_second: f64,
        old: Conduct,
        new: Conduct,
        outcome: impl Fn(Option<u32>) -> bool,
    ) -> f64 {
        (0..SEEDS).filter(|&seed| outcome(run(seed, per_second, old, new))).count() as f64
            / SEEDS as f64
    }

    #[test]
    fn one_failure_in_five_is_withdrawn_at_the_first_step() {
        for (per_second, least) in [(100.0, 1.0), (2.0, 0.98), (1.0, 0.9)] {
            let caught = share_of_runs(per_second, SOUND, (0.2, 8), |at| at == Some(5));
            assert!(caught >= least, "{caught} at {per_second} a second");
        }
    }

    #[test]
    fn with_a_request_every_ten_seconds_it_is_still_not_published() {
        let caught = share_of_runs(0.1, SOUND, (0.2, 8), |at| at.is_some());
        assert!(caught >= 0.95, "{caught}");
    }

    #[test]
    fn a_deploy_that_is_as_good_is_published_with_any_traffic() {
        for per_second in [0.0, 0.02, 1.0, 20.0] {
            for (conduct, least) in
                [(SOUND, 1.0), ((0.0, 900), 1.0), ((0.002, 8), 0.99), ((0.05, 8), 0.9)]
            {
                let published = share_of_runs(per_second, conduct, conduct, |at| at.is_none());
                assert!(
                    published >= least,
                    "{published} at {per_second} a second, with {conduct:?}"
                );
            }
        }
    }

    #[test]
    fn a_much_slower_deploy_is_withdrawn() {
        assert_eq!(run(1, 20.0, SOUND, (0.0, 900)), Some(5));
    }
}
