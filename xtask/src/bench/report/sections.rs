//! The tables and charts of a report.

use super::{
    super::{
        peers::Peer,
        scale::BUSY_SITES,
        wake::BURST,
        workloads::{self, HELLO, Workload},
    },
    Figures, capacity,
    chart::{self, Bar, Panel},
    figures::{grouped, number},
    targets,
};

pub(super) struct Section {
    /// Of its region in the docs, and of its chart's file.
    pub(super) name: &'static str,
    pub(super) text: String,
    /// What the chart shows, and its SVG.
    pub(super) chart: Option<(&'static str, String)>,
}

type Make = fn(&Figures) -> Option<(String, Vec<Panel<'_>>)>;

/// A section that has no figures says so.
pub(super) fn all(figures: &Figures) -> Vec<Section> {
    let sections: [(_, _, Make); 10] = [
        ("targets", "", |figures| Some((targets::table(figures), Vec::new()))),
        ("warm", "Requests a second for each workload, and hello's latency", warm),
        ("cpu", "CPU time of each process for one request", cpu),
        ("https", "", https),
        ("sites", "", sites),
        ("redeploy", "", redeploy),
        ("starts", "Time to the first byte from nothing", starts),
        ("slow-reader", "Memory before and during the stream", slow_reader),
        ("scale", "The edge's CPU time for one request", scale),
        ("capacity", "", |figures| Some((capacity::model(figures)?, Vec::new()))),
    ];
    let section = |(name, shows, make): (_, _, Make)| {
        let (text, panels) = make(figures).unwrap_or(("Not measured.\n".into(), Vec::new()));
        let drawn = panels.iter().any(|(_, bars)| !bars.is_empty());
        Section { name, text, chart: drawn.then(|| (shows, chart::draw(&panels))) }
    };
    sections.map(section).into()
}

fn https(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let row = |peer: Peer| {
        let [rate, p50] =
            ["rate", "p50"].map(|it| figures.get(&format!("https/{}/{it}", peer.id())));
        Some(format!("{} | {} | {}", peer.name(), rate?, p50?))
    };
    let head = "Server | Requests/s | p50, one request at a time, µs";
    Some((table(head, Peer::ALL.into_iter().filter_map(row))?, Vec::new()))
}

fn redeploy(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let rows = [
        ("The first of 50,000 files", "first"),
        ("One changed file of 50,000", "large"),
        ("One changed file of 5,000", "small"),
        ("A site of one file", "other"),
        ("The same, during that first deploy of 50,000", "beside"),
    ];
    let row = |(what, key)| Some(format!("{what} | {}", figures.get(&format!("redeploy/{key}"))?));
    Some((table("`tindra deploy --prod` | Seconds", rows.into_iter().filter_map(row))?, Vec::new()))
}

fn sites(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let rows = [
        (
            "An Astro page, requests/s",
            "astro/tindra",
            "Its Node adapter behind nginx",
            "astro/peer",
        ),
        ("A cached Next.js page, requests/s", "next/tindra", "`next start`", "next/peer"),
        (
            "A cached image, requests/s",
            "next/image",
            "The same bytes as a static file",
            "next/file",
        ),
        (
            "A request that reads a 1 KiB blob, µs",
            "blobs/read",
            "One that reads none",
            "blobs/hello",
        ),
        ("Listing 1,000 of 100,000 keys, µs", "blobs/list-large", "Of 10,000", "blobs/list-small"),
    ];
    let rows = rows.into_iter().filter(|row| figures.get(row.1).is_some());
    let rows = rows.map(|(what, ours, other, theirs)| {
        format!("{what} | {} | {other} | {}", figures.cell(ours), figures.cell(theirs))
    });
    Some((table("What | Tindra | Compared with | Its figure", rows)?, Vec::new()))
}

/// `None` if it has no row. Cells are parted by ` | `.
fn table(head: &str, rows: impl IntoIterator<Item = String>) -> Option<String> {
    let rows: String = rows.into_iter().map(|row| format!("| {row} |\n")).collect();
    let rule = "|---".repeat(head.split(" | ").count());
    (!rows.is_empty()).then(|| format!("| {head} |\n{rule}|\n{rows}"))
}

fn bar<'a>(figures: &'a Figures, label: &str, ours: bool, key: &str) -> Option<Bar<'a>> {
    Some(Bar { label: label.into(), ours, samples: figures.get(key)? })
}

/// Each workload and peer that was measured, with the start of its keys.
fn cells(figures: &Figures) -> impl Iterator<Item = (&'static Workload, Peer, String)> {
    let peers = |workload: &'static Workload| {
        Peer::ALL.map(|peer| (workload, peer, format!("{}/{}", workload.id, peer.id())))
    };
    let all = workloads::ALL.into_iter().flat_map(peers);
    all.filter(|(.., key)| figures.get(&format!("{key}/rate")).is_some())
}

fn warm(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let rows = cells(figures).map(|(workload, peer, key)| {
        let cells = ["rate", "p50", "p99"].map(|figure| figures.cell(&format!("{key}/{figure}")));
        format!("{} | {} | {}", workload.name, peer.name(), cells.join(" | "))
    });
    let head = "Workload | Server | Requests/s | p50, one connection, µs | p99 at one rate, µs";
    let panel = |workload: &Workload, figure: &str, unit: &str| {
        let bar = |peer: &Peer| {
            let key = format!("{}/{}/{figure}", workload.id, peer.id());
            bar(figures, &peer.name().replace('`', ""), peer.is_ours(), &key)
        };
        (format!("{}: {unit}", workload.name), Peer::ALL.iter().filter_map(bar).collect())
    };
    let mut panels = Vec::from(workloads::ALL.map(|one| panel(one, "rate", "requests/s")));
    panels.push(panel(&HELLO, "p50", "p50 on one connection, µs (less is better)"));
    panels.push(panel(&HELLO, "p99", "p99 at one rate, µs (less is better)"));
    Some((table(head, rows)?, panels))
}

fn cpu(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    // A key ends in the process's place on the path, and its name.
    let processes = |key: &str, figure: &str| {
        let found = figures.under(&format!("{key}/{figure}/")).into_iter();
        found.map(|(name, samples)| (name.split_once(' ').unwrap_or_default().1, samples))
    };
    let row = |name: &str, peer: Peer, key: &str, figure: &str| {
        let used: Vec<_> =
            processes(key, figure).map(|(name, micros)| (name, micros.median())).collect();
        let total: f64 = used.iter().map(|process| process.1).sum();
        let shown = used.iter().filter(|process| used.len() > 1 && process.1 > total / 100.0);
        let each: Vec<_> = shown.map(|(name, used)| format!("{name} {}", number(*used))).collect();
        format!("{name} | {} | {} | {}", peer.name(), number(total), each.join(", "))
    };
    let hello = || cells(figures).filter(|cell| cell.0.id == HELLO.id);
    let judged = cells(figures)
        .filter(|(workload, peer, _)| workload.judged && !peer.id().ends_with("-node"));
    let full = judged.map(|(workload, peer, key)| row(workload.name, peer, &key, "cpu"));
    let alone = hello().map(|(_, peer, key)| row("Hello, one connection", peer, &key, "cpu-alone"));
    let rows = full.chain(alone);
    let text = table("Workload | Server | CPU time per request, µs | Of which", rows)?;
    let bars = hello().flat_map(|(_, peer, key)| {
        let label = move |name| match peer {
            _ if peer.is_ours() => format!("{}: {name}", peer.name().replace('`', "")),
            Peer::Chain => format!("Chain: {name}"),
            _ => peer.name().into(),
        };
        let bar = |(name, samples)| Bar { label: label(name), ours: peer.is_ours(), samples };
        processes(&key, "cpu").map(bar).collect::<Vec<_>>()
    });
    Some((text, vec![("Hello: CPU time per request, µs".into(), bars.collect())]))
}

fn starts(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let (services, denos) = (format!("{BURST} sleeping services"), format!("{BURST} fresh Denos"));
    let one = [
        bar(figures, "Wake from zero", true, "starts/wake"),
        bar(figures, "With the image to fetch", true, "starts/fetch"),
        bar(figures, "A fresh Deno", false, "starts/deno"),
    ];
    let burst = [
        bar(figures, &services, true, "starts/burst"),
        bar(figures, &denos, false, "starts/burst-deno"),
    ];
    let far = [
        bar(figures, "Over HTTPS from 20 ms away, asleep", true, "starts/https-asleep"),
        bar(figures, "The same, awake", false, "starts/https-awake"),
    ];
    let rows = one.iter().chain(&burst).chain(&far).flatten();
    let rows = rows.map(|bar| format!("{} | {}", bar.label, bar.samples));
    let text = table("From nothing | To the first byte (in a burst, the last one), ms", rows)?;
    let panels = vec![
        ("To the first byte, ms".into(), one.into_iter().flatten().collect()),
        ("To the last first byte of a burst, ms".into(), burst.into_iter().flatten().collect()),
    ];
    Some((text, panels))
}

fn slow_reader(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let (mut rows, mut bars) = (Vec::new(), Vec::new());
    for name in ["edge", "agent", "instance"] {
        let [before, during] = ["before", "during"].map(|at| format!("slow-reader/{at}/{name}"));
        rows.push(format!("{name} | {} | {}", figures.get(&before)?, figures.get(&during)?));
        bars.extend(bar(figures, &format!("{name}, before"), false, &before));
        bars.extend(bar(figures, &format!("{name}, during"), true, &during));
    }
    let text = table("Private memory, MiB | Before | During the stream", rows)?;
    Some((text, vec![("Private memory, MiB".into(), bars)]))
}

fn scale(figures: &Figures) -> Option<(String, Vec<Panel<'_>>)> {
    let count = |key| figures.median(key).map(|count| grouped(count, 0));
    let (sites, nodes) = (count("scale/sites")?, count("scale/nodes")?);
    let in_turn = |cluster| format!("{cluster}, {BUSY_SITES} sites in turn");
    let functions = [
        bar(figures, "Small", false, "scale/function/small"),
        bar(figures, "Large, one site asked", true, "scale/function/one"),
        bar(figures, &in_turn("One node"), false, "scale/function/busy"),
        bar(figures, &in_turn("Large"), true, "scale/function/many"),
    ];
    let alone = [
        bar(figures, "Small", false, "scale/alone/small"),
        bar(figures, &in_turn("Large"), true, "scale/alone/many"),
    ];
    let files = [
        bar(figures, "Small", false, "scale/file/small"),
        bar(figures, "Large, 10,000 sites in turn", true, "scale/file/many"),
    ];
    let (mut rows, mut panels) = (Vec::new(), Vec::new());
    for (name, bars) in [
        ("Hello", Vec::from(functions)),
        ("Hello, one connection", alone.into()),
        ("Static file", files.into()),
    ] {
        let bars: Vec<_> = bars.into_iter().flatten().collect();
        rows.extend(bars.iter().map(|bar| format!("{name} | {} | {}", bar.label, bar.samples)));
        panels.push((format!("{name}: edge CPU time per request, µs"), bars));
    }
    let requests = table("Workload | Cluster | Edge CPU time per request, µs", rows);

    let both = |(what, key)| {
        let [few, many] = ["few", "many"].map(|size| figures.get(&format!("scale/{key}/{size}")));
        Some(format!("{what} | {} | {}", few?, many?))
    };
    let compared = [
        ("A change to one site, until the edge serves it", "change-ms"),
        ("Its CPU time in the control plane", "control-change-ms"),
        ("Its CPU time in the edge", "edge-change-ms"),
        ("A restarted edge, until it serves", "restart-ms"),
    ];
    let compared =
        table("Time, ms | 100 sites, one node | Large", compared.into_iter().filter_map(both));
    let costs = [
        ("Edge memory per site that nobody visits, KiB", "edge-kib-per-site"),
        ("Edge store per site, without its files, KiB", "edge-disk-kib-per-site"),
        ("Control plane memory per site, KiB", "control-kib-per-site"),
        ("The first request to a site, for a file, µs", "unloaded-micros"),
        ("The second, µs", "loaded-micros"),
        ("A new edge, until it serves every site, s", "edge-load-seconds"),
        ("An idle control plane, which takes heartbeats, CPU ms per second", "control-idle-ms"),
        ("An idle edge, which probes every node, CPU ms per second", "edge-idle-ms"),
    ];
    let row = |(what, key)| Some(format!("{what} | {}", figures.get(&format!("scale/{key}"))?));
    let costs = table("In the large cluster | Cost", costs.into_iter().filter_map(row));
    let text = format!(
        "The large cluster has {sites} sites and {nodes} nodes.\n\n{}\n{}\n{}",
        requests.unwrap_or_default(),
        compared.unwrap_or_default(),
        costs?
    );
    Some((text, panels))
}
