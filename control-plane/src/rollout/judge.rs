//! Whether green is doing worse than blue, by the edges' counts. They are two fleets, or two deploys of a site.
//!
//! Each test is on a proportion and allows for chance with Wilson's score interval. So a few unlucky
//! requests undo nothing, and a fleet that fails outright is caught within a handful.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tindra_protocol::fleet::{EdgeReport, FleetStats, LATENCY_BOUNDS_MS};

use super::Rollouts;
use crate::clock;

/// Standard deviations. It is high because the tests are repeated at every tick.
const CONFIDENCE: f64 = 3.0;
/// Fewer bad requests than this prove nothing.
const FEWEST_BAD: u64 = 5;
/// A request is slow if it takes this many times blue's 90th percentile.
const SLOWDOWN: u64 = 2;
/// The part of green's requests that may be slow, beyond blue's. It leaves room for cold starts.
const EXTRA_SLOW: f64 = 0.2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) blue: FleetStats,
    pub(crate) green: FleetStats,
}

/// By edge: when it started, and what it has counted since.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts(BTreeMap<String, (u64, Traffic)>);

impl Counts {
    pub(super) fn of<'a>(
        reports: impl IntoIterator<Item = &'a EdgeReport>,
        blue: &str,
        green: &str,
    ) -> Self {
        let counts = |report: &EdgeReport| {
            let of = |fleet: &str| report.fleets.get(fleet).cloned().unwrap_or_default();
            (report.id.clone(), (report.started_at, Traffic { blue: of(blue), green: of(green) }))
        };
        Self(reports.into_iter().map(counts).collect())
    }

    /// What all edges together have counted since `earlier`. One that has restarted began again at zero.
    pub(super) fn since(&self, earlier: &Self) -> Traffic {
        let (mut sum, zero) = (Traffic::default(), Traffic::default());
        for (edge, (started_at, now)) in &self.0 {
            let same_run = earlier.0.get(edge).filter(|(then, _)| then == started_at);
            let before = same_run.map_or(&zero, |(_, before)| before);
            sum.blue.add_rise(&before.blue, &now.blue);
            sum.green.add_rise(&before.green, &now.green);
        }
        sum
    }
}

/// Sites' errors count too, since a bad runtime causes them. Those that a site has anyway are on both sides.
pub(crate) fn more_errors(
    green: &FleetStats,
    blues: [&FleetStats; 2],
    [green_name, blue_name]: [&str; 2],
    settings: &Rollouts,
) -> Option<String> {
    let failed = |stats: &FleetStats| Part(stats.failed(), stats.requests);
    let margin = f64::from(settings.extra_errors_per_mille) / 1000.0;
    let blue = failed(green).exceeds(blues.map(failed), margin)?;
    Some(format!(
        "{} requests failed on {green_name}, against {blue} on {blue_name}",
        failed(green)
    ))
}

pub(crate) fn slower(
    green: &FleetStats,
    blues: [&FleetStats; 2],
    [green_name, blue_name]: [&str; 2],
    settings: &Rollouts,
) -> Option<String> {
    let usual = blues.into_iter().filter_map(ninetieth_percentile).max()?;
    let limit = (SLOWDOWN * usual).max(clock::millis(settings.slow_above));
    let bucket = LATENCY_BOUNDS_MS.iter().position(|&bound| bound >= limit)?;
    let slow = |stats: &FleetStats| {
        Part(stats.latency[bucket + 1..].iter().sum(), stats.latency.iter().sum())
    };
    let (blue, ms) = (slow(green).exceeds(blues.map(slow), EXTRA_SLOW)?, LATENCY_BOUNDS_MS[bucket]);
    Some(format!(
        "{} requests took over {ms} ms on {green_name}, against {blue} on {blue_name}",
        slow(green)
    ))
}

/// Edges route around nodes that are dead or hung, so such a fleet has few errors and few requests.
pub(super) fn starved(step: &Traffic, share: u32) -> Option<String> {
    let got = Part(step.green.requests, step.green.requests + step.blue.requests);
    let starved = got.bound(CONFIDENCE)? < f64::from(share) / 100.0 / 2.0;
    starved.then(|| format!("green answered only {got} requests, with a share of {share}%"))
}

fn ninetieth_percentile(stats: &FleetStats) -> Option<u64> {
    let (all, mut below) = (stats.latency.iter().sum::<u64>(), 0);
    let bucket = stats.latency.iter().position(|count| {
        below += count;
        all > 0 && below * 10 >= all * 9
    })?;
    Some(LATENCY_BOUNDS_MS[bucket.min(LATENCY_BOUNDS_MS.len() - 1)])
}

/// So many, of so many.
#[derive(Clone, Copy)]
struct Part(u64, u64);

impl Part {
    /// An end of the score interval, `z` standard deviations from the middle.
    fn bound(self, z: f64) -> Option<f64> {
        let (some, all) = (self.0.min(self.1) as f64, self.1 as f64);
        let spread = z * (some * (all - some) / all + z * z / 4.0).sqrt();
        (self.1 > 0).then(|| (some + z * z / 2.0 + spread) / (all + z * z))
    }

    /// The worse of `others`, if this is surely more than `margin` above it. With no others, all is excess.
    fn exceeds(self, others: [Self; 2], margin: f64) -> Option<Self> {
        let rate = |part: &Self| part.bound(0.0).unwrap_or(-1.0);
        let worse = others.into_iter().max_by(|a, b| rate(a).total_cmp(&rate(b)))?;
        let allowed = worse.bound(1.0).unwrap_or(0.0) + margin;
        (self.0 >= FEWEST_BAD && self.bound(-CONFIDENCE)? > allowed).then_some(worse)
    }
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.0, self.1)
    }
}
