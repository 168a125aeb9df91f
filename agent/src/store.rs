//! The node's images and snapshots on disk: published atomically, pinned while used, kept under a quota.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{
        self,
        ErrorKind::{InvalidData, NotFound},
    },
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use nix::{
    fcntl::AT_FDCWD,
    sys::{
        stat::{UtimensatFlags::NoFollowSymlink, utimensat},
        time::TimeSpec,
    },
};
use parking_lot::Mutex;
use tempfile::TempDir;
use tindra_sys::Draft;

use crate::host;

/// Holds the ID of the boot that last wrote to the store, or [`FLUSHED`].
const EPOCH_FILE: &str = "store.epoch";
const NOTES: &str = "store.notes";
const FLUSHED: &str = "flushed";
/// Every stored file has this modification time, so one that has been changed since shows without a read.
const SEALED_AT: TimeSpec = TimeSpec::new(1, 0);

/// A stored file or folder, which is not collected while any clone of this lives.
pub(crate) type Pinned = Arc<PathBuf>;

struct Entry {
    path: Pinned,
    bytes: u64,
    last_used: Instant,
    /// This process has published it, or has checked its contents.
    verified: bool,
}

pub(crate) struct Store {
    data_dir: PathBuf,
    dir: PathBuf,
    scratch: PathBuf,
    quota_bytes: u64,
    entries: Mutex<HashMap<String, Entry>>,
}

impl Store {
    /// Nothing is flushed as it is published, as that would slow every first start. So what was written
    /// before a power cut is thrown away here.
    pub(crate) fn open(data_dir: &Path, quota_bytes: u64) -> io::Result<Self> {
        let (dir, scratch) = (data_dir.join("store"), data_dir.join("scratch"));
        let epoch = fs::read_to_string(data_dir.join(EPOCH_FILE)).unwrap_or_default();
        if epoch != FLUSHED && epoch != host::boot_id() {
            empty_dir(&dir)?;
            empty_dir(&data_dir.join(NOTES))?;
        }
        fs::create_dir_all(&dir)?;
        fs::create_dir_all(data_dir.join(NOTES))?;
        empty_dir(&scratch)?;
        write_epoch(data_dir, &host::boot_id())?;

        let mut entries = HashMap::new();
        for found in fs::read_dir(&dir)? {
            let found = found?;
            entries
                .insert(found.file_name().to_string_lossy().into_owned(), Entry::at(found.path())?);
        }
        let stored: Vec<_> = entries.values().map(|entry| entry.path.clone()).collect();
        let data_dir = data_dir.to_owned();
        let store = Self { data_dir, dir, scratch, quota_bytes, entries: entries.into() };
        store.discard_altered(&stored)?;
        Ok(store)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where what is known about the entry `name` may be kept. The file is removed with the entry.
    pub(crate) fn note_of(&self, name: &str) -> PathBuf {
        self.data_dir.join(NOTES).join(name)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.lock().values().map(|entry| entry.bytes).sum()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Pinned> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(name)?;
        entry.last_used = Instant::now();
        Some(entry.path.clone())
    }

    /// [`Self::get`], unless it was left by an earlier agent and nobody has checked its contents since.
    pub(crate) fn get_verified(&self, name: &str) -> Option<Pinned> {
        let verified = self.entries.lock().get(name)?.verified;
        self.get(name).filter(|_| verified)
    }

    pub(crate) fn mark_verified(&self, name: &str) {
        self.entries.lock().entry(name.into()).and_modify(|entry| entry.verified = true);
    }

    /// A folder to prepare an entry in. It is removed when dropped.
    pub(crate) fn scratch(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.scratch)
    }

    /// Moves `source` into the store, unless `name` is there already. Blocks.
    pub(crate) fn publish(&self, name: &str, source: &Path) -> io::Result<Pinned> {
        let mut entry = Entry::at(source.to_owned())?;
        (entry.path, entry.verified) = (Arc::new(self.dir.join(name)), true);
        let pinned = entry.path.clone();
        walk(source, &mut |path, _| seal(path))?;
        {
            let mut entries = self.entries.lock();
            if let Some(existing) = entries.get(name) {
                return Ok(existing.path.clone());
            }
            fs::rename(source, &*pinned)?;
            // Moving a folder may count as changing it.
            seal(&pinned)?;
            entries.insert(name.to_owned(), entry);
        }
        self.shrink_to(self.quota_bytes)?;
        Ok(pinned)
    }

    /// Removes an entry that is bad, even if it is pinned. Blocks.
    pub(crate) fn discard(&self, name: &str) -> io::Result<()> {
        self.remove(|entries| entries.remove(name)).map(drop)
    }

    /// Removes those of `stored` that were changed after they were published, and says if any was. Blocks.
    pub(crate) fn discard_altered(&self, stored: &[Pinned]) -> io::Result<bool> {
        let mut any = false;
        for path in stored {
            let sealed = walk(path, &mut |_, found| match found.mtime() == SEALED_AT.tv_sec() {
                true => Ok(()),
                false => Err(InvalidData.into()),
            });
            if sealed.is_err_and(|error| matches!(error.kind(), InvalidData | NotFound)) {
                tracing::warn!("discarding {}, which was changed on disk", path.display());
                self.discard(&path.file_name().unwrap_or_default().to_string_lossy())?;
                any = true;
            }
        }
        Ok(any)
    }

    /// Removes what is not pinned, least recently used first, until at most `bytes` are left. Blocks.
    pub(crate) fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        let oldest = |entries: &mut HashMap<String, Entry>| {
            let unused = entries.iter().filter(|(_, entry)| Arc::strong_count(&entry.path) == 1);
            let name = unused.min_by_key(|(_, entry)| entry.last_used)?.0.clone();
            entries.remove(&name)
        };
        while self.bytes() > bytes && self.remove(oldest)? {}
        Ok(())
    }

    /// Makes the store safe from a power cut. Nothing may be published afterwards. Blocks.
    pub(crate) fn flush(&self) -> io::Result<()> {
        for entry in self.entries.lock().values() {
            walk(&entry.path, &mut |path, found| {
                if found.is_symlink() { Ok(()) } else { File::open(path)?.sync_all() }
            })?;
        }
        write_epoch(&self.data_dir, FLUSHED)
    }

    /// The entry leaves by one rename, so that a crash leaves no half of it under its name.
    fn remove(
        &self,
        choose: impl FnOnce(&mut HashMap<String, Entry>) -> Option<Entry>,
    ) -> io::Result<bool> {
        let removed = self.scratch.join(format!("removed-{:x}", fastrand::u64(..)));
        {
            let mut entries = self.entries.lock();
            let Some(entry) = choose(&mut entries) else { return Ok(false) };
            let name = entry.path.file_name().unwrap_or_default().to_string_lossy();
            _ = fs::remove_file(self.note_of(&name));
            match fs::rename(&*entry.path, &removed) {
                Err(error) if error.kind() == NotFound => return Ok(true),
                result => result?,
            }
        }
        if removed.is_dir() { fs::remove_dir_all(&removed) } else { fs::remove_file(&removed) }?;
        Ok(true)
    }
}

impl Entry {
    fn at(path: PathBuf) -> io::Result<Self> {
        let mut bytes = 0;
        walk(&path, &mut |_, found| {
            bytes += found.blocks() * 512;
            Ok(())
        })?;
        Ok(Self { path: Arc::new(path), bytes, last_used: Instant::now(), verified: false })
    }
}

fn seal(path: &Path) -> io::Result<()> {
    Ok(utimensat(AT_FDCWD, path, &SEALED_AT, &SEALED_AT, NoFollowSymlink)?)
}

/// Visits `path` and all below it.
pub(crate) fn walk(
    path: &Path,
    visit: &mut dyn FnMut(&Path, &fs::Metadata) -> io::Result<()>,
) -> io::Result<()> {
    let found = fs::symlink_metadata(path)?;
    visit(path, &found)?;
    if found.is_dir() {
        for child in fs::read_dir(path)? {
            walk(&child?.path(), visit)?;
        }
    }
    Ok(())
}

fn write_epoch(data_dir: &Path, epoch: &str) -> io::Result<()> {
    Draft::new(&data_dir.join(EPOCH_FILE), epoch)?.replace()
}

pub(crate) fn empty_dir(dir: &Path) -> io::Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != NotFound => Err(error),
        _ => fs::create_dir_all(dir),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 64 * 1024;

    fn publish(store: &Store, name: &str) -> Pinned {
        let scratch = store.scratch().unwrap();
        fs::write(scratch.path().join("new"), vec![1; SIZE]).unwrap();
        store.publish(name, &scratch.path().join("new")).unwrap()
    }

    #[test]
    fn the_quota_takes_the_least_recently_used_and_spares_the_pinned() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), 3 * SIZE as u64).unwrap();
        let _in_use = publish(&store, "pinned");
        publish(&store, "used again");
        publish(&store, "forgotten");
        store.get("used again");
        publish(&store, "new");
        let kept = ["pinned", "used again", "forgotten", "new"]
            .map(|name| store.dir().join(name).exists());
        assert_eq!(kept, [true, true, false, true]);
    }

    #[test]
    fn an_entry_that_was_changed_on_disk_is_discarded() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::open(dir.path(), u64::MAX).unwrap();
        let store = open();
        publish(&store, "kept");
        fs::write(&*publish(&store, "changed"), vec![2; SIZE]).unwrap();
        let store = open();
        assert!(store.get("kept").is_some() && store.get("changed").is_none());
    }

    #[test]
    fn entries_outlive_the_agent_but_not_a_power_cut() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Store::open(dir.path(), u64::MAX).unwrap();
        publish(&open(), "image");
        open().flush().unwrap();
        assert!(open().get("image").is_some());

        fs::write(dir.path().join(EPOCH_FILE), "an earlier boot").unwrap();
        assert!(open().get("image").is_none());
    }
}
