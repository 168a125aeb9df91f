//! Where the API is, and the token for it, as users write them.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::output::Usage;

/// One or more, each with no final slash.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Addresses(pub(super) Vec<String>);

impl Addresses {
    /// Whether each of `other` is one of these.
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|address| self.0.contains(address))
    }

    /// Fails if a token would leave this machine unencrypted, unless that is `allowed`.
    pub(super) fn check_encrypted(&self, allowed: bool) -> Result<()> {
        match self.0.iter().find(|address| !is_https(address) && !is_loopback(address)) {
            Some(address) if !allowed => Err(Usage(format!(
                "{address} is plain HTTP, so the token would cross the network unencrypted: use https. \
                 If a tunnel or a VPN protects it, say so with --allow-plain-api"
            ))
            .into()),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

impl From<Addresses> for String {
    fn from(addresses: Addresses) -> Self {
        addresses.to_string()
    }
}

impl TryFrom<String> for Addresses {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        addresses(&text)
    }
}

pub(super) fn addresses(text: &str) -> Result<Addresses, String> {
    let address = |text: &str| {
        let text = text.trim().trim_end_matches('/');
        let is_web = |uri: http::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
        let valid = text.parse().is_ok_and(is_web);
        valid.then(|| text.to_owned()).ok_or("write a URL like http://127.0.0.1:8081")
    };
    Ok(Addresses(text.split(',').map(address).collect::<Result<_, _>>()?))
}

/// It never fails, since the error would print the secret. A mangled one is refused like any other.
pub(super) fn token(text: &str) -> Result<String, String> {
    Ok(text.chars().filter(char::is_ascii_graphic).collect())
}

pub(super) fn is_https(address: &str) -> bool {
    address.starts_with("https")
}

pub(super) fn is_loopback(address: &str) -> bool {
    let uri: http::Uri = address.parse().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
}
