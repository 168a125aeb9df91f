//! A node's certificate, and the TLS settings that follow from it.
//!
//! The cluster's CA signs each certificate directly. Its DNS names give the holder's role and name, so the
//! ordinary check of a server's name is the check of its role.

use std::{
    fmt, io,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::Resumption,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tindra_protocol::{
    Digest,
    fleet::{Identity, Role, Trust},
};

use crate::peer::Peer;

/// How long a connection outlives its peer's certificate or CA, so that its streams can end.
const GRACE: Duration = Duration::from_mins(15);

pub(crate) fn server_name(role: Role) -> ServerName<'static> {
    role.dns_name().try_into().expect("each role's name is a DNS name")
}

/// The cryptography of every TLS connection.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// Whom one node trusts, and its certificate and key. Clones share them.
#[derive(Clone)]
pub struct Credentials(Arc<Shared>);

struct Shared {
    identity: Identity,
    current: RwLock<Current>,
    generation: AtomicU64,
    /// Of the open connections.
    peers: Mutex<Vec<Weak<Peer>>>,
}

struct Current {
    identity: Identity,
    ca: Digest,
    trust: Trust,
    /// Every certificate of the cluster is a client's too, so this can check any peer.
    verifier: Arc<dyn ClientCertVerifier>,
    client: Arc<ClientConfig>,
    mutual_server: Arc<ServerConfig>,
    open_server: Arc<ServerConfig>,
}

impl Credentials {
    /// `ca` has signed `certificate`.
    pub fn from_pem(ca: &str, certificate: &str, key: &str, trust: &Trust) -> io::Result<Self> {
        let current = Current::new(ca, certificate, key, trust)?;
        let (identity, current) = (current.identity.clone(), current.into());
        Ok(Self(Arc::new(Shared {
            identity,
            current,
            generation: 0.into(),
            peers: Mutex::default(),
        })))
    }

    /// Every later request, by any clone, takes a connection that was made with these. A removed node's
    /// connections end at once. It must be called within a Tokio runtime.
    pub fn replace(&self, ca: &str, certificate: &str, key: &str, trust: &Trust) -> io::Result<()> {
        let next = Current::new(ca, certificate, key, trust)?;
        if next.identity != self.0.identity {
            return Err(unusable("certificate")("it is for another node or role"));
        }
        *self.0.current.write() = next;
        self.0.generation.fetch_add(1, Relaxed);

        let peers: Vec<_> = self.0.peers.lock().iter().filter_map(Weak::upgrade).collect();
        let current = self.0.current.read();
        for peer in peers {
            if current.refuses(&peer) {
                peer.distrust();
                peer.hang_up();
            } else if peer.is_trusted() && !current.has_signed(&peer) {
                peer.distrust();
                tokio::spawn(async move {
                    tokio::time::sleep(GRACE).await;
                    peer.hang_up();
                });
            }
        }
        Ok(())
    }

    /// Whose these are.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// What a join token pins.
    pub fn ca_digest(&self) -> Digest {
        self.0.current.read().ca
    }

    /// Rises with each [`Self::replace`].
    pub(crate) fn generation(&self) -> u64 {
        self.0.generation.load(Relaxed)
    }

    pub(crate) fn client(&self) -> Arc<ClientConfig> {
        self.0.current.read().client.clone()
    }

    pub(crate) fn server(&self, allow_anonymous: bool) -> Arc<ServerConfig> {
        let current = self.0.current.read();
        if allow_anonymous { &current.open_server } else { &current.mutual_server }.clone()
    }

    /// Judges a peer that has just shaken hands, and again at each change for as long as it stays.
    pub(crate) fn admit(&self, peer: &Arc<Peer>) -> io::Result<()> {
        let mut peers = self.0.peers.lock();
        if peers.len() == peers.capacity() {
            peers.retain(|peer| peer.strong_count() > 0);
        }
        peers.push(Arc::downgrade(peer));
        drop(peers);

        let current = self.0.current.read();
        // The handshake may have begun before a change of CA.
        if !current.refuses(peer) && current.has_signed(peer) {
            return Ok(());
        }
        peer.distrust();
        let Identity { role, name } = &peer.identity;
        let cause = format!("the cluster no longer trusts the {role} {name}");
        Err(io::Error::new(io::ErrorKind::PermissionDenied, cause))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(self.identity()).finish()
    }
}

impl Current {
    fn new(ca: &str, certificate: &str, key: &str, trust: &Trust) -> io::Result<Self> {
        let read = |pem: &str, what| {
            CertificateDer::from_pem_slice(pem.as_bytes()).map_err(unusable(what))
        };
        let mut roots = RootCertStore::empty();
        for pem in [ca].into_iter().chain(trust.other_ca.as_deref()) {
            roots.add(read(pem, "CA")?).map_err(unusable("CA"))?;
        }
        let (roots, ca, certificate) =
            (Arc::new(roots), read(ca, "CA")?, read(certificate, "certificate")?);
        let own = Peer::named_in(&certificate)
            .ok_or_else(|| unusable("certificate")("it names no node"))?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(unusable("key"))?;
        // The chain ends with the CA, since a node that is joining knows only its digest.
        let key = CertifiedKey::from_der(vec![certificate, ca.clone()], key, &provider());
        let key = Arc::new(SingleCertAndKey::from(key.map_err(unusable("key"))?));

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(roots.clone())
            .with_client_cert_resolver(key.clone());
        // A resumed session would skip the check that a certificate is still valid.
        client.resumption = Resumption::disabled();
        let server = |verifier| {
            let mut server = ServerConfig::builder_with_provider(provider())
                .with_protocol_versions(&[&TLS13])
                .expect("the provider has TLS 1.3")
                .with_client_cert_verifier(verifier)
                .with_cert_resolver(key.clone());
            server.session_storage = Arc::new(NoServerSessionStorage {});
            server.send_tls13_tickets = 0;
            Arc::new(server)
        };
        let verifiers = WebPkiClientVerifier::builder_with_provider(roots, provider());
        let verifier = verifiers.clone().build().map_err(unusable("CA"))?;
        Ok(Self {
            identity: own.identity,
            ca: Digest::of(&ca),
            trust: trust.clone(),
            client: Arc::new(client),
            mutual_server: server(verifier.clone()),
            open_server: server(verifiers.allow_unauthenticated().build().map_err(unusable("CA"))?),
            verifier,
        })
    }

    /// A control plane hears a node that awaits admission, so as to name it to the operator.
    fn refuses(&self, Peer { identity, stamp, .. }: &Peer) -> bool {
        self.trust.refuses(identity, *stamp)
            || self.identity.role != Role::Control && self.trust.awaits_admission(identity, *stamp)
    }

    fn has_signed(&self, peer: &Peer) -> bool {
        self.verifier.verify_client_cert(&peer.certificate, &[], UnixTime::now()).is_ok()
    }
}

fn unusable<E: fmt::Display>(what: &'static str) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::new(io::ErrorKind::InvalidData, format!("unusable {what}: {cause}"))
}
