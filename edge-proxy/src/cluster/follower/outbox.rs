//! The part of the store where functions' purges wait until the control plane has them.

use anyhow::Result;
use rusqlite::params;
use tindra_protocol::api::{Purge, PurgeExchange};

use super::store::Store;

/// Of one site. One more makes them a purge of everything.
const MAX_WAITING: u32 = 256;

impl Store {
    /// Once it returns, the purge outlasts this process.
    pub(in crate::cluster) fn add_purge(&self, mut purge: Purge) -> Result<()> {
        self.write(|db| {
            let (site, sql) =
                (purge.site.to_string(), "SELECT COUNT(*) FROM purges WHERE site = ?1");
            let waiting: u32 = db.query_row(sql, [&site], |row| row.get(0))?;
            if waiting >= MAX_WAITING
                || !Purge::fits(purge.tags.as_deref().unwrap_or_default().iter())
            {
                db.execute("DELETE FROM purges WHERE site = ?1", [&site])?;
                purge.tags = None;
            }
            let sql = "INSERT INTO purges (site, purge) VALUES (?1, ?2)";
            db.execute(sql, params![site, serde_json::to_string(&purge)?])?;
            Ok(())
        })
    }

    /// The oldest, as many as one exchange takes, and the last one's number.
    pub(in crate::cluster) fn waiting_purges(&self) -> Result<(Vec<Purge>, Option<i64>)> {
        let writer = self.writer.lock();
        let mut query =
            writer.prepare_cached("SELECT number, purge FROM purges ORDER BY number LIMIT ?1")?;
        let rows =
            query.query_map([i64::try_from(PurgeExchange::MAX_MADE)?], |row| row.try_into())?;
        let rows = rows.collect::<Result<Vec<(i64, String)>, _>>()?;
        let purges = rows.iter().filter_map(|(_, purge)| serde_json::from_str(purge).ok());
        Ok((purges.collect(), rows.last().map(|(number, _)| *number)))
    }

    pub(in crate::cluster) fn forget_purges(&self, through: i64) -> Result<()> {
        self.write(|db| {
            Ok(db.execute("DELETE FROM purges WHERE number <= ?1", [through]).map(drop)?)
        })
    }
}
