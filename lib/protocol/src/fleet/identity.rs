//! Who a certificate says its holder is, and the token that gets a first one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Digest, ParseError, format};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Control,
    Edge,
    Agent,
}

impl Role {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Edge => "edge",
            Self::Agent => "agent",
        }
    }

    /// In every certificate of this role, so a client checks the server's role by asking for this name.
    pub const fn dns_name(self) -> &'static str {
        match self {
            Self::Control => "control.tindra.internal",
            Self::Edge => "edge.tindra.internal",
            Self::Agent => "agent.tindra.internal",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Role {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let found = [Self::Control, Self::Edge, Self::Agent];
        let found = found.into_iter().find(|role| role.as_str() == text);
        found.ok_or_else(|| ParseError(format!("{text:?} is not control, edge or agent")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub role: Role,
    pub name: String,
}

impl Identity {
    /// A certificate's alternative names: the role's, and the holder's own under it.
    pub fn dns_names(&self) -> [String; 2] {
        [self.role.dns_name().to_owned(), format!("{}.{}", self.name, self.role.dns_name())]
    }

    /// Reads the second of [`Self::dns_names`].
    pub fn from_dns_name(text: &str) -> Option<Self> {
        let (name, role) = text.strip_suffix(".tindra.internal")?.split_once('.')?;
        Some(Self { role: role.parse().ok()?, name: name.to_owned() })
    }
}

/// Lets machines join in one role until it expires. It is written `tindra-join.ROLE.SECRET.CA`. A later
/// format has its number after `tindra-join`.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub role: Role,
    pub secret: String,
    /// The digest of the CA certificate's DER, by which a newcomer knows the control plane.
    pub ca: Digest,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tindra-join.{}.{}.{}", self.role, self.secret, self.ca)
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken").field("role", &self.role).finish_non_exhaustive()
    }
}

impl FromStr for JoinToken {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let first = text.trim().split('.').next().unwrap_or_default();
        if let Some(Ok(found)) = first.strip_prefix("tindra-join").map(str::parse) {
            let newer = |error| ParseError(format!("cannot read the join token: {error}"));
            format::check(found, 1).map_err(newer)?;
        }
        let parse = || match text.trim().split('.').collect::<Vec<_>>()[..] {
            ["tindra-join", role, secret, ca] => {
                Some(Self { role: role.parse().ok()?, secret: secret.into(), ca: ca.parse().ok()? })
            }
            _ => None,
        };
        parse().ok_or_else(|| ParseError("a join token is like tindra-join.ROLE.SECRET.CA".into()))
    }
}

crate::serde_as_text!(JoinToken);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_a_role() {
        let identity = Identity { role: Role::Agent, name: "control".into() };
        let found = identity.dns_names().map(|name| Identity::from_dns_name(&name));
        assert_eq!(found, [None, Some(identity)]);
    }

    #[test]
    fn a_pasted_token_reads_back_and_a_cut_one_does_not() {
        let token = JoinToken { role: Role::Edge, secret: "abc".into(), ca: Digest::of("ca") };
        let text = token.to_string();
        assert_eq!(format!(" {text}\r\n").parse::<JoinToken>().unwrap(), token);
        assert!(text[..text.len() - 1].parse::<JoinToken>().is_err());
    }
}
