//! Answers an edge's poll with what has changed: the view, and the records of sites.

use std::time::Duration;

use bytes::Bytes;
use tindra_protocol::{
    Digest,
    fleet::{Position, SiteChange, Update, View},
};
use tokio::time::timeout;

use crate::{Control, Error, Result, authority, snapshot::Snapshot, store::json};

/// One update has this many sites at most, and ends early once their records come to this size.
const PAGE_SITES: u64 = 256;
const PAGE_BYTES: usize = 4 << 20;
/// Raise it when a record gains a field that edges need, so that they read every site again.
const RECORD_SHAPE: u64 = 1;

impl Control {
    /// An [`Update`] as JSON, or `None` if nothing changes within `wait`.
    pub(crate) async fn next_update(
        &self,
        seen: u64,
        position: Position,
        wait: Duration,
    ) -> Result<Option<Bytes>> {
        if seen > self.snapshot().version {
            self.catch_up_with_view().await?;
        }
        let follows_on = position.basis == Some(self.basis()) && self.snapshot().has_passed(seen);
        let from = if follows_on { position } else { Position::default() };
        let mut snapshots = self.snapshot.subscribe();
        let has_news =
            snapshots.wait_for(|now| now.version > from.after || now.view.version > from.view);
        let Ok(Ok(snapshot)) = timeout(wait, has_news).await.map(|it| it.map(|it| it.clone()))
        else {
            return Ok(None);
        };

        let mut last = snapshot.last_update.lock().await;
        if last.as_ref().is_none_or(|(built_for, _)| *built_for != from) {
            *last = Some((from, json(&self.update(&snapshot, from).await?).into()));
        }
        Ok(last.as_ref().map(|(_, update)| update.clone()))
    }

    pub(crate) async fn update(&self, snapshot: &Snapshot, from: Position) -> Result<Update> {
        let mut db = self.store.db().await?;
        let changed = db.changes(from.after, PAGE_SITES).await?;
        let (mut more, mut after) = (changed.len() as u64 == PAGE_SITES, from.after);
        let (mut changes, mut bytes) = (Vec::new(), 0);
        for (id, version) in changed {
            if bytes > PAGE_BYTES {
                more = true;
                break;
            }
            let record = match self.site_record(&mut db, &id).await {
                Err(Error::Broken(cause)) => {
                    // A replica that has missed a rotation must not take every site for damaged.
                    let fingerprint = authority::sealing_fingerprint(&mut db).await?;
                    if self.keys.held(&fingerprint).is_none() {
                        return Err(Error::Unavailable("this replica lacks the master key".into()));
                    }
                    tracing::warn!(site_id = id, "a site is not served: {cause}");
                    None
                }
                record => record?,
            };
            (bytes, after) = (bytes + json(&record).len(), version);
            changes.push(SiteChange { id, record });
        }
        let view = &snapshot.view;
        Ok(Update {
            version: snapshot.version,
            view: (view.version > from.view).then(|| View::clone(view)),
            from_start: from.basis.is_none(),
            changes,
            more,
            position: Position {
                view: view.version.max(from.view),
                after: if more { after } else { after.max(snapshot.version) },
                basis: Some(self.basis()),
            },
        })
    }

    /// It is keyed as the records' digests are, so no other cluster has the same.
    fn basis(&self) -> Digest {
        let sites = &self.config.sites;
        self.keyed_digest(format!("records {RECORD_SHAPE} {}", sites.url(&sites.domain)).as_bytes())
    }
}

impl Snapshot {
    /// Whether `version` is in this database's own history.
    fn has_passed(&self, version: u64) -> bool {
        version <= self.version
            && !self.gaps.iter().any(|&(from, to)| from < version && version < to)
    }
}
