//! The contents of an image that is yet to be written.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use tindra_protocol::{Digest, Hasher};

use super::{
    MAX_DEPTH,
    format::{Kind, MAX_NAME_BYTES, MAX_TARGET_BYTES},
};
use crate::error::{Context, Error, Result};

pub(super) type Dir = BTreeMap<OsString, TreeEntry>;

#[derive(Debug)]
pub(super) enum TreeEntry {
    Dir(Dir),
    Bytes(Vec<u8>),
    Host(HostFile),
    Symlink(Vec<u8>),
}

#[derive(Debug)]
pub(super) struct HostFile {
    pub(super) path: PathBuf,
    pub(super) size: u64,
    executable: bool,
    modified: (i64, i64),
}

impl TreeEntry {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Dir(_) => Kind::Dir,
            Self::Host(file) if file.executable => Kind::Program,
            Self::Host(_) | Self::Bytes(_) => Kind::File,
            Self::Symlink(_) => Kind::Symlink,
        }
    }
}

/// Files, folders and links, to be written as an image. The same contents give the same bytes, in whatever
/// order they were added. Everything is owned by root and readable by all.
///
/// Paths start at the image's root, with or without a slash. Parent folders are made as needed, and a file
/// or link replaces an earlier one at its path.
#[derive(Debug)]
pub struct Tree {
    pub(super) root: TreeEntry,
}

impl Default for Tree {
    fn default() -> Self {
        Self::new()
    }
}

impl Tree {
    pub fn new() -> Self {
        Self { root: TreeEntry::Dir(Dir::new()) }
    }

    pub fn add_bytes(&mut self, path: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> Result<()> {
        self.add(path.as_ref(), TreeEntry::Bytes(bytes.into()))
    }

    /// Adds the file at `host_path`, following links and keeping whether it is executable. Its contents
    /// are streamed when the image is written.
    pub fn add_file(&mut self, path: impl AsRef<Path>, host_path: impl AsRef<Path>) -> Result<()> {
        let host_path = host_path.as_ref();
        let found = fs::metadata(host_path).cannot("read", host_path)?;
        if !found.is_file() {
            return Err(bad(host_path, "it is not a regular file"));
        }
        let file = HostFile {
            path: host_path.to_owned(),
            size: found.len(),
            executable: found.mode() & 0o111 != 0,
            modified: (found.mtime(), found.mtime_nsec()),
        };
        self.add(path.as_ref(), TreeEntry::Host(file))
    }

    pub fn add_symlink(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let target = target.as_ref().as_os_str().as_bytes();
        if !(1..=MAX_TARGET_BYTES).contains(&target.len()) || target.contains(&0) {
            return Err(bad(
                path.as_ref(),
                "a link's target is 1 to 4,095 bytes, none of them zero",
            ));
        }
        self.add(path.as_ref(), TreeEntry::Symlink(target.to_vec()))
    }

    pub fn add_dir(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.dir_at(&names(path)?, path).map(drop)
    }

    /// Changes whenever the image would, without reading host files: their place, size and time stand in.
    pub(crate) fn fingerprint(&self) -> Digest {
        let mut hasher = Hasher::default();
        fingerprint(&self.root, &mut hasher);
        hasher.finish()
    }

    fn add(&mut self, path: &Path, node: TreeEntry) -> Result<()> {
        let is_dir = || bad(path, "a folder is already there");
        let names = names(path)?;
        let (name, parents) = names.split_last().ok_or_else(is_dir)?;
        let dir = self.dir_at(parents, path)?;
        if let Some(TreeEntry::Dir(_)) = dir.get(*name) {
            return Err(is_dir());
        }
        dir.insert(name.into(), node);
        Ok(())
    }

    fn dir_at(&mut self, names: &[&OsStr], path: &Path) -> Result<&mut Dir> {
        let mut names = names.iter();
        let mut node = &mut self.root;
        loop {
            let TreeEntry::Dir(dir) = node else {
                return Err(bad(path, "a file or link is in the place of one of its folders"));
            };
            let Some(name) = names.next() else { return Ok(dir) };
            node = dir.entry(name.into()).or_insert_with(|| TreeEntry::Dir(Dir::new()));
        }
    }
}

fn names(path: &Path) -> Result<Vec<&OsStr>> {
    let mut names = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) if name.len() > MAX_NAME_BYTES => {
                return Err(bad(path, "a name is longer than 255 bytes"));
            }
            Component::Normal(name) if name.as_bytes().contains(&0) => {
                return Err(bad(path, "a name holds a zero byte"));
            }
            Component::Normal(name) => names.push(name),
            Component::ParentDir => return Err(bad(path, "it holds `..`")),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    if names.len() > MAX_DEPTH {
        return Err(bad(path, "it is more than 128 folders deep"));
    }
    Ok(names)
}

fn fingerprint(node: &TreeEntry, hasher: &mut Hasher) {
    hasher.update(node.kind().mode().to_le_bytes());
    match node {
        TreeEntry::Dir(dir) => {
            hasher.update(dir.len().to_le_bytes());
            for (name, node) in dir {
                hasher.update(Digest::of(name.as_bytes()).as_bytes());
                fingerprint(node, hasher);
            }
        }
        TreeEntry::Bytes(bytes) | TreeEntry::Symlink(bytes) => {
            hasher.update(Digest::of(bytes).as_bytes())
        }
        TreeEntry::Host(HostFile { path, size, modified, .. }) => {
            hasher.update(Digest::of(format!("{path:?} {size} {modified:?}")).as_bytes());
        }
    }
}

fn bad(path: &Path, reason: &'static str) -> Error {
    Error::BadEntry { path: path.to_owned(), reason }
}
