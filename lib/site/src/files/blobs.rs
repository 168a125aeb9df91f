//! The blobs that a build leaves for the deploy's own store.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use tindra_protocol::{
    manifest::DeployBlob,
    site_data::{MAX_KEY_BYTES, MAX_METADATA_BYTES},
};

use super::store::copy_file;
use crate::{Error, Result, document::Element, inputs::Site};

/// A blob is a file named for its key, with its metadata in `$NAME.json`.
const FILE_FOLDERS: [&str; 2] = ["blobs/deploy", "deploy/v1/blobs/deploy"];
/// The Frameworks API's: a blob is a folder named for its key, with `blob` and `blob.meta.json`.
const FOLDER_FOLDER: &str = "v1/blobs/deploy";

pub(crate) fn load(
    site: &mut Site,
    generated: &Path,
    objects: &Path,
) -> Result<BTreeMap<String, DeployBlob>> {
    let mut blobs = BTreeMap::new();
    for folder in FILE_FOLDERS.into_iter().chain([FOLDER_FOLDER]) {
        let (root, mut files) = (generated.join(folder), Vec::new());
        list(site, &root, &mut files)?;
        for path in files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (key, metadata) = match folder {
                FOLDER_FOLDER if name != "blob" => continue,
                FOLDER_FOLDER => (path.parent().unwrap_or(&root), "blob.meta.json".into()),
                _ if name.starts_with('$') && name.ends_with(".json") => continue,
                _ => (&*path, format!("${name}.json")),
            };
            let key = key.strip_prefix(&root).unwrap_or(key).to_string_lossy().into_owned();
            let metadata = read_metadata(site, &path.with_file_name(metadata))?;
            let refuse = |cause: String| Error::in_file(site.name(&path), cause);
            if !(1..=MAX_KEY_BYTES).contains(&key.len()) || metadata.len() > MAX_METADATA_BYTES {
                return Err(refuse(format!(
                    "a blob's key has up to {MAX_KEY_BYTES} bytes, and its metadata up to {MAX_METADATA_BYTES} in Base64"
                )));
            }
            let file = copy_file(&path, objects)
                .map_err(|error| refuse(format!("cannot be copied: {error}")))?;
            blobs.insert(key, DeployBlob { file, metadata });
        }
    }
    Ok(blobs)
}

/// Links are not followed.
fn list(site: &mut Site, folder: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !site.is_dir(folder) {
        return Ok(());
    }
    let failed = |error| Error::io("list", folder, &error);
    for entry in fs::read_dir(folder).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let (kind, path) = (entry.file_type().map_err(failed)?, entry.path());
        if kind.is_dir() {
            list(site, &path, files)?;
        } else if kind.is_file() && site.exists(&path) {
            files.push(path);
        }
    }
    Ok(())
}

fn read_metadata(site: &mut Site, path: &Path) -> Result<String> {
    // A key may be as long as a file's name can be, and then this name is too long to exist.
    let file = if site.exists(path) { site.read(path)? } else { None };
    let Some(file) = file else { return Ok(String::new()) };
    Ok(format!("b64;{}", BASE64_STANDARD.encode(Element::from_json(&file)?.to_json().to_string())))
}
