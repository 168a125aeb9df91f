//! `_headers` and `[[headers]]`.

use http::{HeaderName, HeaderValue};
use tindra_protocol::manifest;

use super::{DeployError, glob::Glob, prefix::PrefixIndex, rule_headers};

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
