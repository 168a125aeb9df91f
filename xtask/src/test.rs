//! `cargo xtask test`: every check that a change must pass.

use std::{path::Path, process::Command, thread};

use anyhow::{Context, Result, ensure};

use crate::{
    chaos, lab, licences, packages,
    shell::{self, cargo, root},
};

const PACKAGES: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", "postgresql"),
    ("chromium", "chromium"),
    ("curl", "curl"),
    ("ip", "iproute2"),
    ("/usr/sbin/nft", "nftables"),
    ("fsck.erofs", "erofs-utils"),
    ("npm", "npm"),
    ("pebble", "pebble"),
    ("systemd-analyze", "systemd"),
    ("unshare", "util-linux"),
];

/// Each end-to-end test runs a server and several Denos, so more at once would only run out of memory.
const MAX_TEST_THREADS: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Leave out the microVM tests
    #[arg(long)]
    no_lab: bool,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if let Err(error) = packages::ensure(PACKAGES) {
        eprintln!("warning: tests that need a missing program will be skipped or fail: {error:#}");
    }
    eprintln!("Finding Deno {}", tindra_images::DENO_VERSION);
    let deno = tindra_images::deno(None)?;

    // One failure does not hide the others.
    let mut failures = Vec::new();
    let mut licences = licences::check();
    for check in licences.iter_mut().chain(&mut checks(&deno)) {
        failures.extend(shell::run(check).err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "the lab was not run, because:\n  {}", failures.join("\n  "));

    if let Err(why) = licences {
        eprintln!("\nTHE LICENCE CHECK WAS SKIPPED: {why:#}");
    }
    match chaos::unavailable() {
        Some(why) => eprintln!("\nCHAOS WAS SKIPPED: {why}"),
        None => shell::run(&mut short_chaos()?)?,
    }
    match flags.no_lab.then(|| "--no-lab was given".to_owned()).or_else(lab::unavailable) {
        Some(why) => eprintln!("\nThe other checks passed, but THE LAB WAS SKIPPED: {why}"),
        None => {
            lab::run(&lab::Flags::default()).context("the lab failed")?;
            eprintln!("\nAll checks that ran passed, the lab included.");
        }
    }
    Ok(())
}

/// On the program that the tests build.
fn short_chaos() -> Result<Command> {
    let mut command = Command::new(shell::own_program()?);
    command.args("chaos --seed 1 --seconds 30 --nodes 2 --tindra".split(' '));
    command.arg(shell::target_dir("debug")?.join("tindra"));
    Ok(command)
}

fn checks(deno: &Path) -> Vec<Command> {
    let cargo = |arguments: &str| {
        let mut command = cargo();
        command.args(arguments.split(' '));
        command
    };
    let deno = |dir: &str, arguments: &str| {
        let mut command = Command::new(deno);
        command.current_dir(root().join(dir)).env("DENO_NO_UPDATE_CHECK", "1");
        // The examples' types come by their import map, so that checking them installs nothing.
        command.env("DENO_NO_PACKAGE_JSON", "1");
        command.args(arguments.split(' '));
        command
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).clamp(2, MAX_TEST_THREADS);
    vec![
        cargo("fmt --all --check"),
        deno(".", "fmt --check"),
        deno(".", "lint"),
        deno(".", "check images/platform xtask cli/src/client/starter/hello.ts"),
        deno("lib/site/bundler", "fmt --check"),
        deno("lib/site/bundler", "lint"),
        deno("lib/site/bundler", "check ."),
        deno("control-plane/console", "fmt --check"),
        deno("control-plane/console", "lint"),
        deno("control-plane/console", "check ."),
        deno("examples", "fmt --check"),
        deno("examples", "lint"),
        deno("examples", "check ."),
        cargo("clippy --locked --workspace --all-targets -F tindra-fuzz/libfuzzer -- -D warnings"),
        deno(".", "test --allow-all"),
        cargo(&format!("test --locked --workspace --no-fail-fast -- --test-threads {threads}")),
    ]
}
