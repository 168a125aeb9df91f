//! Certificates and failed orders in the database.

use std::collections::BTreeMap;

use tindra_net::HostCertificate;
use tindra_protocol::{Digest, api::CertificatePair};

use super::schedule::{Failed, Held, Ledger};
use crate::{
    Control, Error, Result, clock,
    store::{Db, Flag, Int, JsonText, Text, Tx, args},
};

/// Followed by a directory's URL: the setting that holds the account there, sealed.
pub(super) const ACCOUNT: &str = "the account at ";
/// Endings that no authority can validate.
const PRIVATE: [&str; 2] = [".localhost", ".invalid"];

impl Db {
    pub(crate) async fn certificates(&mut self) -> Result<BTreeMap<String, Held>> {
        let sql = "SELECT host, version, from_acme, stored_at, not_after FROM certificates";
        let held = |(host, Text(version), Flag(from_acme), Int(stored_at), Int(not_after))| {
            (host, Held { version, from_acme, stored_at, not_after })
        };
        Ok(self.all(sql, args![]).await?.into_iter().map(held).collect())
    }
}

pub(crate) async fn ledger(control: &Control) -> Result<Ledger> {
    let (mut db, mut hosts) = (control.store.db().await?, Vec::new());
    if let Some(acme) = &control.config.acme {
        hosts.extend(db.domains().await?.into_iter().map(|(host, _)| host));
        if acme.site_hosts {
            let names = db.all("SELECT name FROM sites", args![]).await?.into_iter();
            hosts.extend(names.map(|(Text(name),)| control.config.sites.host(&name)));
        }
    }
    hosts.retain(|host: &String| {
        host.contains('.') && !PRIVATE.iter().any(|ending| host.ends_with(ending))
    });
    hosts.sort();
    let rows = db.all("SELECT host, failures, retry_at, error FROM failed_orders", args![]).await?;
    let failure =
        |(host, Int(failures), Int(retry_at), error)| (host, Failed { failures, retry_at, error });
    let failed = rows.into_iter().map(failure).collect();
    Ok(Ledger { hosts, failed, held: db.certificates().await? })
}

pub(crate) async fn pair(control: &Control, version: Digest) -> Result<Option<CertificatePair>> {
    let (mut db, sql) =
        (control.store.db().await?, "SELECT host, pair FROM certificates WHERE version = $1");
    let row: Option<(String, String)> = db.first(sql, args![version]).await?;
    row.map(|(host, sealed)| control.keys.open(&purpose(&host), &sealed)).transpose()
}

/// The only way in, so nothing broken or out of date takes a certificate's place.
pub(crate) async fn save(
    control: &Control,
    tx: &mut Tx,
    host: &str,
    pair: &CertificatePair,
    from_acme: bool,
) -> Result<()> {
    let limit = HostCertificate::MAX_PEM_BYTES;
    if pair.chain.len().max(pair.key.len()) > limit {
        return Err(Error::TooLarge(format!("a chain or a key is over {limit} bytes")));
    }
    let now = clock::now();
    let read = HostCertificate::from_pem(pair.chain.as_bytes(), pair.key.as_bytes());
    // An authority's clock may be ahead. Each edge keeps the old one until the new is in date.
    let checked = read.and_then(|read| {
        read.check_dates(if from_acme { now.max(read.not_before) } else { now }).map(|()| read)
    });
    let read = checked.map_err(|error| Error::Invalid(error.to_string()))?;
    if !read.covers(host) {
        return Err(Error::Invalid(format!("the certificate is for {:?}, not {host}", read.names)));
    }
    remove(tx, host).await?;
    let sql = "INSERT INTO certificates (host, version, pair, from_acme, stored_at, not_after)
               VALUES ($1, $2, $3, $4, $5, $6)";
    let (version, sealed) =
        (Digest::of(&pair.chain), control.sealing_key(tx).await?.seal(&purpose(host), pair));
    tx.execute(sql, args![host, version, sealed, from_acme, now, read.not_after]).await.map(drop)
}

/// Forgets the host's certificate and its failures. Returns whether it had either.
pub(crate) async fn remove(tx: &mut Tx, host: &str) -> Result<bool> {
    let had_failed = clear_failures(tx, host).await?;
    Ok(tx.execute("DELETE FROM certificates WHERE host = $1", args![host]).await? > 0 || had_failed)
}

pub(crate) async fn clear_failures(db: &mut Db, host: &str) -> Result<bool> {
    Ok(db.execute("DELETE FROM failed_orders WHERE host = $1", args![host]).await? > 0)
}

pub(crate) async fn note_failure(db: &mut Db, host: &str, failed: &Failed) -> Result<()> {
    let sql = "INSERT INTO failed_orders (host, failures, retry_at, error) VALUES ($1, $2, $3, $4)
               ON CONFLICT (host) DO UPDATE SET failures = $2, retry_at = $3, error = $4";
    db.execute(sql, args![host, failed.failures, failed.retry_at, failed.error]).await.map(drop)
}

/// Passes each certificate's and account's key through `reseal`, which gives `None` for no change.
pub(crate) async fn reseal(
    tx: &mut Tx,
    reseal: impl Fn(&str, &str) -> Option<String>,
) -> Result<()> {
    for (host, pair) in
        tx.all::<(String, String)>("SELECT host, pair FROM certificates", args![]).await?
    {
        if let Some(pair) = reseal(&purpose(&host), &pair) {
            tx.execute("UPDATE certificates SET pair = $2 WHERE host = $1", args![host, pair])
                .await?;
        }
    }
    let sql = "SELECT name, value FROM settings WHERE name LIKE $1";
    for (name, JsonText(sealed)) in
        tx.all::<(String, JsonText<Option<String>>)>(sql, args![format!("{ACCOUNT}%")]).await?
    {
        if let Some(sealed) = sealed.and_then(|sealed| reseal(&name, &sealed)) {
            tx.set_setting(&name, &sealed).await?;
        }
    }
    Ok(())
}

fn purpose(host: &str) -> String {
    format!("the certificate of {host}")
}
