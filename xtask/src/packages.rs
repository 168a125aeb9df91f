//! Debian packages that a task needs.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use crate::shell;

/// Takes pairs of a program's name or a file's path, and the package that has it. Installs those that are
/// missing if that needs no password, and otherwise fails with the command to run.
pub(crate) fn ensure(needs: &[(&str, &str)]) -> Result<()> {
    let packages = missing(needs);
    if packages.is_empty() {
        return Ok(());
    }
    let install = [&["install", "--yes", "--no-install-recommends"], &packages[..]].concat();
    // One source that is down need not matter.
    _ = update_lists();
    apt(&install)
        .with_context(|| format!("the Debian packages {} are needed", packages.join(" ")))?;
    let still = missing(needs);
    ensure!(still.is_empty(), "installing {} did not give what is needed", still.join(" "));
    Ok(())
}

/// A fresh machine's lists of packages may be absent or old.
pub(crate) fn update_lists() -> Result<()> {
    apt(&["update"])
}

fn apt(arguments: &[&str]) -> Result<()> {
    ensure!(shell::find("apt-get").is_some(), "this host has no apt-get");
    let mut command = Command::new("env");
    if !geteuid().is_root() {
        let allowed = shell::output(Command::new("sudo").args(["-n", "true"])).is_ok();
        ensure!(allowed, "run `sudo apt-get {}`", arguments.join(" "));
        command.args(["sudo", "-n", "env"]);
    }
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-oDPkg::Lock::Timeout=300"]);
    shell::run(command.args(arguments))
}

fn missing<'a>(needs: &[(&str, &'a str)]) -> Vec<&'a str> {
    let present = |need: &str| {
        if need.starts_with('/') { Path::new(need).exists() } else { shell::find(need).is_some() }
    };
    needs.iter().filter(|(need, _)| !present(need)).map(|&(_, package)| package).collect()
}
