//! Shows that a stored image still holds what its digest promised when it was fetched.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use tindra_protocol::{Digest, Hasher};

use crate::store::walk;

const BUFFER_BYTES: usize = 256 * 1024;

/// Of an unpacked image: every name, link and byte in it. Blocks.
pub(super) fn of_tree(root: &Path) -> io::Result<Digest> {
    let mut paths = BTreeSet::new();
    walk(root, &mut |path, _| {
        paths.insert(path.to_owned());
        Ok(())
    })?;
    let mut hasher = Hasher::default();
    for path in paths {
        let kind = fs::symlink_metadata(&path)?.file_type();
        let contents = if kind.is_symlink() {
            format!("link {}", Digest::of(fs::read_link(&path)?.as_os_str().as_bytes()))
        } else if kind.is_file() {
            format!("file {}", of_file(&path, u64::MAX)?)
        } else {
            "folder".into()
        };
        hasher.update(path.strip_prefix(root).unwrap_or(&path).as_os_str().as_bytes());
        hasher.update(format!("\0{contents}\0"));
    }
    Ok(hasher.finish())
}

/// Of the first `length` bytes. Blocks.
pub(super) fn of_file(path: &Path, length: u64) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    let file = File::open(path)?.take(length);
    io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, file), &mut hasher)?;
    Ok(hasher.finish())
}
