//! All that a control plane stores, in one file that suits either kind of store.
//!
//! | Entry | Holds |
//! |---|---|
//! | `tindra-backup.json` | a [`BackupSummary`] |
//! | `master.key` | the key, if that was asked for |
//! | `tables/NAME.jsonl` | a row a line, with its secrets still sealed |
//! | `objects/KEY` | each manifest and object that the rows name |
//! | `SHA256SUMS` | the digest of every entry above |

mod archive;
mod database;
mod restore;
mod save;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

pub use restore::Backup;
pub use save::back_up;
use serde::{Deserialize, Serialize};

use crate::duration::MAX_DURATION;

/// It rises when an earlier release could misread an archive.
const FORMAT: u64 = 1;
const SUMMARY: &str = "tindra-backup.json";
const KEY: &str = "master.key";
const OBJECTS: &str = "objects/";
/// Transfers to or from the object store in progress together.
const AT_ONCE: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupSummary {
    pub format: u64,
    /// How many migrations its database had had.
    pub schema: usize,
    /// The same for the tables of sites' data.
    #[serde(default)]
    pub data_schema: usize,
    /// Of the program that made it.
    pub release: String,
    /// In milliseconds since 1970.
    pub created_at: u64,
    /// Of the master key, which it does not give away.
    pub key_fingerprint: String,
    pub includes_key: bool,
    pub sites: usize,
    pub deploys: usize,
}

impl BackupSummary {
    /// When it was made.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.created_at).min(MAX_DURATION)
    }
}

fn table_entry(table: &str) -> String {
    format!("tables/{table}.jsonl")
}
