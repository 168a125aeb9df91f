//! Checks that Firecracker runs under its seccomp filters, which only a musl release build has.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;

use crate::host;

/// The jailer names a jail's parent folder after the program, and Firecracker's main thread has this name.
pub(super) const PROGRAM: &str = "firecracker";
const API_THREAD: &str = "fc_api";
/// Other builds install a filter that only checks the architecture, in under ten instructions. The real one
/// has at least one for each of some thirty system calls.
const MIN_INSTRUCTIONS: usize = 20;
const ADVICE: &str =
    "Install its official release, or accept the risk with --allow-firecracker-without-seccomp";

/// For a Firecracker that is waiting for its first call. Blocks.
pub(super) fn check_build(pid: u32) -> Result<()> {
    let api = threads(pid)?.into_iter().find(|thread| thread.name == API_THREAD);
    let api = api.context("Firecracker has no API thread")?;
    let length = if api.filtered { tindra_sys::seccomp_filter_length(api.id) } else { Ok(0) };
    let length =
        length.with_context(|| format!("cannot read Firecracker's seccomp filter. {ADVICE}"))?;
    ensure!(length >= MIN_INSTRUCTIONS, "this Firecracker has no seccomp filters. {ADVICE}");
    Ok(())
}

/// Checks every thread that a running guest can reach.
pub(super) fn check_running(pid: u32) -> Result<()> {
    for Thread { name, filtered, .. } in threads(pid)? {
        let matters = name == PROGRAM || name.starts_with("fc_");
        ensure!(
            filtered || !matters,
            "Firecracker's thread {name} has no seccomp filter. {ADVICE}"
        );
    }
    Ok(())
}

struct Thread {
    id: Pid,
    name: String,
    filtered: bool,
}

fn threads(pid: u32) -> Result<Vec<Thread>> {
    let thread = |entry: std::io::Result<fs::DirEntry>| {
        let status = fs::read_to_string(entry?.path().join("status"))?;
        let field = |name| host::field(&status, name).unwrap_or_default();
        let id = Pid::from_raw(field("Pid").parse()?);
        Ok(Thread { id, name: field("Name").into(), filtered: field("Seccomp") == "2" })
    };
    fs::read_dir(format!("/proc/{pid}/task"))?.map(thread).collect()
}
