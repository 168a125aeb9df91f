//! Which objects on the disk are known to match their digests.
//!
//! An object is hashed when it is first streamed, and again only if it has been written to since. One that does
//! not match is removed, which is how whoever fills the folder learns to get it again.

use std::{
    fs::{self, File},
    io::{self, BufReader},
    os::unix::fs::MetadataExt,
    path::Path,
};

use tindra_protocol::{Digest, Hasher};

use crate::bounded::{Bounded, bounded};

/// Room for about 16,000 objects.
const MAX_BYTES: usize = 4 << 20;
const READ_BYTES: usize = 256 * 1024;

/// Differs once a file has been written to or replaced. Removing the file leaves it as it is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    inode: u64,
    modified: (i64, i64),
    pub(super) length: u64,
}

impl Stamp {
    pub(super) fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        let modified = (found.mtime(), found.mtime_nsec());
        Ok(Self { inode: found.ino(), modified, length: found.len() })
    }
}

pub(super) struct Verified(Bounded<(Digest, Stamp), ()>);

impl Verified {
    pub(super) fn new() -> Self {
        Self(bounded(MAX_BYTES, 0, |_, ()| 0))
    }

    /// `file` is newly opened at `path`. This blocks, and callers for one object share one reading of it.
    pub(super) fn check(&self, digest: Digest, path: &Path, file: &File) -> io::Result<Stamp> {
        let stamp = Stamp::of(file)?;
        self.0.get_or_insert_with(&(digest, stamp), || {
            let mut hasher = Hasher::default();
            io::copy(&mut BufReader::with_capacity(READ_BYTES, file), &mut hasher)?;
            if hasher.finish() == digest { Ok(()) } else { Err(discard(path)) }
        })?;
        Ok(stamp)
    }
}

/// Removes an object that is corrupt, and gives the error to report.
pub(super) fn discard(path: &Path) -> io::Error {
    io::Error::other(match fs::remove_file(path) {
        Ok(()) => "it was corrupt, and has been removed".into(),
        Err(error) => format!("it is corrupt, and cannot be removed: {error}"),
    })
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn an_object_is_hashed_again_only_once_it_is_written_to_and_is_removed_if_it_differs() {
        let dir = tempfile::tempdir().unwrap();
        let (verified, path) = (Verified::new(), dir.path().join("blob"));
        let check = |text: &str, modified| {
            fs::write(&path, text).unwrap();
            let file = File::open(&path).unwrap();
            file.set_modified(modified).unwrap();
            verified.check(Digest::of("good"), &path, &file).is_ok()
        };
        assert!(check("good", SystemTime::UNIX_EPOCH));
        assert!(check("gold", SystemTime::UNIX_EPOCH), "it was read again");
        assert!(!check("gold", SystemTime::now()));
        assert!(!path.exists());
    }
}
