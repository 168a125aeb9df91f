//! Brings a schema up to date, in one transaction.

use super::{Tx, args};
use crate::{Error, Result, clock};

/// A list of migrations, and the statements for the table that records them.
pub(crate) struct Schema {
    /// In order. Once released, a migration never changes.
    pub(crate) scripts: &'static [&'static str],
    pub(crate) create: &'static str,
    pub(crate) table: &'static str,
    pub(crate) count: &'static str,
    pub(crate) record: &'static str,
}

macro_rules! schema {
    ($table:literal: $($file:literal),+) => {
        Schema {
            scripts: &[$(include_str!(concat!("../../migrations/", $file))),+],
            create: concat!(
                "CREATE TABLE IF NOT EXISTS ",
                $table,
                " (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)"
            ),
            table: $table,
            count: concat!("SELECT COUNT(*) FROM ", $table),
            record: concat!("INSERT INTO ", $table, " (version, applied_at) VALUES ($1, $2)"),
        }
    };
}

pub(crate) const MAIN: Schema = schema!("migrations": "0001_start.sql", "0002_rollouts_and_certificates.sql", "0003_purges.sql", "0004_contexts_and_findings.sql", "0005_serverless_functions.sql", "0006_aliases_and_passwords.sql", "0007_site_changes.sql", "0008_canaries.sql");
pub(crate) const DATA: Schema = schema!("data_migrations": "data/0001_start.sql");
pub(super) const LOGS: Schema =
    schema!("log_migrations": "logs/0001_start.sql", "logs/0002_previews_and_request_endings.sql");

/// Keeps replicas that start together from both creating the first table. The number is arbitrary.
const POSTGRES_LOCK: &str = "DO 'BEGIN PERFORM pg_advisory_xact_lock(7416432); END'";

pub(super) async fn run(mut tx: Tx, postgres: bool, schema: &Schema) -> Result<()> {
    if postgres {
        tx.script(POSTGRES_LOCK).await?;
    }
    tx.script(schema.create).await?;
    let applied = tx.number(schema.count, args![]).await?;
    if applied > schema.scripts.len() as u64 {
        return Err(Error::Broken(format!(
            "the database has schema {applied}, and this release knows only {}: upgrade Tindra",
            schema.scripts.len()
        )));
    }
    for (version, script) in (1_u64..).zip(schema.scripts) {
        if version > applied {
            tx.script(script).await?;
            tx.execute(schema.record, args![version, clock::now()]).await?;
        }
    }
    tx.commit().await
}
