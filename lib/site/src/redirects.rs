//! Redirect, rewrite and proxy rules, from `_redirects` and `[[redirects]]`.
//!
//! As on Netlify, a rule that cannot be read is left out with a warning and the deploy goes on, unless
//! it is a guard.

use std::collections::HashMap;

use tindra_protocol::manifest::Redirect;
use url::Url;

use crate::{
    Result,
    config::{Config, unsupported::Feature},
    document::Element,
    guards, headers,
    inputs::Site,
    rate_limit,
    source::Place,
};

/// The longest source or target.
const MAX_URL_BYTES: usize = 8 * 1024;

struct Rule {
    redirect: Redirect,
    place: Place,
}

pub(crate) fn load(site: &mut Site, config: &Config) -> Result<Vec<Redirect>> {
    let file = site.read(&config.publish.join("_redirects"))?;
    let lines = file.iter().flat_map(|file| file.lines());
    let table = |node: &Element| (node.place.clone(), guards::in_node(node), from_table(node));
    let parsed =
        (config.first_redirects.iter().map(table))
            .chain(lines.map(|(place, line)| {
                (place.clone(), guards::in_line(&place), from_line(place, line))
            }))
            .chain(config.redirects.iter().map(table));
    let limit = site.limits.redirects;
    let mut rules = Vec::new();
    for (index, (place, guard, rule)) in parsed.enumerate() {
        if index == limit {
            return Err(
                place.error(format!("the site has more than the limit of {limit} redirect rules"))
            );
        }
        match (rule, guard) {
            (Ok(rule), Some(guard)) if !rule.redirect.role && !rule.asks_for_role() => {
                let cause = "`Role` is not read as a condition here: write `Role=NAME` after the \
                             status, or `conditions = { Role = [\"NAME\"] }`";
                site.findings.push(guard.dropped(place.error(cause)));
            }
            (Ok(rule), _) => rules.push(rule),
            (Err(error), Some(guard)) => site.findings.push(guard.dropped(error)),
            (Err(error), None) => site.warnings.push(error.survived("the rule is left out")),
        }
    }
    for node in config.first_redirects.iter().chain(&config.redirects) {
        let unknown = node
            .fields()
            .into_iter()
            .flatten()
            .filter(|it| !KEYS.contains(&&*it.key.to_lowercase()));
        site.warnings.extend(unknown.map(|it| {
            it.warning(format!("`{}` is not a key of a redirect and has no effect", it.key))
        }));
    }
    Ok(settle(rules, site))
}

/// `from [key=value ...] to [status[!]] [Condition=a,b ...]`
fn from_line(place: Place, line: &str) -> Result<Rule> {
    let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#')).peekable();
    let mut rule = Rule::new(place);
    let from = words.next().unwrap_or_default();
    let is_pair = |word: &&str| word.contains('=') && !word.starts_with('/') && !is_url(word);
    while let Some((name, value)) = words.next_if(is_pair).and_then(|pair| pair.split_once('=')) {
        rule.redirect.query.insert(name.into(), value.into());
    }
    let to = words.next_if(|word| status(word.trim_end_matches('!')).is_none());
    if let Some(word) = words.next_if(|word| !word.contains('=')) {
        rule.redirect.force = word.ends_with('!');
        rule.redirect.status = status(word.trim_end_matches('!')).ok_or_else(|| {
            rule.place.error(format!(
                "`{word}` is not a status from 200 to 599 (write a space in a path as %20)"
            ))
        })?;
    }
    // People write `Country=us, ca`.
    let conditions = words.collect::<Vec<_>>().join(" ").replace(", ", ",");
    for word in conditions.split_whitespace() {
        match word.split_once('=') {
            Some((name, secret)) if name.eq_ignore_ascii_case("sign") => {
                rule.redirect.signed = Some(secret.into())
            }
            Some((name, values)) => rule.condition(name, values)?,
            None => {
                return Err(rule
                    .place
                    .error(format!("`{word}` is not a condition such as `Country=se`")));
            }
        }
    }
    if !from.starts_with(['/', '*']) && !is_url(from) {
        return Err(rule
            .place
            .error(format!("the source `{from}` must start with `/`, `http://` or `https://`")));
    }
    rule.between(from, to)
}

const KEYS: [&str; 15] = [
    "from",
    "origin",
    "to",
    "destination",
    "status",
    "force",
    "query",
    "params",
    "parameters",
    "conditions",
    "headers",
    "signed",
    "sign",
    "signing",
    "rate_limit",
];

fn from_table(node: &Element) -> Result<Rule> {
    let any = |keys: &[&str]| keys.iter().find_map(|key| node.get(key));
    let fields =
        |keys: &[&str]| Ok(any(keys).map(Element::fields).transpose()?.into_iter().flatten());
    let from = node.get("origin").map_or_else(|| node.require("from"), Ok)?;
    let mut rule = Rule::new(node.place.clone());
    if let Some(code) = node.get("status") {
        let parsed = code.scalar().ok().and_then(status);
        rule.redirect.status = parsed.ok_or_else(|| code.must_be("a status from 200 to 599"))?;
    }
    rule.redirect.force = node.get("force").map_or(Ok(false), Element::flag)?;
    rule.redirect.signed =
        any(&["signed", "sign", "signing"]).map(Element::text).transpose()?.map(Into::into);
    rule.redirect.rate_limit = node.get("rate_limit").map(rate_limit::parse).transpose()?;
    for field in fields(&["query", "params", "parameters"])? {
        rule.redirect.query.insert(field.key.clone(), field.scalar()?.into());
    }
    for field in fields(&["headers"])? {
        let (name, value) = headers::checked(&field.place, &field.key, field.scalar()?)?;
        rule.redirect.headers.insert(name, value);
    }
    for field in fields(&["conditions"])? {
        for item in field.one_or_many() {
            rule.condition(&field.key, item.text()?)?;
        }
    }
    let to = any(&["to", "destination"]).map(Element::text).transpose()?;
    rule.between(from.text()?.trim(), to.map(str::trim))
}

impl Rule {
    fn new(place: Place) -> Self {
        let redirect =
            Redirect { status: 301, declared_at: place.to_string(), ..Redirect::default() };
        Self { redirect, place }
    }

    /// Whether `role` is plainly meant as a query parameter, as in `/team role=:name /team/:name`.
    fn asks_for_role(&self) -> bool {
        self.redirect.query.contains_key("role")
    }

    fn condition(&mut self, name: &str, values: &str) -> Result<()> {
        let values: Vec<_> = values.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
        if values.is_empty() {
            return Err(self.place.error(format!("the condition `{name}` has no value")));
        }
        let lower = values.iter().map(|value| value.to_lowercase());
        match name.to_ascii_lowercase().as_str() {
            "country" => self.redirect.countries.extend(lower),
            "language" => self.redirect.languages.extend(lower),
            "cookie" => self.redirect.cookies.extend(values.iter().map(|&value| value.into())),
            "role" => self.redirect.role = true,
            _ => {
                let cause = format!(
                    "`{name}` is not one of the conditions Country, Language, Cookie and Role"
                );
                return Err(self.place.error(cause));
            }
        }
        Ok(())
    }

    fn between(mut self, from: &str, to: Option<&str>) -> Result<Self> {
        let fail = |cause: &str| Err(self.place.error(cause));
        for text in [from, to.unwrap_or(from)] {
            if text.is_empty() || text.len() > MAX_URL_BYTES || text.contains(char::is_control) {
                return fail(&format!(
                    "a source or target is 1 to {MAX_URL_BYTES} bytes, with no control characters"
                ));
            }
        }
        let mut path = from;
        if is_url(from) {
            let (origin, rest) = split_origin(from);
            let Ok(url) = Url::parse(origin) else { return fail("the source is not a valid URL") };
            self.redirect.origin = Some(url.origin().ascii_serialization());
            path = rest;
        }
        let path = rooted(path);
        if path.starts_with("/.netlify") {
            return fail("a source may not start with `/.netlify`");
        }
        if path.contains('?') {
            return fail(
                "a source cannot hold a query; write `/path key=:value /target`, or use `query`",
            );
        }
        self.redirect.to = match to {
            Some(to) if is_url(to) && !has_valid_host(to) => {
                return fail("the target is not a valid URL");
            }
            Some(to) if is_url(to) => to.into(),
            Some(to) if self.redirect.status / 100 == 3 && has_scheme(to) => to.into(),
            Some(to) => rooted(to),
            None if self.redirect.status / 100 == 2 => path.replace('*', ":splat"),
            None => return fail("the rule has no target"),
        };
        self.redirect.from = path;
        Ok(self)
    }
}

/// Names the rules that lean on something unsupported, and resolves roles as if no visitor had one.
///
/// A rule with a role becomes a forced 404, which closes every spelling of its files. If a forced rule further
/// down takes everyone else from the same source, as to a login page, that one goes first.
fn settle(rules: Vec<Rule>, site: &mut Site) -> Vec<Redirect> {
    let source = |redirect: &Redirect| (redirect.origin.clone(), redirect.from.clone());
    let mut fallbacks = HashMap::new();
    for (index, Rule { redirect: it, .. }) in rules.iter().enumerate() {
        let conditional =
            [&it.countries, &it.languages, &it.cookies].iter().any(|list| !list.is_empty());
        if it.force && !it.role && !conditional && it.query.is_empty() {
            fallbacks.insert(source(it), index);
        }
    }
    let mut postponed: HashMap<usize, Redirect> = HashMap::new();
    let mut redirects = Vec::with_capacity(rules.len());
    for (index, Rule { redirect, place }) in rules.into_iter().enumerate() {
        if redirect.to.starts_with("/.netlify/builders/") {
            site.findings.push(Feature::Builders.finding(|cause| place.error(cause)));
        }
        if !redirect.role {
            redirects.push(redirect);
            redirects.extend(postponed.remove(&index));
            continue;
        }
        let fallback = fallbacks.get(&source(&redirect)).filter(|&&at| at > index);
        // A redirect for those with a role guards nothing.
        let guards = redirect.status / 100 == 2;
        let effect = match fallback {
            None if guards => "everybody gets a 404 here",
            _ => "this rule matches nobody",
        };
        site.warnings.push(place.warning(format!("Role conditions are not supported; {effect}")));
        let Redirect { origin, from, declared_at, .. } = redirect;
        let (to, status, force, role) = ("/404.html".into(), 404, true, true);
        let closing =
            Redirect { origin, from, to, status, force, role, declared_at, ..Redirect::default() };
        match fallback {
            _ if !guards => {}
            Some(&at) => _ = postponed.insert(at, closing),
            None => redirects.push(closing),
        }
    }
    redirects
}

fn status(text: &str) -> Option<u16> {
    text.parse().ok().filter(|status| (200..=599).contains(status))
}

fn is_url(text: &str) -> bool {
    let starts =
        |scheme: &str| text.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    starts("http://") || starts("https://")
}

/// A placeholder may stand in the host, as in `https://:name.example.com`.
fn has_valid_host(url: &str) -> bool {
    let origin = split_origin(url).0;
    Url::parse(&origin.replace("//:", "//").replace(".:", ".").replace("-:", "-")).is_ok()
}

/// Such as `mailto:`.
fn has_scheme(text: &str) -> bool {
    Url::parse(text).is_ok()
}

/// Splits a URL before its path.
fn split_origin(url: &str) -> (&str, &str) {
    let host = url.find("://").map_or(0, |at| at + 3);
    url.split_at(url[host..].find(['/', '?', '#']).map_or(url.len(), |at| host + at))
}

fn rooted(path: &str) -> String {
    if path.starts_with('/') { path.into() } else { format!("/{}", path.trim_start_matches("./")) }
}
