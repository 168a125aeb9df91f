//! What an edge would do with a request, and why, worked out by the code that serves live traffic.

use std::{collections::BTreeMap, fmt};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use serde::{Deserialize, Serialize};
use tindra_protocol::{
    api::Inquiry,
    manifest::{self, HeaderCondition, Manifest, RateLimit},
};

use crate::{
    Deploy, DeployError,
    client::Host,
    headers,
    path::Target,
    plan::{Action, Facts, Place, Plan, routes::Verdict},
};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub method: Method,
    /// A whole URL, or a path on `http://localhost`.
    pub url: String,
    pub headers: HeaderMap,
    /// The visitor's country code.
    pub country: Option<String>,
    /// As in [`crate::DeploySpec`].
    pub upstream: Option<String>,
}

impl TryFrom<Inquiry> for Question {
    type Error = ExplainError;

    fn try_from(
        Inquiry { url, method, headers, country, .. }: Inquiry,
    ) -> Result<Self, Self::Error> {
        let header = |text: String| {
            let parse = || -> Option<(HeaderName, HeaderValue)> {
                let (name, value) = text.split_once(':')?;
                Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
            };
            parse().ok_or(ExplainError::Header(text))
        };
        let method = method.unwrap_or_else(|| "GET".into()).to_ascii_uppercase();
        Ok(Self {
            method: method.parse().map_err(|_| ExplainError::Method(method))?,
            url,
            headers: headers.into_iter().map(header).collect::<Result<_, _>>()?,
            country,
            upstream: None,
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("{0:?} is neither an HTTP URL nor a path that starts with a slash")]
    Url(String),
    #[error("{0:?} is not a method like GET")]
    Method(String),
    #[error("{0:?} is not a header: write NAME: VALUE")]
    Header(String),
    #[error(transparent)]
    Deploy(#[from] DeployError),
}

/// The answer, for printing or as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    method: String,
    /// As functions see it.
    url: String,
    /// Why the request fails before any function runs.
    error: Option<String>,
    /// Where each `Basic-Auth` rule that it must pass is declared.
    #[serde(default)]
    passwords: Vec<String>,
    functions: Vec<Run>,
    skipped: Vec<Skipped>,
    origin: Origin,
}

#[derive(Debug, Serialize, Deserialize)]
struct RouteName {
    function: String,
    route: String,
    declared_at: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Run {
    #[serde(flatten)]
    name: RouteName,
    cached: bool,
    /// The other path to the same content that the route matched.
    alias: Option<String>,
    params: BTreeMap<String, String>,
    rate_limit: Option<RateLimit>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Skipped {
    #[serde(flatten)]
    name: RouteName,
    reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
struct Origin {
    /// Where the redirect rule that applies was declared.
    rule: Option<String>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Answer {
    File {
        file: String,
        status: u16,
        headers: Vec<AddedHeader>,
    },
    Redirect {
        location: String,
        status: u16,
    },
    Proxy {
        url: String,
    },
    Upstream {
        url: String,
    },
    Function {
        function: String,
        route: String,
        declared_at: String,
        params: BTreeMap<String, String>,
    },
    Image {
        query: String,
    },
    Failure {
        error: String,
    },
    MethodNotAllowed,
    NotFound,
}

#[derive(Debug, Serialize, Deserialize)]
struct AddedHeader {
    name: String,
    value: String,
    declared_at: String,
}

impl Place for Option<String> {
    fn country(&self) -> Option<&str> {
        self.as_deref()
    }
}

pub fn explain(manifest: &Manifest, question: &Question) -> Result<Report, ExplainError> {
    follow(&Plan::new(manifest, question.upstream.as_deref())?, question)
}

impl Deploy {
    /// [`explain`], for a deploy as this edge serves it.
    pub fn explain(&self, question: &Question) -> Result<Report, ExplainError> {
        follow(&self.0.plan, question)
    }
}

fn follow(plan: &Plan, question: &Question) -> Result<Report, ExplainError> {
    let (scheme, host, target) =
        split(question).ok_or_else(|| ExplainError::Url(question.url.clone()))?;
    let mut headers = question.headers.clone();
    headers.insert(header::HOST, host.header());
    let (method, place) = (&question.method, &question.country);
    let facts = Facts { method, scheme, host: &host, target: &target, headers: &headers, place };

    let (chain, error) = match plan.chain(&facts, &[]) {
        Ok(chain) => (chain, None),
        Err(failure) => (Vec::new(), Some(format!("{}: {}", failure.code, failure.cause))),
    };
    let (aliases, mut functions, mut skipped) = (plan.aliases(&facts), Vec::new(), Vec::new());
    for (number, (route, verdict)) in plan.routes.verdicts(&facts, &aliases).enumerate() {
        let name = RouteName {
            function: route.function.clone(),
            route: route.path.source.clone(),
            declared_at: route.declared_at.clone(),
        };
        match (chain.iter().find(|matched| matched.route == number), verdict) {
            (Some(matched), Ok(Verdict::Matches(path))) => functions.push(Run {
                name,
                cached: matched.cached,
                alias: (path != target.path()).then(|| path.to_owned()),
                params: plan
                    .routes
                    .params(matched)
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
                rate_limit: plan
                    .routes
                    .function(matched)
                    .rate_limit
                    .as_ref()
                    .map(|limit| limit.settings.clone()),
            }),
            (_, Ok(Verdict::Matches(_))) if error.is_some() => {
                skipped.push(Skipped {
                    name,
                    reason: "it matches, but the request fails first".into(),
                });
            }
            (_, Ok(verdict)) => {
                skipped.push(Skipped { name, reason: reason(route, &verdict, &facts) })
            }
            (_, Err(error)) => skipped.push(Skipped { name, reason: error.to_string() }),
        }
    }
    let url = format!("{scheme}://{}{target}", host.as_str());
    Ok(Report {
        method: method.to_string(),
        url,
        error,
        passwords: plan.password_rules(&facts).iter().map(|it| it.declared_at.clone()).collect(),
        functions,
        skipped,
        origin: origin(plan, &facts),
    })
}

/// The path is left as it was typed, for the edge's own normaliser.
fn split(question: &Question) -> Option<(&'static str, Host, Target)> {
    let url = question.url.trim();
    if url.starts_with('/') {
        let host = headers::text(&question.headers, header::HOST).unwrap_or("localhost");
        return Some(("http", Host::parse(&host.parse().ok()?)?, Target::parse(url)?));
    }
    let (scheme, rest) = url.split_once("://")?;
    let scheme = ["http", "https"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
    let (host, target) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    Some((scheme, Host::parse(&host.parse().ok()?)?, Target::parse(&format!("/{target}"))?))
}

fn reason(route: &manifest::Route, verdict: &Verdict<'_>, facts: &Facts<'_>) -> String {
    match verdict {
        Verdict::Matches(_) => "it matches, but an earlier route already runs this function".into(),
        Verdict::OtherPath => "the path does not match".into(),
        Verdict::Excluded(number) => {
            format!("the path is excluded by {}", route.excluded[*number].source)
        }
        Verdict::OtherMethod => format!("the method is not {}", route.methods.join(" or ")),
        Verdict::HeaderFails(name) => {
            match (route.headers.get(name.as_str()), facts.headers.contains_key(*name)) {
                (_, false) => format!("the header {name} is missing"),
                (Some(HeaderCondition::Matches(regex)), _) => {
                    format!("the header {name} does not match {regex}")
                }
                _ => format!("the header {name} is present"),
            }
        }
    }
}

fn origin(plan: &Plan, facts: &Facts<'_>) -> Origin {
    let (rule, action) = plan.origin(facts);
    let answer = match action {
        Action::File(file, status) => {
            let mut headers: Vec<AddedHeader> = Vec::new();
            for rule in plan.header_rules.matching(facts.target.path()) {
                for (name, value) in &rule.values {
                    headers.retain(|earlier| earlier.name != name.as_str());
                    let value = String::from_utf8_lossy(value.as_bytes()).into();
                    headers.push(AddedHeader {
                        name: name.to_string(),
                        value,
                        declared_at: rule.declared_at.clone(),
                    });
                }
            }
            Answer::File { file: file.name.clone(), status: status.as_u16(), headers }
        }
        Action::Redirect(location, status) => {
            Answer::Redirect { location, status: status.as_u16() }
        }
        Action::Proxy(url) => Answer::Proxy { url },
        Action::Upstream(url) => Answer::Upstream { url },
        Action::Function(Ok(called)) => Answer::Function {
            function: called.function.name.clone(),
            route: called.route.path.source.clone(),
            declared_at: called.route.declared_at.clone(),
            params: called.params.into_iter().collect(),
        },
        Action::Function(Err(failure)) => {
            Answer::Failure { error: format!("{}: {}", failure.code, failure.cause) }
        }
        Action::Image(asked) => Answer::Image { query: asked.query().into() },
        Action::MethodNotAllowed => Answer::MethodNotAllowed,
        Action::NotFound => Answer::NotFound,
    };
    Origin { rule: rule.map(|rule| rule.declared.declared_at.clone()), answer }
}

impl fmt::Display for RouteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {} ({})", self.function, self.route, self.declared_at)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} {}\n", self.method, self.url)?;
        for place in &self.passwords {
            writeln!(f, "It needs a password of the Basic-Auth rule at {place}.")?;
        }
        match &self.error {
            Some(error) => writeln!(f, "The request fails with {error}")?,
            None if self.functions.is_empty() => writeln!(f, "No edge function runs.")?,
            None => writeln!(f, "Functions, in order:")?,
        }
        for (number, run) in (1..).zip(&self.functions) {
            writeln!(
                f,
                "  {number}. {}{}",
                run.name,
                if run.cached { ", behind the cache" } else { "" }
            )?;
            if let Some(alias) = &run.alias {
                writeln!(f, "     as {alias} names the same content")?;
            }
            for (name, value) in &run.params {
                writeln!(f, "     params.{name} = {value}")?;
            }
            if let Some(RateLimit { limit, window_seconds, .. }) = run.rate_limit {
                writeln!(f, "     limited to {limit} requests in {window_seconds} s")?;
            }
        }
        if !self.skipped.is_empty() {
            writeln!(f, "\nRoutes that do not run:")?;
        }
        for Skipped { name, reason } in &self.skipped {
            writeln!(f, "  {name}: {reason}")?;
        }
        let when =
            if self.functions.is_empty() { "" } else { ", if the functions pass the request on" };
        writeln!(f, "\nOrigin{when}:")?;
        if let Some(rule) = &self.origin.rule {
            writeln!(f, "  the rule at {rule} applies")?;
        }
        match &self.origin.answer {
            Answer::File { file, status, headers } => {
                writeln!(f, "  {status} with the file {file}")?;
                headers.iter().try_for_each(|AddedHeader { name, value, declared_at }| {
                    writeln!(f, "  {name}: {value} ({declared_at})")
                })
            }
            Answer::Redirect { location, status } => writeln!(f, "  {status} to {location}"),
            Answer::Proxy { url } => writeln!(f, "  proxied to {url}"),
            Answer::Upstream { url } => writeln!(f, "  the upstream origin answers {url}"),
            Answer::Function { function, route, declared_at, params } => {
                writeln!(f, "  the serverless function {function} on {route} ({declared_at})")?;
                params.iter().try_for_each(|(name, value)| writeln!(f, "  params.{name} = {value}"))
            }
            Answer::Image { query } => writeln!(f, "  the image service, with {query}"),
            Answer::Failure { error } => writeln!(f, "  the request fails with {error}"),
            Answer::MethodNotAllowed => writeln!(f, "  405, as a file answers only GET and HEAD"),
            Answer::NotFound => writeln!(f, "  404, as no rule or file matches"),
        }
    }
}
