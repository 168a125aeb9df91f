//! The second half of the `site` target: what an edge makes of the patterns and rules that were read.

use http::HeaderValue;
use serde_json::{Value, json};
use tindra_edge::{ExplainError, Question, explain, fuzzing as edge};
use tindra_protocol::{Pattern, manifest::Manifest};
use tindra_site::fuzzing::{self as site, EXPORT};
use url::Url;

const SITE: &str = "https://site.test";

/// The linear engine and the backtracking one agree.
pub(crate) fn regex(regex: &str, text: &str) -> bool {
    let Ok(pattern) = Pattern::new(regex) else { return false };
    let Ok(matches) = pattern.is_match(text) else { return true };
    if let Ok(groups) = pattern.captures(text) {
        assert_eq!(groups.is_some(), matches);
    }
    let backtracking = Pattern::new(&format!("(?=)(?:{regex})"));
    if let Ok(other) = backtracking.and_then(|pattern| pattern.is_match(text)) {
        assert_eq!(other, matches, "the engines disagree");
    }
    if let Some(manifest) = declare("pattern", regex) {
        serve(&manifest, text);
    }
    true
}

/// Each param has its group, and a plain path matches a request for itself.
pub(crate) fn url_pattern(path: &str, request: &str) -> bool {
    let Some(manifest) = declare("path", path) else { return false };
    let route = &manifest.routes[0];
    // The empty alternative makes every text match, so that the groups can be counted.
    if let Ok(pattern) = Pattern::new(&format!("|{}", route.path.regex)) {
        assert_eq!(pattern.captures("").unwrap().unwrap().len(), route.params.len());
    }
    serve(&manifest, request);
    if !path.contains(['*', '?', '+', '{', '}', '\\', '(', ':', '#']) {
        let runs = serve(&manifest, path.trim_end());
        assert_ne!(runs, Some(false), "{} does not match {path}", route.path.regex);
    }
    true
}

fn declare(key: &str, value: &str) -> Option<Manifest> {
    Some(site::read(EXPORT, json!({ key: value }).to_string().as_bytes()).ok()?.manifest)
}

/// An edge takes every manifest that a build gives. Returns whether a function runs, if `request` is valid.
pub(crate) fn serve(manifest: &Manifest, request: &str) -> Option<bool> {
    let target = edge::target(request);
    let url = format!("{SITE}{}", target.as_deref().unwrap_or("/"));
    let report = match explain(manifest, &Question { url, ..Question::default() }) {
        Ok(report) => json!(report),
        Err(ExplainError::Deploy(error)) => panic!("the edge refuses the deploy: {error}"),
        Err(error) => panic!("the edge refuses its own spelling: {error}"),
    };
    rule(manifest, &report["origin"]);

    let target = target.filter(|_| report["error"].is_null())?;
    let runs = report["functions"] != json!([]);
    // The edge skips a regex where its literal text decides.
    if let ([route], []) = (&manifest.routes[..], &manifest.redirects[..])
        && route.excluded.is_empty()
        && route.methods.is_empty()
        && route.headers.is_empty()
        && let Ok(pattern) = Pattern::new(&route.path.regex)
        && let Ok(matches) = pattern.is_match(target.split('?').next()?)
    {
        assert_eq!(runs, matches, "{} on {target}", route.path.regex);
    }
    Some(runs)
}

/// A rule's target can be sent, and a visitor's text does not choose its host.
fn rule(manifest: &Manifest, origin: &Value) {
    let Some(sent) = origin["location"].as_str().or(origin["url"].as_str()) else { return };
    assert!(HeaderValue::from_str(sent).is_ok_and(|value| value.to_str().is_ok()), "{sent:?}");
    let mut rules = manifest.redirects.iter().filter(|rule| origin["rule"] == rule.declared_at);
    let (Some(rule), None) = (rules.next(), rules.next()) else { return };

    let host = |text: &str| Some(Url::parse(SITE).ok()?.join(text).ok()?.host()?.to_owned());
    // The edge escapes a backslash, which a browser would take for a slash.
    let to = rule.to.replace('\\', "%5C");
    let authority = to.split_once("//").map(|(_, rest)| rest.split('/').next().unwrap_or(""));
    if authority.is_none_or(|authority| !authority.contains(':')) && host(&to).is_some() {
        assert_eq!(host(sent), host(&to), "{to} became {sent}");
    }
}
