//! The database. One dialect of SQL serves SQLite and PostgreSQL, and each table's queries are methods
//! of [`Db`] in a file of their own.

mod audit;
mod changes;
mod columns;
mod deploys;
pub(crate) mod migrate;
mod nodes;
mod purges;
mod settings;
mod sites;
mod sql;
mod tokens;

use std::{
    collections::BTreeSet,
    fs::{self, OpenOptions, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

pub(crate) use columns::{Flag, Int, JsonText, OrEmpty, Text};
pub(crate) use deploys::{DeployRow, Stack};
pub(crate) use nodes::NodeRow;
#[cfg(test)]
pub(crate) use purges::KEPT_PURGES;
pub(crate) use sites::{SiteRow, SiteVariables};
use sql::Connection;
pub(crate) use sql::{Db, Row, ToArg, Tx, args, json};
use sqlx::{AnyPool, any::AnyPoolOptions};
pub(crate) use tokens::NewSecret;

use crate::{Config, Error, Result};

/// In the data folder.
pub(crate) const SQLITE_FILE: &str = "tindra.db";
pub(crate) const SQLITE_DATA_FILE: &str = "data.db";
const PRIVATE: u32 = 0o600;
const MAX_CONNECTIONS: u32 = 8;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(20);
const SQLITE_SESSION: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
/// A power cut may cost the last lines of a log, and none waits for the disk.
const SQLITE_LOGS_SESSION: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL";
/// A replica that hangs or is cut off in a transaction must not hold the lock for ever.
const POSTGRES_SESSION: &str = "SET idle_in_transaction_session_timeout = '20s'";

impl Config {
    /// That of PostgreSQL, or else that of `sqlite_file` in the data folder, which this creates.
    pub(crate) fn database_url(&self, sqlite_file: &str) -> Result<String> {
        if let Some(url) = &self.database {
            return Ok(url.clone());
        }
        let path = self.data_dir.join(sqlite_file);
        make_private(&path).map_err(|error| Error::file("open", &path, error))?;
        let url =
            std::path::absolute(&path).ok().and_then(|path| url::Url::from_file_path(path).ok());
        let url = url.ok_or_else(|| Error::file("open", &path, "it has no URL"))?;
        Ok(format!("sqlite://{}?mode=rwc", url.path()))
    }
}

/// Creates an SQLite file for its owner alone, or makes it so. SQLite gives its journals the same mode.
fn make_private(database: &Path) -> io::Result<()> {
    // Closing a file that is open elsewhere in this process would drop SQLite's locks on it.
    match OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(database) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        created => return created.map(drop),
    }
    for ending in ["", "-wal", "-shm"] {
        let mut path = database.as_os_str().to_owned();
        path.push(ending);
        if fs::metadata(&path).is_ok_and(|found| found.permissions().mode() & 0o077 != 0) {
            fs::set_permissions(path, Permissions::from_mode(PRIVATE))?;
        }
    }
    Ok(())
}

pub(crate) struct Store {
    pool: AnyPool,
    reads: Arc<AtomicU64>,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub(crate) async fn open(config: &Config) -> Result<Self> {
        Self::connect(config, SQLITE_FILE, SQLITE_SESSION, &migrate::MAIN).await
    }

    /// The same for the sites' logs and counts. It has no lock for [`Self::write`] to take.
    pub(crate) async fn open_logs(config: &Config) -> Result<Self> {
        Self::connect(config, "logs.db", SQLITE_LOGS_SESSION, &migrate::LOGS).await
    }

    /// The same for what sites store as they run.
    pub(crate) async fn open_data(config: &Config) -> Result<Self> {
        Self::connect(config, SQLITE_DATA_FILE, SQLITE_SESSION, &migrate::DATA).await
    }

    async fn connect(
        config: &Config,
        sqlite_file: &str,
        sqlite_session: &'static str,
        schema: &migrate::Schema,
    ) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let url = config.database_url(sqlite_file)?;
        let session = if config.database.is_some() { POSTGRES_SESSION } else { sqlite_session };
        let options = AnyPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            // A server may have closed a connection. A file cannot.
            .test_before_acquire(config.database.is_some())
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .after_connect(move |connection, _| {
                Box::pin(
                    async move { sqlx::Executor::execute(connection, session).await.map(drop) },
                )
            });
        // The pool would retry in silence, and then report only that time ran out.
        sqlx::Connection::close(<sqlx::AnyConnection as sqlx::Connection>::connect(&url).await?)
            .await?;
        let store = Self { pool: options.connect(&url).await?, reads: Arc::default() };
        migrate::run(store.begin().await?, config.database.is_some(), schema).await?;
        Ok(store)
    }

    /// A connection on which each statement stands alone. Hold one connection at a time, and not across
    /// slow work: there are few.
    pub(crate) async fn db(&self) -> Result<Db> {
        Ok(Db {
            connection: Connection::Plain(self.pool.acquire().await?),
            reads: self.reads.clone(),
        })
    }

    /// A transaction that excludes all others, on every replica. Dropping it undoes it.
    pub(crate) async fn write(&self) -> Result<Tx> {
        let mut tx = self.begin().await?;
        tx.execute("UPDATE cluster SET version = version", args![]).await?;
        Ok(tx)
    }

    /// A transaction that excludes no other.
    pub(crate) async fn begin(&self) -> Result<Tx> {
        let connection = Connection::Transaction(self.pool.begin().await?);
        Ok(Tx {
            db: Db { connection, reads: self.reads.clone() },
            changed_sites: BTreeSet::new(),
            changes_view: false,
        })
    }

    /// How many queries have returned rows since the start.
    #[cfg(test)]
    pub(crate) fn reads(&self) -> u64 {
        self.reads.load(std::sync::atomic::Ordering::Relaxed)
    }

    pub(crate) async fn close(&self) {
        self.pool.close().await;
    }
}
