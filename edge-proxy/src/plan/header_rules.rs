//! `_headers` and `[[headers]]`.

use http::{HeaderName, HeaderValue};
use tindra_protocol::manifest;

use super::{glob::Glob, prefix::PrefixIndex};
use crate::{DeployError, headers};

pub(crate) struct HeaderRule {
    path: Glob,
    pub values: Vec<(HeaderName, HeaderValue)>,
    pub declared_at: String,
}

pub(crate) struct HeaderRules {
    rules: Vec<HeaderRule>,
    index: PrefixIndex,
}

impl HeaderRules {
    pub(super) fn new(declared: &[manifest::HeaderRule]) -> Result<Self, DeployError> {
        let compile = |rule: &manifest::HeaderRule| {
            Ok(HeaderRule {
                path: Glob::new(&rule.path, true),
                values: rule_headers(&rule.values, &rule.declared_at)?,
                declared_at: rule.declared_at.clone(),
            })
        };
        let rules = declared.iter().map(compile).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { index: PrefixIndex::new(rules.iter().map(|rule| rule.path.prefix())), rules })
    }

    /// The rules for a path, in order. A later one overrides an earlier one's header.
    pub(crate) fn matching(&self, path: &str) -> impl Iterator<Item = &HeaderRule> {
        let candidates =
            self.index.candidates([path]).into_iter().map(|number| &self.rules[number]);
        candidates.filter(|rule| rule.path.captures(path).is_some())
    }
}

/// The headers that a rule sets, less those that only the edge may.
pub(super) fn rule_headers<'a>(
    values: impl IntoIterator<Item = (&'a String, &'a String)>,
    declared_at: &str,
) -> Result<Vec<(HeaderName, HeaderValue)>, DeployError> {
    let mut lines = Vec::new();
    for (name, value) in values {
        let line =
            name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let invalid =
            || DeployError::at(declared_at, format!("{name:?}: {value:?} is not a valid header"));
        let (name, value) = line.ok_or_else(invalid)?;
        if !headers::is_internal(name.as_str()) && name != http::header::CONTENT_LENGTH {
            lines.push((name, value));
        }
    }
    Ok(lines)
}
