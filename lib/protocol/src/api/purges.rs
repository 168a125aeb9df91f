//! Purges of the edges' caches.
//!
//! The control plane keeps them in a numbered log, which every edge reads. So an edge that was cut off
//! applies what it missed.

use serde::{Deserialize, Serialize};

use crate::SiteName;

bodies! {
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct NewPurge {
        /// Only responses with one of these tags, in any case. By default, all of the site's.
        pub tags: Option<Vec<String>>,
    }

    /// A purge that is stored, and how far it has got.
    pub struct Purged {
        /// How many edges have applied it.
        pub edges: u64,
        /// Live edges that did not confirm. They catch up by themselves.
        pub lagging: Vec<String>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purge {
    pub site: SiteName,
    /// In lower case. Without a list, the whole site.
    pub tags: Option<Vec<String>>,
}

impl Purge {
    pub const MAX_TAGS: usize = 500;
    /// Of one entry's tags together. An edge that has more to pass on purges the whole site instead.
    pub const MAX_BYTES: usize = 16 << 10;

    /// Whether `tags` can be one entry of the log.
    pub fn fits<'t>(tags: impl ExactSizeIterator<Item = &'t String>) -> bool {
        tags.len() <= Self::MAX_TAGS && tags.map(String::len).sum::<usize>() <= Self::MAX_BYTES
    }
}

/// An edge's turn at the log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PurgeExchange {
    /// The last [`PurgeNews::through`] that it has applied, or 0.
    pub seen: u64,
    /// By its own sites' functions: [`Self::MAX_MADE`] at most.
    pub made: Vec<Purge>,
}

impl PurgeExchange {
    /// Edge: `POST` one to the control plane, for [`PurgeNews`].
    pub const PATH: &str = "/purges";
    /// On an edge, for the control plane: a `POST` makes it read the log to its end. Answers 204.
    pub const NUDGE_PATH: &str = "/admin/purges";
    pub const MAX_MADE: usize = 8;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PurgeNews {
    /// Those that the edge did not make itself.
    pub purges: Vec<Purge>,
    /// The edge has missed more than the log holds, so it must purge every site.
    pub everything: bool,
    pub through: u64,
    /// The log goes on.
    pub more: bool,
}
