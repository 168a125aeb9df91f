//! How an edge follows the cluster: the [`View`] whenever it changes, and a feed of the sites that have changed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::view::{SiteView, View};
use crate::{Digest, Variables};

/// How far an edge has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The version of the [`View`] that it has been sent.
    pub view: u64,
    /// It has every change to a site up to this version.
    pub after: u64,
    /// Stands for the settings that every site's record depends on, such as the domain. `None` at first.
    pub basis: Option<Digest>,
}

/// The answer to a [`super::Poll`].
#[derive(Clone, Serialize, Deserialize)]
pub struct Update {
    /// The cluster's version. The edge has all of it once it has an update with no `more`.
    pub version: u64,
    pub view: Option<View>,
    /// The feed begins again here. A site that it does not name before its end is gone.
    pub from_start: bool,
    pub changes: Vec<SiteChange>,
    pub more: bool,
    /// For the next poll.
    pub position: Position,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SiteChange {
    pub id: String,
    /// `None` if the site is deleted, or damaged.
    pub record: Option<SiteRecord>,
}

/// All that an edge needs to know of one site. It holds the site's secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SiteRecord {
    pub site: SiteView,
    /// Each set that `site` names.
    pub variables: BTreeMap<Digest, Variables>,
}
