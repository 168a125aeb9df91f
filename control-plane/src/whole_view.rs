//! Answers edges of the first release while a cluster is upgraded: the control plane goes first, and they must
//! still see agents come and go. They know no feed, so they get every site at each change.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use tindra_protocol::{
    Digest, Variables,
    fleet::{Position, SiteRecord, View, WholeView},
};
use tokio::time::timeout;

use crate::{Control, Result, snapshot::Snapshot, store::json};

impl Control {
    /// As JSON, or `None` if none newer than `seen` comes within `wait`.
    pub(crate) async fn next_whole_view(&self, seen: u64, wait: Duration) -> Result<Option<Bytes>> {
        let mut snapshots = self.snapshot.subscribe();
        if timeout(wait, snapshots.wait_for(|now| now.version > seen)).await.is_err() {
            return Ok(None);
        }
        Ok(Some(self.whole(&self.snapshot()).await?.0.clone()))
    }

    pub(crate) async fn production_variables(&self, digest: Digest) -> Result<Option<Variables>> {
        Ok(self.whole(&self.snapshot()).await?.1.get(&digest).cloned())
    }

    /// Such an edge would give previews production's variables and no password, so it gets none.
    async fn whole<'s>(
        &self,
        snapshot: &'s Arc<Snapshot>,
    ) -> Result<&'s (Bytes, BTreeMap<Digest, Variables>)> {
        let build = async || {
            let (mut sites, mut all, mut from, mut more) =
                (BTreeMap::new(), BTreeMap::new(), Position::default(), true);
            while more {
                let update = self.update(snapshot, from).await?;
                (from, more) = (update.position, update.more);
                for SiteRecord { mut site, mut variables } in
                    update.changes.into_iter().filter_map(|it| it.record)
                {
                    site.deploys.retain(|deploy| site.published == Some(deploy.id));
                    all.extend(variables.remove_entry(&site.variables));
                    sites.insert(site.name.clone(), site);
                }
            }
            let view = View { version: snapshot.version, ..View::clone(&snapshot.view) };
            Ok((json(&WholeView { view, sites: sites.into_values().collect() }).into(), all))
        };
        snapshot.whole.get_or_try_init(build).await
    }
}
