//! An edge's own copy of every site's record, in SQLite. Nothing here is held in memory for a site at rest.
//!
//! It is a copy, so one that cannot be read is begun afresh. All methods block.

use std::{collections::HashMap, fs, io, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use tindra_net::unix_millis;
use tindra_protocol::{
    SiteName,
    fleet::{MAX_PENDING, MAX_UNSERVED, Position, SiteChange, SiteRecord, Unserved, View},
};

use super::routes::{Route, Routes};
use crate::cluster::vault::Seal;

const FORMAT: i64 = 1;
const SCHEMA: &str = include_str!("schema.sql");
/// During a reload, two processes use the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub(in crate::cluster) struct Store {
    pub(super) writer: Mutex<Connection>,
    /// For requests, which must not wait for a write.
    reader: Mutex<Connection>,
    seal: Seal,
}

/// How far the store has followed the feed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub(super) seen: u64,
    pub(super) position: Position,
    /// Counts the times that the feed has begun again.
    pub(super) pass: u32,
    /// The sites of earlier passes have not been removed yet.
    pub(super) has_leftovers: bool,
}

/// A site, as the task that fetches it needs it.
pub(super) struct Stored {
    pub(super) record: SiteRecord,
    pub(super) routes: Routes,
    /// Rises with each change to the record.
    pub(super) revision: i64,
    pub(super) changed_at: u64,
    /// One of its objects has been lost.
    pub(super) is_repair: bool,
}

/// What is left to do for a site.
pub(super) struct Outcome {
    pub(super) unserved: Vec<Unserved>,
    pub(super) retry_at: Option<u64>,
    /// A change to the site still waits for it.
    pub(super) is_awaited: bool,
}

impl Store {
    pub(in crate::cluster) fn open(path: &Path, seal: &Seal) -> Result<Self> {
        let opened = Self::try_open(path, seal).or_else(|error| {
            if !is_damage(&error) {
                return Err(error);
            }
            tracing::warn!("starting afresh, as {} cannot be used: {error:#}", path.display());
            remove(path)?;
            Self::try_open(path, seal)
        });
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    fn try_open(path: &Path, seal: &Seal) -> Result<Self> {
        let connect = || {
            let connection = Connection::open(path)?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")?;
            connection.set_prepared_statement_cache_capacity(64);
            anyhow::Ok(connection)
        };
        let writer = connect()?;
        match writer.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => writer.execute_batch(&format!(
                "BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT"
            ))?,
            found => ensure!(found == FORMAT, "it has format {found}"),
        }
        let store = Self { writer: writer.into(), reader: connect()?.into(), seal: seal.clone() };
        store.state()?;
        Ok(store)
    }

    pub(super) fn state(&self) -> Result<(Arc<View>, Bookmark)> {
        let reader = self.reader.lock();
        let get = |name: &str| {
            let sql = "SELECT sealed FROM state WHERE name = ?1";
            reader.query_row(sql, [name], |row| row.get::<_, Vec<u8>>(0)).optional()
        };
        let view = get("view")?.map(|sealed| self.seal.open(sealed)).transpose()?;
        let bookmark = get("bookmark")?.map(|sealed| self.seal.open(sealed)).transpose()?;
        Ok((view.unwrap_or_default(), bookmark.unwrap_or_default()))
    }

    /// Runs `work` as one transaction.
    pub(super) fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut writer = self.writer.lock();
        let tx = writer.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let done = work(&tx)?;
        tx.commit()?;
        Ok(done)
    }

    /// Makes all that has been written outlast a power cut.
    pub(super) fn sync(&self) -> Result<()> {
        let sql = "PRAGMA synchronous = FULL; REPLACE INTO state VALUES ('synced', randomblob(8))";
        let writer = self.writer.lock();
        let synced = writer.execute_batch(sql);
        writer.execute_batch("PRAGMA synchronous = NORMAL")?;
        Ok(synced?)
    }

    /// Stores one update, whole. Returns the sites that it changed, and the hosts that now lead elsewhere.
    pub(super) fn record(
        &self,
        view: Option<&View>,
        changes: &[SiteChange],
        bookmark: Bookmark,
    ) -> Result<(Vec<String>, Vec<String>)> {
        self.write(|db| {
            let (mut changed, mut hosts) = (Vec::new(), Vec::new());
            for SiteChange { id, record } in changes {
                // A row that cannot be read is replaced.
                let old = self.read(db, id).ok().flatten();
                match (record, old) {
                    (None, _) => hosts.extend(remove_site(db, id)?),
                    (Some(record), Some(old)) if *record == old.record => {
                        let sql = "UPDATE sites SET pass = ?2 WHERE id = ?1";
                        db.prepare_cached(sql)?.execute(params![id, bookmark.pass])?;
                        continue;
                    }
                    (Some(record), old) => {
                        let before = old.map(|old| old.routes).unwrap_or_default();
                        hosts.extend(self.put(db, record, &before, bookmark.pass)?);
                    }
                }
                changed.push(id.clone());
            }
            let mut set = db.prepare_cached("REPLACE INTO state VALUES (?1, ?2)")?;
            if let Some(view) = view {
                set.execute(params!["view", self.seal.close(view)?])?;
            }
            set.execute(params!["bookmark", self.seal.close(&bookmark)?])?;
            Ok((changed, hosts))
        })
    }

    /// Stores a site's new record, and at once takes away the routes that it no longer allows.
    pub(super) fn put(
        &self,
        db: &Connection,
        record: &SiteRecord,
        before: &Routes,
        pass: u32,
    ) -> Result<Vec<String>> {
        let sql = "INSERT INTO sites (id, name, pass, record, changed_at, due_at) VALUES (?1, ?2, ?3, ?4, ?5, ?5)
                   ON CONFLICT (id) DO UPDATE SET pass = ?3, record = ?4, changed_at = ?5, due_at = ?5,
                   is_awaited = 1, is_swept = 0, revision = revision + 1";
        let (site, now) = (&record.site, unix_millis().cast_signed());
        let row = params![site.id, site.name.as_str(), pass, self.seal.close(record)?, now];
        db.prepare_cached(sql)?.execute(row)?;
        self.put_routes(db, &site.id, before, &before.toward(record, &HashMap::new()))
    }

    /// Returns the hosts that lead elsewhere now.
    fn put_routes(
        &self,
        db: &Connection,
        id: &str,
        old: &Routes,
        new: &Routes,
    ) -> Result<Vec<String>> {
        let sql = "UPDATE sites SET routes = ?2, is_swept = 0 WHERE id = ?1";
        db.prepare_cached(sql)?.execute(params![id, self.seal.close(new)?])?;
        db.prepare_cached("DELETE FROM hosts WHERE site = ?1")?.execute([id])?;
        let mut add =
            db.prepare_cached("INSERT INTO hosts (host, site, is_domain) VALUES (?1, ?2, ?3)")?;
        for (host, is_domain) in new.hosts() {
            add.execute(params![host, id, is_domain])?;
        }
        Ok(old.differences(new))
    }

    /// Unless the site has changed since `stored` was read. Returns the hosts that lead elsewhere now.
    pub(super) fn advance(
        &self,
        stored: &Stored,
        routes: &Routes,
        outcome: &Outcome,
    ) -> Result<Vec<String>> {
        let sql = "UPDATE sites SET unserved = ?3, due_at = ?4, is_awaited = ?5,
                   is_repair = is_repair AND ?4 IS NOT NULL WHERE id = ?1 AND revision = ?2";
        let Outcome { unserved, retry_at, is_awaited } = outcome;
        let unserved =
            (!unserved.is_empty()).then(|| serde_json::to_string(unserved)).transpose()?;
        let id = &stored.record.site.id;
        let row =
            params![id, stored.revision, unserved, retry_at.map(u64::cast_signed), is_awaited];
        self.write(|db| match db.prepare_cached(sql)?.execute(row)? {
            0 => Ok(Vec::new()),
            _ => self.put_routes(db, id, &stored.routes, routes),
        })
    }

    /// How many sites there are, and how many of them the feed has not named in this pass.
    pub(super) fn leftovers(&self, pass: u32) -> Result<(usize, Vec<SiteChange>)> {
        let writer = self.writer.lock();
        let all: u32 = writer.query_row("SELECT COUNT(*) FROM sites", [], |row| row.get(0))?;
        let mut left = writer.prepare("SELECT id FROM sites WHERE pass <> ?1")?;
        let left =
            left.query_map([pass], |row| Ok(SiteChange { id: row.get(0)?, record: None }))?;
        Ok((all as usize, left.collect::<Result<_, _>>()?))
    }

    pub(super) fn site(&self, id: &str) -> Result<Option<Stored>> {
        self.read(&self.reader.lock(), id)
    }

    pub(super) fn site_named(&self, name: &SiteName) -> Result<Option<Stored>> {
        let (reader, sql) =
            (self.reader.lock(), "SELECT id FROM sites WHERE name = ?1 ORDER BY pass DESC");
        let id =
            reader.query_row(sql, [name.as_str()], |row| row.get::<_, String>(0)).optional()?;
        id.map_or(Ok(None), |id| self.read(&reader, &id))
    }

    fn read(&self, db: &Connection, id: &str) -> Result<Option<Stored>> {
        let mut query = db.prepare_cached(
            "SELECT record, routes, revision, changed_at, is_repair FROM sites WHERE id = ?1",
        )?;
        let row: Option<(_, _, _, i64, _)> =
            query.query_row([id], |row| row.try_into()).optional()?;
        let Some((record, routes, revision, changed_at, is_repair)) = row else { return Ok(None) };
        let (record, routes) = (self.seal.open(record)?, self.seal.open(routes)?);
        Ok(Some(Stored {
            record,
            routes,
            revision,
            changed_at: changed_at.cast_unsigned(),
            is_repair,
        }))
    }

    /// Where two sites claim a host, the one that has it as a domain wins over the one that has it by name.
    pub(super) fn route(&self, host: &str) -> Result<Option<Route>> {
        let sql = "SELECT routes FROM hosts JOIN sites ON id = site WHERE host = ?1
                   ORDER BY is_domain DESC, changed_at DESC";
        let found = self
            .reader
            .lock()
            .prepare_cached(sql)?
            .query_row([host], |row| row.get(0))
            .optional()?;
        let routes: Option<Routes> = found.map(|sealed| self.seal.open(sealed)).transpose()?;
        Ok(routes.and_then(|routes| routes.into_route(host)))
    }

    /// The first sites that have work left, each with its time.
    pub(super) fn due(&self, limit: u32) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT id, due_at FROM sites WHERE due_at IS NOT NULL ORDER BY due_at LIMIT ?1";
        let writer = self.writer.lock();
        let mut query = writer.prepare_cached(sql)?;
        let rows = query
            .query_map([limit], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?.cast_unsigned())))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// The sites that changes wait for, and the deploys that have failed. `None` if more wait than a report takes.
    pub(super) fn troubles(&self) -> Result<Option<(Vec<SiteName>, Vec<Unserved>)>> {
        let writer = self.writer.lock();
        let excess = "SELECT 1 FROM sites WHERE is_awaited LIMIT 1 OFFSET ?1";
        if writer.prepare_cached(excess)?.exists([i64::try_from(MAX_PENDING)?])? {
            return Ok(None);
        }
        let texts = |sql, limit: usize| {
            let mut query = writer.prepare_cached(sql)?;
            let rows = query.query_map([i64::try_from(limit)?], |row| row.get::<_, String>(0))?;
            anyhow::Ok(rows.collect::<Result<Vec<_>, _>>()?)
        };
        let pending = texts("SELECT name FROM sites WHERE is_awaited LIMIT ?1", MAX_PENDING)?;
        let sql = "SELECT unserved FROM sites WHERE unserved IS NOT NULL ORDER BY changed_at DESC LIMIT ?1";
        let lists = texts(sql, MAX_UNSERVED)?.into_iter();
        let unserved =
            lists.flat_map(|list| serde_json::from_str::<Vec<Unserved>>(&list).unwrap_or_default());
        let pending = pending.iter().filter_map(|name| name.parse().ok());
        Ok(Some((pending.collect(), unserved.take(MAX_UNSERVED).collect())))
    }
}

/// Returns the hosts that it had.
fn remove_site(db: &Connection, id: &str) -> Result<Vec<String>> {
    for sql in [
        "DELETE FROM sites WHERE id = ?1",
        "INSERT OR IGNORE INTO garbage (digest) SELECT digest FROM uses WHERE site = ?1",
        "DELETE FROM uses WHERE site = ?1",
    ] {
        db.prepare_cached(sql)?.execute([id])?;
    }
    let mut hosts = db.prepare_cached("DELETE FROM hosts WHERE site = ?1 RETURNING host")?;
    Ok(hosts.query_map([id], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Whether the file is at fault, and not the disk or another process.
pub(super) fn is_damage(error: &anyhow::Error) -> bool {
    use ErrorCode::{
        CannotOpen, DatabaseBusy, DiskFull, PermissionDenied, ReadOnly, SystemIoFailure,
    };
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    !matches!(
        code,
        Some(CannotOpen | DatabaseBusy | DiskFull | PermissionDenied | ReadOnly | SystemIoFailure)
    )
}

fn remove(path: &Path) -> io::Result<()> {
    for ending in ["-wal", "-shm"] {
        _ = fs::remove_file(format!("{}{ending}", path.display()));
    }
    fs::remove_file(path)
}
