//! One call to a node, and what its answer means.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri};
use tindra_net::body;
use tindra_protocol::{
    ErrorCode, StartKind,
    call::{self, BodyMode, Call, OnwardBody, Outcome, Step, Target as Next},
    link,
};

use super::state::Pipeline;
use crate::{
    Response, Sizes,
    failure::Failure,
    functions::{
        invocations::{Invocation, InvocationGuard},
        token::{Claims, Signer},
    },
    headers::{self, ascii_json},
    nodes::{Service, Workload},
    plan::routes::Matched,
    request::Request,
    request_body::RequestBody,
    stage::Stage,
};

/// The most that an invocation adds to the visitor's.
const OWN_HEADERS: usize = 7;
const YES: HeaderValue = HeaderValue::from_static("1");

pub(crate) enum Answer {
    Response(Response),
    /// The chain handed the request back.
    Onward {
        request: Request,
        to: Next,
        behind: Stage,
        cookies: Vec<HeaderValue>,
    },
}

/// Runs a chain of edge functions. `behind` is what the request reaches if the chain passes it on.
pub(crate) async fn invoke(
    pipeline: &mut Pipeline<'_>,
    request: Request,
    chain: &[Matched],
    behind: Stage,
) -> Result<Answer, Failure> {
    let deploy = &pipeline.context.deploy;
    let (routes, workload) = (&deploy.plan.routes, deploy.workload.as_ref());
    let step = |matched| {
        let function = routes.function(matched);
        Step {
            name: &function.name,
            params: routes.params(matched).collect(),
            on_error: &function.on_error,
        }
    };
    let steps: Vec<_> = chain.iter().map(step).collect();
    pipeline.history.functions.extend(chain.iter().map(|matched| matched.function));
    send(pipeline, request, workload.ok_or(ErrorCode::NoNode)?, &steps, behind).await
}

pub(super) async fn send(
    pipeline: &mut Pipeline<'_>,
    mut request: Request,
    workload: &Arc<Workload>,
    chain: &[Step<'_>],
    behind: Stage,
) -> Result<Answer, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    request.body.gather(edge.config.sizes.inline_body_bytes).await?;
    let invocation =
        Invocation { context: context.clone(), request, behind, history: pipeline.history.clone() };
    let guard = edge.functions.invocations.enter(invocation);

    let started = pipeline.clock();
    let request = &guard.invocation.request;
    let outgoing = |service: &Service| {
        request_for(&guard, &edge.functions.signer, chain, service, started.is_some())
    };
    let sent = edge.functions.nodes.send(workload, request, outgoing).await;
    for timings in pipeline
        .timings
        .iter_mut()
        .chain(pipeline.trace.as_mut().map(|trace| &mut trace.node_timings))
    {
        let reported = sent.iter().find_map(|sent| headers::text(sent.headers(), link::TIMING));
        timings.extend(reported.into_iter().flat_map(|reported| [reported, ", "]));
    }
    pipeline.note("invoke", started);

    match sent {
        Ok(response) => {
            pipeline.observed.start = pipeline.observed.start.max(start_kind(&response));
            interpret(response, guard, &edge.config.sizes)
        }
        // A function whose upload broke off fails too, but the fault is the visitor's.
        Err(failure) => Err(request.body.error().map_or(failure, Failure::from)),
    }
}

fn start_kind(response: &Response) -> Option<StartKind> {
    headers::text(response.headers(), link::START).map_or(Some(StartKind::Warm), StartKind::named)
}

fn request_for(
    guard: &InvocationGuard,
    signer: &Signer,
    chain: &[Step<'_>],
    service: &Service,
    timed: bool,
) -> http::Request<Bytes> {
    let Invocation { context, request, history, .. } = &*guard.invocation;
    let deploy = &context.deploy;
    let mut headers = HeaderMap::with_capacity(request.headers.len() + OWN_HEADERS);
    for (name, value) in &request.headers {
        headers.append(name, value.clone());
    }
    let (mode, body) = match &request.body {
        RequestBody::None => (BodyMode::None, Bytes::new()),
        RequestBody::Whole(bytes) => (BodyMode::Inline, bytes.clone()),
        RequestBody::Stream(_) => {
            headers.extend(request.body.length().map(|length| (call::LENGTH, length.into())));
            (BodyMode::Pull, Bytes::new())
        }
    };
    let claims = Claims {
        invocation: guard.number,
        issued: guard.issued,
        deploy: deploy.serial,
        depth: history.depth,
        is_confined: history.is_confined,
        client: context.client,
        host: context.host.clone(),
    };
    let call = Call {
        id: context.id.as_str(),
        url: &[context.client.scheme(), "://", context.host.as_str(), request.target.as_str()]
            .concat(),
        ip: &context.client.ip.to_string(),
        geo: context.geo(),
        chain,
        body: mode,
        visited: &history.visited,
        token: &signer.sign(&claims, &deploy.site, &service.id),
    };
    headers.insert(call::CALL, ascii_json(&call));
    headers.insert(call::ABOUT, deploy.about_header.clone());
    if history.depth > 0 {
        headers.insert(link::NESTED, YES);
    }
    if timed {
        headers.insert(link::TIMING, YES);
    }
    let mut outgoing = http::Request::new(body);
    *outgoing.method_mut() = request.method.clone();
    *outgoing.uri_mut() = Uri::from_static(link::INVOKE_PATH);
    *outgoing.headers_mut() = headers;
    outgoing
}

/// A call that runs no function, and whose token allows no callback.
pub(crate) fn empty_call() -> HeaderValue {
    ascii_json(&Call {
        id: "check",
        url: "http://localhost/",
        ip: "127.0.0.1",
        geo: None,
        chain: &[],
        body: BodyMode::None,
        visited: &[],
        token: "",
    })
}

fn interpret(
    mut response: Response,
    guard: InvocationGuard,
    sizes: &Sizes,
) -> Result<Answer, Failure> {
    let invocation = &guard.invocation;
    let Some(outcome) = response.headers().get(call::OUTCOME) else {
        if response.status().is_informational() && !invocation.request.websocket {
            return Err(Failure::new(
                ErrorCode::BadOutcome,
                "a 101 answered a request that was no upgrade",
            ));
        }
        headers::strip_internal(response.headers_mut(), |_| false);
        return Ok(Answer::Response(response.map(|body| body::holding(body, guard))));
    };
    let outcome = serde_json::from_slice(outcome.as_bytes());
    let (onward, cookies) = match outcome
        .map_err(|error| Failure::caused_by(ErrorCode::BadOutcome, &error))?
    {
        Outcome::Onward { request, cookies } => (request, cookies),
        Outcome::Error => {
            return Err(invocation.request.body.error().unwrap_or(ErrorCode::FunctionError).into());
        }
    };
    let cookies =
        cookies.iter().map(|line| headers::value_from_instance(line)).collect::<Result<_, _>>()?;
    let invocation = invocation.clone();
    // An attached body may be made from the visitor's, which is then still being pulled.
    let carrier = if onward.body == OnwardBody::Attached {
        body::holding(response.into_body(), guard)
    } else {
        drop(guard);
        response.into_body()
    };
    let Invocation { context, mut request, behind, .. } = Arc::unwrap_or_clone(invocation);
    request.apply(&context, &onward, carrier, sizes)?;
    Ok(Answer::Onward { request, to: onward.to, behind, cookies })
}
