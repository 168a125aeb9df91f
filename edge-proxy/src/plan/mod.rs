//! A manifest compiled for matching: which functions run for a request, and what the origin does with it.
//!
//! Nothing here does I/O, so live traffic and `explain` ask the same code.

mod budget;
mod facts;
pub(crate) mod files;
mod glob;
mod header_rules;
pub(crate) mod limit;
mod literals;
mod passwords;
mod prefix;
pub(crate) mod redirects;
pub(crate) mod routes;
pub(crate) mod serverless;
mod skew;
mod template;
mod unguarded;

use std::collections::BTreeMap;

use http::{Method, StatusCode};
use tindra_protocol::{
    Pattern,
    manifest::{Form, Manifest, PasswordRule},
};

pub(crate) use self::facts::{Facts, Place};
pub use self::unguarded::findings;
use self::{
    files::{Files, Found, StaticFile},
    header_rules::HeaderRules,
    passwords::PasswordRules,
    redirects::{Redirects, Rule},
    routes::{Aliases, Matched, Routes},
    serverless::{Called, Matching, ServerlessRoutes},
    skew::Skew,
};
use crate::{
    DeployError,
    failure::Failure,
    path::{self, Target},
};

const IMAGES_PATH: &str = "/.netlify/images";

/// What the origin does with a request.
pub(crate) enum Action<'p> {
    File(&'p StaticFile, StatusCode),
    Redirect(String, StatusCode),
    /// To this URL, for a rule.
    Proxy(String),
    /// To this URL on the site's own origin server.
    Upstream(String),
    Function(Result<Called<'p>, Failure>),
    /// The image service, with its options in this query.
    Image(Target),
    MethodNotAllowed,
    /// The site has no page for it.
    NotFound,
}

pub(crate) struct Plan {
    pub routes: Routes,
    pub header_rules: HeaderRules,
    pub forms: BTreeMap<String, Form>,
    pub skew: Option<Skew>,
    passwords: PasswordRules,
    remote_images: Vec<Pattern>,
    serverless: ServerlessRoutes,
    redirects: Redirects,
    files: Files,
    /// With no final slash.
    upstream: Option<String>,
    spa_fallback: bool,
}

impl Plan {
    pub(crate) fn new(manifest: &Manifest, upstream: Option<&str>) -> Result<Self, DeployError> {
        Ok(Self {
            routes: Routes::of_edge_functions(manifest)?,
            serverless: ServerlessRoutes::new(manifest)?,
            header_rules: HeaderRules::new(&manifest.headers)?,
            forms: manifest.forms.clone(),
            skew: manifest.skew_protection.as_ref().map(Skew::new).transpose()?,
            passwords: PasswordRules::new(&manifest.passwords),
            remote_images: skew::compile(&manifest.remote_images, "remote_images")?,
            redirects: Redirects::new(&manifest.redirects)?,
            files: Files::new(manifest),
            upstream: upstream.map(upstream_base).transpose()?,
            spa_fallback: manifest.spa_fallback,
        })
    }

    /// The functions to run, in order. `earlier` are those that have already had this request.
    pub(crate) fn chain(
        &self,
        facts: &Facts<'_>,
        earlier: &[usize],
    ) -> Result<Vec<Matched>, Failure> {
        if self.routes.is_empty() {
            return Ok(Vec::new());
        }
        self.routes
            .chain(facts, &self.aliases(facts), earlier)
            .map_err(|route| serverless::gave_up(route, facts))
    }

    pub(crate) fn has_no_files(&self) -> bool {
        self.files.all().next().is_none()
    }

    pub(crate) fn has_passwords(&self) -> bool {
        !self.passwords.is_empty()
    }

    /// The `Basic-Auth` rules that a request must pass, for its own path and for what a rewrite would serve.
    pub(crate) fn password_rules(&self, facts: &Facts<'_>) -> Vec<&PasswordRule> {
        let spellings = |target: &Target| {
            let loose = path::loose_readings(target.path());
            let loose = loose.iter().map(|reading| path::normalise(reading).into_owned());
            loose.chain([target.path().into()]).collect::<Vec<String>>()
        };
        let (mut asked, mut served) = (spellings(facts.target), Vec::new());
        asked.extend(self.aliases(facts).paths.into_iter().map(Into::into));
        let (rule, action) = self.origin(facts);
        let rewrite = rule.filter(|rule| !rule.status.is_redirection());
        if let Some(to) =
            rewrite.and_then(|rule| Target::parse(&rule.target(facts, facts.target.path())?))
        {
            served = spellings(&to);
        }
        if let Action::File(file, status) = action
            && (rule.is_some() || status == StatusCode::OK)
        {
            served.extend(self.files.paths_of(file, "").into_iter().map(Into::into));
        }
        let [asked, served] =
            [&asked, &served].map(|all| all.iter().map(|it| &**it).collect::<Vec<_>>());
        self.passwords.required(&asked, &served)
    }

    /// The file that anyone gets for this request, if no function, rule or password has a say.
    pub(crate) fn open_file(&self, facts: &Facts<'_>) -> Option<&StaticFile> {
        let (None, Action::File(file, StatusCode::OK)) = self.origin(facts) else { return None };
        let is_guarded = self.has_passwords() && !self.password_rules(facts).is_empty();
        (!is_guarded && self.chain(facts, &[]).is_ok_and(|chain| chain.is_empty())).then_some(file)
    }

    pub(crate) fn allows_remote_image(&self, url: &str) -> bool {
        self.remote_images.iter().any(|pattern| pattern.is_match(url).unwrap_or(false))
    }

    /// Whether a form may take this request from what the origin would do. A function with `preferStatic`
    /// yields only where there is a file.
    pub(crate) fn may_be_submission(
        &self,
        facts: &Facts<'_>,
        rule: Option<&Rule>,
        action: &Action<'_>,
    ) -> bool {
        if *facts.method != Method::POST || self.forms.is_empty() || rule.is_some_and(Rule::closes)
        {
            return false;
        }
        match action {
            Action::Proxy(_) | Action::Image(_) => false,
            Action::Function(_) => {
                rule.is_none()
                    && self.files.find(facts.target.path()).is_some()
                    && self.serverless.before_files(facts).is_none()
            }
            _ => true,
        }
    }

    pub(crate) fn aliases(&self, facts: &Facts<'_>) -> Aliases<'_> {
        let path = facts.target.path();
        let mut paths = match self.files.find(path) {
            Some(Found::File(file)) => self.files.paths_of(file, path),
            _ => Vec::new(),
        };
        let readings = path::loose_readings(path);
        let may_be_misread = !readings.is_empty()
            && matches!(
                self.origin(facts).1,
                Action::Proxy(_) | Action::Upstream(_) | Action::Function(_)
            );
        if may_be_misread {
            paths.extend(
                readings.iter().map(|reading| path::normalise(reading).into_owned().into()),
            );
        }
        Aliases { paths, outrank_exclusions: may_be_misread }
    }

    /// What the origin does, and the rule that says so, if one does.
    pub(crate) fn origin(&self, facts: &Facts<'_>) -> (Option<&Rule>, Action<'_>) {
        let target = facts.target;
        let found = self.files.find(target.path());
        let aliases = || match found {
            Some(Found::File(file)) => self.files.paths_of(file, target.path()),
            _ => Vec::new(),
        };
        let ruled = self.redirects.first(facts, found.is_some(), aliases);
        let is_closed = ruled.as_ref().is_some_and(|(rule, _)| rule.closes());
        let is_open = ruled.as_ref().is_none_or(|(rule, _)| rule.declared.is_fallback());
        if !is_closed && target.path() == IMAGES_PATH {
            return (None, image(facts, target));
        }
        if !is_closed && let Some(called) = self.function(facts, found.is_some(), is_open) {
            return (None, Action::Function(called));
        }
        let Some((rule, to)) = ruled else {
            let action = match found {
                Some(Found::Moved(mut location, _) | Found::OtherCase(mut location, _))
                    if only_reads(facts) =>
                {
                    location.push_str(&target.as_str()[target.path().len()..]);
                    Action::Redirect(location, StatusCode::MOVED_PERMANENTLY)
                }
                found => self.content(facts, target, found, StatusCode::OK),
            };
            return (None, action);
        };
        let action = if rule.status.is_redirection() {
            Action::Redirect(to, rule.status)
        } else if !to.starts_with('/') {
            Action::Proxy(to)
        } else if let Some(to) = Target::parse(&to) {
            let found = self.rewritten(rule, &to);
            match self.rewritten_to_function(facts, rule, &to, found.is_some()) {
                _ if to.path() == IMAGES_PATH && rule.status == StatusCode::OK => image(facts, &to),
                Some(called) => Action::Function(called),
                None => self.content(facts, &to, found, rule.status),
            }
        } else {
            self.not_found()
        };
        (Some(rule), action)
    }

    /// The serverless function that answers, given whether there is a file and whether rules leave the path open.
    fn function(&self, facts: &Facts<'_>, has_file: bool, is_open: bool) -> Matching<'_> {
        let is_free = is_open && !(has_file && only_reads(facts));
        (self.serverless.before_files(facts))
            .or_else(|| is_free.then(|| self.serverless.after_files(facts))?)
    }

    /// As on Netlify, the function sees the path that was asked for, and the query of the rule's target. So a
    /// rule with an error's status reaches none: it would serve what the rule closes.
    fn rewritten_to_function(
        &self,
        facts: &Facts<'_>,
        rule: &Rule,
        to: &Target,
        has_file: bool,
    ) -> Matching<'_> {
        let facts_there = Facts { target: to, ..*facts };
        let called = (rule.status == StatusCode::OK)
            .then(|| self.function(&facts_there, has_file, true))??;
        let query = &to.as_str()[to.path().len()..];
        let target = Target::parse(&[facts.target.path(), query].concat());
        Some(called.map(|called| Called { target, ..called }))
    }

    /// The file that `rule` reaches at `to`. Case is ignored only in what the owner wrote: a visitor could
    /// otherwise pass a guard on `/en/admin/*` by asking for `/en/ADMIN/x`.
    fn rewritten(&self, rule: &Rule, to: &Target) -> Option<Found<'_>> {
        let is_allowed = |found: &Found<'_>| {
            !matches!(found, Found::OtherCase(..)) || !rule.to.has_variable_path()
        };
        self.files.find(to.path()).filter(is_allowed)
    }

    fn content<'p>(
        &'p self,
        facts: &Facts<'_>,
        target: &Target,
        found: Option<Found<'p>>,
        status: StatusCode,
    ) -> Action<'p> {
        let servable = only_reads(facts) || status != StatusCode::OK;
        match (found, &self.upstream) {
            (Some(found), _) if servable => Action::File(found.file(), status),
            (_, Some(base)) if status == StatusCode::OK => {
                Action::Upstream(format!("{base}{target}"))
            }
            (Some(_), _) => Action::MethodNotAllowed,
            (None, _) => match self.files.named("/index.html") {
                Some(index)
                    if self.spa_fallback && only_reads(facts) && status == StatusCode::OK =>
                {
                    Action::File(index, status)
                }
                _ => self.not_found(),
            },
        }
    }

    fn not_found(&self) -> Action<'_> {
        let page = self.files.named("/404.html");
        page.map_or(Action::NotFound, |page| Action::File(page, StatusCode::NOT_FOUND))
    }
}

fn image(facts: &Facts<'_>, asked: &Target) -> Action<'static> {
    if only_reads(facts) { Action::Image(asked.clone()) } else { Action::MethodNotAllowed }
}

fn only_reads(facts: &Facts<'_>) -> bool {
    matches!(*facts.method, Method::GET | Method::HEAD)
}

fn upstream_base(text: &str) -> Result<String, DeployError> {
    let is_plain = |url: &url::Url| {
        matches!(url.scheme(), "http" | "https") && !url.as_str().contains(['?', '#', '@'])
    };
    match url::Url::parse(text.trim()).ok().filter(is_plain) {
        Some(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        None => {
            let problem = format!("{text:?} is not like https://host or http://host:port");
            Err(DeployError::at("the upstream origin", problem))
        }
    }
}
