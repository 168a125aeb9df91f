//! Tables as lines of JSON, the same from SQLite and PostgreSQL.
//!
//! This has a connection of its own, since opening the store would migrate a database that an older release
//! may be serving.

use std::io::{BufRead, Write};

use futures_util::TryStreamExt;
use object_store::path::Path;
use serde_json::{Map, Value};
use sqlx::{AnyConnection, AssertSqlSafe, Column, Connection, Executor, Row, any::AnyRow};

use crate::{
    Config, Error, Result, clock, objects,
    store::{SQLITE_FILE, corrupt, migrate::MAIN},
};

/// What only describes the processes that run now.
const LEFT_OUT: [&str; 2] = ["leases", "pulses"];

/// Those that a backup holds, of a database with this many migrations.
pub(super) fn tables(schema: usize) -> impl Iterator<Item = &'static str> {
    let scripts = MAIN.scripts.iter().take(schema);
    let created = scripts.flat_map(|script| script.split("CREATE TABLE ").skip(1));
    let names = created.filter_map(|rest| rest.split([' ', '(']).next());
    names.filter(|name| !LEFT_OUT.contains(name))
}

/// Dropping it undoes a transaction that is not committed.
pub(super) struct Database {
    connection: AnyConnection,
    postgres: bool,
}

impl Database {
    /// `None` if there is no SQLite file.
    pub(super) async fn find(config: &Config) -> Result<Option<Self>> {
        let file = config.data_dir.join(SQLITE_FILE);
        let exists = || file.try_exists().map_err(|error| Error::file("read", &file, error));
        if config.database.is_none() && !exists()? {
            return Ok(None);
        }
        Self::open(config).await.map(Some)
    }

    pub(super) async fn open(config: &Config) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let (url, postgres) = (config.database_url(SQLITE_FILE)?, config.database.is_some());
        Ok(Self { connection: AnyConnection::connect(&url).await?, postgres })
    }

    /// Every later read sees the database as it is now. No writer waits for it.
    pub(super) async fn freeze(&mut self) -> Result<()> {
        let postgres = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        self.connection.execute(if self.postgres { postgres } else { "BEGIN" }).await?;
        Ok(())
    }

    /// How many migrations it has had, which is 0 if no control plane has used it.
    pub(super) async fn schema(&mut self) -> Result<usize> {
        let exists = if self.postgres {
            "SELECT COUNT(to_regclass('migrations'))"
        } else {
            "SELECT COUNT(*) FROM sqlite_master WHERE name = 'migrations'"
        };
        if self.count(exists).await? == 0 {
            return Ok(0);
        }
        self.count("SELECT COUNT(*) FROM migrations").await
    }

    pub(super) async fn count(&mut self, sql: &'static str) -> Result<usize> {
        let count: i64 = sqlx::query(sql).fetch_one(&mut self.connection).await?.try_get(0)?;
        Ok(count.try_into().unwrap_or(0))
    }

    /// Of the master key that seals it.
    pub(super) async fn fingerprint(&mut self) -> Result<Option<String>> {
        let query = sqlx::query("SELECT value FROM settings WHERE name = 'authority'");
        let row = query.fetch_optional(&mut self.connection).await?;
        let sealed: Option<String> = row.map(|row| row.try_get(0)).transpose()?;
        Ok(sealed.and_then(|sealed| Some(sealed.trim_start_matches('"').split_once(':')?.0.into())))
    }

    /// The manifests and blobs that its rows promise. Agents upload a release's images again.
    pub(super) async fn objects(&mut self) -> Result<Vec<Path>> {
        let mut keys = Vec::new();
        let query = sqlx::query("SELECT site, id, manifest FROM deploys");
        for row in query.fetch_all(&mut self.connection).await? {
            let id = text(&row, 1)?.parse().map_err(corrupt)?;
            let digest = text(&row, 2)?.parse().map_err(corrupt)?;
            keys.push(objects::manifest(&text(&row, 0)?, id, digest));
        }
        let sql =
            "SELECT site, digest FROM blobs WHERE doomed = 0 AND site IN (SELECT id FROM sites)";
        let mut rows = sqlx::query(sql).fetch(&mut self.connection);
        while let Some(row) = rows.try_next().await? {
            let digest = text(&row, 1)?.parse().map_err(corrupt)?;
            keys.push(objects::blob(&text(&row, 0)?, digest));
        }
        Ok(keys)
    }

    pub(super) async fn dump(&mut self, table: &'static str, mut to: impl Write) -> Result<()> {
        // A node that lives registers again, and one that does not must not be sent requests.
        let only = if table == "nodes" { " WHERE decommissioned <> 0" } else { "" };
        let sql = AssertSqlSafe(format!("SELECT * FROM {table}{only}"));
        let mut rows = sqlx::query(sql).fetch(&mut self.connection);
        let failed = |error| Error::Broken(format!("cannot write the table {table}: {error}"));
        while let Some(row) = rows.try_next().await? {
            let mut object = Map::new();
            for (index, column) in row.columns().iter().enumerate() {
                let number = row.try_get::<i64, _>(index).map(Value::from);
                let value = number.or_else(|_| text(&row, index).map(Value::from))?;
                object.insert(column.name().into(), value);
            }
            writeln!(to, "{}", Value::Object(object)).map_err(failed)?;
        }
        to.flush().map_err(failed)
    }

    /// Begins a transaction, and makes in it the tables as they were after this many migrations.
    pub(super) async fn create(&mut self, schema: usize) -> Result<()> {
        self.connection.execute("BEGIN").await?;
        self.connection.execute(MAIN.create).await?;
        for (version, script) in (1_i64..).zip(MAIN.scripts.iter().take(schema)) {
            self.connection.execute(*script).await?;
            let record =
                sqlx::query("INSERT INTO migrations (version, applied_at) VALUES ($1, $2)");
            record
                .bind(version)
                .bind(clock::now().cast_signed())
                .execute(&mut self.connection)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn load(&mut self, table: &'static str, lines: impl BufRead) -> Result<()> {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}")))
            .execute(&mut self.connection)
            .await?;
        for (number, line) in (1_u64..).zip(lines.lines()) {
            let bad = || {
                Error::Invalid(format!("the backup's table {table} has a bad row at line {number}"))
            };
            let row: Option<Map<_, _>> =
                line.ok().and_then(|line| serde_json::from_str(&line).ok());
            let row = row.filter(|row| row.keys().all(|name| is_column(name))).ok_or_else(bad)?;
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

fn text(row: &AnyRow, column: usize) -> Result<String> {
    Ok(row.try_get(column)?)
}

fn is_column(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn every_table_is_saved_or_left_out_by_name() {
        let dir = tempfile::tempdir().unwrap();
        let mut database = Database::open(&Config::new(dir.path())).await.unwrap();
        database.create(MAIN.scripts.len()).await.unwrap();
        let query =
            sqlx::query("SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY name");
        let rows = query.fetch_all(&mut database.connection).await.unwrap();
        let made: Vec<_> = rows.iter().map(|row| text(row, 0).unwrap()).collect();
        let mut known: Vec<_> = tables(usize::MAX).chain(LEFT_OUT).chain(["migrations"]).collect();
        known.sort_unstable();
        assert_eq!(made, known);
    }
}
