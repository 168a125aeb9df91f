//! The folder where downloads and builds are kept between runs.

use std::{
    env,
    fs::{self, DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{self, Path, PathBuf},
};

use nix::unistd::{AccessFlags, access, geteuid};

use crate::error::{Context, Result};

/// `$TINDRA_CACHE_DIR`, `$XDG_CACHE_HOME/tindra` or `~/.cache/tindra`. A user with no writable home gets a
/// private folder under the temporary one.
pub fn cache_dir() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(dir) = variable("TINDRA_CACHE_DIR") {
        return path::absolute(&dir).unwrap_or(dir);
    }
    let xdg = variable("XDG_CACHE_HOME").filter(|dir| dir.is_absolute());
    let home = env::home_dir().filter(|home| home.is_absolute() && home.is_dir());
    let usual = xdg.or(home.map(|home| home.join(".cache"))).map(|dir| dir.join("tindra"));
    usual.filter(|dir| can_create(dir)).unwrap_or_else(|| private_dir(&env::temp_dir()))
}

fn can_create(dir: &Path) -> bool {
    let nearest = dir.ancestors().find(|dir| dir.exists());
    nearest.is_some_and(|dir| access(dir, AccessFlags::W_OK).is_ok())
}

/// Programs are run from the cache, so a folder that another user made under our name is passed over.
fn private_dir(shared: &Path) -> PathBuf {
    let user = geteuid().as_raw();
    let usable = |dir: &PathBuf| {
        _ = DirBuilder::new().mode(0o700).create(dir);
        // When nothing can be made here, the first write reports it.
        fs::symlink_metadata(dir)
            .map_or(true, |made| made.is_dir() && made.uid() == user && made.mode() & 0o077 == 0)
    };
    let mut names = (0_u64..).map(|attempt| shared.join(format!("tindra-cache-{user}-{attempt}")));
    names.find(usable).expect("the names never run out")
}

/// A folder of the cache that no other process is changing.
pub(crate) struct Locked {
    dir: PathBuf,
    _lock: File,
}

impl Locked {
    const STAGING: &str = "staging";

    pub(crate) fn wait_for(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).cannot("create", dir)?;
        let path = dir.join("lock");
        let lock = File::create(&path).cannot("create", &path)?;
        lock.lock().cannot("lock", &path)?;
        Ok(Self { dir: dir.to_owned(), _lock: lock })
    }

    /// Has `fill` work in an empty folder, which takes the place of `entry` only if all went well.
    pub(crate) fn install<T>(
        &self,
        entry: &Path,
        fill: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let staging = self.dir.join(Self::STAGING);
        // A process that was killed may have left one.
        _ = fs::remove_dir_all(&staging);
        fs::create_dir(&staging).cannot("create", &staging)?;
        let filled = fill(&staging).inspect_err(|_| _ = fs::remove_dir_all(&staging))?;
        _ = fs::remove_dir_all(entry);
        fs::rename(&staging, entry).cannot("create", entry)?;
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::Error;

    #[test]
    fn a_folder_that_others_can_write_is_passed_over() {
        let shared = tempfile::tempdir().unwrap();
        let first = private_dir(shared.path());
        assert_eq!(private_dir(shared.path()), first);
        fs::set_permissions(&first, fs::Permissions::from_mode(0o777)).unwrap();
        let second = private_dir(shared.path());
        assert_ne!(second, first);
        assert_eq!(fs::metadata(second).unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn a_failed_install_leaves_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let locked = Locked::wait_for(cache.path()).unwrap();
        let result: Result<()> = locked.install(&cache.path().join("entry"), |dir| {
            fs::write(dir.join("half"), "x").unwrap();
            Err(Error::Tool("failed".into()))
        });
        assert!(result.is_err());
        let left: Vec<_> =
            fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["lock"]);
    }
}
