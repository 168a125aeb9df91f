//! Each target, and whether it is met.

use std::fmt;

use super::{Figures, figures::number};

#[derive(Clone, Copy)]
pub(in crate::bench) enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

impl Bound {
    pub(super) fn verdict(self, value: f64) -> &'static str {
        match self {
            Self::AtMost(most) if value <= most => "met",
            Self::AtLeast(least) if value >= least => "met",
            _ => "**missed**",
        }
    }
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "≤ {most}"),
            Self::AtLeast(least) => write!(f, "≥ {least}"),
        }
    }
}

/// What is compared, the keys of the two figures, and the bound on their ratio.
#[rustfmt::skip]
const RATIOS: [(&str, &str, &str, Bound); 21] = [
    ("`up`: hello's p50 on one connection, against workerd", "hello/up/p50", "hello/workerd/p50", Bound::AtMost(1.0)),
    ("`up`: hello's requests/s, against workerd", "hello/up/rate", "hello/workerd/rate", Bound::AtLeast(2.0)),
    ("`up`: hello's p99, against the nginx chain at the same rate", "hello/up/p99", "hello/chain/p99", Bound::AtMost(1.0)),
    ("`up`: requests/s of a static file, against nginx", "static/up/rate", "static/nginx/rate", Bound::AtLeast(1.0)),
    ("`up`: requests/s of a cache hit, against nginx", "cache/up/rate", "cache/nginx/rate", Bound::AtLeast(0.9)),
    ("Cluster: hello's p50, against the nginx chain", "hello/cluster/p50", "hello/chain/p50", Bound::AtMost(1.25)),
    ("Cluster: the stream's requests/s, against the nginx chain", "stream/cluster/rate", "stream/chain/rate", Bound::AtLeast(0.75)),
    ("First HTTPS request to a sleeping site against an awake one, 20 ms away", "starts/https-asleep", "starts/https-awake", Bound::AtMost(1.05)),
    ("Wake from zero, against a fresh Deno", "starts/wake", "starts/deno", Bound::AtMost(0.12)),
    ("First request with the image to fetch, against a fresh Deno", "starts/fetch", "starts/deno", Bound::AtMost(0.2)),
    ("Burst of 100 sleeping services, against 100 fresh Denos", "starts/burst", "starts/burst-deno", Bound::AtMost(1.0)),
    ("Edge CPU per request, large cluster against small", "scale/function/many", "scale/function/small", Bound::AtMost(1.15)),
    ("Control plane's CPU for one change, large cluster against 100 sites", "scale/control-change-ms/many", "scale/control-change-ms/few", Bound::AtMost(1.3)),
    ("Edge's CPU for one change, large cluster against 100 sites", "scale/edge-change-ms/many", "scale/edge-change-ms/few", Bound::AtMost(1.3)),
    ("A restarted edge until it serves, large cluster against 100 sites", "scale/restart-ms/many", "scale/restart-ms/few", Bound::AtMost(2.0)),
    ("First request to a site that is not loaded, against a loaded one's", "scale/unloaded-micros", "scale/loaded-micros", Bound::AtMost(20.0)),
    ("Redeploying one file of 50,000, against one of 5,000", "redeploy/large", "redeploy/small", Bound::AtMost(10.0)),
    ("Requests/s of an Astro page, against its Node adapter behind nginx", "astro/tindra", "astro/peer", Bound::AtLeast(0.9)),
    ("Requests/s of a cached Next.js page, against `next start`", "next/tindra", "next/peer", Bound::AtLeast(10.0)),
    ("Requests/s of a cached image, against a static file of its size", "next/image", "next/file", Bound::AtLeast(0.9)),
    ("Listing a page of 100,000 blobs, against one of 10,000", "blobs/list-large", "blobs/list-small", Bound::AtMost(1.3)),
];

/// Flat: under a hundredth of what is streamed.
const FLAT_MIB: f64 = 10.0;

pub(in crate::bench) fn row(what: &str, value: Option<f64>, unit: &str, bound: Bound) -> String {
    let Some(value) = value else {
        return format!("| {what} | | {bound}{unit} | not measured |\n");
    };
    format!("| {what} | {}{unit} | {bound}{unit} | {} |\n", number(value), bound.verdict(value))
}

pub(super) fn table(figures: &Figures) -> String {
    let mut text = String::from("| Process isolation | Measured | Target | |\n|---|---|---|---|\n");
    for id in ["hono", "transform", "stream"] {
        let against = |peer| figures.ratio(&format!("{id}/up/rate"), &format!("{id}/{peer}/rate"));
        let ratio = against("workerd").zip(against("chain")).map(|(one, other)| one.min(other));
        let what =
            format!("`up`: requests/s of `{id}`, against the better of workerd and the chain");
        text += &row(&what, ratio, "×", Bound::AtLeast(1.1));
    }
    for (what, ours, theirs, bound) in RATIOS {
        text += &row(what, figures.ratio(ours, theirs), "×", bound);
    }
    let added = figures.median("blobs/read").zip(figures.median("blobs/hello"));
    let added = added.map(|(read, hello)| (read - hello) / hello);
    text += &row(
        "What a strong read of a 1 KiB blob adds, against a warm hello",
        added,
        "×",
        Bound::AtMost(3.0),
    );
    let idle = figures.median("scale/edge-kib-per-site");
    text += &row("Edge memory for a site that nobody visits", idle, " KiB", Bound::AtMost(0.5));
    let what = match figures.get("services/ran-kib") {
        Some(_) => "Agent memory per sleeping service",
        None => "Agent memory per sleeping service that has never run",
    };
    text += &row(what, service_kib(figures), " KiB", Bound::AtMost(4.0));
    let what = "Growth of edge and agent while 1 GiB goes to a slow reader";
    text + &row(what, growth_mib(figures), " MiB", Bound::AtMost(FLAT_MIB))
}

pub(super) fn service_kib(figures: &Figures) -> Option<f64> {
    figures.median("services/ran-kib").or(figures.median("scale/service-kib"))
}

fn growth_mib(figures: &Figures) -> Option<f64> {
    let growth = |name| {
        let most = figures.get(&format!("slow-reader/during/{name}"))?.most();
        Some((most - figures.median(&format!("slow-reader/before/{name}"))?).max(0.0))
    };
    Some(growth("edge")? + growth("agent")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_or_missed_only_if_both_figures_were_measured() {
        let mut figures = Figures::default();
        for (key, value) in [
            ("hello/up/rate", 40.0),
            ("hono/up/rate", 30.0),
            ("hono/workerd/rate", 20.0),
            ("hono/chain/rate", 40.0),
            ("hello/workerd/rate", 20.0),
            ("hello/up/p50", 1.0),
            ("starts/wake", 3.0),
            ("starts/deno", 20.0),
        ] {
            figures.push(key, value);
        }
        let table = table(&figures);
        for row in [
            "the chain | 0.75× | ≥ 1.1× | **missed** |",
            "workerd | 2.00× | ≥ 2× | met |",
            "fresh Deno | 0.15× | ≤ 0.12× | **missed** |",
        ] {
            assert!(table.contains(row), "{row} is not in\n{table}");
        }
        assert_eq!(table.matches("not measured").count(), 25);
    }
}
