//! Writing and deleting blobs, within a quota.
//!
//! An object that no blob names any more is kept for a while, since a read or a backup may still want it.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{StreamExt, stream};
use tindra_protocol::{manifest::DeployBlob, site_data::DEPLOY_STORE};

use super::{
    blobs::{Address, Blob},
    listing::{exactly, starting_with},
    state::{Owner, SiteData},
};
use crate::{
    Error, Result,
    body::{collect, drain},
    clock, objects,
    secrets::random,
    store::{Db, Int, Tx, args},
};

const MAX_BLOB_BYTES: u64 = 5 << 30;
const MAX_INLINE_BYTES: usize = 64 << 10;
/// Of an upload that is too large, so that the client hears why.
const MAX_DRAINED_BYTES: u64 = 256 << 20;
/// What a row costs beyond its key, metadata and content.
const ROW_BYTES: usize = 256;
/// Rows that one transaction adds or deletes.
const BATCH: usize = 500;
const REPLACED_KEPT: Duration = Duration::from_hours(1);
const UPLOAD_TIME: Duration = Duration::from_hours(6);
/// Replaced objects may take this many times the quota, before large writes have to wait.
const GARBAGE_QUOTAS: u64 = 2;

pub(super) enum Condition {
    Always,
    IfNew,
    IfExists,
    IfMatch(String),
}

impl Condition {
    fn holds(&self, etag: Option<&str>) -> bool {
        match self {
            Self::Always => true,
            Self::IfNew => etag.is_none(),
            Self::IfExists => etag.is_some(),
            Self::IfMatch(wanted) => etag == Some(wanted),
        }
    }
}

/// What deleting a row frees.
#[derive(sqlx::FromRow)]
struct Held {
    store: String,
    name: String,
    etag: String,
    #[sqlx(try_from = "Int")]
    cost: u64,
    object: String,
    digest: String,
}

impl SiteData {
    /// Returns once it is durable, with its ETag, or with none if the condition does not hold.
    pub(super) async fn put(
        &self,
        at: Address<'_>,
        metadata: &str,
        condition: &Condition,
        body: Body,
    ) -> Result<Option<String>> {
        let (owner, mut blob) = (at.owner, self.receive(at.owner, body).await?);
        blob.etag = format!("\"{}\"", hex::encode(random::<16>()));
        blob.cost = blob.size + (at.key.len() + metadata.len() + ROW_BYTES) as u64;
        blob.metadata = metadata.into();

        let (_turn, mut tx) = self.write(&owner.id).await?;
        let old = tx.held_at(at).await?;
        if !condition.holds(old.as_ref().map(|old| &*old.etag)) {
            return Ok(None);
        }
        let (used, freed) = (tx.usage(owner).await?, old.as_ref().map_or(0, |old| old.cost));
        // An owner who is over the quota may still shrink.
        if blob.cost > freed && used + blob.cost - freed > owner.quota_bytes {
            return Err(full(owner));
        }
        tx.remove_blobs(&owner.id, old.as_slice()).await?;
        tx.add_blob(at, &blob).await?;
        let sql = "UPDATE data_usage SET bytes = bytes + $2 WHERE owner = $1";
        tx.execute(sql, args![owner.id, blob.cost]).await?;
        let sql = "DELETE FROM data_garbage WHERE object = $1 AND due_at > $2";
        if !blob.object.is_empty() && tx.execute(sql, args![blob.object, clock::now()]).await? == 0
        {
            return Err(Error::Unavailable("the upload took too long".into()));
        }
        tx.commit().await.map(|()| Some(blob.etag))
    }

    async fn receive(&self, owner: &Owner, mut body: Body) -> Result<Blob> {
        let (start, is_whole) = collect(&mut body, MAX_INLINE_BYTES).await?;
        if is_whole {
            let (size, content) = (start.len() as u64, BASE64_STANDARD.encode(start));
            return Ok(Blob { size, content, ..Blob::default() });
        }
        let mut whole = Body::from_stream(stream::iter([Ok(start)]).chain(body.into_data_stream()));
        let stored = self.receive_object(owner, &mut whole).await;
        if let Err(Error::TooLarge(_)) = stored {
            drain(&mut whole, MAX_DRAINED_BYTES).await?;
        }
        stored
    }

    /// It counts as garbage until a row names it.
    async fn receive_object(&self, owner: &Owner, body: &mut Body) -> Result<Blob> {
        let object =
            format!("{}/data/{}", objects::site_prefix(&owner.id), hex::encode(random::<16>()));
        let mut db = self.store.db().await?;
        let sql =
            "SELECT CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM data_garbage WHERE owner = $1";
        if db.number(sql, args![owner.id]).await? > owner.quota_bytes.saturating_mul(GARBAGE_QUOTAS)
        {
            let cause = "the site has replaced too much data in the last hour: try again later";
            return Err(Error::TooLarge(cause.into()));
        }
        db.add_garbage(&owner.id, &object, 0, UPLOAD_TIME).await?;
        drop(db);

        let limit = MAX_BLOB_BYTES.min(owner.quota_bytes);
        let (size, digest) = self.objects.store(object.as_str().into(), None, limit, body).await?;
        self.store.db().await?.add_garbage(&owner.id, &object, size, REPLACED_KEPT).await?;
        Ok(Blob { size, object, digest: digest.to_string(), ..Blob::default() })
    }

    /// Returns whether it was there.
    pub(super) async fn delete(&self, at: Address<'_>) -> Result<bool> {
        let (_turn, mut tx) = self.write(&at.owner.id).await?;
        let old = tx.held_at(at).await?;
        tx.remove_blobs(&at.owner.id, old.as_slice()).await?;
        tx.commit().await.map(|()| old.is_some())
    }

    /// Deletes a batch of a store's blobs. Returns how many, and whether more may be left.
    pub(super) async fn clear(&self, owner: &Owner, store: &str) -> Result<(usize, bool)> {
        self.delete_batch(&owner.id, &exactly(store)).await
    }

    async fn delete_batch(&self, owner: &str, stores: &Range<String>) -> Result<(usize, bool)> {
        let (_turn, mut tx) = self.write(owner).await?;
        let sql = "SELECT store, name, etag, cost, object, digest FROM data_blobs
                   WHERE owner = $1 AND store >= $2 AND store < $3 LIMIT $4";
        let old = tx.all(sql, args![owner, stores.start, stores.end, BATCH as u64]).await?;
        tx.remove_blobs(owner, &old).await?;
        tx.commit().await.map(|()| (old.len(), old.len() == BATCH))
    }

    /// Deletes the stores of one of a site's deploys.
    pub(crate) async fn forget_deploy(&self, site: &str, deploy: &str) -> Result<()> {
        let stores = starting_with(&format!("{DEPLOY_STORE}{deploy}"));
        while self.delete_batch(site, &stores).await?.1 {}
        Ok(())
    }

    pub(crate) async fn forget_site(&self, site: &str) -> Result<()> {
        let blobs = Owner::site(site, 0);
        for owner in [blobs.forms(), blobs] {
            while self.delete_batch(&owner.id, &starting_with("")).await?.1 {}
            let sql = "DELETE FROM data_usage WHERE owner = $1";
            self.store.db().await?.execute(sql, args![owner.id]).await?;
        }
        Ok(())
    }

    /// Fills a deploy's store with what its build made. These cost no quota, since the deploy holds their objects.
    pub(crate) async fn seed(
        &self,
        site: &str,
        deploy: &str,
        blobs: &BTreeMap<String, DeployBlob>,
    ) -> Result<()> {
        let (owner, store) = (&Owner::site(site, 0), &format!("{DEPLOY_STORE}{deploy}"));
        for batch in blobs.iter().collect::<Vec<_>>().chunks(BATCH) {
            let (_turn, mut tx) = self.write(site).await?;
            for (key, DeployBlob { file, metadata }) in batch {
                let blob = Blob {
                    etag: format!("\"{}\"", file.digest),
                    size: file.size,
                    object: objects::content(site, file.digest).to_string(),
                    metadata: metadata.clone(),
                    ..Blob::default()
                };
                tx.add_blob(Address { owner, store, key }, &blob).await?;
            }
            tx.commit().await?;
        }
        Ok(())
    }

    pub(crate) async fn collect_garbage(&self, now: u64) -> Result<()> {
        loop {
            let sql = "SELECT object FROM data_garbage WHERE due_at <= $1 LIMIT $2";
            let due: Vec<(String,)> =
                self.store.db().await?.all(sql, args![now, BATCH as u64]).await?;
            for (object,) in &due {
                self.objects.delete(&object.as_str().into()).await?;
                let sql = "DELETE FROM data_garbage WHERE object = $1";
                self.store.db().await?.execute(sql, args![object]).await?;
            }
            if due.len() < BATCH {
                return Ok(());
            }
        }
    }
}

fn full(owner: &Owner) -> Error {
    Error::TooLarge(format!(
        "the site's quota of {} bytes is used up: delete something, or raise it with \
         `tindra sites settings --storage`",
        owner.quota_bytes
    ))
}

impl Db {
    async fn add_garbage(
        &mut self,
        owner: &str,
        object: &str,
        size: u64,
        kept: Duration,
    ) -> Result<()> {
        let sql = "INSERT INTO data_garbage (object, owner, size, due_at) VALUES ($1, $2, $3, $4)
                   ON CONFLICT (object) DO UPDATE SET size = $3, due_at = $4";
        let due_at = clock::now() + clock::millis(kept);
        self.execute(sql, args![object, owner, size, due_at]).await.map(drop)
    }
}

impl Tx {
    async fn usage(&mut self, owner: &Owner) -> Result<u64> {
        self.number("SELECT bytes FROM data_usage WHERE owner = $1", args![owner.id]).await
    }

    async fn held_at(&mut self, at: Address<'_>) -> Result<Option<Held>> {
        let sql = "SELECT store, name, etag, cost, object, digest FROM data_blobs
                   WHERE owner = $1 AND store = $2 AND name = $3";
        self.first(sql, args![at.owner.id, hex::encode(at.store), hex::encode(at.key)]).await
    }

    /// One that is already there stays.
    async fn add_blob(&mut self, at: Address<'_>, blob: &Blob) -> Result<()> {
        let sql = "INSERT INTO data_blobs
                   (owner, store, name, etag, cost, size, object, digest, metadata, content)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING";
        let (owner, store, name) = (&at.owner.id, hex::encode(at.store), hex::encode(at.key));
        let Blob { etag, cost, size, object, digest, metadata, content } = blob;
        let args = args![owner, store, name, etag, cost, size, object, digest, metadata, content];
        self.execute(sql, args).await.map(drop)
    }

    async fn remove_blobs(&mut self, owner: &str, blobs: &[Held]) -> Result<()> {
        for Held { store, name, cost, object, digest, .. } in blobs {
            let sql = "DELETE FROM data_blobs WHERE owner = $1 AND store = $2 AND name = $3";
            self.execute(sql, args![owner, store, name]).await?;
            let sql = "UPDATE data_usage SET bytes = bytes - $2 WHERE owner = $1";
            self.execute(sql, args![owner, cost]).await?;
            if !digest.is_empty() {
                self.add_garbage(owner, object, *cost, REPLACED_KEPT).await?;
            }
        }
        Ok(())
    }
}
