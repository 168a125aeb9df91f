//! The certificate authorities that this host trusts.

use std::sync::{Arc, LazyLock};

use rustls::{
    RootCertStore, client::verify_server_cert_signed_by_trust_anchor, pki_types::UnixTime,
    server::ParsedCertificate,
};
use tindra_net::{HostCertificate, provider};

/// The system's, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names. Reading them takes milliseconds, and
/// many edges never need them.
pub(crate) static ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Whether its chain leads to one of [`ROOTS`].
pub(super) fn is_trusted(certificate: &HostCertificate) -> bool {
    let Some((leaf, issuers)) = certificate.pair.cert.split_first() else { return false };
    let algorithms = provider().signature_verification_algorithms.all;
    // Its dates are judged each time that it is shown.
    let in_date = UnixTime::since_unix_epoch(std::time::Duration::from_millis(
        certificate.not_before.max(tindra_net::unix_millis()),
    ));
    ParsedCertificate::try_from(leaf).is_ok_and(|leaf| {
        verify_server_cert_signed_by_trust_anchor(&leaf, &ROOTS, issuers, in_date, algorithms)
            .is_ok()
    })
}
