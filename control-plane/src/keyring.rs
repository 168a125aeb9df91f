//! The master keys that a replica holds: one, or two while that is rotated.
//!
//! The database says which of them seals. The new key lies in `master.key.next` until the rotation ends, and
//! never passes through the database, which the old one opens.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::RwLock;
use serde::de::DeserializeOwned;

use crate::{
    Error, Result,
    secrets::{MasterKey, write_private},
};

/// A retired key still opens what was read, or signed, just before.
const LINGER: Duration = Duration::from_secs(60);

pub(crate) struct Keyring {
    file: PathBuf,
    /// Each with the time at which it was retired.
    held: RwLock<Vec<(Arc<MasterKey>, Option<Instant>)>>,
}

impl Keyring {
    pub(crate) fn read(file: PathBuf) -> Result<Self> {
        Ok(Self { held: RwLock::new(vec![(Arc::new(MasterKey::read(&file)?), None)]), file })
    }

    pub(crate) fn next_file(&self) -> PathBuf {
        self.file.with_added_extension("next")
    }

    /// The key in `master.key`, for a database that has none yet.
    pub(crate) fn first(&self) -> Arc<MasterKey> {
        self.held.read()[0].0.clone()
    }

    pub(crate) fn held(&self, fingerprint: &str) -> Option<Arc<MasterKey>> {
        let held = self.held.read();
        let usable =
            held.iter().filter(|(_, retired)| retired.is_none_or(|at| at.elapsed() < LINGER));
        usable.map(|(key, _)| key).find(|key| key.fingerprint() == fingerprint).cloned()
    }

    /// For a key that the database names. It looks in both files if need be.
    pub(crate) fn load(&self, fingerprint: &str) -> Result<Arc<MasterKey>> {
        if let Some(key) = self.held(fingerprint) {
            return Ok(key);
        }
        let files = [self.next_file(), self.file.clone()];
        let mut keys = files.iter().filter_map(|file| MasterKey::read(file).ok());
        let key = Arc::new(keys.find(|key| key.fingerprint() == fingerprint).ok_or_else(|| {
            Error::Broken(format!(
                "the database is sealed with key {fingerprint}, which {} does not hold: set key_file to a \
                 copy of that master.key",
                self.file.display()
            ))
        })?);
        self.held.write().push((key.clone(), None));
        Ok(key)
    }

    /// The fingerprint of the key in `master.key.next`, which is made unless the operator has put one there.
    pub(crate) fn prepare_next(&self) -> Result<String> {
        let file = self.next_file();
        if !file.exists() {
            MasterKey::create(&file).map_err(|error| {
                Error::Conflict(format!(
                    "{error}. Put 64 random hex digits there yourself, and try again"
                ))
            })?;
        }
        Ok(MasterKey::read(&file)?.fingerprint().into())
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, purpose: &str, sealed: &str) -> Result<T> {
        self.held(MasterKey::named_in(sealed)).unwrap_or_else(|| self.first()).open(purpose, sealed)
    }

    /// `None` if `key` has sealed it already, or if it is damaged.
    pub(crate) fn reseal(&self, purpose: &str, sealed: &str, key: &MasterKey) -> Option<String> {
        let value: serde_json::Value = self.open(purpose, sealed).ok()?;
        (MasterKey::named_in(sealed) != key.fingerprint()).then(|| key.seal(purpose, &value))
    }

    /// Makes `key` the only one, and the one in `master.key`. The old one is kept beside it, for old backups.
    pub(crate) fn retire_all_but(&self, key: &MasterKey) {
        let mut held = self.held.write();
        let is_other = |other: &MasterKey| other.fingerprint() != key.fingerprint();
        held.retain(|(_, retired)| retired.is_none_or(|at| at.elapsed() < LINGER));
        held.sort_by_key(|(other, _)| is_other(other));
        for (_, retired) in held.iter_mut().filter(|(other, _)| is_other(other)) {
            retired.get_or_insert_with(Instant::now);
        }
        if let Ok(old) = MasterKey::read(&self.file)
            && is_other(&old)
            && let Err(error) = self.move_files(&old)
        {
            tracing::warn!("{error}. Move {} there yourself", self.next_file().display());
        }
    }

    fn move_files(&self, old: &MasterKey) -> Result<()> {
        write_private(&self.file.with_added_extension(old.fingerprint()), &old.text(), true)?;
        fs::rename(self.next_file(), &self.file)
            .map_err(|error| Error::file("replace", &self.file, error))
    }
}
