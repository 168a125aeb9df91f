//! Tells with one system call that none of a build's inputs can have changed.
//!
//! The kernel queues an event before the write that causes it returns, so no edit is seen late. An event
//! proves nothing, though: the inputs' stamps decide.

use std::{collections::HashSet, fs, path::Path};

use nix::{
    errno::Errno,
    sys::{
        inotify::{AddWatchFlags, InitFlags, Inotify},
        statfs,
    },
};

use crate::inputs::Inputs;

/// File systems that another machine may write to without an event: NFS, FUSE, 9P, SMB2, CIFS and
/// VirtualBox's shared folders.
const SHARED: [i128; 6] = [0x6969, 0x6573_5546, 0x0102_1997, 0xfe53_4d42, 0xff53_4d42, 0x786f_4256];

/// Closing one takes milliseconds, so a builder keeps its own, and adds to it after each build.
#[derive(Debug)]
pub(crate) struct Watch(Inotify);

impl Watch {
    pub(crate) fn new() -> Option<Self> {
        Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok().map(Self)
    }

    /// Returns whether every change to `inputs` will now raise an event.
    pub(crate) fn cover(&self, inputs: &Inputs) -> bool {
        let mut done = HashSet::new();
        inputs.paths().all(|path| {
            let target = path.is_symlink().then(|| fs::canonicalize(path).ok()).flatten();
            let mut dirs = path.ancestors().chain(target.iter().flat_map(|it| it.ancestors()));
            // A file's events come through its folder; an ancestor's tell of a rename above it.
            dirs.all(|dir| done.contains(dir) || done.insert(dir.to_owned()) && self.add(dir, path))
        })
    }

    fn add(&self, dir: &Path, input: &Path) -> bool {
        let events = AddWatchFlags::IN_ONLYDIR
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MODIFY
            | AddWatchFlags::IN_ATTRIB;
        match self.0.add_watch(dir, events) {
            Ok(_) => {
                statfs::statfs(dir).is_ok_and(|it| !SHARED.contains(&it.filesystem_type().0.into()))
            }
            Err(Errno::ENOENT | Errno::ENOTDIR) => true,
            Err(Errno::EACCES) => dir != input && Some(dir) != input.parent(),
            Err(_) => false,
        }
    }

    /// Whether anything happened since the last call.
    pub(crate) fn stirred(&self) -> bool {
        let mut stirred = false;
        loop {
            match self.0.read_events() {
                Ok(_) => stirred = true,
                Err(Errno::EAGAIN) => return stirred,
                Err(_) => return true,
            }
        }
    }
}
