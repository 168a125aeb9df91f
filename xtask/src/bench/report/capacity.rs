//! The measured costs, scaled in a straight line to a cluster far larger than the one measured.

use super::{
    Figures,
    figures::{grouped, number},
    targets,
};

const SITES: f64 = 1e6;
const NODES: f64 = 1e3;
const MEMORY_GIB: f64 = 16.0;

struct Row {
    what: &'static str,
    unit: &'static str,
    /// At [`SITES`] and [`NODES`].
    cost: f64,
    limit: f64,
    /// What the limit is.
    because: &'static str,
    /// How many the cost is for, and of what.
    grows_with: (f64, &'static str),
}

impl Row {
    fn reached_at(&self) -> String {
        let (count, of) = self.grows_with;
        let exact = count * self.limit / self.cost;
        let step = 10_f64.powf(exact.log10().floor() - 1.0);
        format!("{} {of}", grouped((exact / step).floor() * step, 0))
    }
}

/// The manual's model comes only from such a run.
pub(super) fn is_full_size(figures: &Figures) -> bool {
    figures.median("scale/sites") >= Some(SITES)
}

pub(super) fn model(figures: &Figures) -> Option<String> {
    let mut rows = rows(figures)?;
    // Noise can make a small cost negative.
    rows.retain(|row| row.cost > 0.0);
    rows.sort_by(|a, b| (a.limit / a.cost).total_cmp(&(b.limit / b.cost)));
    let mut text = String::from(
        "| Cost | At 1,000 nodes and a million sites | Limit | Reached at about |\n|---|---|---|---|\n",
    );
    for row @ Row { what, unit, cost, limit, because, .. } in &rows {
        let (cost, at) = (number(*cost), row.reached_at());
        text += &format!("| {what} | {cost} {unit} | {limit} {unit}: {because} | {at} |\n");
    }
    let first = rows.first()?;
    let (what, at) = (first.what[..1].to_lowercase() + &first.what[1..], first.reached_at());
    Some(format!("{text}\n**What breaks first is {what}, at about {at}.**\n"))
}

fn rows(figures: &Figures) -> Option<Vec<Row>> {
    let of = |key: &str| figures.median(&format!("scale/{key}"));
    let (times_sites, times_nodes) = (SITES / of("sites")?, NODES / of("nodes")?);
    let (kib_in_gib, by_sites, by_nodes) = (1024.0 * 1024.0, (SITES, "sites"), (NODES, "nodes"));
    let row = |what, cost, unit, (limit, because), grows_with| Row {
        what,
        unit,
        cost,
        limit,
        because,
        grows_with,
    };
    let memory = (MEMORY_GIB, "a common server");
    let core = (1.0, "a whole core");
    #[rustfmt::skip]
    let mut rows = vec![
        row("A new edge's time until it has every site", of("edge-load-seconds")? * times_sites / 60.0, "min", (60.0, "an hour"), by_sites),
        row("Each edge's store, without sites' files", of("edge-disk-kib-per-site")? * SITES / kib_in_gib, "GiB", (100.0, "a small disk"), by_sites),
        row("Each edge's memory", of("edge-kib-per-site")? * SITES / kib_in_gib, "GiB", memory, by_sites),
        row("The control plane's memory", of("control-kib-per-site")? * SITES / kib_in_gib, "GiB", memory, by_sites),
        row("The control plane's CPU time for heartbeats", of("control-idle-ms")? * times_nodes / 1e3, "s/s", core, by_nodes),
        row("Each edge's CPU time for probes", of("edge-idle-ms")? * times_nodes / 1e3, "s/s", core, by_nodes),
    ];
    rows.extend(targets::service_kib(figures).map(|kib| {
        let mib = kib * SITES / NODES / 1024.0;
        row(
            "Each agent's memory for sleeping services",
            mib,
            "MiB",
            (512.0, "one instance"),
            by_sites,
        )
    }));
    Some(rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_that_reaches_its_limit_soonest_breaks_first() {
        let mut figures = Figures::default();
        assert!(model(&figures).is_none());
        for (key, value) in [
            ("sites", 10_000.0),
            ("nodes", 200.0),
            ("edge-load-seconds", 300.0),
            ("edge-disk-kib-per-site", 4.0),
            ("edge-kib-per-site", 10.0),
            ("control-kib-per-site", -1.0),
            ("control-idle-ms", 10.0),
            ("edge-idle-ms", 20.0),
        ] {
            figures.push(format!("scale/{key}"), value);
        }
        let text = model(&figures).unwrap();
        for part in [
            "is a new edge's time until it has every site, at about 120,000 sites",
            "| 9.54 GiB | 16 GiB: a common server | 1,600,000 sites |",
            "| 0.10 s/s | 1 s/s: a whole core | 10,000 nodes |",
        ] {
            assert!(text.contains(part), "{part} is not in\n{text}");
        }
    }
}
