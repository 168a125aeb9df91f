//! Finds rewrite rules that serve a file, or run a serverless function, without what guards it.
//!
//! As on Netlify, no function runs for a rewrite's target. So `/en/* /:splat 200` would serve `/admin/x` at
//! `/en/admin/x`, past a guard on `/admin/*`.

use std::collections::BTreeMap;

use tindra_protocol::{
    finding::Finding,
    manifest::{Manifest, Redirect, Route},
};

use super::{DeployError, Plan, files::StaticFile, prefix::PrefixIndex, redirects::Rule};
use crate::path::Target;

/// Stands for a part of a path that does not decide which file is served.
const ANY_VALUE: &str = "any-page";

/// One for each rule that reaches a guarded file. This is CPU-bound.
pub fn findings(manifest: &Manifest) -> Result<Vec<Finding>, DeployError> {
    let mut manifest = manifest.clone();
    if manifest.spa_fallback {
        let (from, to, declared_at) = ("/*".into(), "/index.html".into(), "spa_fallback".into());
        manifest.redirects.push(Redirect {
            from,
            to,
            status: 200,
            declared_at,
            ..Redirect::default()
        });
    }
    let plan = Plan::new(&manifest, None)?;
    let (variable, fixed): (Vec<_>, Vec<_>) = (plan.redirects.rules.iter().enumerate())
        .filter(|(_, rule)| !rule.status.is_redirection())
        .filter_map(|(number, rule)| Some((number, rule, rule.to.as_pattern()?)))
        .partition(|(_, rule, _)| rule.to.has_variable_path());

    let mut found = BTreeMap::new();
    // A fixed page with an error's status is meant for those who are turned away.
    for (number, rule, _) in fixed.into_iter().filter(|(_, rule, _)| rule.status.is_success()) {
        found.extend(plan.bypass(rule, &[]).map(|finding| (number, finding)));
    }
    let index = PrefixIndex::new(variable.iter().map(|(_, _, (target, _))| target.prefix()));
    let mut files: Vec<_> = plan.files.all().filter(|_| !variable.is_empty()).collect();
    files.sort_by_key(|file| &file.name);
    for file in files {
        let paths = plan.files.paths_of(file, "");
        let paths: Vec<_> = paths.iter().map(|path| &**path).collect();
        if plan.guards(&paths).is_empty() {
            continue;
        }
        // A rewrite serves the file also where a visitor would be redirected by a final slash.
        let bare = paths.iter().map(|path| path.trim_end_matches('/'));
        for path in bare.flat_map(|bare| [bare.to_owned(), format!("{bare}/")]) {
            for (number, rule, (target, numbers)) in
                index.candidates([&*path]).into_iter().map(|it| &variable[it])
            {
                let Some(values) = target.captures(&path).filter(|_| !found.contains_key(number))
                else {
                    continue;
                };
                let values: Vec<_> = numbers.iter().copied().zip(values).collect();
                found.extend(plan.bypass(rule, &values).map(|finding| (*number, finding)));
            }
        }
    }
    let rewrites = plan.redirects.rules.iter().enumerate().filter(|(_, it)| it.status == 200);
    for (number, rule) in rewrites.filter(|_| !manifest.serverless_routes.is_empty()) {
        let mut routes = manifest.serverless_routes.iter();
        if let Some(finding) = routes.find_map(|route| plan.bypass_to_function(rule, route)) {
            found.entry(number).or_insert(finding);
        }
    }
    Ok(found.into_values().collect())
}

#[derive(PartialEq)]
enum Guard<'p> {
    Function(&'p str),
    /// Where the rule with that condition is declared.
    Role(&'p str),
}

impl Plan {
    fn guards(&self, paths: &[&str]) -> Vec<Guard<'_>> {
        let functions =
            self.routes.covering(paths).into_iter().map(|route| Guard::Function(&route.function));
        let covers = |rule: &&Rule| {
            rule.declared.role && paths.iter().any(|path| rule.from.captures(path).is_some())
        };
        let roles = self.redirects.candidates(paths.iter().copied()).filter(covers);
        functions.chain(roles.map(|rule| Guard::Role(&rule.declared.declared_at))).collect()
    }

    /// The guards of a request for `path`, which is `file`'s if there is one.
    fn guards_of(&self, path: &str, file: Option<&StaticFile>) -> Vec<Guard<'_>> {
        let aliases = file.map(|file| self.files.paths_of(file, path)).unwrap_or_default();
        let paths: Vec<_> = aliases.iter().map(|alias| &**alias).chain([path]).collect();
        self.guards(&paths)
    }

    /// The finding, if a request that gives `rule` the `known` values gets a file past one of its guards.
    fn bypass(&self, rule: &Rule, known: &[(usize, &str)]) -> Option<Finding> {
        let (asked, to) = self.example(rule, known)?;
        let file = self.rewritten(rule, &to)?.file();
        let paths = self.files.paths_of(file, "");
        let paths: Vec<_> = paths.iter().map(|path| &**path).collect();
        self.lost_guard(rule, asked.path(), &paths, &format!("serves {:?}", file.name), "that file")
    }

    /// The same for the serverless function on `route`. One that takes every path looks at the path itself.
    fn bypass_to_function(&self, rule: &Rule, route: &Route) -> Option<Finding> {
        let source = Some(&route.path.source).filter(|source| *source != "/*")?;
        let segments =
            source.split('/').map(|it| if it.contains([':', '*']) { ANY_VALUE } else { it });
        let path = segments.collect::<Vec<_>>().join("/");
        let (target, numbers) = rule.to.as_pattern()?;
        let known: Vec<_> = numbers.into_iter().zip(target.captures(&path)?).collect();
        let (asked, _) = self.example(rule, &known)?;
        let action = format!("runs the serverless function `{}`", route.function);
        self.lost_guard(rule, asked.path(), &[&path], &action, &path)
    }

    /// A request that gives `rule` the `known` values and that no other rule takes, and where `rule` sends it.
    fn example(&self, rule: &Rule, known: &[(usize, &str)]) -> Option<(Target, Target)> {
        let value = |number| {
            known.iter().find(|known| known.0 == number).map_or(ANY_VALUE, |known| known.1)
        };
        let count = rule.from.names.len() + rule.declared.query.len();
        let values: Vec<_> = (0..count).map(value).collect();
        let request = Target::parse(&rule.from.example(&values))?;
        let asked = request.path();
        rule.from.captures(asked)?;

        let own_file = self.files.find(asked).map(|found| found.file());
        let applies = |rule: &&Rule| rule.declared.force || own_file.is_none();
        let always_wins = |other: &&Rule| {
            is_unconditional(&other.declared) && other.from.captures(asked).is_some()
        };
        let mut candidates = self.redirects.candidates([asked]).filter(applies);
        let winner = candidates.find(|other| std::ptr::eq(*other, rule) || always_wins(other))?;
        std::ptr::eq(winner, rule).then_some(())?;

        Some((request.clone(), Target::parse(&rule.to.fill(&values, "")?)?))
    }

    /// The finding, if something guards `paths` and not `asked`.
    fn lost_guard(
        &self,
        rule: &Rule,
        asked: &str,
        paths: &[&str],
        action: &str,
        covered: &str,
    ) -> Option<Finding> {
        let kept = self.guards_of(asked, self.files.find(asked).map(|found| found.file()));
        let (guard, fix) =
            match self.guards(paths).into_iter().find(|guard| !kept.contains(guard))? {
                Guard::Function(name) => {
                    (format!("the function `{name}`"), "Give the function a route for such paths")
                }
                Guard::Role(place) => {
                    (format!("the Role rule at {place}"), "Repeat that rule for such paths")
                }
            };
        let Redirect { from, declared_at, .. } = &rule.declared;
        let message = format!(
            "{declared_at}: this rule {action} at {asked}, without {guard}, which covers {covered}\n    \
             {fix}, or close them with an earlier rule"
        );
        Some(Finding::new(format!("unguarded-rewrite:{from}"), message))
    }
}

fn is_unconditional(rule: &Redirect) -> bool {
    let conditions = [&rule.countries, &rule.languages, &rule.cookies];
    rule.origin.is_none() && rule.query.is_empty() && conditions.iter().all(|list| list.is_empty())
}
