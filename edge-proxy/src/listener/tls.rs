//! TLS for visitors.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    ServerConfig,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ResolvesServerCert,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tindra_net::body::BoxError;
use tokio_rustls::{Accept, TlsAcceptor};

use super::{local_ca::LocalCa, watch::Socket};

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as {what}", path.display())]
pub struct TlsError {
    path: PathBuf,
    what: &'static str,
    source: BoxError,
}

impl TlsError {
    pub(super) fn about<E: Into<BoxError>>(
        path: &Path,
        what: &'static str,
    ) -> impl FnOnce(E) -> Self {
        move |source| Self { path: path.to_owned(), what, source: source.into() }
    }
}

/// Certificates for a listener, which offers HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// One certificate for every host. In `chain`, it comes before its issuers.
    pub fn from_pem_files(chain: &Path, key: &Path) -> Result<Self, TlsError> {
        let read = || -> Result<Vec<_>, BoxError> {
            let found: Vec<_> = CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?;
            if found.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(found) }
        };
        let certificates = read().map_err(TlsError::about(chain, "a certificate chain"))?;
        let secret =
            PrivateKeyDer::from_pem_file(key).map_err(TlsError::about(key, "a private key"))?;
        let pair = CertifiedKey::from_der(certificates, secret, &provider())
            .map_err(TlsError::about(key, "the key of that certificate"))?;
        Ok(Self::with(Arc::new(SingleCertAndKey::from(pair))))
    }

    /// A certificate for whichever host is asked for, from an authority that is kept in `folder`.
    pub fn local_ca(folder: &Path) -> Result<Self, TlsError> {
        Ok(Self::with(Arc::new(LocalCa::open(folder)?)))
    }

    /// The certificate of the authority in `folder`, for clients to trust.
    pub fn local_ca_certificate(folder: &Path) -> PathBuf {
        folder.join("ca.pem")
    }

    fn with(certificates: Arc<dyn ResolvesServerCert>) -> Self {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(certificates);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        if let Ok(ticketer) = aws_lc_rs::Ticketer::new() {
            config.ticketer = ticketer;
        }
        Self(Arc::new(config).into())
    }

    pub(super) fn accept(&self, socket: Socket) -> Accept<Socket> {
        self.0.accept(socket)
    }
}

pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}
