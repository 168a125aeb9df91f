//! Skew protection: a page that was loaded before a deploy keeps getting its own deploy's scripts and data.

use http::HeaderMap;
use tindra_protocol::{
    Pattern,
    api::DeployId,
    manifest::{SkewProtection, SkewSource},
};

use crate::{DeployError, headers, path::Target};

pub(crate) struct Skew {
    patterns: Vec<Pattern>,
    sources: Vec<SkewSource>,
}

pub(super) fn compile(regexes: &[String], place: &str) -> Result<Vec<Pattern>, DeployError> {
    let compile = |regex: &String| {
        Pattern::new(regex).map_err(|error| DeployError::at(place, format!("{regex:?}: {error}")))
    };
    regexes.iter().map(compile).collect()
}

impl Skew {
    pub(super) fn new(declared: &SkewProtection) -> Result<Self, DeployError> {
        let patterns = compile(&declared.patterns, "skew protection")?;
        Ok(Self { patterns, sources: declared.sources.clone() })
    }

    /// The deploy that a request asks for. A token in the query is taken out, so that rules do not see it.
    pub(crate) fn take_token(&self, target: &mut Target, headers: &HeaderMap) -> Option<DeployId> {
        let mut token = None;
        for source in &self.sources {
            let found = match source {
                SkewSource::Cookie(name) => headers::cookie(headers, name)
                    .and_then(|value| str::from_utf8(value).ok()?.parse().ok()),
                SkewSource::Header(name) => {
                    headers::text(headers, name).and_then(|value| value.parse().ok())
                }
                SkewSource::Query(name) => take_parameter(target, name),
            };
            token = token.or(found);
        }
        // A new page comes from the current deploy, and another site cannot choose an old one for a visitor.
        let counts = || {
            headers::text(headers, "sec-fetch-mode") != Some("navigate")
                && !matches!(
                    headers::text(headers, "sec-fetch-site"),
                    Some("cross-site" | "same-site")
                )
                && self.patterns.iter().any(|it| it.is_match(target.path()).unwrap_or(false))
        };
        token.filter(|_| counts())
    }
}

fn take_parameter(target: &mut Target, name: &str) -> Option<DeployId> {
    let value = |pair: &str| pair.strip_prefix(name)?.strip_prefix('=').map(str::parse);
    let token = target.query().split('&').find_map(value)?;
    let others: Vec<_> = target.query().split('&').filter(|pair| value(pair).is_none()).collect();
    let mark = if others.is_empty() { "" } else { "?" };
    *target = Target::parse(&[target.as_sent(target.path()), mark, &others.join("&")].concat())?;
    token.ok()
}
