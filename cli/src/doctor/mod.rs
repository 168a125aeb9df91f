//! `tindra doctor`: whether this host can run functions, found out by running one.

mod bench;
mod check;
mod flags;
mod hardware;
mod host;
mod instances;
mod trial;

use anyhow::{Context, Result, bail};
use serde::Serialize;

pub(crate) use self::flags::Flags;
use self::{
    bench::Figures,
    check::{Check, Status},
    hardware::Hardware,
    trial::{Isolation, Trials},
};
use crate::{output, server_flags::Choice};

#[derive(Serialize)]
struct Report {
    /// Whether no check failed.
    ok: bool,
    version: &'static str,
    /// The stronger of those in which a function ran.
    isolation: Option<Isolation>,
    hardware: Hardware,
    checks: Vec<Check>,
    bench: Option<Figures>,
}

pub(crate) fn run(flags: Flags) -> Result<()> {
    let json = flags.json;
    tindra_daemon::run(async |mut stop| {
        // An interrupted trial fails, and must not be printed as a finding.
        let report = stop.or(tindra_daemon::blocking(move || Ok(examine(&flags)))).await;
        print(&report.context("interrupted")??, json)
    })
}

/// Fails if a check did.
fn print(report: &Report, json: bool) -> Result<()> {
    let printed = if json { output::json(report) } else { output::text(report.text()) };
    let failed = report.checks.iter().filter(|check| check.status == Status::Failed);
    let failed: Vec<_> = failed.map(|check| check.name).collect();
    if !failed.is_empty() {
        bail!("this host is not ready: fix {}, and run this again", failed.join(", "));
    }
    printed
}

fn examine(flags: &Flags) -> Report {
    let hardware = Hardware::read();
    let (data, data_check) = host::data_folder(flags.data_dir.as_deref());
    let mut checks = vec![data_check];
    checks.extend(data.as_ref().map(|data| host::socket_path(data.path())));
    checks.extend([host::open_files(), host::cgroups()]);
    let (trials, tool_checks) = instances::tools(flags, data);
    checks.extend(tool_checks);

    let (asked, trials) = (flags.isolation.isolation, trials.as_ref());
    let mut groups = Vec::new();
    if asked != Choice::Firecracker {
        groups.push((Isolation::Process, instances::sandbox(trials)));
    }
    if asked != Choice::Process {
        groups.push((Isolation::Firecracker, instances::microvm(&flags.isolation, trials)));
    }
    let isolation = settle(&mut groups);
    checks.extend(groups.into_iter().flat_map(|(_, group)| group));
    if isolation == Some(Isolation::Firecracker) {
        checks.push(host::shared_hardware());
    }

    let runnable = trials.zip(isolation).filter(|_| flags.bench);
    let bench =
        runnable.and_then(|(trials, isolation)| measure(trials, isolation, flags, &mut checks));
    let ok = checks.iter().all(|check| check.status != Status::Failed);
    Report { ok, version: env!("CARGO_PKG_VERSION"), isolation, hardware, checks, bench }
}

/// The last isolation whose checks all passed. With one that works, another's failures are only warnings.
fn settle(groups: &mut [(Isolation, Vec<Check>)]) -> Option<Isolation> {
    let (isolation, _) = *groups.iter().rfind(|(_, checks)| instances::passed(checks))?;
    for check in groups.iter_mut().flat_map(|(_, checks)| checks) {
        if check.status == Status::Failed {
            check.status = Status::Warning;
        }
    }
    Some(isolation)
}

fn measure(
    trials: &Trials,
    isolation: Isolation,
    flags: &Flags,
    checks: &mut Vec<Check>,
) -> Option<Figures> {
    let fix = "stop other work on this host, or raise --start-timeout";
    let failed = |error| checks.push(Check::failed("bench", format!("{error:#}"), fix));
    bench::run(trials, isolation, flags.wakes).map_err(failed).ok()
}

impl Report {
    fn text(&self) -> String {
        let build = if cfg!(debug_assertions) { ", a debug build" } else { "" };
        let mut text = format!("Tindra {}{build}\n{}\n\n", self.version, self.hardware);
        text += &check::list(&self.checks);
        text += match self.isolation {
            Some(Isolation::Firecracker) => "\nFunctions run here in Firecracker microVMs.\n",
            Some(Isolation::Process) => {
                "\nFunctions run here under process isolation, which is for code that you trust.\n"
            }
            None => "",
        };
        text + &self.bench.as_ref().map(|figures| format!("\n{figures}")).unwrap_or_default()
    }
}
