//! Records uploaded objects in the database, by group commit.

use parking_lot::Mutex;
use tindra_protocol::Digest;

use crate::{Result, store::Store};

#[derive(Default)]
pub(crate) struct Uploads {
    /// The site, digest and size of each object that is stored and has no row yet.
    unrecorded: Mutex<Vec<(String, Digest, u64)>>,
    recording: tokio::sync::Mutex<()>,
}

impl Uploads {
    /// Uploads that end together share one commit, as a commit costs more than a small file does.
    pub(super) async fn record(
        &self,
        store: &Store,
        site: String,
        digest: Digest,
        size: u64,
    ) -> Result<()> {
        let Self { unrecorded, recording } = self;
        unrecorded.lock().push((site, digest, size));
        let _turn = recording.lock().await;
        let batch = unrecorded.lock().clone();
        if !batch.is_empty() {
            let mut tx = store.write().await?;
            for (site, digest, size) in &batch {
                tx.add_object(site, *digest, *size).await?;
            }
            tx.commit().await?;
            unrecorded.lock().drain(..batch.len());
        }
        Ok(())
    }
}
