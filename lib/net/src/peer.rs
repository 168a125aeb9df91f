//! The other end of a connection, which may lose the cluster's trust while the connection is open.

use std::{
    os::fd::RawFd,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use nix::sys::socket::{Shutdown, shutdown};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tindra_protocol::fleet::{Identity, Trust};

#[derive(Debug)]
pub struct Peer {
    pub identity: Identity,
    /// The version of the cluster's [`Trust`] that its certificate came with.
    pub stamp: u64,
    pub(crate) certificate: CertificateDer<'static>,
    is_trusted: AtomicBool,
    /// Its stream clears this before the socket closes.
    pub(crate) socket: Mutex<Option<RawFd>>,
}

impl Peer {
    /// Who `certificate` says its holder is. It does not check the signature.
    pub(crate) fn named_in(certificate: &CertificateDer<'_>) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        let identity = parsed.valid_dns_names().find_map(Identity::from_dns_name)?;
        let stamp = parsed.valid_dns_names().find_map(Trust::read_stamp).unwrap_or(0);
        let certificate = certificate.clone().into_owned();
        Some(Self {
            identity,
            stamp,
            certificate,
            is_trusted: true.into(),
            socket: Mutex::default(),
        })
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted.load(Relaxed)
    }

    pub(crate) fn distrust(&self) {
        self.is_trusted.store(false, Relaxed);
    }

    pub(crate) fn hang_up(&self) {
        if let Some(socket) = *self.socket.lock() {
            _ = shutdown(socket, Shutdown::Both);
        }
    }
}
