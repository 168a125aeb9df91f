//! Copies of the runtime images in huge pages.
//!
//! A clone runs code from all over its runtime. In huge pages that costs it a few dozen faults, not many
//! hundreds. Most disks' file systems cannot give those, so the copies are in a tmpfs. It is mounted in a
//! namespace that only this process holds, and so goes away with it.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    thread,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
};
use tokio::runtime::Handle;

/// Where a jail has the copies.
const IN_JAIL: &str = "runtimes";
/// A release has two runtimes, of about 130 MiB each.
const OPTIONS: &str = "huge=always,size=1g,mode=755";
const NONE: Option<&str> = None;

pub(super) struct Runtimes {
    namespace: File,
    /// In that namespace.
    mount_point: PathBuf,
    root: File,
}

impl Runtimes {
    pub(super) fn mount(mount_point: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&mount_point)?;
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some("tmpfs"), &mount_point, Some("tmpfs"), flags, Some(OPTIONS))?;
            let namespace = File::open("/proc/thread-self/ns/mnt")?;
            Ok(Self { namespace, root: File::open(&mount_point)?, mount_point })
        })
    }

    /// Copies a stored image, unless that has been done. Blocks.
    pub(super) fn add(&self, image: &Path) -> io::Result<()> {
        if self.in_jail(image).is_some() {
            return Ok(());
        }
        let draft = tempfile::tempdir_in(self.root())?;
        let copy = draft.path().join("copy");
        fs::copy(image, &copy)?;
        // If memory was too scattered for huge pages, this tries once more.
        _ = tindra_sys::cache_in_huge_pages(&File::open(&copy)?, 0..u64::MAX);
        fs::rename(copy, self.root().join(image.file_name().unwrap_or_default()))
    }

    /// The path of an image's copy from a jail's root, if it has one.
    pub(super) fn in_jail(&self, image: &Path) -> Option<PathBuf> {
        let name = image.file_name()?;
        self.root().join(name).exists().then(|| Path::new(IN_JAIL).join(name))
    }

    /// The process that `spawn` starts sees the copies under `jail`, and no other does.
    pub(super) fn show_to<T: Send>(
        &self,
        jail: &Path,
        spawn: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        let (target, runtime) = (jail.join(IN_JAIL), Handle::current());
        fs::create_dir(&target)?;
        on_new_thread(|| {
            unshare(CloneFlags::CLONE_FS)?;
            setns(&self.namespace, CloneFlags::CLONE_NEWNS)?;
            unshare(CloneFlags::CLONE_NEWNS)?;
            mount(Some(&self.mount_point), &target, NONE, MsFlags::MS_BIND, NONE)?;
            let _entered = runtime.enter();
            spawn()
        })
    }

    fn root(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.root.as_raw_fd()).into()
    }
}

/// Each thread has its own mount namespace, so the caller's stays as it was.
fn on_new_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, work)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
