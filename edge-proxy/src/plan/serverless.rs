//! Which serverless function answers a path.

use tindra_protocol::{
    ErrorCode,
    manifest::{self, Manifest},
};

use super::{
    DeployError, Facts,
    routes::{Aliases, Function, Routes},
};
use crate::{failure::Failure, path::Target};

pub(crate) struct ServerlessRoutes {
    /// These go ahead of rules and files.
    first: Routes,
    /// Those with `preferStatic`, which answer where no rule or file does.
    last: Routes,
}

/// A serverless function that is to answer.
pub(crate) struct Called<'p> {
    pub function: &'p Function,
    pub route: &'p manifest::Route,
    pub params: Vec<(String, String)>,
    /// Replaces the request's, after a rewrite.
    pub target: Option<Target>,
}

pub(super) type Matching<'p> = Option<Result<Called<'p>, Failure>>;

impl ServerlessRoutes {
    pub(super) fn new(manifest: &Manifest) -> Result<Self, DeployError> {
        let routes = |prefer_static| Routes::of_serverless(manifest, prefer_static);
        Ok(Self { first: routes(false)?, last: routes(true)? })
    }

    pub(super) fn before_files(&self, facts: &Facts<'_>) -> Matching<'_> {
        find(&self.first, facts)
    }

    pub(super) fn after_files(&self, facts: &Facts<'_>) -> Matching<'_> {
        find(&self.last, facts)
    }
}

fn find<'p>(routes: &'p Routes, facts: &Facts<'_>) -> Matching<'p> {
    if routes.is_empty() {
        return None;
    }
    let chain = match routes.chain(facts, &Aliases::default(), &[]) {
        Ok(chain) => chain,
        Err(route) => return Some(Err(gave_up(route, facts))),
    };
    let matched = chain.first()?;
    Some(Ok(Called {
        function: routes.function(matched),
        route: routes.declared(matched),
        params: routes.params(matched).map(|(name, value)| (name.into(), value.into())).collect(),
        target: None,
    }))
}

pub(super) fn gave_up(route: &manifest::Route, facts: &Facts<'_>) -> Failure {
    let cause = format!("the route at {} gave up on {}", route.declared_at, facts.target);
    Failure::new(ErrorCode::PatternLimit, cause)
}
