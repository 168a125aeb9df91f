//! Unix sockets in a folder of any depth.

use std::{
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileTypeExt,
    },
    path::{Path, PathBuf},
};

use nix::{
    fcntl::{OFlag, open, openat},
    sys::stat::Mode,
};
use tokio::net::{UnixListener, UnixStream};

/// An open folder that holds sockets.
///
/// A socket's path may be 107 bytes at most. Going through the folder's descriptor keeps every path short,
/// however long the data folder's own is.
#[derive(Debug)]
pub struct SocketDir(OwnedFd);

impl SocketDir {
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Ok(Self(open(path, flags, Mode::empty())?))
    }

    /// Listens at `name`, replacing a socket that an earlier process left there.
    pub fn bind(&self, name: impl AsRef<Path>) -> io::Result<UnixListener> {
        let path = by_descriptor(&self.0).join(name);
        if fs::symlink_metadata(&path).is_ok_and(|found| found.file_type().is_socket()) {
            fs::remove_file(&path)?;
        }
        UnixListener::bind(path)
    }

    /// Connects to `name`, which may not be a link: whoever owns the folder could point one anywhere.
    pub async fn connect(&self, name: impl AsRef<Path>) -> io::Result<UnixStream> {
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let socket = openat(&self.0, name.as_ref(), flags, Mode::empty())?;
        UnixStream::connect(by_descriptor(&socket)).await
    }
}

fn by_descriptor(fd: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn works_past_the_socket_path_limit() {
        let root = tempfile::tempdir().unwrap();
        let deep = root.path().join("d".repeat(200));
        fs::create_dir(&deep).unwrap();
        let dir = SocketDir::open(&deep).unwrap();
        drop(dir.bind("s").unwrap());
        let listener = dir.bind("s").unwrap();
        dir.connect("s").await.unwrap();
        listener.accept().await.unwrap();
    }

    #[tokio::test]
    async fn a_link_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let dir = SocketDir::open(root.path()).unwrap();
        let _listener = dir.bind("real").unwrap();
        std::os::unix::fs::symlink(root.path().join("real"), root.path().join("link")).unwrap();
        assert!(dir.connect("link").await.is_err());
    }
}
