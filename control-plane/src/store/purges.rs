//! The log of purges.

use tindra_protocol::api::{Purge, PurgeNews};

use super::{Db, Int, JsonText, Tx, args, json};
use crate::{Error, Result, clock};

/// Entries in the log. An edge that falls this far behind empties its cache.
pub(crate) const KEPT_PURGES: u64 = 2048;
/// Entries in one answer.
const PAGE: u64 = 256;

impl Tx {
    /// Numbers keep up with the clock, so that they still rise after a backup is restored.
    pub(crate) async fn add_purge(&mut self, edge: &str, purge: &Purge) -> Result<()> {
        if !Purge::fits(purge.tags.as_deref().unwrap_or_default().iter()) {
            let (tags, bytes) = (Purge::MAX_TAGS, Purge::MAX_BYTES);
            return Err(Error::TooLarge(format!(
                "one purge takes {tags} tags, of {bytes} bytes in all: split the list"
            )));
        }
        let number = clock::now().max(self.latest_purge().await? + 1);
        let sql = "INSERT INTO purges (number, edge, purge) VALUES ($1, $2, $3)";
        self.execute(sql, args![number, edge, json(purge)]).await?;
        let sql = "DELETE FROM purges
                   WHERE number <= (SELECT number FROM purges ORDER BY number DESC LIMIT 1 OFFSET $1)";
        self.execute(sql, args![KEPT_PURGES]).await.map(drop)
    }
}

impl Db {
    async fn latest_purge(&mut self) -> Result<u64> {
        self.number("SELECT COALESCE(MAX(number), 0) FROM purges", args![]).await
    }

    pub(crate) async fn purges_after(&mut self, seen: u64, reader: &str) -> Result<PurgeNews> {
        let sql =
            "SELECT number, edge, purge FROM purges WHERE number > $1 ORDER BY number LIMIT $2";
        let rows: Vec<(Int, String, JsonText<Purge>)> = self.all(sql, args![seen, PAGE]).await?;
        let more = rows.len() as u64 == PAGE;
        let unread = "SELECT COUNT(*) FROM purges WHERE number > $1";
        if more && self.number(unread, args![seen]).await? >= KEPT_PURGES {
            let through = self.latest_purge().await?;
            return Ok(PurgeNews { everything: true, through, ..PurgeNews::default() });
        }
        let through = rows.last().map_or(seen, |(Int(number), ..)| *number);
        let others = rows.into_iter().filter(|(_, edge, _)| edge != reader);
        let purges = others.map(|(.., JsonText(purge))| purge).collect();
        Ok(PurgeNews { purges, everything: false, through, more })
    }
}
