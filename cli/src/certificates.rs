//! `tindra cert`: the certificates that the control plane shares between edges.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tindra_net::{CertificateError, HostCertificate};
use tindra_protocol::api::{Certificate, CertificatePair};

use crate::{client::ApiFlags, table::table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show each host's certificate, its next renewal and its last failure
    List(ApiFlags),
    /// Upload a certificate, for every host name and wildcard in it
    Add {
        /// In PEM: the certificate, then its issuers
        chain: PathBuf,
        /// In PEM [default: the chain's file]
        key: Option<PathBuf>,
        #[command(flatten)]
        api: ApiFlags,
    },
    /// Forget a host's certificate and failures; with ACME, a new one is ordered at once
    Remove {
        #[arg(value_parser = host)]
        host: String,
        #[command(flatten)]
        api: ApiFlags,
    },
}

pub(crate) fn run(command: &Command) -> Result<()> {
    match command {
        Command::List(api) => list(api),
        Command::Add { chain, key, api } => add(chain, key.as_ref().unwrap_or(chain), api),
        Command::Remove { host, api } => {
            api.connect()?.delete(&format!("/v1/certificates/{host}"))?;
            api.print(&json!({ "host": host }), format_args!("Removed {host}"))
        }
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "*.-".contains(c);
    let text = Some(text.trim()).filter(|text| !text.is_empty() && text.chars().all(plain));
    text.map(str::to_owned).ok_or("expected a name as `tindra cert list` shows it")
}

fn list(api: &ApiFlags) -> Result<()> {
    let all: Vec<Certificate> = api.connect()?.get("/v1/certificates")?;
    let time =
        |millis| humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis));
    let time =
        |millis: Option<u64>| millis.map_or_else(|| "-".into(), |millis| time(millis).to_string());
    let row = |Certificate { host, from_acme, expires_at, order_at, error }| {
        [
            host,
            if from_acme { "acme" } else { "upload" }.into(),
            time(expires_at),
            time(order_at),
            error.unwrap_or_default(),
        ]
    };
    let heads = ["HOST", "SOURCE", "EXPIRES", "NEXT ORDER", "LAST FAILURE"];
    api.print(&all, table(heads, all.iter().cloned().map(row)))
}

fn add(chain: &Path, key: &Path, api: &ApiFlags) -> Result<()> {
    let read = |path: &Path| {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
    };
    let pair = CertificatePair { chain: read(chain)?, key: read(key)? };
    let parsed =
        HostCertificate::from_pem(pair.chain.as_bytes(), pair.key.as_bytes()).map_err(|cause| {
            let file = if cause == CertificateError::Chain { chain } else { key };
            anyhow::Error::new(cause).context(format!("cannot use {}", file.display()))
        });
    let names = parsed?.names;
    ensure!(!names.is_empty(), "{} has no host among its alternative names", chain.display());
    let client = api.connect()?;
    for name in &names {
        ensure!(host(name).is_ok(), "{} names {name:?}, which is not a host", chain.display());
        let uploaded = client.put::<()>(&format!("/v1/certificates/{name}"), &pair);
        uploaded.with_context(|| format!("cannot use {} for {name}", chain.display()))?;
    }
    api.print(&json!({ "hosts": names }), format_args!("Uploaded for {}", names.join(", ")))
}
