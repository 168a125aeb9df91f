//! Keeps native addons from the network and from writing while functions load at deploy.
//!
//! Deno's permissions do not reach native code, so the kernel has to refuse instead.

use std::{collections::BTreeMap, process::Command};

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::{Error, Result};

/// Calls that act only on the process itself, or on descriptors that it already has.
#[rustfmt::skip]
const HARMLESS: &[c_long] = &[
    SYS_brk, SYS_capget, SYS_chdir, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_clone,
    SYS_clone3, SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_eventfd2, SYS_execve, SYS_exit, SYS_exit_group, SYS_faccessat, SYS_faccessat2,
    SYS_fcntl, SYS_fstat, SYS_fstatfs, SYS_futex, SYS_getcpu, SYS_getcwd, SYS_getdents64, SYS_getegid,
    SYS_geteuid, SYS_getgid, SYS_getpid, SYS_getppid, SYS_getpriority, SYS_getrandom, SYS_getrusage,
    SYS_getgroups, SYS_getpgid, SYS_getresgid, SYS_getresuid,
    SYS_gettid, SYS_gettimeofday, SYS_getuid, SYS_lseek, SYS_madvise, SYS_membarrier, SYS_mmap,
    SYS_mprotect, SYS_mremap, SYS_munmap, SYS_nanosleep, SYS_newfstatat, SYS_pipe2, SYS_pkey_alloc,
    SYS_pkey_free, SYS_pkey_mprotect, SYS_ppoll, SYS_prctl, SYS_pread64, SYS_prlimit64, SYS_read,
    SYS_readlinkat, SYS_readv, SYS_recvfrom, SYS_restart_syscall, SYS_rseq, SYS_rt_sigaction,
    SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_yield, SYS_set_robust_list, SYS_set_tid_address, SYS_sigaltstack,
    SYS_socketpair, SYS_statfs, SYS_statx, SYS_sysinfo, SYS_timerfd_create, SYS_timerfd_settime,
    SYS_uname, SYS_wait4, SYS_write, SYS_writev,
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const HARMLESS_HERE: &[c_long] = &[
    SYS_access, SYS_arch_prctl, SYS_dup2, SYS_epoll_wait, SYS_getpgrp, SYS_lstat, SYS_poll, SYS_readlink,
    SYS_stat,
];
#[cfg(not(target_arch = "x86_64"))]
const HARMLESS_HERE: &[c_long] = &[];

/// Has every other system call refused to `command`'s process, and to any that it starts.
pub(super) fn apply(command: &mut Command) -> Result<()> {
    let filter =
        filter().map_err(|error| Error::new(format!("cannot confine native addons: {error}")))?;
    tindra_sys::confine_child(command, vec![filter]);
    Ok(())
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let when = |argument, test, value| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            test,
            value,
        )?])
    };
    let mut rules: BTreeMap<_, _> =
        HARMLESS.iter().chain(HARMLESS_HERE).map(|&call| (call, Vec::new())).collect();
    let writing = u64::from((O_ACCMODE | O_CREAT | O_TRUNC).cast_unsigned());
    rules.insert(SYS_openat, vec![when(2, SeccompCmpOp::MaskedEq(writing), 0)?]);
    let requests =
        [FIONBIO, FIONREAD, FIOCLEX, TCGETS].map(|request| when(1, SeccompCmpOp::Eq, request));
    rules.insert(SYS_ioctl, requests.into_iter().collect::<Result<_, _>>()?);
    // With no address, as `send` calls it: signal handlers wake their event loop this way.
    rules.insert(SYS_sendto, vec![when(5, SeccompCmpOp::Eq, 0)?]);
    let refuse = SeccompAction::Errno(EPERM.cast_unsigned());
    SeccompFilter::new(rules, refuse, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?
        .try_into()
}

#[cfg(test)]
mod tests {
    use std::{fs, net::TcpListener};

    use super::*;

    fn succeeds(script: &str, confined: bool) -> bool {
        let mut command = Command::new("bash");
        if confined {
            apply(&mut command).unwrap();
        }
        command.args(["-c", script]).output().unwrap().status.success()
    }

    #[test]
    fn native_code_can_read_but_neither_write_nor_connect() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("file").display().to_string();
        fs::write(&file, "text\n").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();

        assert!(succeeds(&format!("read line < {file}"), true));
        for script in [
            format!("echo more >> {file}"),
            format!("exec mkdir {file}.d"),
            format!("exec rm {file}"),
            format!("exec 3< /dev/tcp/127.0.0.1/{port}"),
        ] {
            assert!(!succeeds(&script, true), "{script}");
            assert!(succeeds(&script, false), "{script}");
        }
    }
}
