//! Tables as lines of JSON, the same from SQLite and PostgreSQL.
//!
//! This has a connection of its own, since opening the store would migrate a database that an older release
//! may be serving.

use std::io::{BufRead, Write};

use futures_util::TryStreamExt;
use object_store::path::Path;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use sqlx::{AnyConnection, AssertSqlSafe, Column, Connection, Executor, Row};
use tindra_protocol::Digest;

use crate::{
    Config, Error, Result, authority, clock, objects,
    secrets::MasterKey,
    store::{Text, json, migrate::Schema},
};

/// The first two describe only the processes that run now. A restore writes the next two itself, and
/// has none of the objects that the last names.
const LEFT_OUT: [&str; 5] = ["leases", "pulses", "migrations", "data_migrations", "data_garbage"];
/// Under PostgreSQL the sites' logs share the database, and a backup leaves them out.
const LOGS_PREFIX: &str = "log_";

/// Dropping it undoes a transaction that is not committed.
pub(super) struct Database {
    connection: AnyConnection,
    postgres: bool,
}

impl Database {
    /// `None` if there is no SQLite file.
    pub(super) async fn find(config: &Config, sqlite_file: &str) -> Result<Option<Self>> {
        let file = config.data_dir.join(sqlite_file);
        let exists = || file.try_exists().map_err(|error| Error::file("read", &file, error));
        if config.database.is_none() && !exists()? {
            return Ok(None);
        }
        Self::open(config, sqlite_file).await.map(Some)
    }

    pub(super) async fn open(config: &Config, sqlite_file: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, postgres) = (config.database_url(sqlite_file)?, config.database.is_some());
        Ok(Self { connection: AnyConnection::connect(&url).await?, postgres })
    }

    /// Every later read sees the database as it is now. No writer waits for it.
    pub(super) async fn freeze(&mut self) -> Result<()> {
        let postgres = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.connection.execute(if self.postgres { postgres } else { "BEGIN" }).await?;
        Ok(())
    }

    /// How many migrations it has had, which is 0 if no control plane has used it.
    pub(super) async fn schema(&mut self, schema: &Schema) -> Result<usize> {
        let exists = self.catalogue().await?.iter().any(|table| table == schema.table);
        if exists { self.count(schema.count).await } else { Ok(0) }
    }

    pub(super) async fn count(&mut self, sql: &'static str) -> Result<usize> {
        let count: i64 = sqlx::query(sql).fetch_one(&mut self.connection).await?.try_get(0)?;
        Ok(count.try_into().unwrap_or(0))
    }

    async fn catalogue(&mut self) -> Result<Vec<String>> {
        let sql = if self.postgres {
            "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1"
        } else {
            "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1"
        };
        Ok(sqlx::query_scalar(sql).fetch_all(&mut self.connection).await?)
    }

    /// Those that a backup holds.
    pub(super) async fn tables(&mut self) -> Result<Vec<String>> {
        let mut names = self.catalogue().await?;
        names.retain(|name| {
            is_identifier(name) && !name.starts_with(LOGS_PREFIX) && !LEFT_OUT.contains(&&**name)
        });
        Ok(names)
    }

    async fn sealed_authority(&mut self) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT value FROM settings WHERE name = 'authority'");
        let value: Option<String> = query.fetch_optional(&mut self.connection).await?;
        Ok(value.and_then(|value| serde_json::from_str(&value).ok()))
    }

    /// Of the master key that seals it.
    pub(super) async fn fingerprint(&mut self) -> Result<Option<String>> {
        Ok(self.sealed_authority().await?.map(|sealed| MasterKey::named_in(&sealed).into()))
    }

    /// See [`authority::suspend_nodes`].
    pub(super) async fn suspend_nodes(&mut self, key: &MasterKey, config: &Config) -> Result<()> {
        let Some(sealed) = self.sealed_authority().await? else { return Ok(()) };
        let sealed = authority::suspend_nodes(&sealed, key, config.own_node.as_ref())?;
        let update = sqlx::query("UPDATE settings SET value = $1 WHERE name = 'authority'");
        update.bind(json(&sealed)).execute(&mut self.connection).await?;
        Ok(())
    }

    pub(super) async fn is_resealing(&mut self) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM settings WHERE name = $1 AND value = 'true'")
            .bind(authority::RESEALING);
        Ok(query.fetch_optional(&mut self.connection).await?.is_some())
    }

    /// The manifests and files that its rows promise. Agents upload a release's images again.
    pub(super) async fn deploy_objects(&mut self) -> Result<Vec<(Path, Digest)>> {
        let query = sqlx::query_as("SELECT site, id, manifest FROM deploys");
        let manifest = |(site, Text(id), Text(digest)): (String, _, _)| {
            (objects::manifest(&site, id, digest), digest)
        };
        let mut keys: Vec<_> =
            query.fetch(&mut self.connection).map_ok(manifest).try_collect().await?;
        let sql =
            "SELECT site, digest FROM blobs WHERE doomed = 0 AND site IN (SELECT id FROM sites)";
        let file = |(site, Text(digest)): (String, _)| (objects::content(&site, digest), digest);
        let files = sqlx::query_as(sql).fetch(&mut self.connection).map_ok(file);
        keys.extend(files.try_collect::<Vec<_>>().await?);
        Ok(keys)
    }

    /// The names of the sites whose variables `key` does not open.
    pub(super) async fn damaged_sites(&mut self, key: &MasterKey) -> Result<Vec<String>> {
        let query =
            sqlx::query_as::<_, (String, String, String)>("SELECT id, name, variables FROM sites");
        let damaged = |(id, name, sealed): (String, String, String)| {
            let opened = key.open::<IgnoredAny>(&format!("variables/{id}"), &sealed);
            std::future::ready(Ok(opened.is_err().then_some(name)))
        };
        Ok(query.fetch(&mut self.connection).try_filter_map(damaged).try_collect().await?)
    }

    /// Those that hold sites' large blobs.
    pub(super) async fn data_objects(&mut self) -> Result<Vec<(Path, Digest)>> {
        let query = sqlx::query_as("SELECT object, digest FROM data_blobs WHERE digest <> ''");
        let object = |(key, Text(digest)): (String, _)| (key.into(), digest);
        Ok(query.fetch(&mut self.connection).map_ok(object).try_collect().await?)
    }

    pub(super) async fn dump(&mut self, table: &str, mut to: impl Write) -> Result<()> {
        // A node that lives registers again, and one that does not must not be sent requests.
        let only = if table == "nodes" { " WHERE decommissioned <> 0" } else { "" };
        let sql = AssertSqlSafe(format!("SELECT * FROM {table}{only}"));
        let mut rows = sqlx::query(sql).fetch(&mut self.connection);
        let failed = |error| Error::Broken(format!("cannot write the table {table}: {error}"));
        while let Some(row) = rows.try_next().await? {
            let mut object = Map::new();
            for (index, column) in row.columns().iter().enumerate() {
                let number = row.try_get::<i64, _>(index).map(Value::from);
                let value = number.or_else(|_| row.try_get::<String, _>(index).map(Value::from))?;
                object.insert(column.name().into(), value);
            }
            writeln!(to, "{}", Value::Object(object)).map_err(failed)?;
        }
        to.flush().map_err(failed)
    }

    pub(super) async fn begin(&mut self) -> Result<()> {
        self.connection.execute("BEGIN").await?;
        Ok(())
    }

    /// Makes the tables as they were after this many migrations.
    pub(super) async fn create(&mut self, schema: &Schema, migrations: usize) -> Result<()> {
        self.connection.execute(schema.create).await?;
        for (version, script) in (1_i64..).zip(schema.scripts.iter().take(migrations)) {
            self.connection.execute(*script).await?;
            sqlx::query(schema.record)
                .bind(version)
                .bind(clock::now().cast_signed())
                .execute(&mut self.connection)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn load(&mut self, table: &str, lines: impl BufRead) -> Result<()> {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}")))
            .execute(&mut self.connection)
            .await?;
        for (number, line) in (1_u64..).zip(lines.lines()) {
            let bad = || {
                Error::Invalid(format!("the backup's table {table} has a bad row at line {number}"))
            };
            let row: Option<Map<_, _>> =
                line.ok().and_then(|line| serde_json::from_str(&line).ok());
            let row =
                row.filter(|row| row.keys().all(|name| is_identifier(name))).ok_or_else(bad)?;
            let columns = row.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let places = (1..=row.len()).map(|n| format!("${n}")).collect::<Vec<_>>().join(", ");
            let sql = format!("INSERT INTO {table} ({columns}) VALUES ({places})");
            let mut insert = sqlx::query(AssertSqlSafe(sql));
            for (_, value) in row {
                insert = match value {
                    Value::String(text) => insert.bind(text),
                    other => insert.bind(other.as_i64().ok_or_else(bad)?),
                };
            }
            insert.execute(&mut self.connection).await?;
        }
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        self.connection.execute("COMMIT").await?;
        self.close().await;
        Ok(())
    }

    pub(super) async fn close(self) {
        _ = self.connection.close().await;
    }
}

fn is_identifier(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
