//! The lab's figures, as a part of the manual.

use std::fs;

use anyhow::Result;

use super::sites::KINDS;
use crate::bench::report::{Bound::AtMost, Figures, REGION_END, REGION_START, target_row};

/// Each row's name, and its key after the site's kind.
const ROWS: [(&str, &str); 19] = [
    ("`booted`, ms, once", "booted"),
    ("`pooled`, ms, once", "pooled"),
    ("`restored`, ms", "restored"),
    ("of which loading the snapshot", "restore"),
    ("of which the handshake", "handshake"),
    ("of which the request", "function"),
    ("CPU ms in Firecracker's own threads", "monitor"),
    ("CPU ms in the guest, with KVM's work for it", "guest"),
    ("Firecracker's page faults", "faults"),
    ("KVM's second-level faults", "second-level"),
    ("of which reads of the images, once", "image-reads"),
    ("of which reads of memory, once", "reads"),
    ("of which writes, once", "writes"),
    ("of which writes to a page that was just read, once", "second-writes"),
    ("`restored` with a cold page cache, ms", "uncached"),
    ("`restored` from a frozen clone, ms", "frozen"),
    ("`warm`, ms", "warm"),
    ("Private MiB after 100 requests", "private"),
    ("of which pages that the guest has written to", "copied"),
];

/// What is compared, the keys of the two figures, and the most that their ratio should be.
#[rustfmt::skip]
const RATIOS: [(&str, &str, &str, f64); 7] = [
    ("HTTPS to a sleeping site against an awake one, with a frozen clone", "https/frozen", "https/awake", 1.25),
    ("The same with no frozen clone", "https/asleep", "https/awake", 1.25),
    ("A wake with a frozen clone, against a warm request", "hello/frozen", "hello/warm", 20.0),
    ("A restore against a warm request", "hello/restored", "hello/warm", 20.0),
    ("A burst of 20 sleeping services, against 20 restores in turn", "burst/at-once", "burst/in-turn", 1.0),
    ("The 20 MB function's restore, against hello's", "large/restored", "hello/restored", 1.2),
    ("Astro's restore, against booting Node and importing it", "astro/restored", "astro/booted", 0.1),
];

const AMOUNTS: [(&str, &str, &str, f64); 3] = [
    ("Hello's second-level faults to the first byte", "hello/second-level", "", 1300.0),
    ("Private memory of hello's clone", "hello/private", " MiB", 5.0),
    ("Private memory of Astro's clone", "astro/private", " MiB", 30.0),
];

pub(super) fn print(figures: &Figures) -> Result<()> {
    let linux = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let bits =
        cpu.lines().find_map(|line| line.strip_prefix("address sizes")?.split([':', ',']).nth(1));
    println!("{REGION_START}lab -->");
    println!("Linux {}, with{} addresses.\n", linux.trim(), bits.unwrap_or_default());

    println!("| To the first byte | Hello | 20 MB function | Astro, on Node |\n|---|---|---|---|");
    for (name, key) in ROWS {
        let cells = KINDS.map(|kind| figures.cell(&format!("{kind}/{key}")));
        if cells.iter().any(|cell| !cell.is_empty()) {
            println!("| {name} | {} |", cells.join(" | "));
        }
    }
    println!("\n| Firecracker | Measured | Target | |\n|---|---|---|---|");
    for (what, ours, theirs, most) in RATIOS {
        print!("{}", target_row(what, figures.ratio(ours, theirs), "×", AtMost(most)));
    }
    for (what, key, unit, most) in AMOUNTS {
        print!("{}", target_row(what, figures.median(key), unit, AtMost(most)));
    }
    println!("{REGION_END}");
    Ok(())
}
