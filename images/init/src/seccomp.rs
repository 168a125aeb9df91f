//! The system calls that tenant code may make under process isolation, where the kernel is the host's.
//!
//! Any other call fails with `ENOSYS`, which libraries take as a reason to fall back: glibc from `clone3` to
//! `clone`, libuv from io_uring to epoll.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Descriptors
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_close, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3, SYS_fcntl, SYS_ioctl, SYS_lseek, SYS_pipe,
    SYS_pipe2, SYS_sendfile, SYS_copy_file_range,
    // Files
    SYS_open, SYS_openat, SYS_creat, SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx,
    SYS_statfs, SYS_fstatfs, SYS_access, SYS_faccessat, SYS_faccessat2, SYS_getdents64, SYS_getcwd,
    SYS_chdir, SYS_fchdir, SYS_readlink, SYS_readlinkat, SYS_mkdir, SYS_mkdirat, SYS_rmdir, SYS_unlink,
    SYS_unlinkat, SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_symlink,
    SYS_symlinkat, SYS_chmod, SYS_fchmod, SYS_fchmodat, SYS_chown, SYS_fchown, SYS_lchown, SYS_fchownat,
    SYS_utimensat, SYS_umask, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_fadvise64, SYS_fsync,
    SYS_fdatasync, SYS_flock,
    // Memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_membarrier,
    SYS_memfd_create, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // Waiting and time
    SYS_futex, SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime, SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime,
    SYS_clock_getres, SYS_gettimeofday, SYS_time, SYS_times, SYS_setitimer, SYS_getitimer, SYS_alarm,
    SYS_sched_yield, SYS_restart_syscall,
    // Sockets
    SYS_socketpair, SYS_connect, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_shutdown, SYS_sendto,
    SYS_recvfrom, SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_getsockname, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt,
    // Processes, threads and signals
    SYS_execve, SYS_fork, SYS_vfork, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid, SYS_kill, SYS_tkill,
    SYS_tgkill, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_arch_prctl, SYS_prctl, SYS_set_tid_address,
    SYS_set_robust_list, SYS_rseq, SYS_setsid, SYS_setpgid, SYS_setpriority,
    // Questions about itself
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgrp, SYS_getpgid, SYS_getsid, SYS_getuid, SYS_geteuid,
    SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget, SYS_getrlimit,
    SYS_prlimit64, SYS_getrusage, SYS_getpriority, SYS_getcpu, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_uname,
    SYS_sysinfo, SYS_getrandom,
];

const NEW_NAMESPACE: c_int = CLONE_NEWUSER
    | CLONE_NEWNS
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_NEWIPC
    | CLONE_NEWUTS
    | CLONE_NEWCGROUP;

pub(crate) fn filter() -> Result<BpfProgram> {
    let wide = |value: c_int| u64::from(value.cast_unsigned());
    let when = |index, test, value| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, wide(value))
    };
    let is = |index, value| when(index, SeccompCmpOp::Eq, value);

    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|&call| (call, Vec::new())).collect();
    let no_namespace = when(0, SeccompCmpOp::MaskedEq(wide(NEW_NAMESPACE)), 0)?;
    rules.insert(SYS_clone, vec![SeccompRule::new(vec![no_namespace])?]);
    // Only families that a network namespace confines; vsock, for one, would reach the host's hypervisor.
    let mut sockets = vec![
        SeccompRule::new(vec![is(0, AF_UNIX)?])?,
        SeccompRule::new(vec![is(0, AF_NETLINK)?, is(2, NETLINK_ROUTE)?])?,
    ];
    for family in [AF_INET, AF_INET6] {
        for protocol in [0, IPPROTO_TCP, IPPROTO_UDP] {
            sockets.push(SeccompRule::new(vec![is(0, family)?, is(2, protocol)?])?);
        }
    }
    rules.insert(SYS_socket, sockets);

    let refuse = SeccompAction::Errno(ENOSYS.cast_unsigned());
    Ok(SeccompFilter::new(rules, refuse, SeccompAction::Allow, TargetArch::x86_64)?.try_into()?)
}
