//! Under Firecracker: a restore to the first byte, beside a warm request, a pooled start and a boot.

mod node;

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Context, Result};

use self::node::{DevServer, GREETING};
use super::report::{self, Bound, Samples};

const RESTORES: usize = 21;
/// One clone in this many goes on to take warm requests.
const WARM_EVERY: usize = 3;
const WARM_REQUESTS: usize = 100;
/// For the pool to refill.
const REST: Duration = Duration::from_secs(1);
/// The large function has this many pages of 10 kB.
const PAGES: usize = 2000;

/// What is measured of one function's clones.
#[derive(Default)]
struct Figures {
    restored: Samples,
    stages: [Samples; STAGES.len()],
    monitor: Samples,
    guest: Samples,
    faults: Samples,
    own_faults: Samples,
    second_level: Samples,
    warm: Samples,
    private: Samples,
}

const STAGES: [&str; 3] = ["restore", "handshake", "function"];

pub(crate) fn run(tindra: &Path, flags: &str) -> Result<()> {
    let hello = format!("export default () => new Response('{GREETING}');");
    let no_pool = format!("{flags} --pool-size 0");
    let booted = DevServer::start(tindra, &no_pool, &hello)?.request("booted")?.first_byte_ms;
    let astro =
        |flags| DevServer::serve(tindra, flags, &super::astro::site()?, tempfile::tempdir()?);
    let mut astro_booted = Samples::default();
    astro_booted.push(astro(&no_pool)?.request("booted")?.first_byte_ms);
    let mut sites = Vec::new();
    for function in [Some(hello), Some(large_function()), None] {
        let node =
            function.map_or_else(|| astro(flags), |it| DevServer::start(tindra, flags, &it))?;
        let pooled = node.request("pooled")?.first_byte_ms;
        node.wait_for_metric("snapshots_total{outcome=\"made\"} 2")?;
        node.wait_for_metric("now{of=\"instances\"} 0")?;
        sites.push((node, pooled, Figures::default()));
    }
    for round in 1..=RESTORES {
        for (node, _, figures) in &mut sites {
            let pid = figures.add_a_clone_of(node)?;
            if round % WARM_EVERY == 0 {
                figures.add_warm_requests(node, pid)?;
            }
            node.wait_for_metric("now{of=\"instances\"} 0")?;
        }
    }

    let [(_, pooled, hello), (_, large_pooled, large), (_, astro_pooled, astro)] = &sites[..]
    else {
        unreachable!()
    };
    println!("\nUnder Firecracker: medians of {RESTORES} clones, with the least and the most\n");
    println!("| | Hello | 20 MB function | Astro, on Node |\n|---|---|---|---|");
    println!("| `booted`, ms, once | {booted:.0} | | {:.0} |", astro_booted.median());
    println!("| `pooled`, ms, once | {pooled:.0} | {large_pooled:.0} | {astro_pooled:.0} |");
    let row = |name: &str, digits: usize, of: &dyn Fn(&Figures) -> &Samples| {
        println!(
            "| {name} | {:.digits$} | {:.digits$} | {:.digits$} |",
            of(hello),
            of(large),
            of(astro)
        );
    };
    row("`restored`, ms", 0, &|it| &it.restored);
    for (index, stage) in STAGES.iter().enumerate() {
        row(&format!("of which `{stage}`"), 0, &|it| &it.stages[index]);
    }
    row("CPU ms to the first byte: Firecracker's own threads", 0, &|it| &it.monitor);
    row("the guest's, with KVM's work for it", 0, &|it| &it.guest);
    row("`warm`, ms", 1, &|it| &it.warm);
    row("Page faults to the first byte: Firecracker's", 0, &|it| &it.faults);
    row("the edge's and agent's", 0, &|it| &it.own_faults);
    row("KVM's second-level faults", 0, &|it| &it.second_level);
    row(&format!("Private MiB after {WARM_REQUESTS} requests"), 1, &|it| &it.private);
    println!();
    let Figures { restored, warm, .. } = hello;
    report::ratio("A restore against a warm request", restored, warm, Bound::AtMost(10.0));
    report::ratio("20 MB against hello", &large.restored, restored, Bound::AtMost(1.2));
    report::ratio(
        "Astro's wake against its boot",
        &astro.restored,
        &astro_booted,
        Bound::AtMost(0.1),
    );
    Ok(())
}

impl Figures {
    /// Gives its Firecracker's process ID.
    fn add_a_clone_of(&mut self, node: &DevServer) -> Result<u32> {
        sleep(REST);
        let (before, own_before) = (node.firecrackers()?, node.own_faults()?);
        let timing = node.request("restored")?;
        // Of the processes that were waiting, the one that now runs a guest has faulted the most.
        let (after, own_after) = (node.firecrackers()?, node.own_faults()?);
        let pairs = before.iter().filter_map(|(pid, old)| Some((*pid, old, after.get(pid)?)));
        let used = pairs.max_by_key(|(_, old, new)| new.faults - old.faults);
        let (pid, old, new) = used.context("no Firecracker was waiting")?;
        self.second_level.push(node::second_level_faults(pid)?.into());
        self.monitor.push(new.monitor_ms - old.monitor_ms);
        self.guest.push(new.guest_ms - old.guest_ms);
        self.faults.push((new.faults - old.faults).into());
        self.own_faults.push((own_after - own_before).into());
        self.restored.push(timing.first_byte_ms);
        for (samples, stage) in self.stages.iter_mut().zip(STAGES) {
            samples.push(timing.stage(stage)?);
        }
        Ok(pid)
    }

    fn add_warm_requests(&mut self, node: &DevServer, pid: u32) -> Result<()> {
        sleep(REST);
        for _ in 0..WARM_REQUESTS {
            self.warm.push(node.request("warm")?.first_byte_ms);
        }
        self.private.push(node::private_mib(pid)?);
        Ok(())
    }
}

/// Shaped like a framework's server bundle: a function for each page, all of them reachable.
fn large_function() -> String {
    let page = |number| {
        let text = format!("<p>page {number:04}</p> abc").repeat(500);
        format!("'{number}': (name) => '{text}' + name,\n")
    };
    format!(
        "const pages = {{\n{}}};\nexport default (request) =>\n  \
         new Response(pages[request.headers.get('page')]?.(request.url) ?? '{GREETING}');",
        (0..PAGES).map(page).collect::<String>()
    )
}
