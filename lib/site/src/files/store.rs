//! Reads the published files, and copies them to the object folder, each under its digest.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use tindra_protocol::{
    Digest, Hasher,
    manifest::{File, Form},
};

use super::{Listing, forms, scan};
use crate::{
    Error, Options, Result,
    config::unsupported::Feature,
    inputs::{Site, Stamp},
};

/// A file up to this size is read once, whole.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// Between two pieces of a larger one, so that a key is found where they meet.
const OVERLAP_BYTES: usize = 16 << 10;
/// A larger page is not searched for forms.
const MAX_PAGE_BYTES: u64 = 64 << 20;
const MAX_FORM_NAME_BYTES: usize = 256;

/// Remembers the last build's files, so that unchanged ones are not read again.
#[derive(Debug, Default)]
pub(crate) struct Publisher {
    known: HashMap<PathBuf, (Stamp, Stored)>,
    /// The files that this build has left in place.
    pub(crate) originals: HashMap<Digest, PathBuf>,
}

#[derive(Clone, Debug)]
struct Stored {
    file: File,
    is_in_place: bool,
    has_private_key: bool,
    /// The line on which a page loads Netlify Identity.
    identity_widget: Option<usize>,
    forms: Vec<forms::Found>,
}

impl Publisher {
    pub(crate) fn publish(
        &mut self,
        site: &mut Site,
        listing: Listing,
        Options { objects, accept, leaves_files_in_place, .. }: &Options,
    ) -> Result<(BTreeMap<String, File>, BTreeMap<String, Form>)> {
        let mut earlier = std::mem::take(&mut self.known);
        let (mut files, mut forms) = (BTreeMap::new(), BTreeMap::new());
        for (key, (path, metadata)) in listing {
            let stamp = Stamp::of(&metadata);
            let stored = match earlier.remove(&path) {
                Some((then, stored)) if then == stamp && is_stored(objects, stored.file) => stored,
                _ => store(&path, objects, *leaves_files_in_place).map_err(|error| {
                    Error::in_file(
                        site.name(&path),
                        format!("cannot be read, or copied to {}: {error}", objects.display()),
                    )
                })?,
            };
            let at = |cause: String| Error::in_file(site.name(&path), cause);
            let mut findings = Vec::new();
            let needs =
                |feature: Feature, line| feature.finding(|cause| at(cause).on_line(line, "", 0));
            findings.extend(stored.identity_widget.map(|line| needs(Feature::Identity, line)));
            for found in &stored.forms {
                if found.name.len() > MAX_FORM_NAME_BYTES {
                    let cause = format!("a form's name has {MAX_FORM_NAME_BYTES} bytes at most");
                    return Err(at(cause).on_line(found.line, "", 0));
                }
                findings
                    .extend(found.wants_recaptcha.then(|| needs(Feature::Recaptcha, found.line)));
                forms::register(&mut forms, found, &key);
            }
            let leak = (stored.has_private_key || scan::is_key_store(&path)).then(|| {
                let cause = "this file holds a private key, which would be public\n\
                             Move it out of the publish folder";
                at(cause.into()).into_finding("private-key", site.name(&path))
            });
            if leak.as_ref().is_none_or(|leak| leak.is_accepted(accept)) {
                files.insert(key, stored.file);
                self.originals
                    .extend(stored.is_in_place.then(|| (stored.file.digest, path.clone())));
            }
            site.findings.extend(findings.into_iter().chain(leak));
            if site.inputs.is_settled(&metadata) {
                self.known.insert(path, (stamp, stored));
            }
        }
        Ok((files, forms))
    }
}

fn is_stored(objects: &Path, file: File) -> bool {
    fs::metadata(objects.join(file.digest.to_string()))
        .is_ok_and(|object| object.len() == file.size)
}

fn store(path: &Path, objects: &Path, mut is_in_place: bool) -> io::Result<Stored> {
    let is_page = path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm"));
    let (limit, mut head) = (if is_page { MAX_PAGE_BYTES } else { SMALL_FILE_BYTES }, Vec::new());
    fs::File::open(path)?.take(limit + 1).read_to_end(&mut head)?;
    if head.len() as u64 > limit {
        let copy = (!is_in_place).then(|| copy_file(path, objects)).transpose()?;
        let (file, has_private_key) = read_large(
            &copy.map_or_else(|| path.into(), |copy| objects.join(copy.digest.to_string())),
        )?;
        return Ok(Stored {
            file,
            is_in_place,
            has_private_key,
            identity_widget: None,
            forms: Vec::new(),
        });
    }
    let (mut identity_widget, mut forms) = (None, Vec::new());
    if is_page && scan::mentions_netlify(&head) {
        identity_widget = scan::identity_widget(&String::from_utf8_lossy(&head));
        if let Some(found) = forms::find(&head) {
            ((forms, head), is_in_place) = (found, false);
        }
    }
    let file = File { digest: Digest::of(&head), size: head.len() as u64 };
    if !is_in_place && !is_stored(objects, file) {
        let mut copy = NamedTempFile::new_in(objects)?;
        copy.write_all(&head)?;
        copy.persist(objects.join(file.digest.to_string()))?;
    }
    Ok(Stored {
        file,
        is_in_place,
        has_private_key: scan::has_private_key(&head),
        identity_widget,
        forms,
    })
}

/// With whether it holds a private key.
fn read_large(path: &Path) -> io::Result<(File, bool)> {
    let (source, mut hasher, mut window) = (fs::File::open(path)?, Hasher::default(), Vec::new());
    let (mut size, mut has_private_key) = (0, false);
    loop {
        let kept = window.len();
        let read = (&source).take(SMALL_FILE_BYTES).read_to_end(&mut window)?;
        if read == 0 {
            return Ok((File { digest: hasher.finish(), size }, has_private_key));
        }
        hasher.update(&window[kept..]);
        size += read as u64;
        has_private_key |= scan::has_private_key(&window);
        window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
    }
}

/// The copy is what gets hashed, since the original may be written meanwhile.
pub(super) fn copy_file(path: &Path, objects: &Path) -> io::Result<File> {
    let mut copy = NamedTempFile::new_in(objects)?;
    let size = io::copy(&mut fs::File::open(path)?, copy.as_file_mut())?;
    let file = File { digest: Digest::of(&*tindra_sys::map_file(copy.as_file())?), size };
    copy.persist(objects.join(file.digest.to_string()))?;
    Ok(file)
}
