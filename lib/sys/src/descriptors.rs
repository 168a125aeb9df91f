//! Descriptors that come from, or go to, another process.

use std::{
    env,
    io::{self, IoSliceMut},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    sync::atomic::{AtomicBool, Ordering},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg},
};

/// The first descriptor that a service manager passes.
const FIRST_PASSED: RawFd = 3;
/// In one message.
const MAX_DESCRIPTORS: usize = 32;

/// The sockets that a service manager has passed by `LISTEN_FDS`. Only the first call gets them.
pub fn activated_sockets() -> io::Result<Vec<OwnedFd>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    if number("LISTEN_PID") != Some(std::process::id()) || TAKEN.swap(true, Ordering::SeqCst) {
        return Ok(Vec::new());
    }
    let adopt = |fd| {
        // SAFETY: this only reads the flags of a descriptor, which need not be open.
        let flags = Errno::result(unsafe { libc::fcntl(fd, libc::F_GETFD) })?;
        if flags & libc::FD_CLOEXEC != 0 {
            return Err(Errno::EBADF.into());
        }
        // SAFETY: it is open, and was inherited, as all that this program opens is closed on exec. So nothing
        // else owns it, and `TAKEN` lets it be adopted once.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(fd)
    };
    (FIRST_PASSED..).take(number("LISTEN_FDS").unwrap_or(0) as usize).map(adopt).collect()
}

/// Sends `bytes`, and copies of `descriptors` with them.
pub fn send_descriptors(
    socket: &UnixStream,
    bytes: &[u8],
    descriptors: &[BorrowedFd],
) -> io::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (data, rights) = ([io::IoSlice::new(bytes)], [ControlMessage::ScmRights(&numbers)]);
    let sent = sendmsg::<()>(socket.as_raw_fd(), &data, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Reads what [`send_descriptors`] sent: how much of `buffer` it fills, and the descriptors.
pub fn receive_descriptors(
    socket: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
    let (mut data, flags) = ([IoSliceMut::new(buffer)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags)?;
    let mut descriptors = Vec::new();
    for part in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = part {
            // SAFETY: the kernel has just opened each of them for this call.
            descriptors.extend(numbers.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok((message.bytes, descriptors))
}
