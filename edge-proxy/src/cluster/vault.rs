//! Encrypted files, in which an edge keeps what it needs to serve without the control plane.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::{
    aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use serde::{Serialize, de::DeserializeOwned};
use tindra_cluster::private_file::{read, replace};
use tindra_protocol::format;

/// A file is this, its format's number and a newline, then the sealed value.
const MARK: &str = "tindra vault ";
/// It covers the shape of every value that is kept in a vault.
const FORMAT: u64 = 1;

/// Encrypts values as JSON. The result is the sealed JSON, then the nonce.
#[derive(Clone)]
pub(super) struct Seal(hmac::Tag);

impl Seal {
    /// Its key is derived from `secret` and `name`.
    pub(super) fn new(secret: &[u8], name: &str) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, secret);
        Self(hmac::sign(&secret, format!("vault {name}").as_bytes()))
    }

    pub(super) fn close(&self, value: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = serde_json::to_vec(value)?;
        let nonce = self.cipher().seal_in_place_append_tag(Aad::empty(), &mut bytes)?;
        bytes.extend(nonce.as_ref());
        Ok(bytes)
    }

    pub(super) fn open<T: DeserializeOwned>(&self, mut bytes: Vec<u8>) -> Result<T> {
        let plain = bytes.split_last_chunk_mut::<NONCE_LEN>().and_then(|(sealed, nonce)| {
            self.cipher().open_in_place(Nonce::from(&*nonce), Aad::empty(), sealed).ok()
        });
        let plain = plain.context("it is damaged, or another cluster's")?;
        serde_json::from_slice(plain).context("it is another release's")
    }

    fn cipher(&self) -> RandomizedNonceKey {
        RandomizedNonceKey::new(&AES_256_GCM_SIV, self.0.as_ref()).expect("the key has 256 bits")
    }
}

/// One value, in an encrypted file. Its methods block.
#[derive(Clone)]
pub struct Vault {
    path: PathBuf,
    seal: Seal,
}

impl Vault {
    pub fn new(folder: &Path, name: &str, secret: &[u8]) -> Self {
        Self { path: folder.join(name), seal: Seal::new(secret, name) }
    }

    pub(crate) fn save(&self, value: &impl Serialize) -> Result<()> {
        replace(&self.path, &[format!("{MARK}{FORMAT}\n").into(), self.seal.close(value)?].concat())
    }

    /// `None` if nothing has been saved.
    pub fn load<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Some(mut bytes) = read(&self.path)? else { return Ok(None) };
        let path = self.path.display();
        let (found, sealed) = unmark(&mut bytes).with_context(|| format!("{path} is damaged"))?;
        format::check(found, FORMAT).with_context(|| format!("cannot read {path}"))?;
        self.seal.open(sealed.into()).with_context(|| format!("cannot read {path}"))
    }

    pub(super) fn remove(&self) -> Result<()> {
        Ok(std::fs::remove_file(&self.path)?)
    }
}

/// The format's number, and what follows its line.
fn unmark(bytes: &mut [u8]) -> Option<(u64, &mut [u8])> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    let found = str::from_utf8(&bytes[..end]).ok()?.strip_prefix(MARK)?.parse().ok()?;
    Some((found, &mut bytes[end + 1..]))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_the_same_secret_and_an_untouched_file_give_the_value_back() {
        let dir = tempfile::tempdir().unwrap();
        let vault = Vault::new(dir.path(), "state", b"secret");
        assert_eq!(vault.load::<String>().unwrap(), None);
        vault.save(&"hunter2").unwrap();
        assert_eq!(vault.load::<String>().unwrap().unwrap(), "hunter2");
        assert!(Vault::new(dir.path(), "state", b"other").load::<String>().is_err());

        let mut bytes = fs::read(&vault.path).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("hunter2"));
        bytes[MARK.len() + 2] ^= 1;
        for damaged in [&bytes[..], &bytes[..3], &[]] {
            fs::write(&vault.path, damaged).unwrap();
            assert!(vault.load::<String>().is_err());
        }
    }
}
