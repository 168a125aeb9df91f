//! What the control plane needs to know of a manifest. The latest few stay in memory, so that an upload need
//! not read the manifest again.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tindra_protocol::{
    Digest,
    finding::Finding,
    manifest::{DeployBlob, Manifest},
};

use super::blocking::off_thread;
use crate::{
    Error, Result,
    objects::{self, Objects},
    store::DeployRow,
};

const REMEMBERED: usize = 32;

pub(crate) struct Outline {
    /// Each with its size, unless it is an image.
    pub(super) objects: HashMap<Digest, Option<u64>>,
    pub(super) blobs: BTreeMap<String, DeployBlob>,
    pub(super) has_skew_protection: bool,
    pub(super) findings: Vec<Finding>,
    pub(super) finding_without_geo: Option<Finding>,
    /// Each variable that signs a proxied request, and where a rule names it.
    pub(super) signing_variables: BTreeMap<String, String>,
    pub(super) unlike_production: Option<Vec<String>>,
}

impl From<Manifest> for Outline {
    fn from(manifest: Manifest) -> Self {
        let blobs = manifest.blobs.values().map(|blob| &blob.file);
        let files = manifest.files.values().chain(blobs).map(|file| (file.digest, Some(file.size)));
        let signed = manifest.redirects.iter().rev();
        Self {
            objects: manifest.images().map(|image| (image, None)).chain(files).collect(),
            finding_without_geo: manifest.finding_without_geo(),
            signing_variables: signed
                .filter_map(|rule| Some((rule.signed.clone()?, rule.declared_at.clone())))
                .collect(),
            has_skew_protection: manifest.skew_protection.is_some(),
            blobs: manifest.blobs,
            findings: manifest.findings,
            unlike_production: manifest.unlike_production,
        }
    }
}

/// By the manifest's digest, newest first.
#[derive(Default)]
pub(crate) struct Outlines(Mutex<VecDeque<(Digest, Arc<Outline>)>>);

impl Outlines {
    pub(super) async fn get(&self, objects: &Objects, deploy: &DeployRow) -> Result<Arc<Outline>> {
        let known = self.0.lock().iter().find(|known| known.0 == deploy.manifest).cloned();
        if let Some((_, outline)) = known {
            return Ok(outline);
        }
        let key = objects::manifest(&deploy.site, deploy.id, deploy.manifest);
        let (bytes, digest) = (objects.get(&key).await?, deploy.manifest);
        let read = off_thread(move || {
            let parse = || serde_json::from_slice::<Manifest>(&bytes).map(Outline::from);
            (Digest::of(&bytes) == digest).then(parse)
        });
        let read = read.await?.ok_or_else(|| Error::Broken(format!("{key} is corrupt")))?;
        let outline = read.map_err(|error| Error::Broken(format!("cannot read {key}: {error}")))?;
        let (outline, mut outlines) = (Arc::new(outline), self.0.lock());
        outlines.push_front((digest, outline.clone()));
        outlines.truncate(REMEMBERED);
        Ok(outline)
    }
}
