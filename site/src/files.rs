//! The publish folder's files, stored in the blob folder by digest.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Read, Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use tindra_protocol::{Digest, Hasher, manifest::File};

use crate::{
    Error, Options, Result,
    config::Config,
    inputs::{Site, Stamp},
    source::is_missing,
};

/// A file up to this size is read once, whole. Only such pages are searched for unsupported features.
const SMALL_FILE_BYTES: u64 = 1024 * 1024;

/// The files to publish, by their path on the site.
pub(crate) type Listing = BTreeMap<String, (PathBuf, fs::Metadata)>;

/// Finds the files and checks the limits, without reading any of them.
pub(crate) fn list(site: &mut Site, config: &Config, options: &Options) -> Result<Listing> {
    let metadata = |path: &Path| fs::metadata(path).ok().as_ref().map(identity);
    let private = [&config.functions, &options.blobs, &options.cache];
    let mut walk = Walk {
        private: private
            .into_iter()
            .chain(&options.exclude)
            .filter_map(|path| metadata(path))
            .collect(),
        publish: fs::canonicalize(&config.publish)
            .map_err(|error| Error::io("read", &config.publish, &error))?,
        is_project: config.base.starts_with(&config.publish),
        site,
        ancestors: metadata(&config.publish).into_iter().collect(),
        folders: 0,
        bytes: 0,
        listing: Listing::new(),
    };
    walk.folder(&config.publish, "")?;
    Ok(walk.listing)
}

fn identity(metadata: &fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

struct Walk<'a> {
    site: &'a mut Site,
    publish: PathBuf,
    /// Whether the publish folder is the whole project, and not a build's output.
    is_project: bool,
    private: Vec<(u64, u64)>,
    ancestors: Vec<(u64, u64)>,
    folders: usize,
    bytes: u64,
    listing: Listing,
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Path, prefix: &str) -> Result<()> {
        _ = self.site.inputs.note(dir);
        let mut entries = fs::read_dir(dir)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(|error| Error::io("list", dir, &error))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let Ok(name) = entry.file_name().into_string() else {
                self.skip(&path, "its name is not UTF-8");
                continue;
            };
            if self.is_hidden(prefix, &name) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) && !self.may_follow(&path) {
                _ = self.site.inputs.note(&path);
                self.skip(&path, "it links to nothing, or to something outside the site");
                continue;
            }
            let key = format!("{prefix}/{name}");
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() => self.file(path, key)?,
                Ok(metadata) if metadata.is_dir() => {
                    self.descend(&path, &key, identity(&metadata))?
                }
                Ok(_) => self.skip(&path, "it is not a regular file"),
                Err(error) if is_missing(&error) => {}
                Err(error) => return Err(Error::io("read", &path, &error)),
            }
        }
        Ok(())
    }

    fn is_hidden(&self, prefix: &str, name: &str) -> bool {
        let at_top = prefix.is_empty();
        name.starts_with('.') && name != ".well-known"
            || name == "__MACOSX"
            || at_top && matches!(name, "_redirects" | "_headers" | "netlify.toml")
            || self.is_project && (name == "node_modules" || at_top && name == "netlify")
    }

    fn may_follow(&self, link: &Path) -> bool {
        fs::canonicalize(link)
            .is_ok_and(|it| it.starts_with(&self.site.root) || it.starts_with(&self.publish))
    }

    fn descend(&mut self, dir: &Path, key: &str, identity: (u64, u64)) -> Result<()> {
        if self.ancestors.contains(&identity) {
            self.skip(dir, "it links to a folder that holds it");
        } else if !self.private.contains(&identity) {
            self.folders += 1;
            self.within(dir, self.folders as u64, self.site.limits.files as u64, "folders")?;
            self.ancestors.push(identity);
            self.folder(dir, key)?;
            self.ancestors.pop();
        }
        Ok(())
    }

    fn file(&mut self, path: PathBuf, key: String) -> Result<()> {
        let metadata =
            self.site.inputs.note(&path).map_err(|error| Error::io("read", &path, &error))?;
        let limits = self.site.limits;
        self.bytes += metadata.len();
        self.within(&path, metadata.len(), limits.file_bytes, "bytes in one file")?;
        self.within(&path, self.bytes, limits.site_bytes, "bytes of static files")?;
        self.within(&path, self.listing.len() as u64 + 1, limits.files as u64, "static files")?;
        self.listing.insert(key, (path, metadata));
        Ok(())
    }

    fn within(&self, path: &Path, amount: u64, limit: u64, unit: &str) -> Result<()> {
        if amount <= limit {
            return Ok(());
        }
        Err(Error::in_file(
            self.site.name(path),
            format!("this takes the site past the limit of {limit} {unit}"),
        ))
    }

    fn skip(&mut self, path: &Path, reason: &str) {
        let warning = Error::in_file(self.site.name(path), reason).survived("it is not published");
        self.site.warnings.push(warning);
    }
}

/// Remembers the last build's files, so that unchanged ones are not read again.
#[derive(Debug, Default)]
pub(crate) struct Publisher(HashMap<PathBuf, (Stamp, Stored)>);

#[derive(Clone, Debug)]
struct Stored {
    file: File,
    /// The line and warning for each unsupported feature in a page.
    features: Vec<(usize, &'static str)>,
}

impl Publisher {
    pub(crate) fn publish(
        &mut self,
        site: &mut Site,
        listing: Listing,
        blobs: &Path,
    ) -> Result<BTreeMap<String, File>> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut files = BTreeMap::new();
        let mut named = Vec::new();
        for (key, (path, metadata)) in listing {
            let stamp = Stamp::of(&metadata);
            let stored = match earlier.remove(&path) {
                Some((then, stored)) if then == stamp && is_stored(blobs, stored.file) => stored,
                _ => store(&path, blobs).map_err(|error| {
                    Error::in_file(
                        site.name(&path),
                        format!("cannot be copied to {}: {error}", blobs.display()),
                    )
                })?,
            };
            for &(line, cause) in &stored.features {
                if !named.contains(&cause) {
                    named.push(cause);
                    site.warnings.push(
                        Error::in_file(site.name(&path), cause).on_line(line, "", 0).into_warning(),
                    );
                }
            }
            files.insert(key, stored.file);
            if site.inputs.is_settled(&metadata) {
                self.0.insert(path, (stamp, stored));
            }
        }
        Ok(files)
    }
}

fn is_stored(blobs: &Path, file: File) -> bool {
    fs::metadata(blobs.join(file.digest.to_string())).is_ok_and(|blob| blob.len() == file.size)
}

fn store(path: &Path, blobs: &Path) -> io::Result<Stored> {
    let mut input = fs::File::open(path)?;
    let mut head = Vec::new();
    (&input).take(SMALL_FILE_BYTES + 1).read_to_end(&mut head)?;
    if head.len() as u64 <= SMALL_FILE_BYTES {
        let file = File { digest: Digest::of(&head), size: head.len() as u64 };
        if !is_stored(blobs, file) {
            let mut copy = NamedTempFile::new_in(blobs)?;
            copy.write_all(&head)?;
            copy.persist(blobs.join(file.digest.to_string()))?;
        }
        let is_page = path.extension().is_some_and(|it| it == "html" || it == "htm");
        let features = if is_page { features(&String::from_utf8_lossy(&head)) } else { Vec::new() };
        return Ok(Stored { file, features });
    }
    // The copy is what gets hashed, since the original may be written meanwhile.
    let mut copy = NamedTempFile::new_in(blobs)?;
    input.rewind()?;
    let size = io::copy(&mut input, copy.as_file_mut())?;
    let mut hasher = Hasher::default();
    io::copy(&mut io::BufReader::with_capacity(256 * 1024, copy.reopen()?), &mut hasher)?;
    let file = File { digest: hasher.finish(), size };
    copy.persist(blobs.join(file.digest.to_string()))?;
    Ok(Stored { file, features: Vec::new() })
}

fn features(page: &str) -> Vec<(usize, &'static str)> {
    if !page.contains("netlify") {
        return Vec::new();
    }
    let form = page.match_indices("<form").map(|(at, _)| at).find(|&at| {
        let tag = page[at + 1..].split(['>', '<']).next().unwrap_or_default();
        tag.split_whitespace()
            .any(|word| matches!(word.split('=').next(), Some("netlify" | "data-netlify")))
    });
    let found = [
        (form, "Netlify Forms is not supported; submissions are not collected"),
        (
            page.find("/.netlify/images"),
            "the image CDN is not supported; nothing answers at /.netlify/images",
        ),
        (
            page.find("netlify-identity-widget"),
            "Netlify Identity is not supported; nobody can log in",
        ),
    ];
    let line = |at: usize| page[..at].matches('\n').count() + 1;
    found.into_iter().filter_map(|(at, cause)| Some((line(at?), cause))).collect()
}
