//! `cargo xtask test`: every check that a change must pass.

#[path = "../../tests/skip.rs"]
mod skip;

use std::{path::Path, process::Command, thread};

use anyhow::{Context, Result, ensure};

use self::skip::skip;
use crate::{
    chaos, lab, licences, node, packages,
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
    ("promtool", "prometheus"),
    ("systemd-analyze", "systemd"),
    ("unshare", "util-linux"),
];

/// The end-to-end tests of the quick tier. Between them they cross every service and the platform code.
const QUICK_E2E: &str = "conformance:: quick_start:: manual:: help:: rules::";
/// What the quick tier leaves out of the unit tests: those that start other servers.
const QUICK_SKIPS: &str = "--skip postgresql_and_s3";

/// Each end-to-end test runs a server and several Denos, so more at once would only run out of memory.
const MAX_TEST_THREADS: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Leave out the microVM tests
    #[arg(long)]
    no_lab: bool,
    /// Run only the lints, the unit tests and a few end-to-end tests
    #[arg(long)]
    quick: bool,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if let Err(error) = packages::ensure(if flags.quick { &[] } else { PACKAGES }) {
        eprintln!("warning: tests that need a missing program will be skipped or fail: {error:#}");
    }
    eprintln!("Finding Deno {}", tindra_images::DENO_VERSION);
    let deno = tindra_images::deno(None)?;
    let node = node::ensure()?;

    // One failure does not hide the others.
    let mut failures = Vec::new();
    let mut licences = licences::check();
    for check in licences.iter_mut().chain(&mut checks(&deno, &node, flags.quick)) {
        failures.extend(shell::run(check).err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), "these failed:\n  {}", failures.join("\n  "));

    if let Err(why) = licences {
        skip(&format!("the licence check: {why:#}"));
    }
    if flags.quick {
        eprintln!("\nThe quick tier passed. `cargo xtask test` runs the rest.");
        return Ok(());
    }
    match chaos::unavailable() {
        Some(why) => skip(&format!("chaos: {why}")),
        None => shell::run(&mut short_chaos()?)?,
    }
    match flags.no_lab.then(|| "the lab: --no-lab was given".to_owned()).or_else(lab::unavailable) {
        Some(why) => {
            skip(&why);
            eprintln!("\nThe other checks passed, but THE LAB DID NOT RUN.");
        }
        None => {
            lab::short_run().context("the lab failed")?;
            eprintln!("\nAll checks that ran passed, a short run of the lab included.");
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

fn checks(deno: &Path, node: &Path, quick: bool) -> Vec<Command> {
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
    let mut checks = vec![
        cargo("fmt --all --check"),
        deno(".", "fmt --check"),
        deno(".", "lint"),
        deno(".", "check images/platform xtask cli/src/client/starter/hello.ts"),
        deno("images/platform/node", "check main.ts"),
        deno("images/transformer", "fmt --check"),
        deno("images/transformer", "lint"),
        deno("images/transformer", "check main.ts"),
        deno("lib/site/plugins", "fmt --check"),
        deno("lib/site/plugins", "lint"),
        deno("lib/site/plugins", "check run.mts"),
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
    ];
    let test = |what: &str, filters: &str| {
        cargo(format!("test --locked --workspace --no-fail-fast{what} -- --test-threads {threads} {filters}").trim())
    };
    if quick {
        checks.extend([
            test(" --lib --bins --test tidy", QUICK_SKIPS),
            test(" --test e2e", QUICK_E2E),
        ]);
    } else {
        let mut on_node = deno(".", "test --allow-all");
        on_node.env("TINDRA_TEST_NODE", node);
        checks.extend([deno(".", "test --allow-all"), on_node, test("", "")]);
    }
    checks
}
