//! One blob, and reading it. A small one lies in its row, and a large one in the object store.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use super::state::{Owner, SiteData};
use crate::{
    Error, Result,
    body::collect,
    store::{Int, args},
};

/// Names one blob.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub(super) owner: &'a Owner,
    pub(super) store: &'a str,
    pub(super) key: &'a str,
}

#[derive(Default, sqlx::FromRow)]
pub(super) struct Blob {
    /// With its quotes. Every write has a new one, even of the same content.
    pub(super) etag: String,
    #[sqlx(try_from = "Int")]
    pub(super) cost: u64,
    #[sqlx(try_from = "Int")]
    pub(super) size: u64,
    pub(super) object: String,
    pub(super) digest: String,
    pub(super) metadata: String,
    pub(super) content: String,
}

impl SiteData {
    pub(super) async fn find(&self, at: Address<'_>) -> Result<Option<Blob>> {
        let sql = "SELECT etag, cost, size, object, digest, metadata, content FROM data_blobs
                   WHERE owner = $1 AND store = $2 AND name = $3";
        let args = args![at.owner.id, hex::encode(at.store), hex::encode(at.key)];
        self.store.db().await?.first(sql, args).await
    }

    pub(super) async fn open_blob(&self, blob: &Blob) -> Result<Body> {
        if blob.object.is_empty() {
            let corrupt = |_| Error::Broken("the database holds a corrupt blob".into());
            return Ok(BASE64_STANDARD.decode(&blob.content).map_err(corrupt)?.into());
        }
        match self.objects.find(&blob.object.as_str().into()).await {
            Ok((_, chunks)) => Ok(Body::from_stream(chunks)),
            // A 404 would say that the blob was never there.
            Err(Error::NotFound(_)) => {
                Err(Error::Broken(format!("the object store has lost {}", blob.object)))
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn read(&self, blob: &Blob) -> Result<Bytes> {
        let (content, _) = collect(&mut self.open_blob(blob).await?, usize::MAX).await?;
        Ok(content)
    }
}
