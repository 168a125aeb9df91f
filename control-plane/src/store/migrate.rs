//! Brings the schema up to date, in one transaction.

use super::{Tx, args};
use crate::{Error, Result, clock};

/// In order. Once released, a migration never changes.
pub(super) const ALL: &[&str] = &[
    include_str!("../../migrations/0001_start.sql"),
    include_str!("../../migrations/0002_rollouts_and_certificates.sql"),
];

/// Keeps replicas that start together from both creating the first table. The number is arbitrary.
const POSTGRES_LOCK: &str = "DO 'BEGIN PERFORM pg_advisory_xact_lock(7416432); END'";
const TABLE: &str = "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)";

pub(super) async fn run(mut tx: Tx, postgres: bool, all: &[&'static str]) -> Result<()> {
    if postgres {
        tx.script(POSTGRES_LOCK).await?;
    }
    tx.script(TABLE).await?;
    let applied = tx.number("SELECT COUNT(*) FROM migrations", args![]).await?;
    if applied > all.len() as u64 {
        return Err(Error::Broken(format!(
            "the database has schema {applied}, and this release knows only {}: upgrade Tindra",
            all.len()
        )));
    }
    for (version, script) in (1_u64..).zip(all) {
        if version > applied {
            tx.script(script).await?;
            let record = "INSERT INTO migrations (version, applied_at) VALUES ($1, $2)";
            tx.execute(record, args![version, clock::now()]).await?;
        }
    }
    tx.commit().await
}
