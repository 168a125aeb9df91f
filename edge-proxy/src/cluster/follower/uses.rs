//! The part of the store that says which objects each site needs, so that unused ones are found without
//! looking at every site.

use std::collections::HashSet;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Params, params};
use tindra_protocol::Digest;

use super::store::Store;

/// In place of a site's ID, for the releases' images.
pub(super) const RELEASES: &str = "";
/// Rows in one transaction, so that a large site keeps no other waiting.
const BATCH: usize = 2000;

impl Store {
    /// Call it before looking for the objects on the disk: from then on no sweep removes them.
    pub(super) fn claim(&self, site: &str, digests: &[Digest]) -> Result<()> {
        digests.chunks(BATCH).try_for_each(|batch| {
            self.write(|db| {
                let mut add = db.prepare_cached("INSERT OR IGNORE INTO uses VALUES (?1, ?2)")?;
                batch
                    .iter()
                    .try_for_each(|digest| add.execute([site, &digest.to_string()]).map(drop))?;
                Ok(())
            })
        })
    }

    pub(super) fn unswept_sites(&self) -> Result<Vec<String>> {
        texts(&self.writer.lock(), "SELECT id FROM sites WHERE NOT is_swept AND NOT is_awaited", [])
    }

    /// Gives up the site's claims to all but `needed`, unless its record is no longer at `revision`.
    pub(super) fn keep_only(
        &self,
        site: &str,
        revision: Option<i64>,
        needed: &HashSet<Digest>,
    ) -> Result<()> {
        self.write(|db| {
            let sql = "UPDATE sites SET is_swept = 1 WHERE id = ?1 AND revision = ?2";
            if revision.is_some() && db.prepare_cached(sql)?.execute(params![site, revision])? == 0
            {
                return Ok(());
            }
            for digest in texts(db, "SELECT digest FROM uses WHERE site = ?1", [site])? {
                if !digest.parse().is_ok_and(|digest| needed.contains(&digest)) {
                    db.prepare_cached("DELETE FROM uses WHERE site = ?1 AND digest = ?2")?
                        .execute([site, &digest])?;
                    db.prepare_cached("REPLACE INTO garbage (digest) VALUES (?1)")?
                        .execute([&digest])?;
                }
            }
            Ok(())
        })
    }

    /// Marks those of `digests` that no site claims.
    pub(super) fn suspect(&self, digests: &[Digest]) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO garbage (digest) SELECT ?1
                   WHERE NOT EXISTS (SELECT 1 FROM uses WHERE digest = ?1)";
        self.write(|db| {
            let mut add = db.prepare_cached(sql)?;
            Ok(digests.iter().try_for_each(|digest| add.execute([digest.to_string()]).map(drop))?)
        })
    }

    /// Calls `remove` for each object that has been unused since the last call. That leaves requests in
    /// progress the time between two sweeps.
    pub(super) fn take_out_garbage(&self, remove: impl Fn(Digest) -> Result<()>) -> Result<()> {
        let ripe = texts(&self.writer.lock(), "SELECT digest FROM garbage WHERE is_ripe", [])?;
        for batch in ripe.chunks(BATCH / 10) {
            self.write(|db| {
                for digest in batch {
                    let sql = "DELETE FROM garbage WHERE digest = ?1 AND is_ripe";
                    if db.prepare_cached(sql)?.execute([digest])? == 1
                        && user(db, digest)?.is_none()
                    {
                        remove(digest.parse()?)?;
                    }
                }
                Ok(())
            })?;
        }
        self.write(|db| Ok(db.execute_batch("UPDATE garbage SET is_ripe = 1")?))
    }

    /// Has a site that needs this object look for what it lacks. Returns that site's ID.
    pub(super) fn note_loss(&self, digest: Digest) -> Result<Option<String>> {
        self.write(|db| {
            let site = user(db, &digest.to_string())?;
            let sql =
                "UPDATE sites SET due_at = 0, is_repair = 1, revision = revision + 1 WHERE id = ?1";
            db.prepare_cached(sql)?.execute([&site])?;
            Ok(site)
        })
    }

    /// The first claimed objects whose digests come after `after`.
    pub(super) fn claimed(&self, after: Option<Digest>) -> Result<Vec<Digest>> {
        let sql = "SELECT DISTINCT digest FROM uses WHERE digest > ?1 ORDER BY digest LIMIT 2000";
        let found =
            texts(&self.writer.lock(), sql, [after.map(|it| it.to_string()).unwrap_or_default()])?;
        Ok(found.iter().filter_map(|digest| digest.parse().ok()).collect())
    }
}

fn user(db: &Connection, digest: &str) -> Result<Option<String>> {
    let mut query = db.prepare_cached("SELECT site FROM uses WHERE digest = ?1")?;
    Ok(query.query_row([digest], |row| row.get(0)).optional()?)
}

fn texts(db: &Connection, sql: &str, arguments: impl Params) -> Result<Vec<String>> {
    let mut query = db.prepare_cached(sql)?;
    Ok(query.query_map(arguments, |row| row.get(0))?.collect::<Result<_, _>>()?)
}
