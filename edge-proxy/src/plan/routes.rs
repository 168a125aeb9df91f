//! Which functions a request runs.

use std::{borrow::Cow, collections::HashMap};

use http::HeaderName;
use tindra_protocol::{
    Pattern, PatternError,
    manifest::{self, HeaderCondition, Manifest, OnError},
};

use super::{DeployError, Facts, budget::Budget, literals::PathMatcher, prefix::PrefixIndex};
use crate::{headers, plan::limit::Limit};

pub(crate) struct Function {
    pub name: String,
    pub on_error: OnError,
    pub rate_limit: Option<Limit>,
}

/// A function's place in a chain.
#[derive(Clone)]
pub(crate) struct Matched {
    pub route: usize,
    pub function: usize,
    pub cached: bool,
    /// What each of the route's groups took.
    groups: Vec<Option<String>>,
}

/// Other paths for what a request would reach. A function that guards one of them guards the request too.
#[derive(Default)]
pub(crate) struct Aliases<'p> {
    pub paths: Vec<Cow<'p, str>>,
    /// They are what another server may read the path as, so an exclusion of the path as it was written
    /// proves nothing: `/admin;.css` is no stylesheet.
    pub outrank_exclusions: bool,
}

/// What one route makes of a request.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict<'a> {
    /// It matches this path, which is the request's own or an alias.
    Matches(&'a str),
    OtherPath,
    /// By this exclusion of the route's.
    Excluded(usize),
    OtherMethod,
    HeaderFails(&'a HeaderName),
}

struct Route {
    declared: manifest::Route,
    function: usize,
    path: PathMatcher,
    excluded: Vec<PathMatcher>,
    headers: Vec<(HeaderName, Condition)>,
}

enum Condition {
    Present(bool),
    Matches(Pattern),
}

pub(crate) struct Routes {
    routes: Vec<Route>,
    functions: Vec<Function>,
    index: PrefixIndex,
}

impl Routes {
    pub(super) fn of_edge_functions(manifest: &Manifest) -> Result<Self, DeployError> {
        Self::new(&manifest.routes, |name| {
            manifest.functions.get(name).cloned().unwrap_or_default()
        })
    }

    /// Of those that have `prefer_static`, or of those that do not.
    pub(super) fn of_serverless(
        manifest: &Manifest,
        prefer_static: bool,
    ) -> Result<Self, DeployError> {
        let function = |name: &str| manifest.serverless.get(name);
        let routes = manifest.serverless_routes.iter().filter(|route| {
            function(&route.function).is_some_and(|it| it.prefer_static == prefer_static)
        });
        Self::new(routes, |name| manifest::Function {
            rate_limit: function(name).and_then(|function| function.rate_limit.clone()),
            ..manifest::Function::default()
        })
    }

    fn new<'m>(
        declared: impl IntoIterator<Item = &'m manifest::Route>,
        settings: impl Fn(&str) -> manifest::Function,
    ) -> Result<Self, DeployError> {
        let (mut routes, mut functions, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
        for declared in declared {
            let name = &declared.function;
            let number = *numbers.entry(name).or_insert(functions.len());
            if number == functions.len() {
                let settings = settings(name);
                let limit =
                    settings.rate_limit.map(|limit| Limit::new(format!("function {name}"), &limit));
                let (name, on_error) = (name.clone(), settings.on_error);
                functions.push(Function { name, on_error, rate_limit: limit.transpose()? });
            }
            let route = Route::new(declared, number);
            routes.push(route.map_err(|problem| DeployError::at(&declared.declared_at, problem))?);
        }
        routes.sort_by_key(|route| route.declared.cached);
        let index = PrefixIndex::new(routes.iter().map(|route| &route.path.prefix));
        Ok(Self { routes, functions, index })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    pub(crate) fn function(&self, matched: &Matched) -> &Function {
        &self.functions[matched.function]
    }

    /// `context.params` for a function in a chain.
    pub(crate) fn params<'a>(
        &'a self,
        matched: &'a Matched,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let names = self.routes[matched.route].declared.params.iter();
        names
            .zip(&matched.groups)
            .filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)))
    }

    /// Every function with a matching route, once, uncached ones first.
    ///
    /// Aliases do not count for `earlier` functions, so the one on `/page` can rewrite to `/page.html` or
    /// fetch it. A route whose pattern runs out of steps is the error: skipping it could skip a guard.
    pub(super) fn chain(
        &self,
        facts: &Facts<'_>,
        aliases: &Aliases<'_>,
        earlier: &[usize],
    ) -> Result<Vec<Matched>, &manifest::Route> {
        let paths = aliases.paths.iter().map(|alias| &**alias).chain([facts.target.path()]);
        let mut chain: Vec<Matched> = Vec::new();
        let budget = &mut Budget::new();
        for number in self.index.candidates(paths) {
            let route @ Route { declared, function, .. } = &self.routes[number];
            if chain.iter().any(|matched| matched.function == *function) {
                continue;
            }
            let aliases = if earlier.contains(function) { &Aliases::default() } else { aliases };
            if let Verdict::Matches(path) =
                route.judge(facts, aliases, budget).map_err(|_| declared)?
            {
                let mut groups = Vec::new();
                if !declared.params.is_empty() {
                    let found = route.path.groups(path).map_err(|_| declared)?;
                    groups.extend(found.into_iter().map(|group| group.map(str::to_owned)));
                }
                chain.push(Matched {
                    route: number,
                    function: *function,
                    cached: declared.cached,
                    groups,
                });
            }
        }
        Ok(chain)
    }

    pub(crate) fn declared(&self, matched: &Matched) -> &manifest::Route {
        &self.routes[matched.route].declared
    }

    /// The routes that match one of `paths`, whatever the method and the headers are.
    pub(super) fn covering(&self, paths: &[&str]) -> Vec<&manifest::Route> {
        let routes =
            self.index.candidates(paths.iter().copied()).into_iter().map(|it| &self.routes[it]);
        let covers = |route: &&Route| {
            let judge = |path| route.judge_path(path, &mut Budget::new());
            paths.iter().any(|path| matches!(judge(path), Ok(Verdict::Matches(_))))
        };
        routes.filter(covers).map(|route| &route.declared).collect()
    }

    /// Each route in order, with what it makes of the request.
    pub(crate) fn verdicts<'a>(
        &'a self,
        facts: &'a Facts<'_>,
        aliases: &'a Aliases<'_>,
    ) -> impl Iterator<Item = (&'a manifest::Route, Result<Verdict<'a>, PatternError>)> {
        let mut budget = Budget::new();
        self.routes
            .iter()
            .map(move |route| (&route.declared, route.judge(facts, aliases, &mut budget)))
    }
}

impl Route {
    fn new(declared: &manifest::Route, function: usize) -> Result<Self, String> {
        let matcher = |pattern: &manifest::PathPattern| {
            PathMatcher::new(&pattern.regex).map_err(|error| format!("{}: {error}", pattern.source))
        };
        let header = |(name, condition): (&String, &HeaderCondition)| {
            let condition = match condition {
                HeaderCondition::Present => Condition::Present(true),
                HeaderCondition::Absent => Condition::Present(false),
                HeaderCondition::Matches(regex) => Condition::Matches(
                    Pattern::new(regex).map_err(|error| format!("{regex}: {error}"))?,
                ),
            };
            Ok((name.parse().map_err(|_| format!("{name:?} is not a header name"))?, condition))
        };
        Ok(Self {
            function,
            path: matcher(&declared.path)?,
            excluded: declared.excluded.iter().map(matcher).collect::<Result<_, _>>()?,
            headers: declared.headers.iter().map(header).collect::<Result<_, String>>()?,
            declared: declared.clone(),
        })
    }

    fn judge<'a>(
        &'a self,
        facts: &Facts<'a>,
        aliases: &'a Aliases<'_>,
        budget: &mut Budget,
    ) -> Result<Verdict<'a>, PatternError> {
        let mut verdict = self.judge_path(facts.target.path(), budget)?;
        for alias in &aliases.paths {
            let is_open = match verdict {
                Verdict::Excluded(_) => aliases.outrank_exclusions,
                _ => verdict == Verdict::OtherPath,
            };
            if is_open && let found @ Verdict::Matches(_) = self.judge_path(alias, budget)? {
                verdict = found;
            }
        }
        if !matches!(verdict, Verdict::Matches(_)) {
            return Ok(verdict);
        }
        let methods = &self.declared.methods;
        // HEAD cannot be declared, and would otherwise show what a GET-only guard hides.
        let method = if facts.method == http::Method::HEAD { "GET" } else { facts.method.as_str() };
        if !methods.is_empty()
            && !methods.iter().any(|allowed| allowed.eq_ignore_ascii_case(method))
        {
            return Ok(Verdict::OtherMethod);
        }
        for (name, condition) in &self.headers {
            budget.check()?;
            let holds = match (condition, headers::joined(facts.headers, name)) {
                (Condition::Present(wanted), value) => *wanted == value.is_some(),
                (Condition::Matches(pattern), Some(value)) => pattern.is_match(&value)?,
                (Condition::Matches(_), None) => false,
            };
            if !holds {
                return Ok(Verdict::HeaderFails(name));
            }
        }
        Ok(verdict)
    }

    fn judge_path<'a>(
        &self,
        path: &'a str,
        budget: &mut Budget,
    ) -> Result<Verdict<'a>, PatternError> {
        budget.check()?;
        if !self.path.is_match(path)? {
            return Ok(Verdict::OtherPath);
        }
        for (number, exclusion) in self.excluded.iter().enumerate() {
            budget.check()?;
            if exclusion.is_match(path)? {
                return Ok(Verdict::Excluded(number));
            }
        }
        Ok(Verdict::Matches(path))
    }
}
