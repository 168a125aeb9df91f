//! Tells with one system call that none of a build's inputs can have changed.
//!
//! The kernel queues an event before the write that causes it returns, so no edit is seen late. An event
//! proves nothing, though: the inputs' stamps decide.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor},
        statfs,
    },
};

use crate::inputs::Inputs;

/// File systems that another machine may write to without an event: NFS, FUSE, 9P, SMB2, CIFS and
/// VirtualBox's shared folders.
const SHARED: [i128; 6] = [0x6969, 0x6573_5546, 0x0102_1997, 0xfe53_4d42, 0xff53_4d42, 0x786f_4256];

const LISTING_CHANGES: AddWatchFlags =
    AddWatchFlags::IN_MOVE.union(AddWatchFlags::IN_CREATE).union(AddWatchFlags::IN_DELETE);

/// Closing one takes milliseconds, so a builder keeps its own from build to build.
#[derive(Debug)]
pub(crate) struct Watch {
    inotify: Inotify,
    folders: HashMap<WatchDescriptor, Interest>,
}

/// What matters in one folder. Others write there too: it may be `/tmp`, or hold the server's log.
#[derive(Debug, Default)]
struct Interest {
    listing: bool,
    names: HashSet<OsString>,
}

impl Watch {
    pub(crate) fn new() -> Option<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
        Some(Self { inotify, folders: HashMap::new() })
    }

    /// Returns whether every change to `inputs` will now stir this watch.
    pub(crate) fn cover(&mut self, inputs: &Inputs) -> bool {
        let mut wanted = HashMap::<PathBuf, Interest>::new();
        for input in inputs.paths() {
            let target = input.is_symlink().then(|| fs::canonicalize(input).ok()).flatten();
            if input.is_dir() {
                wanted.entry(input.into()).or_default().listing = true;
            }
            // Any folder on the way may be renamed, or may not exist yet.
            for path in [Some(input), target.as_deref()].into_iter().flatten() {
                for (dir, name) in path.ancestors().filter_map(|it| it.parent().zip(it.file_name()))
                {
                    if !wanted.entry(dir.into()).or_default().names.insert(name.into()) {
                        break;
                    }
                }
            }
        }
        // From the top down, so that a folder made meanwhile is either found or reported by its parent.
        let mut wanted: Vec<_> = wanted.into_iter().collect();
        wanted.sort_unstable_by_key(|(dir, _)| dir.as_os_str().len());
        self.folders.clear();
        wanted.into_iter().all(|(dir, interest)| self.add(&dir, interest))
    }

    fn add(&mut self, dir: &Path, interest: Interest) -> bool {
        let events = LISTING_CHANGES | AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ATTRIB;
        match self.inotify.add_watch(dir, events | AddWatchFlags::IN_ONLYDIR) {
            Ok(descriptor) => {
                // Links can make two paths one folder.
                let known = self.folders.entry(descriptor).or_default();
                known.listing |= interest.listing;
                known.names.extend(interest.names);
                statfs::statfs(dir).is_ok_and(|it| !SHARED.contains(&it.filesystem_type().0.into()))
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => true,
            Err(_) => false,
        }
    }

    /// Whether anything of interest happened since the last call.
    pub(crate) fn stirred(&self) -> bool {
        // Something beside the site may write faster than this reads. The rest then counts as a stir.
        const MAX_READS: usize = 1024;
        let mut stirred = false;
        for _ in 0..MAX_READS {
            match self.inotify.read_events() {
                Ok(events) => stirred |= events.iter().any(|event| self.matters(event)),
                Err(Errno::EAGAIN) => return stirred,
                Err(_) => break,
            }
        }
        true
    }

    fn matters(&self, event: &InotifyEvent) -> bool {
        match (self.folders.get(&event.wd), &event.name) {
            (Some(it), Some(name)) => {
                it.names.contains(name) || it.listing && event.mask.intersects(LISTING_CHANGES)
            }
            (Some(_), None) => true,
            (None, _) => event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inputs_stir_it() {
        let dir = tempfile::tempdir().unwrap();
        let (input, log) = (dir.path().join("input"), dir.path().join("log"));
        let mut inputs = Inputs::begin();
        _ = inputs.note(&input);
        let mut watch = Watch::new().unwrap();
        assert!(watch.cover(&inputs));
        fs::write(log, "text").unwrap();
        assert!(!watch.stirred());
        fs::write(input, "text").unwrap();
        assert!(watch.stirred());
    }
}
