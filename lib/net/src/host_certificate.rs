//! A certificate to show to visitors, checked as far as can be without knowing whom they trust.

use std::sync::Arc;

use rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use x509_parser::{extensions::GeneralName, time::ASN1Time};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CertificateError {
    #[error("the chain holds no whole PEM certificate, or a damaged one")]
    Chain,
    #[error("the key is not an unencrypted private key in PEM")]
    Key,
    #[error("the key is of an unsupported kind, or is not that of the chain's first certificate")]
    Mismatch,
    #[error("the certificate has expired")]
    Expired,
    #[error("the certificate is not valid yet")]
    Early,
}

/// Times are in milliseconds since 1970.
#[derive(Clone, Debug)]
pub struct HostCertificate {
    pub pair: Arc<CertifiedKey>,
    /// Host names and wildcards, in lower case.
    pub names: Vec<String>,
    pub not_before: u64,
    pub not_after: u64,
}

impl HostCertificate {
    /// Of a chain or a key.
    pub const MAX_PEM_BYTES: usize = 256 * 1024;

    /// The two may be the same text.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, CertificateError> {
        let (chain, key) = (tidy(chain), tidy(key));
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).collect();
        let certificates = certificates.map_err(|_| CertificateError::Chain)?;
        let parsed: Result<Vec<_>, _> =
            certificates.iter().map(|der| x509_parser::parse_x509_certificate(der)).collect();
        let parsed = parsed.map_err(|_| CertificateError::Chain)?;
        let (_, leaf) = parsed.first().ok_or(CertificateError::Chain)?;

        let alternatives = leaf.subject_alternative_name().map_err(|_| CertificateError::Chain)?;
        let host_name = |name: &GeneralName<'_>| match name {
            GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
            _ => None,
        };
        let names = alternatives
            .iter()
            .flat_map(|all| &all.value.general_names)
            .filter_map(host_name)
            .collect();
        let millis = |time: ASN1Time| u64::try_from(time.timestamp()).unwrap_or(0) * 1000;
        let (not_before, not_after) =
            (millis(leaf.validity().not_before), millis(leaf.validity().not_after));

        let key =
            PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| CertificateError::Key)?;
        let pair =
            CertifiedKey::from_der(certificates.clone(), key, &aws_lc_rs::default_provider());
        let pair = Arc::new(pair.map_err(|_| CertificateError::Mismatch)?);
        Ok(Self { pair, names, not_before, not_after })
    }

    pub fn check_dates(&self, now: u64) -> Result<(), CertificateError> {
        if now < self.not_before {
            return Err(CertificateError::Early);
        }
        if now > self.not_after { Err(CertificateError::Expired) } else { Ok(()) }
    }

    /// `host` is in lower case, and may be a wildcard itself.
    pub fn covers(&self, host: &str) -> bool {
        let wildcard = Self::wildcard_for(host);
        self.names.iter().any(|name| name == host || Some(name) == wildcard.as_ref())
    }

    /// The one wildcard that matches `host`.
    pub fn wildcard_for(host: &str) -> Option<String> {
        host.split_once('.').map(|(_, parent)| format!("*.{parent}"))
    }
}

/// Drops what editors and pasting add: a byte-order mark, indentation and carriage returns.
fn tidy(pem: &[u8]) -> String {
    let text = encoding_rs::UTF_8.decode(pem).0;
    text.lines()
        .flat_map(|line| [line.trim_matches(|c: char| !c.is_ascii_graphic()), "\n"])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issue() -> (String, String) {
        let names = ["Shop.example".to_owned(), "*.sites.example".to_owned()];
        let made = rcgen::generate_simple_self_signed(names).unwrap();
        (made.cert.pem(), made.signing_key.serialize_pem())
    }

    #[test]
    fn a_pasted_bundle_reads_like_clean_files_and_a_wildcard_covers_one_label() {
        let (chain, key) = issue();
        let both = format!("\u{feff}{key}{chain}").replace('\n', " \r\n  ");
        let read = HostCertificate::from_pem(both.as_bytes(), both.as_bytes()).unwrap();
        let hosts = [
            "shop.example",
            "a.sites.example",
            "*.sites.example",
            "a.b.sites.example",
            "sites.example",
        ];
        assert_eq!(hosts.map(|host| read.covers(host)), [true, true, true, false, false]);
        assert_eq!(read.check_dates(read.not_before), Ok(()));
        assert_eq!(read.check_dates(read.not_before - 1), Err(CertificateError::Early));
        assert_eq!(read.check_dates(read.not_after + 1), Err(CertificateError::Expired));
    }

    #[test]
    fn each_kind_of_damage_is_told_apart() {
        let ((chain, key), (other_chain, other_key)) = (issue(), issue());
        let half_written = format!("{chain}{}", &other_chain[..200]);
        for (chain, key, expected) in [
            ("", key.as_str(), CertificateError::Chain),
            (&half_written, &key, CertificateError::Chain),
            (&key.replace("PRIVATE KEY", "CERTIFICATE"), &key, CertificateError::Chain),
            (&chain, &chain, CertificateError::Key),
            (&chain, &other_key, CertificateError::Mismatch),
        ] {
            assert_eq!(
                HostCertificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap_err(),
                expected
            );
        }
    }
}
