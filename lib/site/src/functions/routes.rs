//! Merges all declarations into the one ordered list of routes.

use std::collections::{BTreeMap, HashMap, HashSet};

use tindra_protocol::{
    Digest,
    manifest::{self, Route},
};

use super::{Function, declaration::Declaration};
use crate::{Error, Result, inputs::Site};

#[derive(Default)]
pub(crate) struct Functions {
    pub image: Option<Digest>,
    pub settings: BTreeMap<String, manifest::Function>,
    pub routes: Vec<Route>,
}

/// Exclusions, counted once for each route that they apply to.
const MAX_EXCLUSIONS: usize = 100_000;

/// The order is: `generated` entries, generated functions that those do not name, `own` entries, own
/// functions that those do not name. Cached routes then move to the end.
pub(super) fn merge(
    site: &mut Site,
    generated: Vec<Declaration>,
    own: Vec<Declaration>,
    inline: &[(&Function, Declaration)],
) -> Result<Functions> {
    let by_name: HashMap<_, _> = inline.iter().map(|pair| (pair.0.name.as_str(), pair)).collect();
    let mut list = List { routes: Vec::new(), limit: site.limits.routes, exclusions: 0 };
    for (entries, is_generated) in [(generated, true), (own, false)] {
        for entry in &entries {
            let Some((function, config)) = by_name.get(entry.function.as_str()) else {
                let cause = format!(
                    "there is no function named `{}`, so nothing would run on this route\n\
                     Correct the name, or remove the declaration",
                    entry.function
                );
                let error = entry.place.error(cause);
                site.findings.push(error.into_finding("missing-function", &entry.function));
                continue;
            };
            let merges = function.generated == is_generated;
            let is_replaced = |path| {
                !config.matchers.is_empty() && !config.matchers.iter().any(|it| it.path == path)
            };
            if merges && entry.matchers.iter().any(|matcher| is_replaced(matcher.path.clone())) {
                let cause = format!(
                    "the route in the function's own config, at {}, replaces this one",
                    config.place
                );
                site.warnings.push(entry.place.warning(cause));
            }
            list.add(Some(entry), merges.then_some(config), config)?;
        }
        let named: HashSet<_> = entries.iter().map(|entry| &entry.function).collect();
        for (function, config) in inline {
            if function.generated == is_generated && !named.contains(&function.name) {
                list.add(None, Some(config), config)?;
            }
        }
    }
    let mut routes = list.routes;
    routes.sort_by_key(|route| route.cached);

    let routed: HashSet<_> = routes.iter().map(|route| &route.function).collect();
    let mut functions = Functions::default();
    for (function, config) in inline {
        if routed.contains(&function.name) {
            functions.settings.insert(function.name.clone(), config.settings.clone());
        } else if let Some(key) = &config.unknown_key {
            let cause = format!(
                "the function `{}` has no route, so it would never run\n\
                 If `{}` is meant to give one, write `path` or `pattern`",
                function.name, key.key
            );
            site.findings.push(key.error(cause).into_finding("no-route", &function.name));
        } else if !function.generated {
            let cause = "this function has no `path` or `pattern`, here or in netlify.toml, so it never runs";
            site.warnings.push(Error::in_file(site.name(&function.path), cause).into_warning());
        }
    }
    Ok(Functions { routes, ..functions })
}

struct List {
    routes: Vec<Route>,
    limit: usize,
    exclusions: usize,
}

impl List {
    /// Adds the routes of `entry` with `over` laid over it. The exclusions of the function's `config`
    /// hold either way.
    fn add(
        &mut self,
        entry: Option<&Declaration>,
        over: Option<&Declaration>,
        config: &Declaration,
    ) -> Result<()> {
        let layers = || over.into_iter().chain(entry);
        let Some(routing) = layers().find(|layer| !layer.matchers.is_empty()) else {
            return Ok(());
        };
        let cached = over.and_then(|over| over.cached).or(routing.cached).unwrap_or(false);
        for matcher in &routing.matchers {
            if self.routes.len() == self.limit {
                return Err(matcher
                    .place
                    .error(format!("the site has more than the limit of {} routes", self.limit)));
            }
            self.exclusions +=
                entry.map_or(0, |entry| entry.excluded.len()) + config.excluded.len();
            if self.exclusions > MAX_EXCLUSIONS {
                return Err(matcher.place.error(format!(
                    "the site's routes have more than the limit of {MAX_EXCLUSIONS} exclusions"
                )));
            }
            self.routes.push(Route {
                function: config.function.clone(),
                path: matcher.path.clone(),
                params: matcher.params.clone(),
                excluded: entry
                    .into_iter()
                    .chain([config])
                    .flat_map(|it| it.excluded.clone())
                    .collect(),
                methods: layers().find_map(|layer| layer.methods.clone()).unwrap_or_default(),
                headers: layers().find_map(|layer| layer.headers.clone()).unwrap_or_default(),
                cached,
                declared_at: matcher.place.to_string(),
            });
        }
        Ok(())
    }
}
