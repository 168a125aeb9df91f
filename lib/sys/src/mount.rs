//! Mounts that are made in one namespace and attached in another.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    path::Path,
};

use nix::{NixPath, errno::Errno};

const OPEN_TREE_CLONE: libc::c_uint = 1;
const MOVE_MOUNT_F_EMPTY_PATH: libc::c_uint = 4;
const MOUNT_ATTR_RDONLY: u64 = 1;
const MOUNT_ATTR_NOSUID: u64 = 2;
const MOUNT_ATTR_NODEV: u64 = 4;

/// A bind mount that is not attached anywhere yet, so it can be carried into another mount namespace.
/// Needs Linux 5.12.
#[derive(Debug)]
pub struct DetachedMount(OwnedFd);

impl DetachedMount {
    pub fn of(source: &Path) -> io::Result<Self> {
        let flags = OPEN_TREE_CLONE | libc::O_CLOEXEC.cast_unsigned();
        let fd = source.with_nix_path(|source| {
            // SAFETY: `source` is a C string that outlives the call.
            unsafe { libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, source.as_ptr(), flags) }
        })?;
        let fd = RawFd::try_from(Errno::result(fd)?).map_err(io::Error::other)?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Forbids writes, devices and set-user-ID programs.
    pub fn read_only(self) -> io::Result<Self> {
        // struct mount_attr: attributes to set, attributes to clear, propagation, user namespace.
        let attr: [u64; 4] = [MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, 0, 0, 0];
        // SAFETY: both pointers outlive the call, and the size given is that of `attr`.
        Errno::result(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH,
                attr.as_ptr(),
                size_of_val(&attr),
            )
        })?;
        Ok(self)
    }

    pub fn attach(self, target: &Path) -> io::Result<()> {
        // SAFETY: both C strings outlive the call.
        let result = target.with_nix_path(|target| unsafe {
            libc::syscall(
                libc::SYS_move_mount,
                self.0.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_FDCWD,
                target.as_ptr(),
                MOVE_MOUNT_F_EMPTY_PATH,
            )
        })?;
        Errno::result(result)?;
        Ok(())
    }
}
