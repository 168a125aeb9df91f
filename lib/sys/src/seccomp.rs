//! Another process's seccomp filters.

use std::{io, ptr::null_mut};

use nix::{
    errno::Errno,
    sys::wait::{WaitPidFlag, waitpid},
    unistd::Pid,
};

const PTRACE_SECCOMP_GET_FILTER: libc::c_uint = 0x420c;

/// How many instructions the newest seccomp filter of another process's `thread` has. It stops that thread
/// for a moment. The caller must be root, and under no filter itself.
pub fn seccomp_filter_length(thread: Pid) -> io::Result<usize> {
    let ptrace = |request| {
        let none = null_mut::<libc::c_void>();
        // SAFETY: with a null address and null data, none of these requests touches this process's memory.
        Errno::result(unsafe { libc::ptrace(request, thread.as_raw(), none, none) })
    };
    ptrace(libc::PTRACE_SEIZE)?;
    let length = ptrace(libc::PTRACE_INTERRUPT)
        .and_then(|_| waitpid(thread, Some(WaitPidFlag::__WALL)))
        .and_then(|_| ptrace(PTRACE_SECCOMP_GET_FILTER));
    ptrace(libc::PTRACE_DETACH)?;
    usize::try_from(length?).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use seccompiler::sock_filter;

    use super::*;

    #[test]
    fn the_length_is_that_of_the_installed_filter() {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        if !nix::unistd::geteuid().is_root() || !status.contains("Seccomp:\t0") {
            return crate::skip::skip("reading a seccomp filter: it needs root, under no filter");
        }
        let allow = sock_filter { code: 6, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        let mut command = Command::new("sleep");
        crate::confine_child(command.arg("60"), vec![vec![allow; 33]]);
        let mut child = command.spawn().unwrap();
        let length = seccomp_filter_length(Pid::from_raw(child.id().cast_signed()));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(length.unwrap(), 33);
    }
}
