//! Keeps sites from filling a disk, and keeps a server able to start on one that something else has filled.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use futures_util::future::BoxFuture;
use nix::{fcntl::posix_fallocate, sys::statvfs::statvfs};

use crate::{Metrics, Monitored};

const MIB: u64 = 1 << 20;
/// What sites' files leave free for the databases and logs: a twentieth of the disk, up to this.
const MAX_FLOOR: u64 = 1024 * MIB;
/// More than the databases write as they open.
const BALLAST_BYTES: u64 = 8 * MIB;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{} MiB are needed, {} are free, and {} must stay free", needed.div_ceil(MIB), free / MIB, floor / MIB)]
pub struct NoRoom {
    needed: u64,
    free: u64,
    floor: u64,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// Of the disk that has `path`.
pub fn space(path: &Path) -> Option<Space> {
    let found = statvfs(path).ok().filter(|found| found.blocks() > 0)?;
    let bytes = |blocks| blocks * found.fragment_size();
    Some(Space { free: bytes(found.blocks_available()), total: bytes(found.blocks()) })
}

/// The disk that has this folder, for the metrics.
pub struct Disk(pub PathBuf);

impl Monitored for Disk {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()> {
        Box::pin(async {
            let Some(Space { free, total }) = space(&self.0) else { return };
            metrics.family("tindra_disk_free_bytes", "Free on the data folder's disk").is(free);
            metrics.family("tindra_disk_size_bytes", "The size of that disk").is(total);
        })
    }
}

/// Fails if `needed` more bytes would take the disk that has `path` below its floor.
pub fn require_room(path: &Path, needed: u64) -> Result<(), NoRoom> {
    let Some(Space { free, total }) = space(path) else { return Ok(()) };
    let floor = (total / 20).min(MAX_FLOOR);
    if free >= needed.saturating_add(floor) { Ok(()) } else { Err(NoRoom { needed, free, floor }) }
}

/// Takes up a little space at `path`, if there is plenty.
pub(crate) fn add_ballast(path: &Path) {
    if free_beside(path).is_some_and(|free| free > 4 * BALLAST_BYTES)
        && let Ok(file) = File::create_new(path)
    {
        _ = posix_fallocate(&file, 0, BALLAST_BYTES.cast_signed());
    }
}

pub(crate) fn drop_ballast_if_full(path: &Path) {
    if free_beside(path).is_some_and(|free| free < BALLAST_BYTES) && fs::remove_file(path).is_ok() {
        tracing::warn!("the disk is full, so {} was removed to make room", path.display());
    }
}

fn free_beside(path: &Path) -> Option<u64> {
    Some(space(path.parent()?)?.free)
}
