//! An edge's own copies of images, files and manifests, each under its digest.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use http::Request;
use http_body_util::BodyExt;
use tempfile::NamedTempFile;
use tindra_cluster::{CALL_TIMEOUT, ControlClient};
use tindra_daemon::{blocking, disk};
use tindra_net::body;
use tindra_protocol::{Digest, Hasher};
use tokio::{sync::Semaphore, time::timeout};

/// Downloads at once, for all sites together. They take turns, and one site has only a few of them.
const MAX_DOWNLOADS: usize = 32;
/// One object whose size no manifest gives: an image, or a manifest itself.
pub(super) const MAX_OBJECT_BYTES: u64 = 4 << 30;
const WRITE_BYTES: usize = 1 << 20;
/// In the folder. It holds downloads until they are whole.
const DRAFTS: &str = ".downloads";

pub(super) struct Objects {
    folder: PathBuf,
    downloads: Semaphore,
}

impl Objects {
    /// Also removes the downloads that a crash left unfinished.
    pub(super) fn open(folder: PathBuf) -> Result<Self> {
        let drafts = folder.join(DRAFTS);
        let clear = || {
            fs::create_dir_all(&drafts)?;
            fs::read_dir(&drafts)?.try_for_each(|entry| fs::remove_file(entry?.path()))
        };
        clear().with_context(|| format!("cannot use {}", drafts.display()))?;
        Ok(Self { folder, downloads: Semaphore::new(MAX_DOWNLOADS) })
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn path(&self, digest: Digest) -> PathBuf {
        self.folder.join(digest.to_string())
    }

    pub(super) fn has(&self, digest: Digest) -> bool {
        self.path(digest).is_file()
    }

    pub(super) fn list(&self) -> io::Result<impl Iterator<Item = Digest>> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()))
    }

    pub(super) fn require_room(&self, bytes: u64) -> Result<()> {
        disk::require_room(&self.folder, bytes).context("the edge's disk is full")
    }

    /// Downloads `from` unless the object is here. It gets its name only when it is whole and on the disk.
    pub(super) async fn fetch(
        &self,
        client: &ControlClient,
        from: &str,
        digest: Digest,
        limit: u64,
    ) -> Result<()> {
        if self.has(digest) {
            return Ok(());
        }
        let _turn = self.downloads.acquire().await?;
        if self.has(digest) {
            return Ok(());
        }
        self.require_room(0)?;
        self.download(client, from, digest, limit).await.with_context(|| format!("GET {from}"))
    }

    async fn download(
        &self,
        client: &ControlClient,
        from: &str,
        digest: Digest,
        limit: u64,
    ) -> Result<()> {
        let mut body =
            client.send(Request::get(from), body::empty(), CALL_TIMEOUT).await?.into_body();
        let file = NamedTempFile::new_in(self.folder.join(DRAFTS));
        // The error names the draft, so each try would look like a new cause, and be logged.
        let file = file.map_err(|error| io::Error::from(error.kind()));
        let file = file.with_context(|| format!("cannot write in {}", self.folder.display()))?;
        let mut draft = Draft { file, hasher: Hasher::default(), unwritten: Vec::new() };
        let mut received = 0;
        while let Some(frame) = timeout(CALL_TIMEOUT, body.frame()).await.context("it stalled")? {
            let bytes = frame.map_err(anyhow::Error::from_boxed)?.into_data().unwrap_or_default();
            received += bytes.len() as u64;
            ensure!(received <= limit, "it is over {limit} bytes long");
            draft.unwritten.extend_from_slice(&bytes);
            if draft.unwritten.len() >= WRITE_BYTES {
                draft = blocking(|| draft.write()).await?;
            }
        }
        let path = self.path(digest);
        blocking(move || {
            let Draft { file, hasher, .. } = draft.write()?;
            ensure!(hasher.finish() == digest, "its content has another digest");
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        })
        .await
    }

    /// Makes the names of finished downloads outlast a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.folder)?.sync_all()
    }

    pub(super) fn remove(&self, digest: Digest) -> io::Result<()> {
        match fs::remove_file(self.path(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

struct Draft {
    file: NamedTempFile,
    hasher: Hasher,
    unwritten: Vec<u8>,
}

impl Draft {
    fn write(mut self) -> Result<Self> {
        self.hasher.update(&self.unwritten);
        self.file.as_file().write_all(&self.unwritten)?;
        self.unwritten.clear();
        Ok(self)
    }
}
