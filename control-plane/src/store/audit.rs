//! The audit log. An entry is written in the transaction of the change that it records.

use tindra_protocol::{SiteName, api::AuditEntry};

use super::{Db, Int, OrEmpty, Tx, args};
use crate::{Result, clock};

impl Tx {
    pub(crate) async fn audit(
        &mut self,
        actor: &str,
        action: &str,
        site: Option<&SiteName>,
        detail: &str,
    ) -> Result<()> {
        let sql = "INSERT INTO audit (id, at, actor, action, site, detail)
                   SELECT COALESCE(MAX(id), 0) + 1, $1, $2, $3, $4, $5 FROM audit";
        let site = site.map_or("", SiteName::as_str);
        self.execute(sql, args![clock::now(), actor, action, site, detail]).await.map(drop)
    }
}

impl Db {
    /// Newest first.
    pub(crate) async fn audit_entries(
        &mut self,
        site: Option<&SiteName>,
        before: u64,
        limit: u64,
    ) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT id, at, actor, action, site, detail FROM audit
                   WHERE id < $1 AND ($2 = '' OR site = $2) ORDER BY id DESC LIMIT $3";
        let rows = self.all(sql, args![before, site.map_or("", SiteName::as_str), limit]).await?;
        let entry = |(Int(id), Int(at), actor, action, OrEmpty(site), detail)| AuditEntry {
            id,
            at,
            actor,
            action,
            site,
            detail,
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Everyone who has done this.
    pub(crate) async fn audit_actors(&mut self, action: &str, detail: &str) -> Result<Vec<String>> {
        let sql =
            "SELECT DISTINCT actor FROM audit WHERE site = '' AND action = $1 AND detail = $2";
        Ok(self.all(sql, args![action, detail]).await?.into_iter().map(|(actor,)| actor).collect())
    }

    /// The newest entry stays, so that IDs keep rising.
    pub(crate) async fn prune_audit(&mut self, before: u64) -> Result<()> {
        let sql = "DELETE FROM audit WHERE at < $1 AND id < (SELECT MAX(id) FROM audit)";
        self.execute(sql, args![before]).await.map(drop)
    }
}
