//! Reading the object folder. Small files and their compressed forms are kept in memory.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use tindra_net::{
    Body,
    body::{self, BoxError},
};
use tindra_protocol::{Digest, ErrorCode};
use tokio::task::{JoinHandle, spawn_blocking};

use super::verified::{Stamp, Verified, discard};
use crate::{
    Config,
    bounded::{Bounded, bounded},
    coding::Coding,
    failure::Failure,
    plan::files::StaticFile,
};

/// The largest file kept in memory.
const MAX_HOT_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 256 * 1024;

pub(crate) struct Objects {
    folder: PathBuf,
    hot: Bounded<(Digest, Option<Coding>), Bytes>,
    largest_hot: usize,
    verified: Arc<Verified>,
}

impl Objects {
    pub(crate) fn new(config: &Config) -> Self {
        let bytes = config.sizes.hot_file_bytes;
        let largest_hot = MAX_HOT_BYTES.min(bytes / 4);
        let hot = bounded(bytes, largest_hot, |_, content: &Bytes| content.len());
        Self {
            folder: config.objects.clone(),
            hot,
            largest_hot,
            verified: Arc::new(Verified::new()),
        }
    }

    /// Whether something of this size is kept in memory.
    pub(crate) fn fits(&self, size: u64) -> bool {
        size <= self.largest_hot as u64
    }

    pub(crate) async fn read(&self, file: &StaticFile, range: Range<u64>) -> Result<Body, Failure> {
        if self.fits(file.size) {
            return Ok(body::full(slice(&self.load(file).await?, range)));
        }
        let (verified, digest) = (self.verified.clone(), file.digest);
        let open = move |path: &Path, file| {
            let stamp = verified.check(digest, path, &file)?;
            Ok(FileBody::body(file, stamp, range))
        };
        self.with_file(&digest, open).await
    }

    /// All of a file that [`Objects::fits`].
    pub(crate) async fn load(&self, file: &StaticFile) -> Result<Bytes, Failure> {
        let (digest, key) = (file.digest, (file.digest, None));
        if let Some(content) = self.hot.get(&key) {
            return Ok(content);
        }
        let size = file.size;
        let read =
            self.with_file(&digest, move |path, file| match read_at(&file, 0..size, usize::MAX) {
                Ok(content) if Digest::of(&content) == digest => Ok(content),
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
                _ => Err(discard(path)),
            });
        Box::pin(self.hot.get_or_insert_async(&key, read)).await
    }

    /// The compressed form of `plain`, whose digest is given. It is made once, however many wait.
    pub(crate) async fn compressed(
        &self,
        digest: &Digest,
        coding: Coding,
        plain: impl Future<Output = Result<Bytes, Failure>>,
    ) -> Result<Bytes, Failure> {
        let key = (*digest, Some(coding));
        if let Some(content) = self.hot.get(&key) {
            return Ok(content);
        }
        let compress = async {
            let plain = plain.await?;
            let done =
                spawn_blocking(move || coding.compress(&plain)).await.map_err(io::Error::from);
            done.flatten().map_err(|error| Failure::caused_by(ErrorCode::FileUnavailable, &error))
        };
        Box::pin(self.hot.get_or_insert_async(&key, compress)).await
    }

    /// An image, read from disk as it is sent. The agent checks what it gets, so the edge's own check, which
    /// only serves to have a bad copy replaced, does not hold it up.
    pub(crate) async fn stream(&self, digest: &Digest) -> Result<Body, Failure> {
        let (verified, digest) = (self.verified.clone(), *digest);
        let open = move |path: &Path, file: File| {
            let (stamp, path, again) = (Stamp::of(&file)?, path.to_owned(), file.try_clone()?);
            spawn_blocking(move || {
                if let Err(error) = verified.check(digest, &path, &again) {
                    tracing::warn!("{}: {error}", path.display());
                }
            });
            Ok(FileBody::body(file, stamp, 0..stamp.length))
        };
        self.with_file(&digest, open).await
    }

    async fn with_file<T: Send + 'static>(
        &self,
        digest: &Digest,
        work: impl FnOnce(&Path, File) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        let path = self.folder.join(digest.to_string());
        let shown = path.display().to_string();
        let done =
            spawn_blocking(move || work(&path, File::open(&path)?)).await.map_err(io::Error::from);
        done.flatten()
            .map_err(|error| Failure::new(ErrorCode::FileUnavailable, format!("{shown}: {error}")))
    }
}

/// A range that is known to lie within `content`.
pub(crate) fn slice(content: &Bytes, range: Range<u64>) -> Bytes {
    let index = |offset| usize::try_from(offset).unwrap_or(content.len());
    content.slice(index(range.start)..index(range.end))
}

fn read_at(file: &File, range: Range<u64>, most: usize) -> io::Result<Bytes> {
    let mut content = vec![0; usize::try_from(range.end - range.start).unwrap_or(most).min(most)];
    file.read_exact_at(&mut content, range.start)?;
    Ok(content.into())
}

/// Breaks off if the file is written to meanwhile.
struct FileBody {
    file: Arc<File>,
    stamp: Stamp,
    left: Range<u64>,
    reading: Option<JoinHandle<io::Result<Bytes>>>,
}

impl FileBody {
    fn body(file: File, stamp: Stamp, left: Range<u64>) -> Body {
        Body::new(Self { file: Arc::new(file), stamp, left, reading: None })
    }
}

impl http_body::Body for FileBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if this.left.is_empty() {
            return Poll::Ready(None);
        }
        let reading = this.reading.get_or_insert_with(|| {
            let (file, stamp, left) = (this.file.clone(), this.stamp, this.left.clone());
            spawn_blocking(move || {
                let chunk = read_at(&file, left, CHUNK_BYTES)?;
                let unchanged = Stamp::of(&file)? == stamp;
                unchanged.then_some(chunk).ok_or_else(|| io::Error::other("the file was changed"))
            })
        });
        let chunk = ready!(Pin::new(reading).poll(cx));
        this.reading = None;
        let chunk = chunk??;
        this.left.start += chunk.len() as u64;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.left.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left.end - self.left.start)
    }
}
