//! Ends the processes that this one started.

use std::fs;

use nix::{
    sys::{
        prctl::set_child_subreaper,
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid},
    },
    unistd::{Pid, getpid},
};

/// Kills every descendant that still runs, such as the bundler of an interrupted build.
pub(crate) fn end_all() {
    // The children of those that are killed become ours, and are found in the next round.
    _ = set_child_subreaper(true);
    loop {
        let mut killed = running();
        killed.retain(|&child| kill(child, Signal::SIGKILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            // Whoever started the child still reaps it.
            _ = waitid(Id::Pid(child), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        }
    }
}

fn running() -> Vec<Pid> {
    let us = getpid().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        (fields.next()? != "Z" && fields.next()? == us).then(|| Pid::from_raw(pid))
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
