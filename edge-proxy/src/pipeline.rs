//! The order of things: rate limits, uncached functions, the cache, cached functions, the origin.

use std::{fmt::Write, pin::Pin, sync::Arc, time::Instant};

use http::{HeaderValue, header};
use tindra_protocol::{ErrorCode, call::Target as Next};

use crate::{
    Response,
    cache::{self, Lookup, Source, fill::Fill},
    coding::Coding,
    counts::Met,
    failure::Failure,
    functions::invoke::{Answer, invoke},
    headers, origin,
    plan::{Action, routes::Link},
    rate_limit::Limited,
    request::{Request, Visit},
};

/// Rewrites that one request may go through.
const MAX_REWRITES: usize = 16;
/// Invocations that may wait for one another, through `next()` or a fetch of their own site.
const MAX_DEPTH: u8 = 8;

/// Where a request goes next.
#[derive(Clone)]
pub(crate) enum Stage {
    Routes,
    /// The cache, and these functions behind it.
    Cached(Vec<Link>),
    Origin,
    /// The origin, where a file answers whatever the method is, as an error page must.
    Page,
}

/// What a request has been through.
#[derive(Clone, Default)]
pub(crate) struct Trail {
    /// The paths that it was rewritten to.
    pub visited: Vec<String>,
    /// The functions that have had it, or that wait for it.
    pub functions: Vec<usize>,
    /// How many invocations wait for it.
    pub depth: u8,
}

/// One pass through the pipeline, for a visitor or for a function that calls back.
pub(crate) struct Trip<'v> {
    pub visit: &'v Arc<Visit>,
    pub trail: Trail,
    /// The content coding that the one who asked prefers.
    pub coding: Option<Coding>,
    /// `Server-Timing` entries, each followed by a comma, if they are wanted.
    pub timings: Option<String>,
    pub met: Met,
    cookies: Vec<HeaderValue>,
}

enum Flow {
    Done(Response),
    Go(Request, Stage),
}

impl<'v> Trip<'v> {
    pub(crate) fn for_visitor(visit: &'v Arc<Visit>, coding: Option<Coding>) -> Self {
        let timings = visit.deploy.server_timing.then(String::new);
        Self { coding, timings, ..Self::behind(visit, Trail::default()) }
    }

    pub(crate) fn behind(visit: &'v Arc<Visit>, trail: Trail) -> Self {
        Self { visit, trail, coding: None, timings: None, met: Met::default(), cookies: Vec::new() }
    }

    pub(crate) async fn run(
        &mut self,
        mut request: Request,
        mut stage: Stage,
    ) -> Result<Response, Failure> {
        if self.trail.depth > MAX_DEPTH {
            let cause =
                format!("calls are nested more than {MAX_DEPTH} deep at {}", request.target);
            return Err(Failure::new(ErrorCode::LoopDetected, cause));
        }
        let mut response = loop {
            let flow = match stage {
                Stage::Routes => self.route(request).await?,
                Stage::Cached(chain) if chain.is_empty() => Flow::Go(request, Stage::Origin),
                Stage::Cached(chain) => self.through_cache(request, chain).await?,
                Stage::Origin => Flow::Done(origin::answer(self, request).await?),
                Stage::Page => {
                    let (_, action) = self.visit.deploy.plan.origin(&self.visit.facts(&request));
                    if matches!(action, Action::MethodNotAllowed) {
                        request.turn_to_page(request.target.clone());
                    }
                    Flow::Go(request, Stage::Origin)
                }
            };
            match flow {
                Flow::Done(response) => break response,
                Flow::Go(changed, next) => (request, stage) = (changed, next),
            }
        };
        for cookie in self.cookies.drain(..) {
            response.headers_mut().append(header::SET_COOKIE, cookie);
        }
        Ok(response)
    }

    async fn route(&mut self, mut request: Request) -> Result<Flow, Failure> {
        let (visit, started) = (self.visit, self.clock());
        let plan = &visit.deploy.plan;
        let mut chain = plan.chain(&visit.facts(&request), &self.trail.functions)?;
        self.note("route", started);
        // A function that has already had this request has counted it.
        for link in chain.iter().filter(|link| !self.trail.functions.contains(&link.function)) {
            let function = plan.routes.function(link);
            if let Some(limit) = &function.rate_limit
                && let Some(Limited(page)) = visit.edge.limiter.admit(visit, limit)?
            {
                request.turn_to_page(page);
                return Ok(Flow::Go(request, Stage::Origin));
            }
        }
        let uncached = chain.iter().take_while(|link| !link.cached).count();
        let behind = Stage::Cached(chain.split_off(uncached));
        if chain.is_empty() {
            return Ok(Flow::Go(request, behind));
        }
        // Boxed, so that the future of a request for a file stays small.
        let answer = Box::pin(invoke(self, request, &chain, behind)).await?;
        self.follow(answer)
    }

    async fn through_cache(&mut self, request: Request, chain: Vec<Link>) -> Result<Flow, Failure> {
        let visit = self.visit;
        // A function that fetches its own URL would be waiting for its own fill.
        let may_wait = !chain.iter().any(|link| self.trail.functions.contains(&link.function));
        let started = self.clock();
        let found = cache::look_up(visit, &request, Source::Functions, self.coding, may_wait).await;
        self.note("cache", started);
        self.met.cache_hit = Some(matches!(found, Lookup::Hit(..)));
        match found {
            Lookup::Hit(response, refresh) => {
                if let Some(fill) = refresh {
                    visit.edge.spawn(revalidate(visit.clone(), self.trail.clone(), fill, chain));
                }
                Ok(Flow::Done(response))
            }
            Lookup::Miss(fill) => {
                match Box::pin(invoke(self, request, &chain, Stage::Origin)).await? {
                    Answer::Response(response) => Ok(Flow::Done(complete(fill, visit, response))),
                    onward => {
                        fill.decline(visit);
                        self.follow(onward)
                    }
                }
            }
        }
    }

    fn follow(&mut self, answer: Answer) -> Result<Flow, Failure> {
        match answer {
            Answer::Response(response) => Ok(Flow::Done(response)),
            Answer::Onward { request, to, behind, cookies } => {
                self.cookies.extend(cookies);
                let stage = self.stage_for(to, &request, behind)?;
                Ok(Flow::Go(request, stage))
            }
        }
    }

    /// Where a request that an instance hands back goes. `behind` is what stands behind that instance's chain.
    pub(crate) fn stage_for(
        &mut self,
        to: Next,
        request: &Request,
        behind: Stage,
    ) -> Result<Stage, Failure> {
        match to {
            Next::Next => Ok(behind),
            Next::Origin => Ok(Stage::Page),
            Next::Rewrite if self.trail.visited.len() < MAX_REWRITES => {
                self.trail.visited.push(request.target.path().to_owned());
                Ok(Stage::Routes)
            }
            Next::Rewrite => {
                let cause =
                    format!("more than {MAX_REWRITES} rewrites, the last to {}", request.target);
                Err(Failure::new(ErrorCode::LoopDetected, cause))
            }
        }
    }

    /// The time now, if timings are wanted.
    pub(crate) fn clock(&self) -> Option<Instant> {
        self.timings.is_some().then(Instant::now)
    }

    pub(crate) fn note(&mut self, stage: &str, started: Option<Instant>) {
        if let Some((timings, started)) = self.timings.as_mut().zip(started) {
            _ = write!(timings, "{stage};dur={:.3}, ", started.elapsed().as_secs_f64() * 1e3);
        }
    }
}

/// Ends a fill with a cached function's response. Browsers are told to revalidate one that says nothing.
fn complete(fill: Fill, visit: &Arc<Visit>, mut response: Response) -> Response {
    if !response.headers().contains_key(header::EXPIRES) {
        response.headers_mut().entry(header::CACHE_CONTROL).or_insert(headers::REVALIDATE);
    }
    fill.complete(visit, response)
}

/// Runs cached functions for a stale entry, which visitors are given meanwhile.
fn revalidate(
    visit: Arc<Visit>,
    trail: Trail,
    fill: Fill,
    chain: Vec<Link>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let Some(request) = fill.refresh() else { return };
        let mut trip = Trip::behind(&visit, Trail { depth: 0, ..trail });
        match invoke(&mut trip, request, &chain, Stage::Origin).await {
            Ok(Answer::Response(response)) => drop(complete(fill, &visit, response)),
            Ok(Answer::Onward { .. }) => fill.decline(&visit),
            Err(failure) => failure.log(&visit),
        }
    })
}
