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
    /// The file is at this path, which differs in case. A visitor is sent there, and not served here, since a
    /// function may guard the file by comparing the path in its own code.
    OtherCase(String, &'f StaticFile),
}

impl<'f> Found<'f> {
    pub(super) fn file(&self) -> &'f StaticFile {
        let (Self::File(file) | Self::Moved(_, file) | Self::OtherCase(_, file)) = *self;
        file
    }
}

pub(super) struct Files {
    by_name: HashMap<String, StaticFile>,
    /// The names that have capitals, by their lower case. Of several, the first.
    by_lower_case: HashMap<String, String>,
    pretty_urls: bool,
}

impl Files {
    pub(super) fn new(manifest: &Manifest) -> Self {
        let files = manifest.files.iter().map(|(name, file)| {
            let (digest, size) = (file.digest, file.size);
            (name.clone(), StaticFile { name: name.clone(), digest, size, head: OnceLock::new() })
        });
        let lowered = manifest.files.keys().rev().map(|name| (name.to_lowercase(), name));
        let capitalised = lowered.filter(|(lower, name)| lower != *name);
        let by_lower_case = capitalised.map(|(lower, name)| (lower, name.clone())).collect();
        Self { by_name: files.collect(), by_lower_case, pretty_urls: manifest.pretty_urls }
    }

    pub(super) fn named(&self, name: &str) -> Option<&StaticFile> {
        self.by_name.get(name)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &StaticFile> {
        self.by_name.values()
    }

    pub(super) fn find(&self, path: &str) -> Option<Found<'_>> {
        let name = path::file_name(path)?;
        self.look_up(path, &name, |name| self.named(name))
            .or_else(|| self.find_ignoring_case(&name))
    }

    fn find_ignoring_case(&self, name: &str) -> Option<Found<'_>> {
        let lower = name.to_lowercase();
        if self.by_lower_case.is_empty() && lower == name {
            return None;
        }
        let named =
            |lower: &str| self.named(lower).or_else(|| self.named(self.by_lower_case.get(lower)?));
        let file = self.look_up(&lower, &lower, named)?.file();
        // Its own spelling of what was asked for, which may leave out `.html` or `index.html`.
        let bare = lower.strip_suffix('/').unwrap_or(&lower);
        let left_out = file.name.to_lowercase().len() - bare.len();
        let stem = file.name.get(..file.name.len().checked_sub(left_out)?)?;
        let path = path::spellings(&[stem, &lower[bare.len()..]].concat()).next()?.into_owned();
        Some(Found::OtherCase(path, file))
    }

    /// `name` is `path`, decoded.
    fn look_up<'f>(
        &self,
        path: &str,
        name: &str,
        named: impl Fn(&str) -> Option<&'f StaticFile>,
    ) -> Option<Found<'f>> {
        if let Some(file) = named(name) {
            return Some(Found::File(file));
        }
        let stem = name.strip_suffix('/').unwrap_or(name);
        let mut candidate = String::with_capacity(stem.len() + INDEXES[0].len());
        let mut with = |endings: [&str; 2]| {
            endings.into_iter().find_map(|ending| {
                candidate.clear();
                candidate.extend([stem, ending]);
                named(&candidate)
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

    /// The paths, other than `asked`, at which `file` is served or that lead to it in lower case.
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
        // Netlify serves it in lower case, so a site's guards may name it so.
        if name.chars().any(char::is_uppercase) {
            let own = paths.iter().map(|path| &**path).chain([asked]);
            let lowered = own.filter_map(|path| Some(path::file_name(path)?.to_lowercase()));
            let lowered =
                lowered.filter_map(|name| Some(path::spellings(&name).next()?.into_owned()));
            let leads_here = |path: &String| matches!(self.find(path), Some(Found::OtherCase(_, found)) if std::ptr::eq(found, file));
            let lowered: Vec<_> = lowered.filter(leads_here).collect();
            paths.extend(lowered.into_iter().map(Cow::Owned));
        }
        paths
    }
}
