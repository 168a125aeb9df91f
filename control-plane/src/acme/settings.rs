//! What an operator decides about ACME.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::duration::duration;

/// The `[acme]` table. Without it, no authority is ever called.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acme {
    /// The authority's directory. Naming one accepts its terms of service.
    #[serde(deserialize_with = "directory")]
    pub directory: String,
    /// An email address for the authority's notices.
    pub contact: Option<String>,
    /// A PEM certificate to trust for the directory, in place of the system's.
    pub root: Option<PathBuf>,
    /// Whether to order for each site's own host, as well as for its domains.
    #[serde(default = "yes")]
    pub site_hosts: bool,
    /// The pause after a failed order. It doubles with each failure in a row.
    #[serde(default = "first_retry", deserialize_with = "duration")]
    pub retry: Duration,
}

impl Acme {
    pub fn new(directory: &str) -> Result<Self, String> {
        let url = url::Url::parse(directory.trim()).ok().filter(|url| url.scheme() == "https");
        let directory = url.ok_or("an ACME directory is an https URL")?.into();
        Ok(Self { directory, contact: None, root: None, site_hosts: yes(), retry: first_retry() })
    }
}

fn directory<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    Ok(Acme::new(&String::deserialize(from)?).map_err(D::Error::custom)?.directory)
}

fn yes() -> bool {
    true
}

fn first_retry() -> Duration {
    Duration::from_secs(5 * 60)
}
