//! `_redirects` and `[[redirects]]`.

use http::{HeaderName, HeaderValue, StatusCode};
use tindra_protocol::manifest;

use super::{
    DeployError, Facts, glob::Glob, prefix::PrefixIndex, rule_headers, template::Template,
};
use crate::{headers, path, rate_limit::Limit};

pub(crate) struct Rule {
    pub declared: manifest::Redirect,
    pub status: StatusCode,
    /// Added to a proxied request.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub rate_limit: Option<Limit>,
    origin: Option<url::Url>,
    from: Glob,
    to: Template,
}

pub(super) struct Redirects {
    rules: Vec<Rule>,
    index: PrefixIndex,
}

impl Redirects {
    pub(super) fn new(declared: &[manifest::Redirect]) -> Result<Self, DeployError> {
        let rules = declared.iter().map(Rule::new).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { index: PrefixIndex::new(rules.iter().map(|rule| rule.from.prefix())), rules })
    }

    /// The first rule that applies, and its target. Where a file exists, only forced rules do.
    pub(super) fn first(&self, facts: &Facts<'_>, file_exists: bool) -> Option<(&Rule, String)> {
        let candidates = self.index.candidates([facts.target.path()]).into_iter();
        candidates
            .map(|number| &self.rules[number])
            .filter(|rule| rule.declared.force || !file_exists)
            .find_map(|rule| Some((rule, rule.target(facts)?)))
    }
}

impl Rule {
    fn new(declared: &manifest::Redirect) -> Result<Self, DeployError> {
        let manifest::Redirect { origin, from, query, to, status, declared_at, .. } = declared;
        let refuse = |problem: String| DeployError::at(declared_at, problem);
        let from_glob = Glob::new(from, false);
        let placeholders = query.values().filter_map(|value| value.strip_prefix(':'));
        let names: Vec<_> =
            from_glob.names.iter().cloned().chain(placeholders.map(Into::into)).collect();
        let parse_origin =
            |text: &String| text.parse().map_err(|_| refuse(format!("{text:?} is not a URL")));
        let limit = |limit| Limit::new(format!("the rule for {from}"), limit);
        Ok(Self {
            status: StatusCode::from_u16(*status)
                .ok()
                .filter(|status| !status.is_informational())
                .ok_or_else(|| refuse(format!("{status} is not a status that a rule can give")))?,
            headers: rule_headers(&declared.headers, declared_at)?,
            rate_limit: declared.rate_limit.as_ref().map(limit).transpose()?,
            origin: origin.as_ref().map(parse_origin).transpose()?,
            to: Template::new(to, &names),
            from: from_glob,
            declared: declared.clone(),
        })
    }

    fn target(&self, facts: &Facts<'_>) -> Option<String> {
        let mut values = self.from.captures(facts.target.path())?;
        if !self.conditions_hold(facts) {
            return None;
        }
        let parameters = self.parameters(facts.target.query())?;
        values.extend(parameters.iter().map(String::as_str));
        let to = self.to.fill(&values, facts.target.query())?;
        // As a final slash is ignored, `/a /a/` would otherwise send `/a/` to itself for ever.
        (!self.status.is_redirection() || to != facts.target.as_str()).then_some(to)
    }

    /// The values of the rule's query placeholders, if the request has exactly the rule's parameters.
    fn parameters(&self, query: &str) -> Option<Vec<String>> {
        let wanted = &self.declared.query;
        let mut values = Vec::new();
        if wanted.is_empty() {
            return Some(values);
        }
        let given: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        if given.iter().any(|(name, _)| !wanted.contains_key(&**name)) {
            return None;
        }
        for (name, expected) in wanted {
            let (_, value) = given.iter().find(|(given, _)| given == name)?;
            if expected.starts_with(':') {
                let mut encoded = String::new();
                path::push_encoded(&mut encoded, value, |byte| {
                    path::is_unreserved(byte) || byte == b'/'
                });
                values.push(encoded);
            } else if expected != value {
                return None;
            }
        }
        Some(values)
    }

    fn conditions_hold(&self, facts: &Facts<'_>) -> bool {
        let manifest::Redirect { countries, languages, cookies, .. } = &self.declared;
        let cookie = |name| {
            headers::cookie(facts.headers, name).and_then(|value| str::from_utf8(value).ok())
        };
        let at_origin = |origin: &url::Url| {
            origin.scheme() == facts.scheme && origin.host_str() == Some(facts.host.name())
        };
        let in_country = || {
            let country = cookie("nf_country").or_else(|| facts.place.country());
            country.is_some_and(|country| {
                countries.iter().any(|code| code.eq_ignore_ascii_case(country))
            })
        };
        let in_language = || {
            let best =
                cookie("nf_lang").or_else(|| headers::languages(facts.headers).first().copied());
            best.is_some_and(|best| languages.iter().any(|range| headers::language_is(best, range)))
        };
        self.origin.as_ref().is_none_or(at_origin)
            && (countries.is_empty() || in_country())
            && (languages.is_empty() || in_language())
            && (cookies.is_empty()
                || cookies.iter().any(|name| headers::cookie(facts.headers, name).is_some()))
    }
}
