//! The cluster's CA and shared keys, and whom it has removed. They are one sealed value in the database.

use std::{mem, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use serde::{Deserialize, Serialize};
use time::OffsetDateTime;
use tindra_net::Credentials;
use tindra_protocol::{
    api::{RotatedKey, RotationStep},
    fleet::{Identity, Issued, Removed, Restored, Role, Trust},
};

use crate::{
    Error, Result, clock,
    keyring::Keyring,
    secrets::{MasterKey, random},
    store::{Db, Tx},
};

const SETTING: &str = "authority";
/// The setting that is true while the database holds secrets under two master keys.
pub(crate) const RESEALING: &str = "resealing";
const CA_LIFE: Duration = Duration::from_secs(50 * 365 * 24 * 3600);
/// For machines whose clocks are behind.
const BACKDATED: Duration = Duration::from_secs(3600);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Stored {
    /// Of the [`Trust`].
    #[serde(default)]
    pub(crate) version: u64,
    #[serde(flatten)]
    ca: Ca,
    cluster_key: [u8; 32],
    /// The first release had none, and salted digests with the cluster key.
    service_key: Option<[u8; 32]>,
    /// During a rotation: accepted, but not used to sign.
    other_ca: Option<Ca>,
    other_cluster_key: Option<[u8; 32]>,
    #[serde(default)]
    pub(crate) removed: Vec<Removed>,
    pub(crate) restored: Option<Restored>,
    pub(crate) rotation: Option<Rotating>,
}

/// In PEM.
#[derive(Clone, Serialize, Deserialize)]
struct Ca {
    certificate: String,
    key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rotating {
    pub(crate) key: RotatedKey,
    pub(crate) step: RotationStep,
    /// The versions at which the rotation and this step began.
    pub(crate) began: u64,
    pub(crate) since: u64,
    /// The fingerprint of a new master key.
    pub(crate) master_key: Option<String>,
}

impl Stored {
    pub(crate) async fn read(db: &mut Db, keys: &Keyring) -> Result<(Self, Arc<MasterKey>)> {
        let sealed = sealed(db).await?;
        let key = keys.load(MasterKey::named_in(&sealed))?;
        let stored: Self = key.open(SETTING, &sealed)?;
        Ok((Self { service_key: stored.service_key.or(Some(stored.cluster_key)), ..stored }, key))
    }

    /// From now on, `key` is the one that seals.
    pub(crate) async fn write(&self, tx: &mut Tx, key: &MasterKey) -> Result<()> {
        tx.note_view_change();
        tx.set_setting(SETTING, &key.seal(SETTING, self)).await
    }

    /// Versions keep up with the clock, so that they still rise after a backup is restored.
    pub(crate) fn raise_version(&mut self) -> u64 {
        self.version = clock::now().max(self.version + 1);
        self.version
    }

    /// Does to the CA or the cluster key what a step of its rotation calls for.
    pub(crate) fn take_step(&mut self, key: RotatedKey, step: RotationStep) -> Result<()> {
        fn take<T>(step: RotationStep, signing: &mut T, other: &mut Option<T>, new: T) {
            match (step, &mut *other) {
                (RotationStep::Distributing, _) => *other = Some(new),
                (RotationStep::Switching, Some(other)) => mem::swap(signing, other),
                _ => *other = None,
            }
        }
        match key {
            RotatedKey::Ca => {
                take(step, &mut self.ca, &mut self.other_ca, new_ca().map_err(broken)?)
            }
            RotatedKey::ClusterKey => {
                take(step, &mut self.cluster_key, &mut self.other_cluster_key, random())
            }
            RotatedKey::MasterKey => {}
        }
        Ok(())
    }

    pub(crate) fn trust(&self) -> Trust {
        let other_ca = self.other_ca.as_ref().map(|ca| ca.certificate.clone());
        Trust {
            version: self.version,
            other_ca,
            removed: self.removed.clone(),
            restored: self.restored.clone(),
        }
    }
}

/// Changes a backup's `sealed` authority, so that every node but `own` has to be admitted again.
pub(crate) fn suspend_nodes(sealed: &str, key: &MasterKey, own: Option<&String>) -> Result<String> {
    let mut stored: Stored = key.open(SETTING, sealed)?;
    let admitted = own.into_iter().cloned().collect();
    stored.restored = Some(Restored { version: stored.raise_version(), admitted });
    Ok(key.seal(SETTING, &stored))
}

async fn sealed(db: &mut Db) -> Result<String> {
    db.setting(SETTING)
        .await?
        .ok_or_else(|| Error::Broken("the database has lost the cluster's CA".into()))
}

/// The fingerprint of the master key that seals. Ask within the transaction that stores what is sealed.
pub(crate) async fn sealing_fingerprint(db: &mut Db) -> Result<String> {
    Ok(MasterKey::named_in(&sealed(db).await?).into())
}

/// One replica's copy.
pub(crate) struct Authority {
    signer: RwLock<Arc<Signer>>,
    /// This replica's own.
    pub(crate) credentials: Credentials,
    /// Salts the digests of variables and passwords.
    pub(crate) service_key: [u8; 32],
}

pub(crate) struct Signer {
    pub(crate) stored: Stored,
    pub(crate) trust: Trust,
    issuer: Issuer<'static, KeyPair>,
    life: Duration,
}

impl Authority {
    pub(crate) async fn exists(db: &mut Db) -> Result<bool> {
        Ok(db.setting::<String>(SETTING).await?.is_some())
    }

    /// Creates it if there is none.
    pub(crate) async fn open(
        tx: &mut Tx,
        keys: &Keyring,
        replica: &str,
        life: Duration,
    ) -> Result<Self> {
        if !Self::exists(tx).await? {
            let stored = Stored {
                version: 0,
                ca: new_ca().map_err(broken)?,
                cluster_key: random(),
                service_key: Some(random()),
                other_ca: None,
                other_cluster_key: None,
                removed: Vec::new(),
                restored: None,
                rotation: None,
            };
            stored.write(tx, &keys.first()).await?;
        }
        let signer = Signer::new(Stored::read(tx, keys).await?.0, life)?;
        let (issued, key) =
            signer.sign_new_key(Identity { role: Role::Control, name: replica.into() })?;
        let credentials =
            Credentials::from_pem(&issued.ca, &issued.certificate, &key, &issued.trust)
                .map_err(broken)?;
        let service_key = signer.stored.service_key.unwrap_or_default();
        Ok(Self { signer: RwLock::new(Arc::new(signer)), credentials, service_key })
    }

    pub(crate) fn current(&self) -> Arc<Signer> {
        self.signer.read().clone()
    }

    /// Puts `stored` to use, unless this replica has it or a later one.
    pub(crate) fn adopt(&self, stored: Stored) -> Result<()> {
        let mut signer = self.signer.write();
        if stored.version > signer.stored.version {
            let next = Signer::new(stored, signer.life)?;
            next.renew(&self.credentials)?;
            *signer = Arc::new(next);
        }
        Ok(())
    }

    pub(crate) fn renew_own(&self) -> Result<()> {
        self.signer.read().renew(&self.credentials)
    }
}

impl Signer {
    fn new(stored: Stored, life: Duration) -> Result<Self> {
        let key = KeyPair::from_pem(&stored.ca.key).map_err(broken)?;
        let issuer = Issuer::from_ca_cert_pem(&stored.ca.certificate, key).map_err(broken)?;
        Ok(Self { trust: stored.trust(), stored, issuer, life })
    }

    /// Takes the request's key and nothing else that it asks for.
    pub(crate) fn issue(&self, identity: Identity, csr: &str) -> Result<Issued> {
        let request = CertificateSigningRequestParams::from_pem(csr)
            .map_err(|error| Error::Invalid(format!("the CSR cannot be used: {error}")))?;
        self.sign(identity, &request.public_key)
    }

    fn sign(&self, identity: Identity, key: &impl PublicKeyData) -> Result<Issued> {
        let now = clock::now();
        let mut params = params(&format!("{} {}", identity.role, identity.name), now, self.life);
        let names = [&identity.dns_names()[..], &[self.trust.stamp_name()]].concat();
        params.subject_alt_names = CertificateParams::new(names).map_err(broken)?.subject_alt_names;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let shared = Some(&self.stored).filter(|_| identity.role == Role::Edge);
        Ok(Issued {
            identity,
            certificate: params.signed_by(key, &self.issuer).map_err(broken)?.pem(),
            ca: self.stored.ca.certificate.clone(),
            renew_at: now + clock::millis(self.life / 3),
            expires_at: now + clock::millis(self.life),
            trust: self.trust.clone(),
            cluster_key: shared.map(|keys| keys.cluster_key),
            other_cluster_key: shared.and_then(|keys| keys.other_cluster_key),
            service_key: shared.and_then(|keys| keys.service_key),
        })
    }

    /// With the key in PEM.
    fn sign_new_key(&self, identity: Identity) -> Result<(Issued, String)> {
        let key = KeyPair::generate().map_err(broken)?;
        Ok((self.sign(identity, &key)?, key.serialize_pem()))
    }

    fn renew(&self, credentials: &Credentials) -> Result<()> {
        let (issued, key) = self.sign_new_key(credentials.identity().clone())?;
        credentials.replace(&issued.ca, &issued.certificate, &key, &issued.trust).map_err(broken)
    }
}

/// Each has a name of its own, so that two can be trusted at once.
fn new_ca() -> Result<Ca, rcgen::Error> {
    let key = KeyPair::generate()?;
    let name = format!("Tindra cluster CA {}", hex::encode(random::<4>()));
    let mut params = params(&name, clock::now(), CA_LIFE);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(Ca { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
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
