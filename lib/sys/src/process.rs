//! Starting a child in namespaces, and tying its life to its parent's.

use std::{
    fs,
    io::{self, PipeReader, PipeWriter},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::{Command, Stdio},
};

use nix::{errno::Errno, sched::CloneFlags, unistd::Pid};
use seccompiler::BpfProgram;

const F_SETSIG: libc::c_int = 10;

/// Forks, with the child in new `namespaces`. The parent gets the child's ID and the child gets `None`.
///
/// Fails if the process has more than one thread.
pub fn fork_into_namespaces(namespaces: CloneFlags) -> io::Result<Option<Pid>> {
    let allowed = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    if !allowed.contains(namespaces) || fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let flags = libc::c_long::from(namespaces.bits() | libc::SIGCHLD);
    // SAFETY: with no stack and no sharing flags this is `fork`. There is one thread, so the child inherits
    // no lock that is held.
    let pid = Errno::result(unsafe {
        libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize)
    })?;
    let pid = libc::pid_t::try_from(pid).map_err(io::Error::other)?;
    Ok((pid != 0).then(|| Pid::from_raw(pid)))
}

/// Puts `command`'s process under seccomp `filters`, and bars it from gaining privileges.
pub fn confine_child(command: &mut Command, filters: Vec<BpfProgram>) {
    let confine = move || {
        let applied = filters.iter().try_for_each(|filter| seccompiler::apply_filter(filter));
        applied.map_err(|_| io::Error::last_os_error())
    };
    // SAFETY: the closure makes only `prctl` and `seccomp` calls, and does not allocate.
    unsafe { command.pre_exec(confine) };
}

/// Has the kernel kill a child when this value is dropped, or when this process dies in any way.
///
/// The child's standard input is a pipe that signals it once the last writer has gone. Unlike a parent-death
/// signal, that survives a change of user and does not depend on which thread spawned the child.
#[derive(Debug)]
pub struct Lifeline {
    // Dropped first, while the reader is still there to be signalled for.
    _writer: PipeWriter,
    reader: PipeReader,
}

impl Lifeline {
    /// The lifeline, and the standard input to give the child.
    pub fn new() -> io::Result<(Self, Stdio)> {
        let (reader, writer) = io::pipe()?;
        let stdin = reader.try_clone()?.into();
        Ok((Self { _writer: writer, reader }, stdin))
    }

    pub fn attach(&self, child: u32) -> io::Result<()> {
        let child = libc::pid_t::try_from(child).map_err(io::Error::other)?;
        for (command, argument) in
            [(libc::F_SETOWN, child), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
        {
            // SAFETY: each of these commands takes one integer, and the descriptor is open.
            Errno::result(unsafe { libc::fcntl(self.reader.as_raw_fd(), command, argument) })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn dropping_the_lifeline_kills_the_child() {
        let (lifeline, stdin) = Lifeline::new().unwrap();
        let mut child = Command::new("sleep").arg("60").stdin(stdin).spawn().unwrap();
        lifeline.attach(child.id()).unwrap();
        drop(lifeline);
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}
