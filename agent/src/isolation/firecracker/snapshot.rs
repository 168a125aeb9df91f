//! Snapshots on disk: a folder with Firecracker's state, a sparse memory file, and the devices' sizes.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use firecracker_rs_sdk::models::{SnapshotCreateParams, SnapshotType, VM_STATE_PAUSED};
use nix::{
    errno::Errno,
    unistd::{Whence, lseek},
};
use tokio::task::spawn_blocking;

use super::api::Controls;
use crate::{
    instance::Guest,
    store::{Pinned, Store},
};

pub(super) const STATE: &str = "state";
pub(super) const MEMORY: &str = "memory";
const SIZES: &str = "sizes";
/// Where Linux's code lies in a guest's memory. Huge pages help only here: elsewhere a clone soon writes, and
/// the first write splits the page.
const KERNEL_CODE: Range<u64> = 16 << 20..24 << 20;

/// Ends a parked `guest` and stores its snapshot. `base` is the snapshot that it was restored from.
///
/// Firecracker writes only the pages that the guest has dirtied, over a copy of the base's. So the memory
/// file is complete, and has holes wherever no guest ever wrote.
pub(super) async fn save(
    store: &Arc<Store>,
    name: String,
    guest: Guest,
    Controls { api, root, uid, device_sizes }: Controls,
    base: Option<Pinned>,
) -> Result<()> {
    api.patch("/vm", &VM_STATE_PAUSED).await?;

    // The files are made here and lent to the jail, so that nothing has to be taken out of it.
    let scratch = store.scratch()?;
    let dir = scratch.path().to_owned();
    let lend = move || {
        fs::write(dir.join(SIZES), format!("{device_sizes:?}"))?;
        let lend_file = |name| {
            let file =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(dir.join(name))?;
            fchown(&file, Some(uid), Some(uid))?;
            fs::hard_link(dir.join(name), root.join(format!("new-{name}")))?;
            io::Result::Ok(file)
        };
        let mut files = [lend_file(STATE)?, lend_file(MEMORY)?];
        if let Some(base) = base {
            copy_sparse(&base.join(MEMORY), &mut files[1])?;
        }
        anyhow::Ok(files)
    };
    let files = spawn_blocking(lend).await??;

    let create = SnapshotCreateParams {
        snapshot_path: format!("new-{STATE}").into(),
        mem_file_path: format!("new-{MEMORY}").into(),
        snapshot_type: Some(SnapshotType::Diff),
        version: None,
    };
    if let Err(error) = api.put("/snapshot/create", &create).await {
        return Err(guest.machine.output.explain(error).await);
    }
    guest.machine.stop().await;

    for file in files {
        fchown(&file, Some(0), Some(0))?;
        // Each clone's user reads it through a link in its own jail. No other path leads to it.
        file.set_permissions(Permissions::from_mode(0o444))?;
    }
    let store = store.clone();
    let publish = move || {
        // It only makes restores quicker.
        _ = tindra_sys::cache_in_huge_pages(&File::open(scratch.path().join(MEMORY))?, KERNEL_CODE);
        store.publish(&name, scratch.path())
    };
    spawn_blocking(publish).await??;
    Ok(())
}

/// Firecracker maps each device at its saved size, whatever file it finds. A shorter one could show the guest
/// Firecracker's own memory.
pub(super) fn check_devices(stored: &Path, sizes: [u64; 3]) -> Result<()> {
    let (saved, found) = (fs::read_to_string(stored.join(SIZES))?, format!("{sizes:?}"));
    ensure!(saved == found, "its devices had {saved} bytes, and the images have {found}");
    Ok(())
}

fn copy_sparse(source: &Path, target: &mut File) -> io::Result<()> {
    let mut source = File::open(source)?;
    target.set_len(source.metadata()?.len())?;
    let mut end = 0;
    loop {
        let start = match lseek(&source, end, Whence::SeekData) {
            Err(Errno::ENXIO) => return Ok(()),
            start => start?,
        };
        end = lseek(&source, start, Whence::SeekHole)?;
        source.seek(SeekFrom::Start(start.cast_unsigned()))?;
        target.seek(SeekFrom::Start(start.cast_unsigned()))?;
        io::copy(&mut (&source).take((end - start).cast_unsigned()), target)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileExt, MetadataExt};

    use super::*;

    #[test]
    fn a_copy_keeps_both_bytes_and_holes() {
        let dir = tempfile::tempdir().unwrap();
        let (source, target) = (dir.path().join("source"), dir.path().join("target"));
        let file = File::create(&source).unwrap();
        file.set_len(32 << 20).unwrap();
        file.write_all_at(b"first", 4096).unwrap();
        file.write_all_at(b"second", 20 << 20).unwrap();

        copy_sparse(&source, &mut File::create(&target).unwrap()).unwrap();
        assert!(fs::read(&source).unwrap() == fs::read(&target).unwrap());
        assert!(fs::metadata(&target).unwrap().blocks() * 512 < 8 << 20);
    }

    #[test]
    fn a_device_of_another_length_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(SIZES), "[4, 4, 4]").unwrap();
        check_devices(dir.path(), [4, 4, 4]).unwrap();
        check_devices(dir.path(), [4, 4, 3]).unwrap_err();
    }
}
