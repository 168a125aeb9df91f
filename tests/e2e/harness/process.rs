//! The host's processes, from `/proc`.

use std::{fs, path::Path};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) parent: u32,
    /// The first 15 bytes of the program's name.
    pub(crate) name: String,
    /// Tells this process from a later one with the same ID.
    started: u64,
}

impl Process {
    /// Nothing for a process that has ended, even if it is yet to be reaped.
    pub(crate) fn find(pid: u32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        let (parent, started) = (fields[1].parse().ok()?, fields[19].parse().ok()?);
        (fields[0] != "Z").then(|| Self { pid, parent, name: name.into(), started })
    }

    pub(crate) fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|entry| Self::find(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// Those of `all` that descend from `ancestor`, parents first.
    pub(crate) fn below(ancestor: u32, all: &[Self]) -> Vec<Self> {
        let children = all.iter().filter(|process| process.parent == ancestor);
        children
            .flat_map(|child| [vec![child.clone()], Self::below(child.pid, all)])
            .flatten()
            .collect()
    }

    pub(crate) fn is_alive(&self) -> bool {
        Self::find(self.pid).is_some_and(|now| now.started == self.started)
    }

    /// A file under `/proc/PID`, or nothing if the process has gone.
    pub(crate) fn read(&self, file: &str) -> String {
        let bytes = fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// A number from `/proc/PID/status`, such as `VmHWM` (peak memory, in KiB) or `Seccomp`.
    pub(crate) fn status(&self, field: &str) -> u64 {
        let status = self.read("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid.cast_signed()), signal).unwrap();
    }

    /// Whether its arguments, working folder or mounts name `dir`, whose own name must be unique.
    pub(super) fn uses(&self, dir: &Path) -> bool {
        let name = dir.file_name().unwrap().to_str().unwrap();
        let cwd = fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default();
        cwd.starts_with(dir)
            || ["cmdline", "mountinfo"].iter().any(|file| self.read(file).contains(name))
    }
}
