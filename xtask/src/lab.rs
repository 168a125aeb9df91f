//! `cargo xtask lab`: the end-to-end tests against real Firecracker, inside QEMU where the host has no
//! hardware virtualisation.

mod console;
mod host;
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

use self::host::Host;
use crate::{
    bench::{
        report::{self, REGION_END, REGION_START},
        restore,
    },
    packages, shell,
};

/// The tests that run unless others are named: those that need a microVM, and those whose outcome depends on
/// the isolation. Each takes a minute or so under emulation, so the rest wait for `--all`.
const USUAL_TESTS: &[&str] =
    &["microvm", "clones::", "conformance::", "isolation::", "egress::", "limits::"];

/// The few that `cargo xtask test` has time for, on each kind of host.
const SHORT_RUN: [(Host, &[&str]); 2] = [
    (
        Host::Tuned,
        &[
            "microvm::a_vm_is_jailed",
            "microvm::a_sleeping_service",
            "conformance::every_case_passes_on_node",
        ],
    ),
    (Host::Small, &["microvm::a_service_boots", "microvm::a_host_whose_guests", "clones::twenty"]),
];

/// Running the second test of a pair outside the lab installs the site that the first needs in it.
const INSTALLS: [(&str, &str); 2] = [
    ("frameworks::", "frameworks::astro_is_deployed_with_its_stock_adapter"),
    ("next::", "next::next_renders_guards_and_revalidates_across_two_edges"),
];

const MAX_JOBS: usize = 4;

/// How much longer everything may take under emulation.
const SLOWDOWN: u32 = 10;
const SERVER_FLAGS: &str = "--isolation firecracker \
     --start-timeout 300s --response-timeout 300s --queue-timeout 300s --drain-timeout 300s \
     --invoke-timeout 900s --prepare-timeout 900s";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Run only the tests whose name holds one of these
    filters: Vec<String>,
    /// Run every end-to-end test
    #[arg(long, conflicts_with = "filters")]
    all: bool,
    /// What QEMU's machine is like; each one given gets every test
    #[arg(long, value_delimiter = ',', default_value = "tuned")]
    host: Vec<Host>,
    /// Measure restores with the release build, write the figures into docs/performance.md, and run no test
    #[arg(long, conflicts_with_all = ["filters", "all"])]
    bench: bool,
    /// With --bench, only look for stalls among this many wakes
    #[arg(long, value_name = "N", requires = "bench")]
    wakes: Option<usize>,
    /// Build nothing, and use this test program, or this `tindra` with --bench
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
    /// Everything is built, and this machine has KVM: run this test program, or this `tindra` with --bench
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
    /// With --built and --bench, the folder that has the sites
    #[arg(long, hide = true)]
    prepared: Option<PathBuf>,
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

/// A host, and the arguments of the copy of this task that runs on it.
type Job = (Host, Vec<String>);

pub(crate) fn run(flags: &Flags) -> Result<()> {
    match (&flags.built, &flags.prepared) {
        (Some(tindra), Some(sites)) => {
            return restore::run(tindra, sites, SERVER_FLAGS, flags.wakes);
        }
        (Some(program), None) => return test(program, flags),
        _ => equip()?,
    }
    let program = match &flags.program {
        Some(program) => std::path::absolute(program)?,
        None if flags.bench => build_release()?,
        None => build_tests()?,
    };
    if flags.bench {
        let sites = restore::prepare(&program)?;
        let mut words = vec!["--bench".into(), format!("--prepared={}", sites.path().display())];
        words.extend(flags.wakes.map(|wakes| format!("--wakes={wakes}")));
        return run_jobs(&program, flags.host.iter().map(|&host| (host, words.clone())).collect());
    }
    let usual = USUAL_TESTS.iter().filter(|_| flags.filters.is_empty() && !flags.all).copied();
    let names = list(&program, flags.filters.iter().map(String::as_str).chain(usual))?;
    // One job for each core.
    let cores = thread::available_parallelism()?.get().min(MAX_JOBS);
    let shares = (cores / flags.host.len()).clamp(1, names.len());
    let share = |first| names.iter().skip(first).step_by(shares).cloned().collect();
    let jobs = flags.host.iter().flat_map(|&host| (0..shares).map(move |first| (host, first)));
    run_tests(&program, jobs.map(|(host, first)| (host, share(first))).collect())
}

pub(crate) fn short_run() -> Result<()> {
    equip()?;
    let program = build_tests()?;
    let job =
        |(host, filters): (Host, &[&str])| Ok((host, list(&program, filters.iter().copied())?));
    run_tests(&program, SHORT_RUN.into_iter().map(job).collect::<Result<_>>()?)
}

fn equip() -> Result<()> {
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
    Ok(())
}

/// QEMU's machines have no network, so whatever the tests download is cached first.
fn run_tests(program: &Path, jobs: Vec<Job>) -> Result<()> {
    for (needs, installs) in INSTALLS {
        if jobs.iter().flat_map(|(_, names)| names).any(|name| name.starts_with(needs)) {
            let mut install = Command::new(program);
            shell::run(install.current_dir(shell::root().join("cli")).args(["--exact", installs]))?;
        }
    }
    serve_once(&tindra(false)?, tempfile::tempdir()?.path(), "--isolation process")?;
    run_jobs(program, jobs)
}

fn run_jobs(program: &Path, jobs: Vec<Job>) -> Result<()> {
    let direct = has_virtualisation();
    if direct {
        eprintln!("Running Firecracker on this host's own KVM.");
    } else {
        jobs.iter().try_for_each(|(host, _)| qemu::install(*host))?;
        eprintln!(
            "This CPU has no hardware virtualisation, so Firecracker runs inside QEMU, slowly."
        );
    }
    let run_job = |(host, arguments): &Job| {
        let (mut job, mut printed) = (Command::new(shell::own_program()?), String::new());
        job.args(["lab", "--built"]).arg(program).args(arguments);
        if direct {
            return shell::run(&mut job).map(|()| printed);
        }
        qemu::run_inside(*host, &job, |line| {
            println!("{}: {line}", host.name());
            printed.extend([line, "\n"]);
        })?;
        Ok(printed)
    };
    let results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = jobs.iter().map(|job| scope.spawn(|| run_job(job))).collect();
        threads.into_iter().map(|job| job.join().expect("a job does not panic")).collect()
    });
    for ((host, _), printed) in jobs.iter().zip(&results) {
        let figures = printed.iter().find_map(|it| it.split_once(REGION_START)?.1.split_once('\n'));
        if let Some((figures, _)) = figures.and_then(|(_, rest)| rest.split_once(REGION_END)) {
            report::rewrite_region(
                &shell::root().join("docs"),
                &format!("lab-{}", host.name()),
                figures,
            )?;
        }
    }
    results.into_iter().try_for_each(|result| result.map(drop))
}

/// The names of the tests that hold one of `filters`, or of all if there is none.
fn list<'a>(program: &Path, filters: impl Iterator<Item = &'a str>) -> Result<Vec<String>> {
    let listed =
        shell::output(Command::new(program).args(["--list", "--include-ignored"]).args(filters))?;
    let names = listed.lines().filter_map(|line| line.strip_suffix(": test"));
    let names: Vec<_> = names.map(String::from).collect();
    ensure!(!names.is_empty(), "no test has such a name");
    Ok(names)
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
    let dev_flags = format!("{SERVER_FLAGS} --config-seconds 300");
    eprintln!("Booting the first microVM");
    serve_once(&tindra(false)?, seed.path(), &dev_flags)?;
    for private in ["run", "agent/run", "agent/scratch"] {
        fs::remove_dir_all(seed.path().join(private))?;
    }

    let mut tests = Command::new(program);
    tests.current_dir(shell::root().join("cli"));
    tests.args(["--include-ignored", "--test-threads", "1", "--exact"]).args(&flags.filters);
    tests.env("TINDRA_TEST_ISOLATION", "firecracker").env("TINDRA_TEST_ARGS", dev_flags);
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
