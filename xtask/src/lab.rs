//! `cargo xtask lab`: the end-to-end tests against real Firecracker, inside QEMU where the host has no
//! hardware virtualisation.

mod console;
mod qemu;

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, geteuid},
};

use crate::{bench, packages, shell};

/// The tests that run unless others are named: those that need a microVM, and those whose outcome depends on
/// the isolation. Each takes a minute or so under emulation, so the rest wait for `--all`.
const USUAL_TESTS: &[&str] =
    &["microvm", "clones::", "conformance::", "isolation::", "egress::", "limits::"];

/// Running these tests installs the sites, and the image service, that some of those need.
const INSTALLS: [&str; 2] = [
    "frameworks::astro_is_deployed_with_its_stock_adapter",
    "next::next_renders_guards_and_revalidates_across_two_edges",
];

const MAX_JOBS: usize = 4;

/// How much longer everything may take under emulation.
const SLOWDOWN: u32 = 10;
const DEV_FLAGS: &str = "--isolation firecracker \
     --start-timeout 300s --response-timeout 300s --queue-timeout 300s --drain-timeout 300s \
     --invoke-timeout 900s --prepare-timeout 900s --config-seconds 300";

#[derive(clap::Args, Default)]
pub(crate) struct Flags {
    /// Run only the tests whose name holds one of these
    filters: Vec<String>,
    /// Run every end-to-end test
    #[arg(long, conflicts_with = "filters")]
    all: bool,
    /// Measure restores with the release build, and run no test
    #[arg(long, conflicts_with_all = ["filters", "all"])]
    bench: bool,
    /// Build nothing, and use this test program, or this `tindra` with --bench
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Everything is built, and this machine has KVM: run this test program, or this `tindra` with --bench
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
}

/// Why the lab cannot run here.
pub(crate) fn unavailable() -> Option<String> {
    if !geteuid().is_root() {
        return Some("the lab needs root, for Firecracker's jailer".into());
    }
    tindra_images::firecracker(None)
        .err()
        .map(|error| format!("the lab needs Firecracker: {:#}", anyhow::Error::new(error)))
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    if let Some(program) = &flags.built {
        return if flags.bench {
            bench::restore::run(program, DEV_FLAGS)
        } else {
            test(program, flags)
        };
    }
    if let Some(why) = unavailable() {
        anyhow::bail!(why);
    }
    tindra_images::deno(None)?;
    crate::node::ensure()?;
    if tindra_images::kernel(None).is_err() {
        packages::ensure(&tindra_images::KERNEL_PACKAGES)?;
        eprintln!("Building the guest kernel, once. It takes several minutes.");
        tindra_images::build_kernel(None)?;
    }
    let program = match &flags.program {
        Some(program) => std::path::absolute(program)?,
        None if flags.bench => build_release()?,
        None => build_tests()?,
    };
    let shares =
        if flags.bench { vec![vec!["--bench".into()]] } else { share_out(&program, flags)? };

    // The machines have no network.
    if flags.bench {
        bench::astro::site()?;
    } else {
        let mut install = Command::new(&program);
        shell::run(install.current_dir(shell::root().join("cli")).arg("--exact").args(INSTALLS))?;
    }

    let direct = has_virtualisation();
    if direct {
        eprintln!("Running Firecracker on this host's own KVM.");
    } else {
        // The machines have no network, so whatever a first build downloads must be cached by then.
        let tindra = if flags.bench { program.clone() } else { tindra(false)? };
        serve_once(&tindra, tempfile::tempdir()?.path(), "--isolation process")?;
        qemu::install()?;
        eprintln!(
            "This CPU has no hardware virtualisation, so Firecracker runs inside QEMU, slowly."
        );
    }
    let run_share = |arguments: &Vec<String>| {
        let mut job = Command::new(shell::own_program()?);
        job.args(["lab", "--built"]).arg(&program).args(arguments);
        if direct { shell::run(&mut job) } else { qemu::run_inside(&job) }
    };
    let results: Vec<_> = thread::scope(|scope| {
        let jobs: Vec<_> = shares.iter().map(|share| scope.spawn(|| run_share(share))).collect();
        jobs.into_iter().map(|job| job.join().expect("a job does not panic")).collect()
    });
    results.into_iter().collect()
}

/// The names of the tests to run, dealt out to one job for each core.
fn share_out(program: &Path, flags: &Flags) -> Result<Vec<Vec<String>>> {
    let mut list = Command::new(program);
    list.args(["--list", "--include-ignored"]).args(&flags.filters);
    if flags.filters.is_empty() && !flags.all {
        list.args(USUAL_TESTS);
    }
    let listed = shell::output(&mut list)?;
    let names: Vec<_> = listed.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    ensure!(!names.is_empty(), "no test has such a name");
    let jobs = thread::available_parallelism()?.get().min(MAX_JOBS).min(names.len());
    let share = |job| names.iter().skip(job).step_by(jobs).map(|&name| name.into()).collect();
    Ok((0..jobs).map(share).collect())
}

fn has_virtualisation() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && Path::new("/dev/kvm").exists()
}

fn tindra(release: bool) -> Result<PathBuf> {
    Ok(shell::target_dir(if release { "release" } else { "debug" })?.join("tindra"))
}

fn build_release() -> Result<PathBuf> {
    shell::run(shell::cargo().args(["build", "--release", "--package", "tindra"]))?;
    tindra(true)
}

/// With the packages that `cargo xtask test` names, so that nothing is compiled twice.
fn build_tests() -> Result<PathBuf> {
    let mut build = shell::cargo();
    build.args([
        "test",
        "--workspace",
        "--test",
        "e2e",
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = shell::output(build.stderr(Stdio::inherit()))?;
    let mut messages = messages.lines().flat_map(serde_json::from_str::<serde_json::Value>);
    let built = messages
        .find(|message| message["target"]["name"] == "e2e")
        .context("no tests were built")?;
    Ok(built["executable"].as_str().context("the tests have no program")?.into())
}

fn test(program: &Path, flags: &Flags) -> Result<()> {
    // Each test starts from this data folder, and so does not boot a generic snapshot of its own.
    let seed = tempfile::tempdir()?;
    eprintln!("Booting the first microVM");
    serve_once(&tindra(false)?, seed.path(), DEV_FLAGS)?;
    for private in ["run", "agent/run", "agent/scratch"] {
        fs::remove_dir_all(seed.path().join(private))?;
    }

    let mut tests = Command::new(program);
    tests.current_dir(shell::root().join("cli"));
    tests.args(["--include-ignored", "--test-threads", "1", "--exact"]).args(&flags.filters);
    tests.env("TINDRA_TEST_ISOLATION", "firecracker").env("TINDRA_TEST_ARGS", DEV_FLAGS);
    tests
        .env("TINDRA_TEST_SLOWDOWN", SLOWDOWN.to_string())
        .env("TINDRA_TEST_SEED_DIR", seed.path());
    shell::run(&mut tests)
}

/// Runs `tindra dev` on the example site until it is ready.
fn serve_once(tindra: &Path, data_dir: &Path, flags: &str) -> Result<()> {
    let (output, input) = std::io::pipe()?;
    let mut dev = Command::new(tindra)
        .arg("dev")
        .arg(shell::root().join("examples/hello"))
        .args(["--listen", "127.0.0.1:0", "--data-dir"])
        .arg(data_dir)
        .args(flags.split_whitespace())
        .stdout(input.try_clone()?)
        .stderr(input)
        .spawn()?;
    let mut log = String::new();
    for line in BufReader::new(output).lines() {
        let line = line?;
        if line.contains("Ready in") {
            kill(Pid::from_raw(dev.id().cast_signed()), Signal::SIGTERM)?;
        }
        log += &(line + "\n");
    }
    ensure!(dev.wait()?.success(), "the example site was not served:\n{log}");
    Ok(())
}
