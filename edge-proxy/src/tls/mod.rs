//! TLS for visitors.

mod certificates;
mod error;
mod local_ca;
pub(crate) mod pem_files;
pub(crate) mod roots;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use rustls::{ServerConfig, crypto::aws_lc_rs, server::Acceptor};
use tindra_net::{CertificateError, HostCertificate, error_chain, provider};
use tindra_protocol::api::CertificatePair;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{LazyConfigAcceptor, server::TlsStream};

pub(crate) use self::certificates::Coverage;
pub use self::error::TlsError;
use self::{
    certificates::{Certificates, unix_millis},
    local_ca::LocalCa,
    pem_files::{PemFiles, Watcher},
};

/// Between two looks at an operator's files.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Certificates for a listener, which offers HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct Tls {
    config: Arc<ServerConfig>,
    certificates: Arc<Certificates>,
}

impl Tls {
    /// The files are followed for as long as a clone lives. With no default among them, a host that has no
    /// certificate gets one from an authority that is kept in `local_ca`.
    pub fn open(files: PemFiles, local_ca: &Path) -> Result<Self, TlsError> {
        let local_ca = files.default.is_none().then(|| LocalCa::open(local_ca)).transpose()?;
        let certificates = Arc::new(Certificates::new(local_ca));
        if files.default.is_some() || files.folder.is_some() {
            let (mut watcher, weak) = (Watcher::new(files), Arc::downgrade(&certificates));
            watcher.scan(&certificates, unix_millis())?;
            thread::spawn(move || reload(watcher, &weak));
        }
        Ok(Self::with(certificates))
    }

    /// Shows a certificate for a host or a wildcard. If it is refused, the one before it stays.
    pub fn install(&self, host: &str, pair: &CertificatePair) -> Result<(), CertificateError> {
        let new = HostCertificate::from_pem(pair.chain.as_bytes(), pair.key.as_bytes())?;
        self.certificates.install(host, new, unix_millis())
    }

    /// Undoes [`Self::install`].
    pub fn remove(&self, host: &str) {
        self.certificates.remove(host);
    }

    /// The certificate of the authority in `folder`, for clients to trust.
    pub fn local_ca_certificate(folder: &Path) -> PathBuf {
        LocalCa::certificate_file(folder)
    }

    fn with(certificates: Arc<Certificates>) -> Self {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .with_no_client_auth()
            .with_cert_resolver(certificates.clone());
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        if let Ok(ticketer) = aws_lc_rs::Ticketer::new() {
            config.ticketer = ticketer;
        }
        Self { config: Arc::new(config), certificates }
    }

    /// What a visitor who asks for `host` is shown now.
    pub(crate) fn coverage(&self, host: &str) -> Coverage {
        self.certificates.coverage(host, unix_millis())
    }

    /// `on_hello` gets the server name as soon as the client has given one.
    pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
        on_hello: impl FnOnce(&str),
    ) -> io::Result<TlsStream<S>> {
        let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        start.client_hello().server_name().map(on_hello);
        start.into_stream(self.config.clone()).await
    }
}

fn reload(mut watcher: Watcher, certificates: &Weak<Certificates>) {
    loop {
        thread::sleep(RELOAD_INTERVAL);
        let Some(certificates) = certificates.upgrade() else { return };
        if let Err(error) = watcher.scan(&certificates, unix_millis()) {
            tracing::warn!("{}", error_chain(&error));
        }
    }
}
