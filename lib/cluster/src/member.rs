//! Joining a cluster with a token, and staying in it by renewing the certificate.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rcgen::{CertificateParams, KeyPair};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use tindra_daemon::blocking;
use tindra_net::{Credentials, Endpoint, unix_millis};
use tindra_protocol::{
    Digest,
    fleet::{self, Issued, JoinToken, Role},
    format::{self, Marked},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{Backoff, CALL_TIMEOUT, CallError, ControlClient, private_file};

const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// Keeps a clock that is ahead of the control plane's from renewing in a tight loop.
const SOONEST_RENEWAL: Duration = Duration::from_millis(250);
/// How often the wall clock is read while waiting to renew, since a suspended machine's timers stand still.
const CLOCK_CHECK: Duration = Duration::from_secs(60);

/// How a machine comes to be a member.
pub struct Joining {
    pub role: Role,
    /// A private folder for the certificate and its key.
    pub keys: PathBuf,
    /// The control plane's replicas. Empty means those that it joined at.
    pub control: Vec<Endpoint>,
    /// Used only if `keys` holds no valid certificate.
    pub token: Option<JoinToken>,
    /// `None` means the name in the certificate, or else a new one that begins with `host`.
    pub name: Option<String>,
    pub host: String,
    /// How long to keep trying a control plane that cannot be reached.
    pub timeout: Duration,
}

/// What lies in the folder of keys, as one file so that key and certificate change together.
#[derive(Clone, Serialize, Deserialize)]
struct KeyFile {
    control: Vec<String>,
    key: String,
    issued: Issued,
    /// Seals what an edge keeps on its disk. In the first release, the cluster key did.
    #[serde(default)]
    storage_key: Option<[u8; 32]>,
    /// Every CA that this node has trusted. A settings file may still hold a join token of an early one.
    #[serde(default)]
    known_cas: BTreeSet<Digest>,
}

impl KeyFile {
    const FORMAT: u64 = 1;

    fn load(path: &Path) -> Result<Option<Self>> {
        let Some(json) = private_file::read(path)? else { return Ok(None) };
        let path = path.display();
        format::check_json(&json, Self::FORMAT).with_context(|| format!("cannot read {path}"))?;
        let key_file = serde_json::from_slice(&json).map(Some);
        key_file.with_context(|| format!("{path} is damaged: remove it and join again"))
    }

    async fn save(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_vec_pretty(&Marked { format: Self::FORMAT, value: self })?;
        let path = path.to_owned();
        blocking(move || private_file::replace(&path, &json)).await
    }

    fn credentials(&self) -> Result<Credentials> {
        let Issued { ca, certificate, trust, .. } = &self.issued;
        Ok(Credentials::from_pem(ca, certificate, &self.key, trust)?)
    }

    fn storage_key(&self) -> Option<[u8; 32]> {
        self.storage_key.or(self.issued.cluster_key)
    }

    /// The one that signs comes first.
    fn cluster_keys(&self) -> Vec<[u8; 32]> {
        self.issued.cluster_key.into_iter().chain(self.issued.other_cluster_key).collect()
    }

    fn cas(&self) -> Result<BTreeSet<Digest>> {
        let mut cas = self.known_cas.clone();
        for pem in [&self.issued.ca].into_iter().chain(&self.issued.trust.other_ca) {
            cas.insert(Digest::of(CertificateDer::from_pem_slice(pem.as_bytes())?));
        }
        Ok(cas)
    }
}

#[derive(Clone)]
pub struct Member {
    path: PathBuf,
    key_file: KeyFile,
    control: Vec<Endpoint>,
    credentials: Credentials,
    client: ControlClient,
    cluster_keys: watch::Sender<Vec<[u8; 32]>>,
}

impl Member {
    /// Needs the control plane only if the machine has yet to join.
    pub async fn open(joining: Joining) -> Result<Self> {
        let Joining { role, name, token, .. } = &joining;
        let path = key_path(&joining.keys, *role);
        let stored = KeyFile::load(&path)?;
        let mut control = joining.control.clone();
        if let (true, Some(stored)) = (control.is_empty(), &stored) {
            control = stored.control.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        }
        ensure!(
            !control.is_empty(),
            "this {role} has not joined a cluster: give --control and --join-token"
        );
        if let Some(token) = token {
            ensure!(token.role == *role, "the join token is for an {}, not an {role}", token.role);
        }
        if let Some(stored) = &stored {
            let (known, path) = (&stored.issued.identity.name, path.display());
            let cas = stored.cas()?;
            if token.as_ref().is_some_and(|token| !cas.contains(&token.ca)) {
                bail!(
                    "the join token is for another cluster than {path}, or its CA is newer: use a new data folder"
                );
            }
            if name.as_ref().is_some_and(|name| name != known) {
                bail!("this {role} joined as {known}: to rename it, remove {path} and join again");
            }
        }

        let valid = |key_file: &KeyFile| key_file.issued.expires_at > unix_millis();
        let key_file = match (stored, token) {
            (Some(stored), _) if valid(&stored) => stored,
            (stored, Some(token)) => {
                let storage_key = stored.as_ref().and_then(KeyFile::storage_key);
                let name = stored.map(|stored| stored.issued.identity.name).or(name.clone());
                let name = name.unwrap_or_else(|| new_name(&joining.host));
                let mut key_file = join(&control, token, name, joining.timeout).await?;
                key_file.storage_key = storage_key.or(key_file.storage_key);
                key_file.save(&path).await?;
                key_file
            }
            (Some(_), None) => {
                bail!("the certificate in {} has expired: give a new --join-token", path.display())
            }
            (None, None) => bail!("this {role} has not joined a cluster: give --join-token"),
        };
        let credentials = key_file.credentials()?;
        let secured = |replica: &Endpoint| replica.clone().secured(&credentials, Role::Control);
        let client = ControlClient::new(control.iter().map(secured));
        client.status().certified_until(key_file.issued.expires_at);
        let cluster_keys = watch::Sender::new(key_file.cluster_keys());
        Ok(Self { path, key_file, control, credentials, client, cluster_keys })
    }

    pub fn has_joined(keys: &Path, role: Role) -> bool {
        key_path(keys, role).exists()
    }

    pub fn name(&self) -> &str {
        &self.credentials.identity().name
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn control(&self) -> &[Endpoint] {
        &self.control
    }

    pub fn client(&self) -> &ControlClient {
        &self.client
    }

    /// An edge's copy of the cluster key, and during a rotation the other one that it accepts.
    pub fn cluster_keys(&self) -> watch::Receiver<Vec<[u8; 32]>> {
        self.cluster_keys.subscribe()
    }

    /// See [`Issued::service_key`].
    pub fn service_key(&self) -> Result<[u8; 32]> {
        let issued = &self.key_file.issued;
        issued.service_key.or(issued.cluster_key).context("only an edge is given the service key")
    }

    /// It never changes.
    pub fn storage_key(&self) -> Result<[u8; 32]> {
        self.key_file.storage_key().context("this node has no key for its storage")
    }

    /// Renews the certificate, with a new key, whenever it is due or the cluster's trust has changed. It never
    /// returns.
    pub async fn keep_renewing(mut self) {
        let mut backoff = Backoff::new("renew this node's certificate", MAX_BACKOFF);
        let mut heard = self.client.status().trust.subscribe();
        loop {
            let issued = &self.key_file.issued;
            while let Some(left) = issued.renew_at.checked_sub(unix_millis()) {
                let change = heard.wait_for(|&version| version > issued.trust.version);
                if timeout(Duration::from_millis(left + 1).min(CLOCK_CHECK), change).await.is_ok() {
                    break;
                }
            }
            let pause = match self.renew().await {
                Ok(()) => {
                    backoff.succeeded();
                    SOONEST_RENEWAL
                }
                Err(_) if self.key_file.issued.expires_at < unix_millis() => {
                    backoff.failed("it has expired, so restart the node with a new --join-token")
                }
                Err(error) => backoff.failed(error),
            };
            sleep(pause).await;
        }
    }

    async fn renew(&mut self) -> Result<()> {
        let (key, csr) = new_key()?;
        let issued =
            self.client.post(fleet::RENEW_PATH, &fleet::Renew { csr }, CALL_TIMEOUT).await?;
        let issued: Issued = issued.context("the control plane sent no certificate")?;
        let (storage_key, known_cas) = (self.key_file.storage_key(), self.key_file.cas()?);
        let next = KeyFile { control: as_text(&self.control), key, issued, storage_key, known_cas };
        next.credentials()?;
        // Saved first, since using it tells a rotation to go on. But a full disk must not let the certificate
        // of a running node lapse.
        if let Err(error) = next.save(&self.path).await {
            tracing::warn!("the new certificate will not outlast a restart: {error:#}");
        }
        let Issued { ca, certificate, trust, expires_at, .. } = &next.issued;
        self.cluster_keys.send_replace(next.cluster_keys());
        self.credentials.replace(ca, certificate, &next.key, trust)?;
        self.client.status().certified_until(*expires_at);
        self.key_file = next;
        tracing::info!("Renewed this node's certificate");
        Ok(())
    }
}

async fn join(
    control: &[Endpoint],
    token: &JoinToken,
    name: String,
    timeout: Duration,
) -> Result<KeyFile> {
    let client = ControlClient::new(control.iter().map(|replica| replica.clone().pinned(token.ca)));
    let (key, csr) = new_key()?;
    let request = fleet::Join { token: token.clone(), name, csr };
    let give_up = Instant::now() + timeout;
    let what = format!("join the cluster at {}", as_text(control).join(", "));
    let mut backoff = Backoff::new(&what, MAX_BACKOFF);
    let issued = loop {
        match client.post(fleet::JOIN_PATH, &request, CALL_TIMEOUT).await {
            Err(CallError::Failed(error)) if Instant::now() < give_up => {
                sleep(backoff.failed(error).min(give_up - Instant::now())).await;
            }
            answer => break answer.with_context(|| format!("cannot {what}"))?,
        }
    };
    let issued = issued.context("the control plane sent no certificate")?;
    // The private key is random, and only this machine has it.
    let (storage_key, known_cas) = (Some(*Digest::of(&key).as_bytes()), BTreeSet::new());
    let key_file = KeyFile { control: as_text(control), key, issued, storage_key, known_cas };
    key_file.credentials()?;
    Ok(key_file)
}

fn key_path(keys: &Path, role: Role) -> PathBuf {
    keys.join(format!("{role}.json"))
}

fn as_text(control: &[Endpoint]) -> Vec<String> {
    control.iter().map(ToString::to_string).collect()
}

/// A key, which never leaves this machine, and a request to have it signed.
fn new_key() -> Result<(String, String)> {
    let key = KeyPair::generate()?;
    let request = CertificateParams::default().serialize_request(&key)?;
    Ok((key.serialize_pem(), request.pem()?))
}

/// The random end tells apart machines made from one image, and nodes that share a machine.
fn new_name(host: &str) -> String {
    let host = host.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let host: String =
        host.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(48).collect();
    let name = format!("{host}-{:06x}", fastrand::u32(..1 << 24));
    name.trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_gives_a_valid_name() {
        assert!(new_name("Web-1.example.com").starts_with("web-1-"));
        for host in ["", "-", "日本", "a_b", &"h".repeat(200)] {
            assert!(fleet::is_name(&new_name(host)), "{host}");
        }
    }
}
