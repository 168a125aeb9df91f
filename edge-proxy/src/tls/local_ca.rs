//! A certificate authority for development, which issues a certificate for any name on first use.

use std::{
    fmt, fs,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{
    pki_types::PrivateKeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tindra_net::{body::BoxError, provider};
use tindra_protocol::Digest;
use tindra_sys::Draft;

use super::TlsError;

/// Issued certificates kept in memory.
const MAX_LEAVES: usize = 1024;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) struct LocalCa {
    issuer: Issuer<'static, KeyPair>,
    leaves: Cache<String, Arc<CertifiedKey>>,
}

impl LocalCa {
    pub(super) fn certificate_file(folder: &Path) -> std::path::PathBuf {
        folder.join("ca.pem")
    }

    pub(super) fn open(folder: &Path) -> Result<Self, TlsError> {
        let (key_path, certificate_path) = (folder.join("ca.key"), Self::certificate_file(folder));
        let is_new = !key_path.exists();
        let read_key = || -> Result<_, BoxError> {
            if is_new {
                fs::create_dir_all(folder)?;
                Draft::new(&key_path, KeyPair::generate()?.serialize_pem())?.replace()?;
            }
            Ok(KeyPair::from_pem(&fs::read_to_string(&key_path)?)?)
        };
        let key = read_key().map_err(TlsError::about(&key_path, "the local authority's key"))?;
        // The authority's name follows from its key, so its certificate never has to be parsed.
        let name = format!("Tindra local authority {}", Digest::of(key.public_key_raw()).short());
        let mut params = params(&name, 3650);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if is_new || !certificate_path.exists() {
            let write = || -> Result<(), BoxError> {
                let draft = Draft::new(&certificate_path, params.self_signed(&key)?.pem())?;
                Ok(draft.public()?.replace()?)
            };
            write()
                .map_err(TlsError::about(&certificate_path, "the local authority's certificate"))?;
        }
        Ok(Self { issuer: Issuer::new(params, key), leaves: Cache::new(MAX_LEAVES) })
    }

    fn issue(&self, name: &str) -> Result<Arc<CertifiedKey>, BoxError> {
        // A client that dials an address sends no name.
        let names = if name == "localhost" { vec![name, "127.0.0.1", "::1"] } else { vec![name] };
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let mut params = params("Tindra development server", 365);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.der().clone();
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        Ok(Arc::new(CertifiedKey::from_der(vec![certificate], key, &provider())?))
    }
}

fn params(name: &str, days: u32) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    params
}

impl ResolvesServerCert for LocalCa {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or("localhost");
        let leaf = self.leaves.get_or_insert_with(name, || self.issue(name));
        leaf.inspect_err(|error| tracing::warn!("cannot issue a certificate for {name}: {error}"))
            .ok()
    }
}

impl fmt::Debug for LocalCa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LocalCa")
    }
}
