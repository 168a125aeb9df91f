//! Built images, cached as `FINGERPRINT/DIGEST` and hard-linked into data folders.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use tindra_protocol::Digest;

use crate::{
    Tree,
    cache::Locked,
    error::{Context, Result},
};

/// Images of one kind that stay in the cache: those most recently used.
const KEPT: usize = 3;
/// Raised when the same inputs come to give another image.
const RECIPE: u32 = 1;

/// The modification time of a cached image. Any write through any link changes it, so a damaged image is
/// noticed without reading it.
fn seal() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

/// Puts the image for `inputs` into `object_dir`, calling `build` only if `cache` lacks it.
pub(super) fn provide(
    cache: &Path,
    inputs: Digest,
    object_dir: &Path,
    build: impl FnOnce() -> Result<Tree>,
) -> Result<Digest> {
    let locked = match Locked::wait_for(cache) {
        Ok(locked) => locked,
        Err(error) => {
            tracing::warn!("{error}, so images are built anew on every start");
            return build()?.publish(object_dir);
        }
    };
    let entry = cache.join(format!("{RECIPE}-{inputs}"));
    let digest = match sealed_image_in(&entry) {
        Some(digest) => digest,
        None => locked.install(&entry, |dir| {
            let digest = build()?.publish(dir)?;
            set_time(&dir.join(digest.to_string()), seal()).cannot("write in", dir)?;
            Ok(digest)
        })?,
    };
    set_time(&entry, SystemTime::now()).cannot("write in", &entry)?;
    prune(cache, &entry).cannot("tidy", cache)?;
    let name = digest.to_string();
    if !is_sealed(&object_dir.join(&name)) {
        link_or_copy(&entry.join(&name), object_dir, &name).cannot("write in", object_dir)?;
    }
    Ok(digest)
}

fn sealed_image_in(entry: &Path) -> Option<Digest> {
    let image = fs::read_dir(entry).ok()?.next()?.ok()?;
    image.file_name().to_str()?.parse().ok().filter(|_| is_sealed(&image.path()))
}

fn is_sealed(path: &Path) -> bool {
    fs::metadata(path).and_then(|found| found.modified()).is_ok_and(|time| time == seal())
}

fn set_time(path: &Path, time: SystemTime) -> io::Result<()> {
    File::open(path)?.set_modified(time)
}

fn link_or_copy(image: &Path, dir: &Path, name: &str) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    let draft = tempfile::Builder::new().make_in(dir, |path| {
        fs::hard_link(image, path).or_else(|_| {
            fs::copy(image, path)?;
            File::open(path)?.sync_all()?;
            set_time(path, seal())
        })
    })?;
    Ok(draft.persist(dir.join(name))?)
}

/// `in_use` stays even if it looks the oldest, as it does once the clock has been set back.
fn prune(cache: &Path, in_use: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(cache)? {
        let entry = entry?;
        let found = entry.metadata()?;
        if found.is_dir() && entry.path() != in_use {
            entries.push((Reverse(found.modified()?), entry.path()));
        }
    }
    entries.sort();
    entries.iter().skip(KEPT - 1).try_for_each(|(_, path)| fs::remove_dir_all(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// The image for `text`, and whether it had to be built.
    fn get(root: &Path, objects: &str, text: &str) -> (Digest, bool) {
        let mut built = false;
        let object_dir = root.join(objects);
        let digest = provide(&root.join("cache"), Digest::of(text), &object_dir, || {
            built = true;
            let mut tree = Tree::new();
            tree.add_bytes("file", text)?;
            Ok(tree)
        });
        let digest = digest.unwrap();
        assert_eq!(Digest::of(fs::read(object_dir.join(digest.to_string())).unwrap()), digest);
        (digest, built)
    }

    #[test]
    fn a_fresh_data_folder_needs_no_build() {
        let root = tempfile::tempdir().unwrap();
        let (digest, built) = get(root.path(), "first", "a");
        assert!(built);
        assert_eq!(get(root.path(), "second", "a"), (digest, false));
    }

    #[test]
    fn an_image_damaged_through_its_link_is_built_again() {
        let root = tempfile::tempdir().unwrap();
        let (digest, _) = get(root.path(), "blobs", "a");
        let object = root.path().join("blobs").join(digest.to_string());
        fs::set_permissions(&object, fs::Permissions::from_mode(0o644)).unwrap();
        fs::write(object, "damaged").unwrap();
        assert_eq!(get(root.path(), "blobs", "a"), (digest, true));
    }

    #[test]
    fn the_least_recently_used_image_makes_room() {
        let root = tempfile::tempdir().unwrap();
        let built =
            ["a", "b", "c", "a", "d", "a", "b"].map(|text| get(root.path(), "blobs", text).1);
        assert_eq!(built, [true, true, true, false, true, false, true]);
    }

    #[test]
    fn a_new_image_is_kept_after_the_clock_is_set_back() {
        let root = tempfile::tempdir().unwrap();
        _ = ["a", "b", "c"].map(|text| get(root.path(), "blobs", text));
        let tomorrow = SystemTime::now() + Duration::from_secs(24 * 3600);
        for entry in fs::read_dir(root.path().join("cache")).unwrap() {
            set_time(&entry.unwrap().path(), tomorrow).unwrap();
        }
        assert_eq!(["d", "d"].map(|text| get(root.path(), "blobs", text).1), [true, false]);
    }

    #[test]
    fn an_unusable_cache_is_done_without() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("cache"), "not a folder").unwrap();
        assert!(get(root.path(), "blobs", "a").1);
    }
}
