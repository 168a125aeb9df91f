//! A node's certificate, and the TLS settings that follow from it.
//!
//! The cluster's CA signs each certificate directly. Its DNS names give the holder's role and name, so the
//! ordinary check of a server's name is the check of its role.

use std::{fmt, io, sync::Arc};

use parking_lot::RwLock;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SignatureScheme,
    client::{ResolvesClientCert, Resumption},
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert, WebPkiClientVerifier},
    sign::CertifiedKey,
    version::TLS13,
};
use tindra_protocol::{
    Digest,
    fleet::{Identity, Role},
};

pub(crate) fn server_name(role: Role) -> ServerName<'static> {
    role.dns_name().try_into().expect("each role's name is a DNS name")
}

/// The cryptography of every TLS connection.
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// Who `certificate` says its holder is. It does not check the signature.
pub(crate) fn identity_in(certificate: &CertificateDer<'_>) -> Option<Identity> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    certificate.valid_dns_names().find_map(Identity::from_dns_name)
}

/// The cluster's CA, and one node's certificate and key. Clones share them.
#[derive(Clone)]
pub struct Credentials {
    ca: CertificateDer<'static>,
    roots: Arc<RootCertStore>,
    identity: Identity,
    current: Arc<Current>,
    pub(crate) client: Arc<ClientConfig>,
}

impl Credentials {
    pub fn from_pem(ca: &str, certificate: &str, key: &str) -> io::Result<Self> {
        let ca = CertificateDer::from_pem_slice(ca.as_bytes()).map_err(unusable("CA"))?;
        let mut roots = RootCertStore::empty();
        roots.add(ca.clone()).map_err(unusable("CA"))?;
        let roots = Arc::new(roots);
        let (identity, key) = certified(&ca, certificate, key)?;
        let current = Arc::new(Current(RwLock::new(key)));

        let mut client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_root_certificates(roots.clone())
            .with_client_cert_resolver(current.clone());
        // A resumed session would skip the check that a certificate is still valid.
        client.resumption = Resumption::disabled();
        Ok(Self { ca, roots, identity, current, client: Arc::new(client) })
    }

    /// Every later handshake, by any clone, uses this certificate. Open connections go on.
    pub fn replace(&self, certificate: &str, key: &str) -> io::Result<()> {
        let (identity, key) = certified(&self.ca, certificate, key)?;
        if identity != self.identity {
            return Err(unusable("certificate")("it is for another node or role"));
        }
        *self.current.0.write() = key;
        Ok(())
    }

    /// Whose these are.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// What a join token pins.
    pub fn ca_digest(&self) -> Digest {
        Digest::of(&self.ca)
    }

    pub(crate) fn server(&self, allow_anonymous: bool) -> Arc<ServerConfig> {
        let mut clients =
            WebPkiClientVerifier::builder_with_provider(self.roots.clone(), provider());
        if allow_anonymous {
            clients = clients.allow_unauthenticated();
        }
        let mut server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .expect("the provider has TLS 1.3")
            .with_client_cert_verifier(clients.build().expect("there is one root"))
            .with_cert_resolver(self.current.clone());
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        Arc::new(server)
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Credentials").field(&self.identity).finish()
    }
}

/// The chain ends with the CA, since a node that is joining knows only its digest.
fn certified(
    ca: &CertificateDer<'static>,
    certificate: &str,
    key: &str,
) -> io::Result<(Identity, Arc<CertifiedKey>)> {
    let certificate =
        CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(unusable("certificate"))?;
    let identity =
        identity_in(&certificate).ok_or_else(|| unusable("certificate")("it names no node"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(unusable("key"))?;
    let key = CertifiedKey::from_der(vec![certificate, ca.clone()], key, &provider());
    Ok((identity, Arc::new(key.map_err(unusable("key"))?)))
}

fn unusable<E: fmt::Display>(what: &'static str) -> impl Fn(E) -> io::Error {
    move |cause| io::Error::new(io::ErrorKind::InvalidData, format!("unusable {what}: {cause}"))
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

impl ResolvesClientCert for Current {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
