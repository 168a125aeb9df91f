//! A site's log, as its owner reads it.

use serde::{Deserialize, Serialize};

use super::DeployId;
use crate::guest::{Level, Source};

bodies! {
    /// All of its text is as the site wrote it, so show it as text.
    pub struct LogEntry {
        /// It rises by one with each of the site's entries, in the order of their arrival.
        pub id: u64,
        /// By the clock of the machine that it came from.
        pub at: u64,
        pub level: Level,
        pub source: Source,
        pub function: Option<String>,
        /// As in the response's `x-nf-request-id`.
        pub request: Option<String>,
        pub deploy: Option<DeployId>,
        /// It may have several lines, as a stack has.
        pub message: String,
        /// If it is not 0, this entry stands for so many that were dropped, and passes every filter
        /// but `since` and `request`.
        pub dropped: u64,
    }

    pub struct LogPage {
        /// Oldest first.
        pub entries: Vec<LogEntry>,
        /// Send it as `after`, to any replica, for what follows.
        pub cursor: String,
        /// What follows is there already.
        pub more: bool,
        /// Entries past `after`, matching or not, that were no longer kept.
        pub missed: u64,
    }
}
