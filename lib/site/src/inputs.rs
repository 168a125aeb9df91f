//! What a build read, so that it can be told whether another would differ.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    rc::Rc,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tindra_protocol::finding::Finding;

use crate::{Limits, Result, Warning, source::Source};

/// File times advance in steps of at most this, so two writes closer together may look like one.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Changes whenever a file's contents or a folder's listing do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(metadata: &fs::Metadata) -> Self {
        Self {
            inode: (metadata.dev(), metadata.ino()),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    Missing,
    As(Stamp),
    /// It was written during the build, which may have read either version.
    Changing,
}

impl Seen {
    fn now(path: &Path) -> Self {
        fs::metadata(path).map_or(Self::Missing, |metadata| Self::As(Stamp::of(&metadata)))
    }
}

/// The files and folders that a build depends on, missing ones included.
#[derive(Clone, Debug)]
pub(crate) struct Inputs {
    began: SystemTime,
    seen: HashMap<PathBuf, Seen>,
}

impl Inputs {
    /// Waits out the clock's tick, after which any further write changes a file's stamp.
    pub(crate) fn begin() -> Self {
        let inputs = Self::unsettled();
        thread::sleep(CLOCK_TICK);
        inputs
    }

    pub(crate) fn unsettled() -> Self {
        Self { began: SystemTime::now(), seen: HashMap::new() }
    }

    /// An empty set for one part of the same build.
    pub(crate) fn part(&self) -> Self {
        Self { began: self.began, seen: HashMap::new() }
    }

    pub(crate) fn include(&mut self, part: &Self) {
        self.seen.extend(part.seen.iter().map(|(path, seen)| (path.clone(), *seen)));
    }

    /// Records `path`, before or after it is read.
    pub(crate) fn note(&mut self, path: &Path) -> std::io::Result<fs::Metadata> {
        let metadata = fs::metadata(path);
        let seen = match &metadata {
            Ok(metadata) if self.is_settled(metadata) => Seen::As(Stamp::of(metadata)),
            Ok(_) => Seen::Changing,
            Err(_) => Seen::Missing,
        };
        self.seen.entry(path.to_owned()).or_insert(seen);
        metadata
    }

    /// Whether the last write came before this build. A time in the future is a skewed clock's.
    pub(crate) fn is_settled(&self, metadata: &fs::Metadata) -> bool {
        let seconds = u64::try_from(metadata.ctime()).unwrap_or(0);
        let nanos = u32::try_from(metadata.ctime_nsec()).unwrap_or(0);
        let changed = UNIX_EPOCH + Duration::new(seconds, nanos);
        changed < self.began || changed > SystemTime::now()
    }

    pub(crate) fn changed(&self) -> bool {
        self.seen.iter().any(|(path, seen)| Seen::now(path) != *seen)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.seen.keys().map(PathBuf::as_path)
    }
}

/// One build's view of the site folder: it records what is read, and collects warnings and findings.
pub(crate) struct Site {
    /// Canonical.
    pub root: PathBuf,
    pub folder: Folder,
    pub limits: Limits,
    /// It is built for `tindra dev`.
    pub is_dev: bool,
    /// The build command and the plugins have just run.
    pub was_built: bool,
    pub inputs: Inputs,
    pub warnings: Vec<Warning>,
    pub findings: Vec<Finding>,
}

pub(crate) enum Folder {
    OnDisk,
    /// For fuzzing, in which a path that a file names must not lead to the host's files.
    OneFile(PathBuf, Vec<u8>),
}

impl Site {
    pub(crate) fn new(root: PathBuf, folder: Folder, limits: Limits, inputs: Inputs) -> Self {
        Self {
            root,
            folder,
            limits,
            is_dev: false,
            was_built: false,
            inputs,
            warnings: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// [`join`], except that a monorepo's package writes its paths from the repository's root. So a path that
    /// leads nowhere from `base` is also tried from each folder above the site's, if it leads back into that.
    pub(crate) fn resolve(&mut self, base: &Path, written: &str) -> PathBuf {
        let (direct, root) = (join(base, written), self.root.clone());
        let from_above = root.ancestors().skip(1).map(|above| join(above, written));
        let mut candidates = std::iter::once(direct.clone())
            .chain(from_above.filter(|path| path.starts_with(&root)));
        candidates.find(|path| self.exists(path)).unwrap_or(direct)
    }

    pub(crate) fn exists(&mut self, path: &Path) -> bool {
        match &self.folder {
            Folder::OnDisk => self.inputs.note(path).is_ok(),
            Folder::OneFile(only, _) => only.starts_with(path),
        }
    }

    /// Whether `path` is a folder with more in it than hidden files such as `.gitkeep`.
    pub(crate) fn has_contents(&mut self, path: &Path) -> bool {
        let is_visible =
            |entry: fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        self.is_dir(path) && fs::read_dir(path).is_ok_and(|list| list.flatten().any(is_visible))
    }

    pub(crate) fn read(&mut self, path: &Path) -> Result<Option<Rc<Source>>> {
        if let Folder::OneFile(only, bytes) = &self.folder {
            return (path == only).then(|| Source::decode(&self.name(path), bytes)).transpose();
        }
        _ = self.inputs.note(path);
        Source::read(path, &self.name(path), self.limits.config_bytes)
    }

    pub(crate) fn is_dir(&mut self, path: &Path) -> bool {
        match self.folder {
            Folder::OnDisk => self.inputs.note(path).is_ok_and(|metadata| metadata.is_dir()),
            Folder::OneFile(..) => path == self.root,
        }
    }

    /// What messages and the manifest call `path`: the way to it from the site folder.
    pub(crate) fn name(&self, path: &Path) -> String {
        let mut ancestors = self.root.ancestors().enumerate();
        let found = ancestors.find_map(|(up, dir)| Some((up, path.strip_prefix(dir).ok()?)));
        let (up, rest) = found.unwrap_or((0, path));
        let name = format!("{}{}", "../".repeat(up), rest.display());
        if name.is_empty() { ".".into() } else { name }
    }
}

/// Joins a path from a configuration file to `dir`. As on Netlify, a leading slash means `dir` too.
pub(crate) fn join(dir: &Path, written: &str) -> PathBuf {
    let mut path = dir.to_owned();
    for component in Path::new(&written.trim().replace('\\', "/")).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
    }
    path
}
