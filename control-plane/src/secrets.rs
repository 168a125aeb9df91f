//! The master key, which seals what the database must not show, and random secrets.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use serde::{Serialize, de::DeserializeOwned};
use tindra_protocol::Digest;
use tindra_sys::Draft;

use crate::{Config, Error, Result, store::json};

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}

/// Writes a file whole, durably, and for its owner alone.
pub(crate) fn write_private(path: &Path, text: &str, replace: bool) -> Result<()> {
    let finish = if replace { Draft::replace } else { Draft::create };
    let written = Draft::new(path, format!("{text}\n")).and_then(finish);
    written.map_err(|error| Error::file("write", path, error))
}

impl Config {
    /// For its owner alone, since it holds secrets.
    pub(crate) fn create_data_dir(&self) -> Result<()> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.data_dir);
        created.map_err(|error| Error::file("create", &self.data_dir, error))
    }

    /// Where the master key is.
    pub fn key_file(&self) -> PathBuf {
        self.key_file.clone().unwrap_or_else(|| self.data_dir.join("master.key"))
    }
}

pub(crate) struct MasterKey {
    id: String,
    bytes: [u8; 32],
    key: RandomizedNonceKey,
}

impl MasterKey {
    pub(crate) fn create(path: &Path) -> Result<()> {
        write_private(path, &hex::encode(random::<32>()), false)
    }

    /// The fingerprint of the key that sealed this.
    pub(crate) fn named_in(sealed: &str) -> &str {
        sealed.split_once(':').unwrap_or_default().0
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let unreadable = |error: &dyn std::fmt::Display| Error::file("read the key", path, error);
        let bytes = fs::read(path).map_err(|error| unreadable(&error))?;
        Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
            .ok_or_else(|| unreadable(&"it is not 64 hex digits"))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim(), &mut bytes).ok()?;
        Some(Self::new(&bytes))
    }

    /// As it stands in its file.
    pub(crate) fn text(&self) -> String {
        hex::encode(self.bytes)
    }

    /// Tells keys apart, and gives none away.
    pub(crate) fn fingerprint(&self) -> &str {
        &self.id
    }

    fn new(bytes: &[u8; 32]) -> Self {
        let key = RandomizedNonceKey::new(&AES_256_GCM_SIV, bytes).expect("it is 256 bits");
        Self { id: Digest::of(bytes).short(), bytes: *bytes, key }
    }

    /// `KEY_ID:HEX`, which opens only for the same `purpose`, so it cannot be moved to another row.
    pub(crate) fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        let mut bytes = json(value).into_bytes();
        let nonce = self.key.seal_in_place_append_tag(Aad::from(purpose), &mut bytes);
        let nonce = nonce.expect("the value is far below the cipher's limit");
        format!("{}:{}{}", self.id, hex::encode(nonce.as_ref()), hex::encode(bytes))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Result<T> {
        let (id, sealed) = sealed.split_once(':').unwrap_or_default();
        if id != self.id {
            return Err(Error::Broken(format!(
                "the value for {purpose} is sealed with another key"
            )));
        }
        let open = || {
            let mut bytes = hex::decode(sealed).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let plain = self.key.open_in_place(Nonce::from(&*nonce), Aad::from(purpose), sealed);
            serde_json::from_slice(plain.ok()?).ok()
        };
        open().ok_or_else(|| Error::Broken(format!("the sealed value for {purpose} is corrupt")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_purpose() {
        let key = MasterKey::new(&[1; 32]);
        let sealed = key.seal("a", &"secret");
        assert_eq!(key.open::<String>("a", &sealed).unwrap(), "secret");
        assert!(key.open::<String>("b", &sealed).is_err());
        assert!(key.open::<String>("a", &sealed[..20]).is_err());
        assert!(MasterKey::new(&[2; 32]).open::<String>("a", &sealed).is_err());
    }
}
