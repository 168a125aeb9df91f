//! Gets each image from an edge once, checks it, and stores it in the form that the isolation uses.
//!
//! An image that an earlier agent stored is read in full before its first use. After that, each start checks
//! only that no file of it has been written to.

mod checksum;

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use tempfile::SpooledData;
use tindra_images::{UnpackError, unpack_bytes};
use tindra_net::Body;
use tindra_protocol::{Digest, ErrorCode, Hasher, MachineSpec, link};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use crate::{
    edges::Edge,
    failure::Failure,
    single_flight::SingleFlight,
    store::{Pinned, Store},
};

const MAX_IMAGE_BYTES: u64 = 4 << 30;
/// An image up to this size is unpacked without first being written to disk.
const MAX_BYTES_IN_MEMORY: usize = 4 << 20;
const HUGE_PAGE_BYTES: u64 = 2 << 20;
const SMALLEST_CLASS_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// Unpacked, since the host's kernel never mounts a tenant's image.
    Tree,
    /// A file for a guest's device, padded to whole huge pages so that Linux aligns its mapping for them.
    Device,
    /// Such a file, padded with a hole to its size class: a generic snapshot fixes the device's size.
    PaddedDevice,
}

/// The three images of one spec.
#[derive(Clone)]
pub(crate) struct ImageSet {
    pub(crate) runtime: Pinned,
    pub(crate) platform: Pinned,
    pub(crate) function: Pinned,
}

pub(crate) struct Images {
    store: Arc<Store>,
    unpack: bool,
    timeout: Duration,
    fetches: SingleFlight<String, Result<Pinned, Failure>>,
}

impl Images {
    pub(crate) fn new(store: Arc<Store>, unpack: bool, timeout: Duration) -> Self {
        Self { store, unpack, timeout, fetches: SingleFlight::default() }
    }

    /// None of them has been changed on disk: any that has is fetched again.
    pub(crate) async fn of(
        &self,
        spec: &MachineSpec,
        edge: &Arc<Edge>,
    ) -> Result<ImageSet, Failure> {
        let images = self.get_all(spec, edge).await?;
        let store = self.store.clone();
        let stored = [&images.runtime, &images.platform, &images.function].map(Pinned::clone);
        let altered =
            async { anyhow::Ok(spawn_blocking(move || store.discard_altered(&stored)).await??) };
        match altered.await.context("cannot check the stored images") {
            Ok(false) => Ok(images),
            Ok(true) => self.get_all(spec, edge).await,
            Err(error) => Err(Failure::new(ErrorCode::ImageUnavailable, error)),
        }
    }

    async fn get_all(&self, spec: &MachineSpec, edge: &Arc<Edge>) -> Result<ImageSet, Failure> {
        let (release, function) =
            if self.unpack { (Form::Tree, Form::Tree) } else { (Form::Device, Form::PaddedDevice) };
        let (runtime, platform, function) = tokio::try_join!(
            self.get(spec.base.runtime, release, edge),
            self.get(spec.base.platform, release, edge),
            self.get(spec.function, function, edge),
        )?;
        Ok(ImageSet { runtime, platform, function })
    }

    async fn get(&self, digest: Digest, form: Form, edge: &Arc<Edge>) -> Result<Pinned, Failure> {
        let name = match form {
            Form::Tree => digest.to_string(),
            Form::Device => format!("{digest}.device"),
            Form::PaddedDevice => format!("{digest}.padded"),
        };
        if let Some(image) = self.store.get_verified(&name) {
            return Ok(image);
        }
        let fetch = Fetch {
            store: self.store.clone(),
            name: name.clone(),
            digest,
            form,
            timeout: self.timeout,
        };
        self.fetches.join(name, fetch.run(edge.clone())).await
    }
}

#[derive(Clone)]
struct Fetch {
    store: Arc<Store>,
    name: String,
    digest: Digest,
    form: Form,
    /// For each piece of the download.
    timeout: Duration,
}

impl Fetch {
    async fn run(self, edge: Arc<Edge>) -> Result<Pinned, Failure> {
        let fetch = self.clone();
        if let Ok(Some(image)) = spawn_blocking(move || fetch.stored_copy()).await {
            return Ok(image);
        }
        let mut result = self.attempt(&edge).await;
        if result.as_ref().is_err_and(is_disk_full) {
            let store = self.store.clone();
            _ = spawn_blocking(move || store.shrink_to(0)).await;
            result = self.attempt(&edge).await;
        }
        result.map_err(|error| {
            error.downcast().unwrap_or_else(|error: anyhow::Error| {
                let error = error.context(format!("cannot get image {}", self.digest.short()));
                Failure::new(ErrorCode::ImageUnavailable, error)
            })
        })
    }

    /// The stored image, if it is whole. One that is not is discarded. Blocks.
    fn stored_copy(&self) -> Option<Pinned> {
        // Another fetch may have ended since the caller looked.
        if let Some(image) = self.store.get_verified(&self.name) {
            return Some(image);
        }
        let image = self.store.get(&self.name)?;
        if self.is_whole(&image).unwrap_or(false) {
            self.store.mark_verified(&self.name);
            return Some(image);
        }
        tracing::warn!("discarding {}, which does not match its digest", image.display());
        _ = self.store.discard(&self.name);
        None
    }

    /// The store's note has a tree's checksum, or a file's length without its padding.
    fn is_whole(&self, image: &Path) -> Result<bool> {
        let note = fs::read_to_string(self.store.note_of(&self.name))?;
        Ok(match self.form {
            Form::Tree => checksum::of_tree(image)? == note.parse()?,
            _ => checksum::of_file(image, note.parse()?)? == self.digest,
        })
    }

    fn publish(&self, source: &Path, note: impl ToString) -> Result<Pinned> {
        fs::write(self.store.note_of(&self.name), note.to_string())?;
        Ok(self.store.publish(&self.name, source)?)
    }

    async fn attempt(&self, edge: &Edge) -> Result<Pinned> {
        let response = edge.get(format!("{}{}", link::IMAGES_PATH, self.digest));
        let body =
            timeout(self.timeout, response).await.context("the edge did not answer")??.into_body();
        let fetch = self.clone();
        spawn_blocking(move || fetch.admit(body)).await?
    }

    fn admit(&self, body: Body) -> Result<Pinned> {
        let scratch = self.store.scratch()?;
        if self.form == Form::Tree {
            let mut image = tempfile::spooled_tempfile_in(MAX_BYTES_IN_MEMORY, scratch.path());
            self.download(body, &mut image)?;
            let unpacked = match image.into_inner() {
                SpooledData::InMemory(bytes) => unpack_bytes(bytes.get_ref(), &scratch),
                SpooledData::OnDisk(file) => unpack_bytes(&tindra_sys::map_file(&file)?, &scratch),
            };
            match unpacked {
                Err(error @ UnpackError::Corrupt { .. }) => return Err(self.corrupt(&error)),
                result => result?,
            }
            return self.publish(scratch.path(), checksum::of_tree(scratch.path())?);
        }
        let image = scratch.path().join("image");
        let mut file = File::create(&image)?;
        self.download(body, &mut file)?;
        let length = file.metadata()?.len();
        file.set_len(match self.form {
            Form::PaddedDevice => size_class(length),
            _ => length.next_multiple_of(HUGE_PAGE_BYTES),
        })?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        self.publish(&image, length)
    }

    fn download(&self, mut body: Body, file: &mut impl Write) -> Result<()> {
        let (mut hasher, mut length) = (Hasher::default(), 0);
        let runtime = Handle::current();
        while let Some(frame) = runtime.block_on(timeout(self.timeout, body.frame()))? {
            let Ok(bytes) = frame.map_err(anyhow::Error::from_boxed)?.into_data() else { continue };
            length += bytes.len() as u64;
            ensure!(length <= MAX_IMAGE_BYTES, "it is over {} GiB", MAX_IMAGE_BYTES >> 30);
            hasher.update(&bytes);
            file.write_all(&bytes)?;
        }
        let found = hasher.finish();
        if found != self.digest {
            return Err(self.corrupt(&format!("the edge's copy has digest {}", found.short())));
        }
        Ok(())
    }

    fn corrupt(&self, why: &dyn std::fmt::Display) -> anyhow::Error {
        let cause = format!("image {} is corrupt: {why}", self.digest.short());
        Failure::new(ErrorCode::ImageCorrupt, cause).into()
    }
}

/// 16 MiB, 64 MiB, 256 MiB and so on. A guest spends 1/64 of a device's size on page records.
fn size_class(length: u64) -> u64 {
    let mut class = SMALLEST_CLASS_BYTES;
    while class < length {
        class *= 4;
    }
    class
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::StorageFull)
}

#[cfg(test)]
mod tests;
