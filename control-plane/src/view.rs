//! Publishes changes, and keeps a replica's snapshot up to date.

use std::sync::Arc;

use tindra_protocol::{
    SiteName,
    api::RotationStep,
    fleet::{CanaryView, NodeView, View},
};

use crate::{
    Control, Error, Result,
    authority::{self, Stored},
    data::Owner,
    secrets::MasterKey,
    snapshot::{KnownSite, SHARES, Snapshot},
    store::{Db, DeployRow, NodeRow, SiteRow, Tx},
};

/// The setting that holds [`Snapshot::gaps`].
const GAPS: &str = "version_gaps";
const MAX_GAPS: usize = 1000;

impl Snapshot {
    /// The one after this. It reads the view only if that has changed, and no site at all.
    async fn next(&self, tx: &mut Tx) -> Result<Self> {
        let (version, view_version) = tx.versions().await?;
        if view_version == self.view.version {
            let (view, nodes, gaps) = (self.view.clone(), self.nodes.clone(), self.gaps.clone());
            return Ok(Self { version, view, nodes, gaps, ..Self::default() });
        }
        let (nodes, certificates) = (tx.nodes().await?, tx.certificates().await?.into_iter());
        let view = View {
            version: view_version,
            nodes: nodes.iter().filter(|node| !node.decommissioned).map(node_view).collect(),
            shares: tx.setting(SHARES).await?.unwrap_or_default(),
            shifts: tx.shifts().await?,
            certificates: certificates.map(|(host, held)| (host, held.version)).collect(),
            challenges: tx.setting(crate::acme::CHALLENGES).await?.unwrap_or_default(),
            canaries: tx.running_canaries().await?.into_iter().filter_map(canary_view).collect(),
        };
        let nodes = nodes.into_iter().map(|node| (node.announced.id.clone(), node));
        Ok(Self {
            version,
            view: Arc::new(view),
            nodes: Arc::new(nodes.collect()),
            gaps: Arc::new(tx.setting(GAPS).await?.unwrap_or_default()),
            ..Self::default()
        })
    }
}

fn node_view(node: &NodeRow) -> NodeView {
    NodeView { draining: node.announced.draining || node.drained, ..node.announced.clone() }
}

fn canary_view(deploy: DeployRow) -> Option<(String, CanaryView)> {
    let canary = deploy.canary?;
    Some((
        deploy.site,
        CanaryView { deploy: deploy.id, percent: canary.share, started_at: canary.started_at },
    ))
}

impl Control {
    /// Ask within the transaction that stores what is sealed.
    pub(crate) async fn sealing_key(&self, db: &mut Db) -> Result<Arc<MasterKey>> {
        self.keys.load(&authority::sealing_fingerprint(db).await?)
    }

    /// Commits a change that edges must see, either to sites or to the view, and returns its version.
    pub(crate) async fn publish(&self, mut tx: Tx) -> Result<u64> {
        tx.record_changes().await?;
        self.commit_and_adopt(tx).await
    }

    /// Notes which versions this database has skipped. An edge that has seen one of them has followed another
    /// history, which a restore has undone.
    pub(crate) async fn publish_start(&self, mut tx: Tx) -> Result<()> {
        let mut gaps: Vec<(u64, u64)> = tx.setting(GAPS).await?.unwrap_or_default();
        let before = tx.version().await?;
        tx.record_changes().await?;
        gaps.push((before, tx.version().await?));
        if gaps.len() > MAX_GAPS {
            gaps.remove(0);
            gaps[0].0 = 0;
        }
        tx.set_setting(GAPS, &gaps).await?;
        self.commit_and_adopt(tx).await.map(drop)
    }

    async fn commit_and_adopt(&self, mut tx: Tx) -> Result<u64> {
        let before = self.snapshot();
        let snapshot = before.next(&mut tx).await?;
        let version = snapshot.version;
        let authority = match snapshot.view.version == before.view.version {
            true => None,
            false => Some(Stored::read(&mut tx, &self.keys).await?),
        };
        tx.commit().await?;
        // First, so that a removed node is sent nothing of this version.
        if let Some((stored, key)) = authority {
            self.adopt_authority(stored, &key)?;
        }
        self.snapshot.send_if_modified(|current| {
            let newer = version > current.version;
            if newer {
                *current = Arc::new(snapshot);
            }
            newer
        });
        Ok(version)
    }

    fn adopt_authority(&self, stored: Stored, key: &MasterKey) -> Result<()> {
        let needs_both = stored
            .rotation
            .as_ref()
            .is_some_and(|it| it.master_key.is_some() && it.step != RotationStep::Retiring);
        if !needs_both && stored.version >= self.authority.current().stored.version {
            self.keys.retire_all_but(key);
        }
        self.authority.adopt(stored)?;
        self.reports.forget_removed(&self.authority.current().trust);
        Ok(())
    }

    /// Takes in what other replicas have changed and heard. While nothing changes it is two reads.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        self.reports.exchange(&self.store, &self.authority.current().trust).await?;
        self.catch_up_with_view().await
    }

    pub(crate) async fn catch_up_with_view(&self) -> Result<()> {
        if self.store.db().await?.version().await? > self.snapshot().version {
            self.commit_and_adopt(self.store.write().await?).await?;
        }
        Ok(())
    }

    /// With `id`, only a site that has that ID too.
    pub(crate) async fn known_site(
        &self,
        name: &SiteName,
        id: Option<&String>,
    ) -> Result<Option<KnownSite>> {
        let (snapshot, is_it) =
            (self.snapshot(), |it: &KnownSite| id.is_none_or(|id| *id == it.id));
        if let Some(known) = snapshot.by_name.lock().get(name).cloned().filter(is_it) {
            return Ok(Some(known));
        }
        let found = match self.store.db().await?.find_site(name).await {
            Err(Error::Broken(_)) => None,
            found => found?.as_ref().map(SiteRow::known),
        };
        snapshot.by_name.lock().extend(found.clone().map(|known| (name.clone(), known)));
        Ok(found.filter(is_it))
    }

    pub(crate) async fn data_owner(&self, id: &str) -> Result<Owner> {
        let snapshot = self.snapshot();
        if let Some(known) = snapshot.by_id.lock().get(id) {
            return Ok(Owner::site(id, known.storage_bytes));
        }
        let site = self.store.db().await?.site_by_id(id).await?;
        let site = site.ok_or_else(|| Error::Conflict("the site has been deleted".into()))?;
        snapshot.by_id.lock().insert(id.into(), site.known());
        Ok(site.data_owner())
    }
}

impl SiteRow {
    pub(crate) fn data_owner(&self) -> Owner {
        Owner::site(&self.id, self.settings.storage_bytes)
    }

    fn known(&self) -> KnownSite {
        let (id, storage_bytes) = (self.id.clone(), self.settings.storage_bytes);
        KnownSite { id, created_at: self.created_at, storage_bytes }
    }
}
