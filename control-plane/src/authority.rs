//! The cluster's CA, which is kept sealed in the database.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use tindra_net::Credentials;
use tindra_protocol::fleet::{Identity, Issued, Role};

use crate::{
    Error, Result, clock,
    secrets::{MasterKey, random},
    store::Db,
};

const SETTING: &str = "authority";
const CA_LIFE: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
/// For machines whose clocks are behind.
const BACKDATED: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
struct Stored {
    certificate: String,
    key: String,
    cluster_key: [u8; 32],
}

pub(crate) struct Authority {
    signer: Signer,
    /// This replica's own.
    pub(crate) credentials: Credentials,
    /// Keys the digests of variables.
    pub(crate) cluster_key: [u8; 32],
}

struct Signer {
    issuer: Issuer<'static, KeyPair>,
    ca: String,
    life: Duration,
}

impl Authority {
    pub(crate) async fn exists(db: &mut Db) -> Result<bool> {
        Ok(db.setting::<String>(SETTING).await?.is_some())
    }

    /// Creates it if there is none, so `db` must be a transaction.
    pub(crate) async fn open(
        db: &mut Db,
        key: &MasterKey,
        replica: &str,
        life: Duration,
    ) -> Result<Self> {
        let stored = match db.setting::<String>(SETTING).await? {
            Some(sealed) => key.open(SETTING, &sealed)?,
            None => {
                let stored = create().map_err(broken)?;
                db.set_setting(SETTING, &key.seal(SETTING, &stored)).await?;
                stored
            }
        };
        let ca_key = KeyPair::from_pem(&stored.key).map_err(broken)?;
        let issuer = Issuer::from_ca_cert_pem(&stored.certificate, ca_key).map_err(broken)?;
        let signer = Signer { issuer, ca: stored.certificate, life };
        let (certificate, key) =
            signer.sign_new_key(Identity { role: Role::Control, name: replica.into() })?;
        let credentials = Credentials::from_pem(&signer.ca, &certificate, &key).map_err(broken)?;
        Ok(Self { signer, credentials, cluster_key: stored.cluster_key })
    }

    /// Takes the request's key and nothing else that it asks for.
    pub(crate) fn issue(&self, identity: Identity, csr: &str) -> Result<Issued> {
        let request = CertificateSigningRequestParams::from_pem(csr)
            .map_err(|error| Error::Invalid(format!("the CSR cannot be used: {error}")))?;
        let cluster_key = (identity.role == Role::Edge).then_some(self.cluster_key);
        Ok(Issued { cluster_key, ..self.signer.sign(identity, &request.public_key)? })
    }

    pub(crate) fn renew_own(&self) -> Result<()> {
        let (certificate, key) = self.signer.sign_new_key(self.credentials.identity().clone())?;
        self.credentials.replace(&certificate, &key).map_err(broken)
    }
}

impl Signer {
    fn sign(&self, identity: Identity, key: &impl PublicKeyData) -> Result<Issued> {
        let now = clock::now();
        let mut params = params(&format!("{} {}", identity.role, identity.name), now, self.life);
        params.subject_alt_names =
            CertificateParams::new(identity.dns_names()).map_err(broken)?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Ok(Issued {
            identity,
            certificate: params.signed_by(key, &self.issuer).map_err(broken)?.pem(),
            ca: self.ca.clone(),
            renew_at: now + clock::millis(self.life / 3),
            expires_at: now + clock::millis(self.life),
            cluster_key: None,
        })
    }

    /// A certificate and its key, in PEM.
    fn sign_new_key(&self, identity: Identity) -> Result<(String, String)> {
        let key = KeyPair::generate().map_err(broken)?;
        Ok((self.sign(identity, &key)?.certificate, key.serialize_pem()))
    }
}

fn create() -> Result<Stored, rcgen::Error> {
    let key = KeyPair::generate()?;
    let mut params = params("Tindra cluster CA", clock::now(), CA_LIFE);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let certificate = params.self_signed(&key)?.pem();
    Ok(Stored { certificate, key: key.serialize_pem(), cluster_key: random() })
}

fn params(name: &str, now: u64, life: Duration) -> CertificateParams {
    let now = OffsetDateTime::UNIX_EPOCH + Duration::from_millis(now);
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.serial_number = Some(random::<16>().to_vec().into());
    (params.not_before, params.not_after) = (now - BACKDATED, now + life);
    params
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error::Broken(format!("the cluster's CA failed: {error}"))
}
