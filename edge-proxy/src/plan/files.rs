//! Which static file a path names.

use std::{borrow::Cow, collections::HashMap, sync::OnceLock};

use http::{HeaderMap, HeaderValue, header};
use tindra_protocol::{Digest, manifest::Manifest};

use crate::{coding, headers, path};

const EXTENSIONS: [&str; 2] = [".html", ".htm"];
const INDEXES: [&str; 2] = ["/index.html", "/index.htm"];

pub(crate) struct StaticFile {
    pub name: String,
    pub digest: Digest,
    pub size: u64,
    /// Made on first use, as most files of most deploys are never asked for.
    head: OnceLock<Box<FileHead>>,
}

pub(crate) struct FileHead {
    pub content_type: HeaderValue,
    pub etag: HeaderValue,
    /// Set if it is worth compressing. A header rule may say otherwise.
    pub vary: Option<HeaderValue>,
}

impl StaticFile {
    pub(crate) fn head(&self) -> &FileHead {
        self.head.get_or_init(|| {
            let etag =
                headers::ascii(format!("\"{}\"", hex::encode(&self.digest.as_bytes()[..16])));
            let content_type = content_type(&self.name);
            let mut head = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.clone())]);
            coding::negotiable(&mut head, Some(self.size));
            Box::new(FileHead { content_type, etag, vary: head.remove(header::VARY) })
        })
    }
}

fn content_type(name: &str) -> HeaderValue {
    let kind = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
    if kind.starts_with("text/") || kind == "application/javascript" {
        headers::ascii(format!("{kind}; charset=utf-8"))
    } else {
        HeaderValue::from_static(kind)
    }
}

pub(super) enum Found<'f> {
    File(&'f StaticFile),
    /// The file's pretty URL is this path, which differs by a final slash.
    Moved(String, &'f StaticFile),
}

pub(super) struct Files {
    by_name: HashMap<String, StaticFile>,
    pretty_urls: bool,
}

impl Files {
    pub(super) fn new(manifest: &Manifest) -> Self {
        let files = manifest.files.iter().map(|(name, file)| {
            let (digest, size) = (file.digest, file.size);
            (name.clone(), StaticFile { name: name.clone(), digest, size, head: OnceLock::new() })
        });
        Self { by_name: files.collect(), pretty_urls: manifest.pretty_urls }
    }

    pub(super) fn named(&self, name: &str) -> Option<&StaticFile> {
        self.by_name.get(name)
    }

    pub(super) fn find(&self, path: &str) -> Option<Found<'_>> {
        let name = path::file_name(path)?;
        if let Some(file) = self.named(&name) {
            return Some(Found::File(file));
        }
        let stem = name.strip_suffix('/').unwrap_or(&name);
        let mut candidate = String::with_capacity(stem.len() + INDEXES[0].len());
        let mut with = |endings: [&str; 2]| {
            endings.into_iter().find_map(|ending| {
                candidate.clear();
                candidate.extend([stem, ending]);
                self.named(&candidate)
            })
        };
        let folder = path.strip_suffix('/');
        let (first, second) =
            if folder.is_some() { (INDEXES, EXTENSIONS) } else { (EXTENSIONS, INDEXES) };
        if let Some(file) = with(first) {
            return Some(Found::File(file));
        }
        let file = with(second).filter(|_| !stem.is_empty())?;
        Some(match self.pretty_urls {
            true => Found::Moved(folder.map_or_else(|| format!("{path}/"), str::to_owned), file),
            false => Found::File(file),
        })
    }

    /// The paths, other than `asked`, at which `file` is served.
    pub(super) fn paths_of<'f>(&'f self, file: &'f StaticFile, asked: &str) -> Vec<Cow<'f, str>> {
        let name = &*file.name;
        let without =
            |endings: [&str; 2]| endings.into_iter().find_map(|ending| name.strip_suffix(ending));
        let stem = without(INDEXES).or_else(|| without(EXTENSIONS));
        let mut paths: Vec<_> = path::spellings(name).filter(|path| path != asked).collect();
        for bare in stem.into_iter().flat_map(path::spellings) {
            for path in [Cow::Owned(format!("{bare}/")), bare] {
                let serves_it =
                    |found| matches!(found, Found::File(found) if std::ptr::eq(found, file));
                if path != asked && !path.is_empty() && self.find(&path).is_some_and(serves_it) {
                    paths.push(path);
                }
            }
        }
        paths
    }
}
