//! Small files that only their owner can read, and that are replaced atomically.

use std::{fs, io, path::Path};

use anyhow::{Context, Result};
use tindra_sys::Draft;

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Only the owner can read the new file, and it outlasts a power cut.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = Draft::new(path, bytes).and_then(Draft::replace);
    written.with_context(|| format!("cannot write {}", path.display()))
}
