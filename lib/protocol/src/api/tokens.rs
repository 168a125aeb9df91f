//! Tokens, and what each may do.

use std::{fmt, slice, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    ParseError, SiteName,
    fleet::{JoinToken, Role},
};

bodies! {
    #[serde(deny_unknown_fields)]
    pub struct NewToken {
        /// For people, and for the audit log.
        pub name: String,
        pub scope: Scope,
        /// By default it lasts until it is revoked, or as long as the site admin's token that creates it.
        pub ttl_seconds: Option<u64>,
    }

    #[serde(rename_all = "lowercase")]
    pub enum Scope {
        /// Everything, on every site and on the cluster.
        Admin,
        /// One site, with `publish` and `secrets`.
        Site(SiteName),
        Sites {
            names: Vec<SiteName>,
            scopes: Vec<Permission>,
        },
        /// Joining the cluster in a role, and nothing in this API.
        Join(Role),
    }

    /// What a token may do to its sites. Each includes `read`.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    #[serde(rename_all = "lowercase")]
    pub enum Permission {
        /// Deploys, logs, stats and the names of variables.
        Read,
        /// Make and delete previews.
        Preview,
        /// Includes `preview`. Publish, roll back, purge and run functions.
        Publish,
        /// Variables, the previews' password, Blobs and form submissions.
        Secrets,
        /// Includes all the others. Domains and tokens.
        Admin,
    }

    pub struct Token {
        pub id: String,
        pub name: String,
        pub scope: Scope,
        pub created_at: u64,
        pub expires_at: Option<u64>,
    }

    pub struct CreatedToken {
        pub token: Token,
        /// Shown this once: only its hash is kept.
        pub secret: String,
    }

    #[serde(deny_unknown_fields)]
    pub struct NewJoinToken {
        /// `edge` or `agent`.
        pub role: Role,
        /// An hour by default.
        pub ttl_seconds: Option<u64>,
    }

    pub struct CreatedJoinToken {
        /// It is listed and revoked like any other token.
        pub id: String,
        #[cfg_attr(feature = "openapi", schema(value_type = String))]
        pub token: JoinToken,
        pub expires_at: u64,
    }
}

impl Permission {
    /// Those of a site's token, unless others are named.
    pub const USUAL: [Self; 2] = [Self::Publish, Self::Secrets];

    fn includes(self, wanted: Self) -> bool {
        self == wanted
            || matches!(
                (self, wanted),
                (Self::Admin, _) | (_, Self::Read) | (Self::Publish, Self::Preview)
            )
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Permission {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut all =
            [Self::Read, Self::Preview, Self::Publish, Self::Secrets, Self::Admin].into_iter();
        all.find(|known| known.to_string() == text.trim())
            .ok_or_else(|| ParseError("expected read, preview, publish, secrets or admin".into()))
    }
}

impl Scope {
    /// The sites that it names. An admin's names none.
    pub fn sites(&self) -> &[SiteName] {
        match self {
            Self::Site(name) => slice::from_ref(name),
            Self::Sites { names, .. } => names,
            Self::Admin | Self::Join(_) => &[],
        }
    }

    /// Whether it has `wanted` on its sites.
    pub fn has(&self, wanted: Permission) -> bool {
        let held = match self {
            Self::Admin => &[Permission::Admin][..],
            Self::Site(_) => &Permission::USUAL,
            Self::Sites { scopes, .. } => scopes,
            Self::Join(_) => &[],
        };
        held.iter().any(|held| held.includes(wanted))
    }

    pub fn covers(&self, site: &str) -> bool {
        *self == Self::Admin || self.sites().iter().any(|own| own.as_str() == site)
    }

    /// Whether it may create, see and revoke a token of the scope `other`.
    pub fn manages(&self, other: &Self) -> bool {
        let is_within = !other.sites().is_empty()
            && other.sites().iter().all(|site| self.covers(site.as_str()));
        *self == Self::Admin || (self.has(Permission::Admin) && is_within)
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(items: &[impl ToString]) -> String {
            items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        }
        match self {
            Self::Admin => f.write_str("admin"),
            Self::Site(name) => write!(f, "site {name}"),
            Self::Sites { names, scopes } => write!(f, "{} on {}", list(scopes), list(names)),
            Self::Join(role) => write!(f, "join as {role}"),
        }
    }
}
