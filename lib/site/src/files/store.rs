//! Copies the published files to the object folder, each under its digest.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;
use tindra_protocol::{Digest, manifest::File};

use super::{Listing, scan};
use crate::{
    Error, Options, Result,
    config::unsupported::Feature,
    inputs::{Site, Stamp},
};

/// A file up to this size is read once, whole. Only such pages are searched for unsupported features.
const SMALL_FILE_BYTES: u64 = 1024 * 1024;

/// Remembers the last build's files, so that unchanged ones are not read again.
#[derive(Debug, Default)]
pub(crate) struct Publisher(HashMap<PathBuf, (Stamp, Stored)>);

#[derive(Clone, Debug)]
struct Stored {
    file: File,
    has_private_key: bool,
    /// Each unsupported feature in a page, with its line.
    features: Vec<(usize, Feature)>,
}

impl Publisher {
    pub(crate) fn publish(
        &mut self,
        site: &mut Site,
        listing: Listing,
        Options { objects, accept, .. }: &Options,
    ) -> Result<BTreeMap<String, File>> {
        let mut earlier = std::mem::take(&mut self.0);
        let mut files = BTreeMap::new();
        for (key, (path, metadata)) in listing {
            let stamp = Stamp::of(&metadata);
            let stored = match earlier.remove(&path) {
                Some((then, stored)) if then == stamp && is_stored(objects, stored.file) => stored,
                _ => store(&path, objects).map_err(|error| {
                    Error::in_file(
                        site.name(&path),
                        format!("cannot be copied to {}: {error}", objects.display()),
                    )
                })?,
            };
            let at = |cause: String| Error::in_file(site.name(&path), cause);
            let mut findings = Vec::new();
            for &(line, feature) in &stored.features {
                findings.push(feature.finding(|cause| at(cause).on_line(line, "", 0)));
            }
            let leak = (stored.has_private_key || scan::is_key_store(&path)).then(|| {
                let cause = "this file holds a private key, which would be public\n\
                             Move it out of the publish folder";
                at(cause.into()).into_finding("private-key", site.name(&path))
            });
            if leak.as_ref().is_none_or(|leak| leak.is_accepted(accept)) {
                files.insert(key, stored.file);
            }
            site.findings.extend(findings.into_iter().chain(leak));
            if site.inputs.is_settled(&metadata) {
                self.0.insert(path, (stamp, stored));
            }
        }
        Ok(files)
    }
}

fn is_stored(objects: &Path, file: File) -> bool {
    fs::metadata(objects.join(file.digest.to_string()))
        .is_ok_and(|object| object.len() == file.size)
}

fn store(path: &Path, objects: &Path) -> io::Result<Stored> {
    let mut input = fs::File::open(path)?;
    let mut head = Vec::new();
    (&input).take(SMALL_FILE_BYTES + 1).read_to_end(&mut head)?;
    if head.len() as u64 <= SMALL_FILE_BYTES {
        let file = File { digest: Digest::of(&head), size: head.len() as u64 };
        if !is_stored(objects, file) {
            let mut copy = NamedTempFile::new_in(objects)?;
            copy.write_all(&head)?;
            copy.persist(objects.join(file.digest.to_string()))?;
        }
        let is_page = path.extension().is_some_and(|it| it == "html" || it == "htm");
        let features =
            if is_page { scan::features(&String::from_utf8_lossy(&head)) } else { Vec::new() };
        return Ok(Stored { file, has_private_key: scan::has_private_key(&head), features });
    }
    // The copy is what gets hashed, since the original may be written meanwhile.
    let mut copy = NamedTempFile::new_in(objects)?;
    input.rewind()?;
    let size = io::copy(&mut input, copy.as_file_mut())?;
    let bytes = tindra_sys::map_file(copy.as_file())?;
    let file = File { digest: Digest::of(&bytes), size };
    copy.persist(objects.join(file.digest.to_string()))?;
    Ok(Stored { file, has_private_key: scan::has_private_key(&bytes), features: Vec::new() })
}
