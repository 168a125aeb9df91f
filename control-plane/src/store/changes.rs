//! The cluster's version, and the version at which each site last changed.

use super::{Db, Int, Tx, args};
use crate::{Result, clock};

impl Db {
    pub(crate) async fn version(&mut self) -> Result<u64> {
        self.number("SELECT version FROM cluster", args![]).await
    }

    /// The cluster's, and its view's.
    pub(crate) async fn versions(&mut self) -> Result<(u64, u64)> {
        let row = self.first("SELECT version, view_version FROM cluster", args![]).await?;
        Ok(row.map_or((0, 0), |(Int(version), Int(view))| (version, view)))
    }

    /// The IDs of the first sites to have changed after a version, each with its own.
    pub(crate) async fn changes(&mut self, after: u64, limit: u64) -> Result<Vec<(String, u64)>> {
        let sql =
            "SELECT site, version FROM site_changes WHERE version > $1 ORDER BY version LIMIT $2";
        let rows = self.all(sql, args![after, limit]).await?;
        Ok(rows.into_iter().map(|(site, Int(version))| (site, version)).collect())
    }

    pub(crate) async fn was_site_deleted_after(&mut self, version: u64) -> Result<bool> {
        let sql = "SELECT COUNT(*) FROM site_changes
                   WHERE version > $1 AND NOT EXISTS (SELECT 1 FROM sites WHERE id = site)";
        Ok(self.number(sql, args![version]).await? > 0)
    }
}

impl Tx {
    /// Gives a version to each site that this has changed, or else to the view. Versions keep up with the
    /// clock, so that they still rise after a backup is restored.
    pub(crate) async fn record_changes(&mut self) -> Result<()> {
        let (last, mut view) = self.versions().await?;
        let mut version = clock::now().max(last + 1);
        if self.changed_sites.is_empty() || self.changes_view {
            view = version;
        }
        let sql = "INSERT INTO site_changes (site, version) VALUES ($1, $2)
                   ON CONFLICT (site) DO UPDATE SET version = $2";
        while let Some(site) = self.changed_sites.pop_first() {
            self.execute(sql, args![site, version]).await?;
            version += u64::from(!self.changed_sites.is_empty());
        }
        let sql = "UPDATE cluster SET version = $1, view_version = $2";
        self.execute(sql, args![version, view]).await.map(drop)
    }

    /// Needed only beside a change to a site.
    pub(crate) fn note_view_change(&mut self) {
        self.changes_view = true;
    }

    pub(super) fn note_change(&mut self, site: &str) {
        self.changed_sites.insert(site.into());
    }
}
