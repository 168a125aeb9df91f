//! The order of things: passwords, rate limits, uncached functions, the cache, cached functions, the origin.

mod background;
mod capped;
mod forms;
mod images;
mod invoke;
mod on_demand;
mod origin;
mod proxy;
mod serverless;
mod state;

use std::{pin::Pin, sync::Arc};

use http::header;
use tindra_protocol::{ErrorCode, call::Target as Next};

use self::invoke::{Answer, invoke};
pub(crate) use self::{
    background::resume_jobs, invoke::empty_call, on_demand::run_function, state::Pipeline,
};
use crate::{
    Response,
    cache::{self, Lookup, Source, fill::Fill},
    failure::Failure,
    headers, passwords,
    plan::{Action, routes::Matched},
    rate_limit::Limited,
    request::{Request, RequestContext},
    speculation,
    stage::{History, Stage},
    state::EdgeState,
};

/// Rewrites that one request may go through.
const MAX_REWRITES: usize = 16;
/// Invocations that may wait for one another, through `next()` or a fetch of their own site.
const MAX_DEPTH: u8 = 8;

enum Flow {
    Done(Response),
    Go(Request, Stage),
}

impl Pipeline<'_> {
    pub(crate) async fn run(
        &mut self,
        mut request: Request,
        mut stage: Stage,
    ) -> Result<Response, Failure> {
        if self.history.depth > MAX_DEPTH {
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
                    let (_, action) =
                        self.context.deploy.plan.origin(&self.context.facts(&request));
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
        let (context, started) = (self.context, self.clock());
        if let Some(challenge) =
            passwords::check_rules(self.edge, &context.deploy, context, &mut request)?
        {
            return Ok(Flow::Done(challenge));
        }
        let plan = &context.deploy.plan;
        let mut chain = plan.chain(&context.facts(&request), &self.history.functions)?;
        self.note("route", started);
        // A function that has already had this request has counted it.
        for matched in
            chain.iter().filter(|matched| !self.history.functions.contains(&matched.function))
        {
            let function = plan.routes.function(matched);
            if let Some(limit) = &function.rate_limit
                && let Some(Limited(page)) = self.edge.limiter.admit(context, limit)?
            {
                request.turn_to_page(page);
                return Ok(Flow::Go(request, Stage::Origin));
            }
        }
        let uncached = chain.iter().take_while(|matched| !matched.cached).count();
        let behind = Stage::Cached(chain.split_off(uncached));
        if chain.is_empty() {
            return Ok(Flow::Go(request, behind));
        }
        speculation::behind_edge_functions(self.edge, context, &request);
        // Boxed, so that the future of a request for a file stays small.
        let answer = Box::pin(invoke(self, request, &chain, behind)).await?;
        self.follow(answer)
    }

    async fn through_cache(
        &mut self,
        request: Request,
        chain: Vec<Matched>,
    ) -> Result<Flow, Failure> {
        let context = self.context;
        // A function that fetches its own URL would be waiting for its own fill.
        let may_wait =
            !chain.iter().any(|matched| self.history.functions.contains(&matched.function));
        let started = self.clock();
        let found = cache::look_up(
            &self.edge.cache,
            context,
            &request,
            Source::Functions,
            self.coding,
            may_wait,
        )
        .await;
        self.note("cache", started);
        self.observed.cache_hit = Some(matches!(found, Lookup::Hit(..)));
        match found {
            Lookup::Hit(response, refresh) => {
                if let Some(fill) = refresh {
                    let (edge, history) = (self.edge.clone(), self.history.clone());
                    self.edge.lifecycle.spawn(revalidate(
                        edge,
                        context.clone(),
                        history,
                        fill,
                        chain,
                    ));
                }
                Ok(Flow::Done(response))
            }
            Lookup::Miss(fill) => {
                match Box::pin(invoke(self, request, &chain, Stage::Origin)).await? {
                    Answer::Response(response) => Ok(Flow::Done(complete(fill, context, response))),
                    onward => {
                        fill.decline(context);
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
            Next::Rewrite if self.history.visited.len() < MAX_REWRITES => {
                self.history.visited.push(request.target.path().to_owned());
                Ok(Stage::Routes)
            }
            Next::Rewrite => {
                let cause =
                    format!("more than {MAX_REWRITES} rewrites, the last to {}", request.target);
                Err(Failure::new(ErrorCode::LoopDetected, cause))
            }
        }
    }
}

/// Ends a fill with a cached function's response. Browsers are told to revalidate one that says nothing.
fn complete(fill: Fill, context: &Arc<RequestContext>, mut response: Response) -> Response {
    if !response.headers().contains_key(header::EXPIRES) {
        response.headers_mut().entry(header::CACHE_CONTROL).or_insert(headers::REVALIDATE);
    }
    fill.complete(context, response)
}

/// Runs cached functions for a stale entry, which visitors are given meanwhile.
fn revalidate(
    edge: Arc<EdgeState>,
    context: Arc<RequestContext>,
    history: History,
    fill: Fill,
    chain: Vec<Matched>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    Box::pin(async move {
        let Some(request) = fill.refresh() else { return };
        let mut pipeline = Pipeline::behind(&edge, &context, History { depth: 0, ..history });
        match invoke(&mut pipeline, request, &chain, Stage::Origin).await {
            Ok(Answer::Response(response)) => drop(complete(fill, &context, response)),
            Ok(Answer::Onward { .. }) => fill.decline(&context),
            Err(failure) => edge.log_failure(&context, &failure),
        }
    })
}
