//! The folder that one running copy has to itself.

use std::{
    collections::HashSet,
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tindra_net::Endpoint;
use tindra_protocol::{Digest, format};
use tindra_sys::Draft;

use crate::disk;

const PRIVATE: u32 = 0o700;
const FOLDERS: [&str; 7] = ["agent", "blobs", "jobs", "keys", "run", "state", "tls"];
/// In `state`, once an agent has started here under Firecracker.
const MICROVMS: &str = "ran-microvms";
/// Holds [`FORMAT`].
const MARKER: &str = "tindra.format";
/// Of any role's data folder: what lies where, and each file in it that states no format of its own.
const FORMAT: u64 = 1;

pub struct DataDir {
    path: PathBuf,
    lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self> {
        Self::try_open(path)?
            .with_context(|| format!("another tindra is using the data folder {}", path.display()))
    }

    /// The folder that the process before this one has locked, which `given` must still be.
    pub fn inherit(lock: File, given: Option<&Path>) -> Result<Self> {
        let path = fs::read_link(format!("/proc/self/fd/{}", lock.as_raw_fd()))?;
        ensure!(
            given.is_none_or(|given| given.canonicalize().is_ok_and(|given| given == path)),
            "the data folder in use is {}: to change it, stop and start",
            path.display()
        );
        Self::prepare(&path, lock).with_context(|| unusable(&path))
    }

    pub(crate) fn lock_file(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }

    /// Of the numbered folders in `parent`.
    pub fn first_unused(parent: &Path) -> Result<Self> {
        let mut slots = (0_u64..).map(|slot| Self::try_open(&parent.join(slot.to_string())));
        slots.find_map(Result::transpose).expect("the slots never run out")
    }

    fn try_open(path: &Path) -> Result<Option<Self>> {
        Self::lock(path).with_context(|| unusable(path))
    }

    /// Nothing if another process holds it.
    fn lock(path: &Path) -> io::Result<Option<Self>> {
        fs::create_dir_all(path)?;
        let path = path.canonicalize()?;
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Self::prepare(&path, lock).map(Some)
    }

    /// An earlier release may have left it with fewer folders.
    fn prepare(path: &Path, lock: File) -> io::Result<Self> {
        let ballast = path.join("state/ballast");
        disk::drop_ballast_if_full(&ballast);
        write_marker(path)?;
        // A folder that holds other things, such as /tmp, keeps its mode. Ours inside it are private anyway.
        let is_ours = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|entry| own_names().any(|name| entry.file_name() == name))
        };
        if fs::read_dir(path)?.all(is_ours) {
            lock.set_permissions(Permissions::from_mode(PRIVATE))?;
        }
        for name in FOLDERS {
            DirBuilder::new().recursive(true).mode(PRIVATE).create(path.join(name))?;
        }
        disk::add_ballast(&ballast);
        Ok(Self { path: path.into(), lock })
    }

    /// All that Tindra keeps here, none of which may be published.
    pub fn contents(&self) -> impl Iterator<Item = PathBuf> {
        own_names().map(|name| self.path.join(name))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The control plane makes it.
    pub fn control(&self) -> PathBuf {
        control_in(&self.path)
    }

    pub fn keys(&self) -> PathBuf {
        self.path.join("keys")
    }

    pub fn state(&self) -> PathBuf {
        self.path.join("state")
    }

    /// Snapshots show it too, in a folder that has never had the note.
    pub fn has_run_microvms(&self) -> bool {
        let mut stored = fs::read_dir(self.agent().join("store")).into_iter().flatten().flatten();
        self.state().join(MICROVMS).exists()
            || stored.any(|entry| {
                entry.path().extension().is_some_and(|it| it == "generic" || it == "snapshot")
            })
    }

    pub fn note_microvms(&self) -> Result<()> {
        let path = self.state().join(MICROVMS);
        fs::write(&path, "").with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn agent(&self) -> PathBuf {
        self.path.join("agent")
    }

    pub fn objects(&self) -> PathBuf {
        self.path.join("blobs")
    }

    pub fn tls(&self) -> PathBuf {
        self.path.join("tls")
    }

    pub fn endpoint(&self, role: &str) -> Endpoint {
        Endpoint::unix(self.path.join(format!("run/{role}.sock")))
    }

    /// The stored key, which is `fresh` the first time. Service IDs, and so snapshots, depend on it.
    pub fn key(&self, fresh: [u8; 32]) -> Result<[u8; 32]> {
        let path = self.path.join("keys/edge");
        let store = || {
            Draft::new(&path, fresh)?.create()?;
            Ok(fresh.to_vec())
        };
        let key: io::Result<_> = if path.exists() { fs::read(&path) } else { store() };
        let key = key.with_context(|| format!("cannot use {}", path.display()))?;
        key.try_into().ok().with_context(|| format!("{} is not a key of 32 bytes", path.display()))
    }
}

fn own_names() -> impl Iterator<Item = &'static str> {
    FOLDERS.into_iter().chain([MARKER])
}

fn unusable(path: &Path) -> String {
    format!("cannot use the data folder {}", path.display())
}

/// Refuses a folder that a later release has used. It changes nothing, and the folder need not exist.
pub fn check_format(path: &Path) -> Result<()> {
    read_marker(path).map(drop).with_context(|| unusable(path))
}

/// [`check_format`], and then notes that this release has used the folder, which it makes if need be.
pub fn mark(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(PRIVATE).create(path);
    made.and_then(|()| write_marker(path)).with_context(|| unusable(path))
}

/// Empty if there is none.
fn read_marker(path: &Path) -> io::Result<Vec<u8>> {
    let found = match fs::read(path.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        found => found?,
    };
    format::check_text(&found, FORMAT).map_err(io::Error::other)?;
    Ok(found)
}

/// Only if it differs, so that a node can start on a full disk.
fn write_marker(path: &Path) -> io::Result<()> {
    let ours = format!("{FORMAT}\n").into_bytes();
    if read_marker(path)? != ours {
        Draft::new(&path.join(MARKER), ours)?.replace()?;
    }
    Ok(())
}

/// The control plane's part of a data folder, which need not be locked.
pub fn control_in(data_dir: &Path) -> PathBuf {
    data_dir.join("control")
}

/// Removes the objects that are not `wanted`.
pub fn sweep(objects: &Path, wanted: &HashSet<Digest>) -> io::Result<()> {
    for entry in fs::read_dir(objects)? {
        let entry = entry?;
        let digest = entry.file_name().to_str().and_then(|name| name.parse().ok());
        if digest.is_some_and(|digest| !wanted.contains(&digest)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_key_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let data = DataDir::open(dir.path()).unwrap();
        assert_eq!([data.key([1; 32]).unwrap(), data.key([2; 32]).unwrap()], [[1; 32]; 2]);
    }

    #[test]
    fn a_folder_with_other_uses_keeps_its_mode() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
        fs::write(dir.path().join("notes"), "").unwrap();
        let data = DataDir::open(dir.path()).unwrap();
        data.key([1; 32]).unwrap();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(dir.path()), 0o755);
        assert!(data.contents().all(|path| mode(&path) & 0o077 == 0));
    }
}
