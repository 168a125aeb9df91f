//! `_redirects` and `[[redirects]]`.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue, StatusCode, header};
use tindra_protocol::manifest;

use super::{
    DeployError, Facts, glob::Glob, header_rules::rule_headers, prefix::PrefixIndex,
    template::Template,
};
use crate::{
    headers,
    path::{self, Target},
    plan::limit::Limit,
};

pub(crate) struct Rule {
    pub declared: manifest::Redirect,
    pub status: StatusCode,
    /// Added to a proxied request.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub rate_limit: Option<Limit>,
    origin: Option<url::Url>,
    pub(super) from: Glob,
    pub(super) to: Template,
}

pub(super) struct Redirects {
    pub rules: Vec<Rule>,
    index: PrefixIndex,
    has_closing_rule: bool,
}

impl Redirects {
    pub(super) fn new(declared: &[manifest::Redirect]) -> Result<Self, DeployError> {
        let rules = declared.iter().map(Rule::new).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            index: PrefixIndex::new(rules.iter().map(|rule| rule.from.prefix())),
            has_closing_rule: rules.iter().any(Rule::closes),
            rules,
        })
    }

    /// The first rule that applies, and its target. Where a file exists, only forced rules do.
    /// `aliases` gives the other paths of that file, by which a rule may close it.
    pub(super) fn first<'a>(
        &self,
        facts: &Facts<'_>,
        file_exists: bool,
        aliases: impl FnOnce() -> Vec<Cow<'a, str>>,
    ) -> Option<(&Rule, String)> {
        let aliases = if self.has_closing_rule { aliases() } else { Vec::new() };
        let (asked, aliases) = (facts.target.path(), aliases.iter().map(|alias| &**alias));
        let target = |rule: &Rule| {
            let by_alias =
                || aliases.clone().filter(|_| rule.closes()).find_map(|it| rule.target(facts, it));
            rule.target(facts, asked).or_else(by_alias)
        };
        self.candidates(aliases.clone().chain([asked]))
            .filter(|rule| rule.declared.force || !file_exists)
            .find_map(|rule| Some((rule, target(rule)?)))
    }

    /// In order, the rules whose source may match one of `paths`.
    pub(super) fn candidates<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p str>,
    ) -> impl Iterator<Item = &Rule> {
        self.index.candidates(paths).into_iter().map(|number| &self.rules[number])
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

    /// Whether it keeps visitors from the files that it covers, as `/private/* /404.html 404!` does.
    pub(super) fn closes(&self) -> bool {
        self.declared.force && self.status.as_u16() >= 400
    }

    /// `path` is the request's, or another for the same file.
    pub(super) fn target(&self, facts: &Facts<'_>, path: &str) -> Option<String> {
        let mut values = self.from.captures(path)?;
        if !self.conditions_hold(facts) {
            return None;
        }
        let parameters = self.parameters(facts.target.query())?;
        let splat = values.last_mut().filter(|_| self.from.ends_in_splat() && !self.closes());
        let splat_length = splat.map(|splat| {
            let length = splat.len();
            *splat = facts.target.as_sent(splat);
            length
        });
        values.extend(parameters.iter().map(String::as_str));
        let to = self.to.fill(&values, facts.target.query())?;
        (!self.status.is_redirection() || !self.would_loop(facts, &to, splat_length)).then_some(to)
    }

    /// Whether a redirect to `to` would be followed by another for ever, because the visitor is there already.
    fn would_loop(&self, facts: &Facts<'_>, to: &str, splat_length: Option<usize>) -> bool {
        let own_origin = || {
            to.strip_prefix(facts.scheme)?.strip_prefix("://")?.strip_prefix(facts.host.as_str())
        };
        let Some(to) = Target::parse(own_origin().unwrap_or(to)) else { return false };
        // As a final slash is ignored, `/a /a/` would otherwise send `/a/` to itself.
        if to.as_str() == facts.target.as_str() {
            return true;
        }
        // A rule that covers its own target leaves alone all that is under that target: `/docs/* /docs/v2/:splat`
        // and `/docs/* /docs/v2` both skip `/docs/v2/a`.
        let (asked, Some(splat_length)) = (facts.target.path(), splat_length) else { return false };
        let (source_folder, splat) = asked.split_at(asked.len() - splat_length);
        let folder = match self.to.has_variable_path() {
            true => to.path().strip_suffix(splat),
            false => Some(to.path()),
        };
        let is_under = |path: &str, folder: &str| {
            let rest = path.strip_prefix(folder.trim_end_matches('/'));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let Some(folder) = folder.filter(|folder| is_under(folder, source_folder)) else {
            return false;
        };
        // Netlify compares the target with its query, so only a path that would keep growing is skipped then.
        let grows = self.to.has_variable_path() && !is_under(source_folder, folder);
        let adds_slash = !self.to.has_variable_path() && to.path().strip_suffix('/') == Some(asked);
        is_under(asked, folder) && !adds_slash && (grows || !self.declared.to.contains('?'))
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
            let (_, value) = given.iter().rfind(|(given, _)| given == name)?;
            if expected.starts_with(':') {
                let mut encoded = String::new();
                path::push_encoded(&mut encoded, value, path::is_unreserved);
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
            let listed = headers::weighted(facts.headers, header::ACCEPT_LANGUAGE);
            let mut accepted =
                listed.filter(|&(_, weight)| weight > 0.0).map(|(language, _)| language);
            let first = cookie("nf_lang").or_else(|| accepted.next());
            first.is_some_and(|it| languages.iter().any(|range| headers::language_is(it, range)))
        };
        self.origin.as_ref().is_none_or(at_origin)
            && (countries.is_empty() || in_country())
            && (languages.is_empty() || in_language())
            && (cookies.is_empty()
                || cookies.iter().any(|name| headers::cookie(facts.headers, name).is_some()))
    }
}
