//! Runs a serverless function, behind the cache and within its limits.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, header};
use http_body::Body as _;
use tindra_protocol::{ErrorCode, call::Step, manifest::OnError};
use tokio::time::Instant;

use super::{
    capped::Capped,
    invoke::{self, Answer},
    state::Pipeline,
};
use crate::{
    Response,
    cache::{self, Lookup, Source},
    deploy::ServerlessFunction,
    failure::Failure,
    request::Request,
    stage::{History, Stage},
};

pub(super) type Params = Vec<(String, String)>;

/// Answers a request from the cache, or else from `function`.
pub(super) async fn answer(
    pipeline: &mut Pipeline<'_>,
    request: Request,
    function: &ServerlessFunction,
    params: Params,
) -> Result<Response, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let source = Source::Serverless(function.name.clone());
    // A function that fetches its own URL would be waiting for its own fill.
    let may_wait = pipeline.history.depth == 0;
    match cache::look_up(&edge.cache, context, &request, source, pipeline.coding, may_wait).await {
        Lookup::Hit(response, refresh) => {
            pipeline.observed.cache_hit = Some(true);
            if let Some((request, fill)) = refresh.and_then(|fill| Some((fill.refresh()?, fill))) {
                let (edge, context, name) = (edge.clone(), context.clone(), function.name.clone());
                pipeline.edge.lifecycle.spawn(async move {
                    let mut pipeline = Pipeline::behind(&edge, &context, History::default());
                    let function = &context.deploy.serverless[&*name];
                    match run(&mut pipeline, request, function, &params).await {
                        Ok(response) => drop(fill.complete(&context, response)),
                        Err(failure) => edge.log_failure(&context, &failure),
                    }
                });
            }
            Ok(response)
        }
        Lookup::Miss(fill) => {
            pipeline.observed.cache_hit.get_or_insert(false);
            Ok(fill.complete(context, run(pipeline, request, function, &params).await?))
        }
    }
}

/// One invocation.
pub(super) async fn run(
    pipeline: &mut Pipeline<'_>,
    mut request: Request,
    function: &ServerlessFunction,
    params: &Params,
) -> Result<Response, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let limits = context.deploy.function_limits;
    let deadline = Instant::now() + Duration::from_secs(function.timeout_seconds.into());
    request.detach();
    request.body.limit(limits.request_bytes)?;
    context.introduce(&mut request.headers);

    let params = params.iter().map(|(name, value)| (&**name, &**value)).collect();
    let step = [Step { name: &function.name, params, on_error: &OnError::Fail }];
    let sent = invoke::send(pipeline, request, &function.workload, &step, Stage::Origin).await?;
    let Answer::Response(mut response) = sent else {
        return Err(Failure::new(ErrorCode::BadOutcome, "a serverless function gave no response"));
    };
    if !response.headers().contains_key(header::EXPIRES) {
        let no_cache = HeaderValue::from_static("no-cache");
        response.headers_mut().entry(header::CACHE_CONTROL).or_insert(no_cache);
    }
    let most = limits.response_bytes;
    match response.body().size_hint().exact() {
        Some(length) if length > most => Err(Capped::too_large(most)),
        Some(_) => Ok(response),
        None => {
            let (edge, context) = (Arc::clone(edge), Arc::clone(context));
            let report = move |failure| edge.log_failure(&context, &failure);
            Ok(response.map(|body| Capped::body(body, most, deadline, report)))
        }
    }
}
