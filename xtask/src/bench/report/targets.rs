//! Each target, and whether it is met.

use std::fmt;

use super::Figures;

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
const RATIOS: [(&str, &str, &str, Bound); 14] = [
    ("Warm p50 on one connection, against the nginx chain", "hello/tindra/p50", "hello/chain/p50", Bound::AtMost(1.0)),
    ("Warm p99 at half of capacity, against the nginx chain", "hello/tindra/p99", "hello/chain/p99", Bound::AtMost(1.0)),
    ("Requests/s of hello, against the nginx chain", "hello/tindra/rate", "hello/chain/rate", Bound::AtLeast(1.0)),
    ("Requests/s of hello, against workerd", "hello/tindra/rate", "hello/workerd/rate", Bound::AtLeast(1.5)),
    ("Requests/s of a static file, against nginx", "static/tindra/rate", "static/nginx/rate", Bound::AtLeast(0.9)),
    ("Requests/s of a cache hit, against nginx", "cache/tindra/rate", "cache/nginx/rate", Bound::AtLeast(0.9)),
    ("Wake from zero, against a fresh Deno", "starts/wake", "starts/deno", Bound::AtMost(0.12)),
    ("First request with the image to fetch, against a fresh Deno", "starts/fetch", "starts/deno", Bound::AtMost(0.2)),
    ("Burst of 100 sleeping services, against 100 fresh Denos", "starts/burst", "starts/burst-deno", Bound::AtMost(1.0)),
    ("Edge CPU per request, large cluster against small", "scale/function/many", "scale/function/small", Bound::AtMost(1.15)),
    ("Requests/s of an Astro page, against its Node adapter behind nginx", "astro/tindra", "astro/peer", Bound::AtLeast(0.9)),
    ("Requests/s of a cached Next.js page, against `next start`", "next/tindra", "next/peer", Bound::AtLeast(10.0)),
    ("Requests/s of a cached image, against a static file of its size", "next/image", "next/file", Bound::AtLeast(0.9)),
    ("Listing a page of 100,000 blobs, against one of 10,000", "blobs/list-large", "blobs/list-small", Bound::AtMost(1.3)),
];

/// Flat: under a hundredth of what is streamed.
const FLAT_MIB: f64 = 10.0;

pub(super) fn table(figures: &Figures) -> String {
    let row = |what: &str, value: Option<f64>, unit: &str, bound: Bound| match value {
        Some(value) => {
            format!("| {what} | {value:.2}{unit} | {bound}{unit} | {} |\n", bound.verdict(value))
        }
        None => format!("| {what} | | {bound}{unit} | not measured |\n"),
    };
    let mut text = String::from("| Process isolation | Measured | Target | |\n|---|---|---|---|\n");
    for (what, ours, theirs, bound) in RATIOS {
        let medians = figures.median(ours).zip(figures.median(theirs));
        text += &row(what, medians.map(|(ours, theirs)| ours / theirs), "×", bound);
    }
    let added = figures.median("blobs/read").zip(figures.median("blobs/hello"));
    let added = added.map(|(read, hello)| (read - hello) / hello);
    text += &row(
        "What a strong read of a 1 KiB blob adds, against a warm hello",
        added,
        "×",
        Bound::AtMost(3.0),
    );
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
            ("hello/tindra/rate", 30.0),
            ("hello/chain/rate", 40.0),
            ("hello/workerd/rate", 20.0),
            ("hello/tindra/p50", 1.0),
            ("starts/wake", 3.0),
            ("starts/deno", 20.0),
        ] {
            figures.push(key, value);
        }
        let table = table(&figures);
        for row in [
            "nginx chain | 0.75× | ≥ 1× | **missed** |",
            "workerd | 1.50× | ≥ 1.5× | met |",
            "fresh Deno | 0.15× | ≤ 0.12× | **missed** |",
        ] {
            assert!(table.contains(row), "{row} is not in\n{table}");
        }
        assert_eq!(table.matches("not measured").count(), 14);
    }
}
