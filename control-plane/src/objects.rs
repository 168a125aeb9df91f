//! Files, images and manifests, in a folder or a bucket.
//!
//! Each site's objects lie under its own ID, so knowing a digest gives no claim to another site's file.

use std::{io::Read, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use http::header;
use http_body_util::StreamBody;
use hyper::body::Frame;
use object_store::{
    ClientConfigKey, GetResultPayload, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key},
    buffered::BufWriter,
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use tindra_protocol::{Digest, Hasher, api::DeployId, format};
use tokio::{fs::File, io::AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::{Config, Error, Result, S3, body::next_chunk};

/// Of the keys' layout.
const FORMAT: u64 = 1;
/// The object that holds [`FORMAT`].
const MARKER: &str = "format";
/// An upload holds about this many parts of this size in memory.
const PARTS_AT_ONCE: usize = 2;
const PART_BYTES: usize = 8 << 20;
/// Of a local file, at a time.
const READ_BYTES: usize = 1 << 20;
/// Our own callers try again too.
const S3_RETRIES: usize = 3;
const S3_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Silence from S3. The wait for an answer includes sending one part.
const S3_SILENCE: Duration = Duration::from_secs(120);

pub(crate) fn site_prefix(site: &str) -> String {
    format!("sites/{site}")
}

pub(crate) fn deploy_prefix(site: &str, deploy: DeployId) -> String {
    format!("sites/{site}/deploys/{deploy}")
}

pub(crate) fn manifest(site: &str, deploy: DeployId, digest: Digest) -> Path {
    Path::from(deploy_prefix(site, deploy)).join(digest.to_string())
}

pub(crate) fn content_prefix(site: &str) -> String {
    format!("sites/{site}/blobs")
}

/// A deploy's file or function image.
pub(crate) fn content(site: &str, digest: Digest) -> Path {
    Path::from(content_prefix(site)).join(digest.to_string())
}

pub(crate) fn image(digest: Digest) -> Path {
    Path::from(format!("images/{digest}"))
}

#[derive(Clone)]
pub(crate) struct Objects(Arc<dyn ObjectStore>);

impl Objects {
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        let objects = Self::connect(config).await?;
        // A wrong bucket or key should stop the start, not the first deploy.
        objects.put(&MARKER.into(), format!("{FORMAT}\n").into()).await?;
        Ok(objects)
    }

    /// It writes no object.
    pub(crate) async fn connect(config: &Config) -> Result<Self> {
        let (objects, key) = (Self::new(config)?, Path::from(MARKER));
        if objects.has(&key).await? {
            format::check_text(&objects.get(&key).await?, FORMAT)
                .map_err(|newer| Error::Broken(format!("cannot use the object store: {newer}")))?;
        }
        Ok(objects)
    }

    fn new(config: &Config) -> Result<Self> {
        Ok(Self(match &config.s3 {
            Some(s3) => Arc::new(PrefixStore::new(bucket(s3).build()?, s3.prefix.as_str())),
            None => {
                let folder = config.data_dir.join("objects");
                std::fs::create_dir_all(&folder)
                    .map_err(|error| Error::file("create", &folder, error))?;
                Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))
            }
        }))
    }

    pub(crate) async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        self.0.put(key, bytes.into()).await?;
        Ok(())
    }

    pub(crate) async fn get(&self, key: &Path) -> Result<Bytes> {
        Ok(self.0.get(key).await?.bytes().await?)
    }

    pub(crate) async fn has(&self, key: &Path) -> Result<bool> {
        match self.0.head(key).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) async fn has_any_under(&self, prefix: &str) -> Result<bool> {
        Ok(self.0.list(Some(&Path::from(prefix))).try_next().await?.is_some())
    }

    /// The releases' images that were stored before a time.
    pub(crate) async fn images_older_than(&self, millis: u64) -> Result<Vec<Digest>> {
        let all: Vec<_> = self.0.list(Some(&"images".into())).try_collect().await?;
        let old =
            all.iter().filter(|it| it.last_modified.timestamp_millis().unsigned_abs() < millis);
        Ok(old.filter_map(|it| it.location.filename()?.parse().ok()).collect())
    }

    /// Its reads block.
    pub(crate) async fn copy_in(&self, key: Path, mut from: impl Read) -> Result<()> {
        let mut writer = self.writer(key);
        loop {
            let mut part = Vec::new();
            match from.by_ref().take(PART_BYTES as u64).read_to_end(&mut part) {
                Ok(0) => return writer.shutdown().await.map_err(failed),
                Ok(_) => writer.put(part.into()).await?,
                Err(error) => {
                    _ = writer.abort().await;
                    return Err(Error::Broken(format!(
                        "cannot read what is to be stored: {error}"
                    )));
                }
            }
        }
    }

    fn writer(&self, key: Path) -> BufWriter {
        BufWriter::with_capacity(self.0.clone(), key, PART_BYTES)
            .with_max_concurrency(PARTS_AT_ONCE)
    }

    /// Stores `body` if it is no longer than `limit` and has the `expected` digest. Returns its size and digest.
    pub(crate) async fn store(
        &self,
        key: Path,
        expected: Option<Digest>,
        limit: u64,
        body: &mut Body,
    ) -> Result<(u64, Digest)> {
        let mut writer = self.writer(key);
        let copy = async {
            let (mut hasher, mut size) = (Hasher::default(), 0);
            while let Some(chunk) = next_chunk(body).await? {
                size += chunk.len() as u64;
                if size > limit {
                    return Err(Error::TooLarge(format!("the upload is over {limit} bytes")));
                }
                hasher.update(&chunk);
                writer.put(chunk).await?;
            }
            match (hasher.finish(), expected) {
                (found, Some(digest)) if found != digest => {
                    Err(Error::Invalid(format!("the body's digest is {found}, not {digest}")))
                }
                (found, _) => Ok((size, found)),
            }
        };
        match copy.await {
            Ok(stored) => writer.shutdown().await.map(|()| stored).map_err(failed),
            Err(error) => {
                _ = writer.abort().await;
                Err(error)
            }
        }
    }

    /// Its size, and a stream of it.
    pub(crate) async fn find(
        &self,
        key: &Path,
    ) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let found = self.0.get(key).await.map_err(|error| match error {
            object_store::Error::NotFound { .. } => Error::NotFound(format!("there is no {key}")),
            error => error.into(),
        })?;
        let size = found.meta.size;
        let chunks = match found.payload {
            // The store's own stream would go to another thread for each 8 KiB.
            GetResultPayload::File(file, _) => {
                let chunk = usize::try_from(size).unwrap_or(READ_BYTES).clamp(1, READ_BYTES);
                ReaderStream::with_capacity(File::from_std(file), chunk).map_err(failed).boxed()
            }
            GetResultPayload::Stream(chunks) => chunks.map_err(Error::from).boxed(),
        };
        Ok((size, chunks))
    }

    pub(crate) async fn serve(&self, key: &Path) -> Result<Response> {
        let (size, chunks) = self.find(key).await?;
        let stream = StreamBody::new(chunks.map_ok(Frame::data));
        let mut response = Response::new(Body::new(stream));
        response.headers_mut().insert(header::CONTENT_LENGTH, size.into());
        Ok(response)
    }

    pub(crate) async fn delete(&self, key: &Path) -> Result<()> {
        match self.0.delete(key).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) async fn delete_under(&self, prefix: &str) -> Result<()> {
        let found = self.0.list(Some(&Path::from(prefix))).map_ok(|object| object.location);
        let mut deleted = self.0.delete_stream(found.boxed());
        while let Some(outcome) = deleted.next().await {
            if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                outcome?;
            }
        }
        Ok(())
    }
}

fn failed(error: std::io::Error) -> Error {
    Error::Storage { what: "object store", source: Box::new(error) }
}

fn bucket(s3: &S3) -> AmazonS3Builder {
    let plain = s3.endpoint.as_ref().filter(|url| url.starts_with("http://"));
    let settings = [
        (Key::Endpoint, s3.endpoint.clone()),
        (Key::Region, s3.region.clone()),
        (Key::AccessKeyId, s3.access_key_id.clone()),
        (Key::SecretAccessKey, s3.secret_access_key.clone()),
        (Key::Client(ClientConfigKey::AllowHttp), plain.map(|_| "true".into())),
        (Key::Client(ClientConfigKey::Timeout), Some(format!("{}s", S3_TIMEOUT.as_secs()))),
        (Key::Client(ClientConfigKey::ReadTimeout), Some(format!("{}s", S3_SILENCE.as_secs()))),
    ];
    let builder = AmazonS3Builder::from_env()
        .with_bucket_name(&s3.bucket)
        .with_retry(RetryConfig { max_retries: S3_RETRIES, ..RetryConfig::default() });
    settings.into_iter().fold(builder, |builder, (key, value)| match value {
        Some(value) => builder.with_config(key, value),
        None => builder,
    })
}
