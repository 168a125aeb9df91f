//! One call to a node, and what its answer means.

use std::{fmt::Write, sync::Arc};

use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use tindra_net::{Body, SendError, body};
use tindra_protocol::{
    ErrorCode,
    call::{self, BodyMode, Call, OnwardBody, Outcome, Step, Target as Next},
    link,
};

use super::{
    flights::{Flight, Ticket},
    nodes::Choice,
    token::Claims,
};
use crate::{
    Response,
    deploy::Compiled,
    edge::Shared,
    failure::Failure,
    headers,
    pipeline::{Stage, Trip},
    plan::routes::Link,
    request::Request,
    request_body::RequestBody,
};

const YES: HeaderValue = HeaderValue::from_static("1");
/// The most that is read of an agent's account of a failure.
const MAX_CAUSE_BYTES: usize = 64 * 1024;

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

/// Runs `chain`. `behind` is what the request reaches if the chain passes it on.
pub(crate) async fn invoke(
    trip: &mut Trip<'_>,
    mut request: Request,
    chain: &[Link],
    behind: Stage,
) -> Result<Answer, Failure> {
    let visit = trip.visit;
    let edge = &visit.edge;
    request.body.gather(edge.config.sizes.inline_body_bytes).await?;
    trip.trail.functions.extend(chain.iter().map(|link| link.function));
    let flight = Flight { visit: visit.clone(), request, behind, trail: trip.trail.clone() };
    let ticket = edge.functions.flights.enter(flight);

    let (started, timed) = (trip.clock(), trip.timings.is_some());
    let sent = send(edge, &visit.deploy, |choice| invocation(&ticket, chain, choice, timed));
    let request = &ticket.flight.request;
    let response = request.body.patiently(edge.config.timeouts.invoke, sent).await;
    let response = response.ok_or_else(|| silent(edge.config.timeouts.invoke))??;
    if let Some(timings) = &mut trip.timings {
        let reported = response.headers().get(link::TIMING).and_then(|value| value.to_str().ok());
        timings.extend(reported.into_iter().flat_map(|reported| [reported, ", "]));
    }
    trip.note("invoke", started);

    match refusal(response).await {
        Ok(response) => interpret(response, ticket),
        // A function whose upload broke off fails too, but the fault is the visitor's.
        Err(failure) => Err(request.body.error().map_or(failure, Failure::from)),
    }
}

/// Has a deploy's node get ready for it.
pub(crate) async fn prepare(edge: &Shared, deploy: &Compiled) -> Result<(), Failure> {
    if deploy.workload.is_none() {
        return Ok(());
    }
    let sent = send(edge, deploy, |choice| {
        let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("agent"))]);
        to_agent(edge, choice, Method::POST, link::PREPARE_PATH, headers, body::empty())
    });
    let limit = edge.config.timeouts.prepare;
    let response = tokio::time::timeout(limit, sent).await.map_err(|_| silent(limit))??;
    match refusal(response).await?.status() {
        StatusCode::NO_CONTENT => Ok(()),
        status => {
            Err(Failure::new(ErrorCode::NodeInterrupted, format!("the node answered {status}")))
        }
    }
}

fn silent(limit: std::time::Duration) -> Failure {
    Failure::new(ErrorCode::NodeInterrupted, format!("the node did not answer within {limit:?}"))
}

/// Sends to the deploy's best node, and to the next only if nothing at all was sent.
async fn send(
    edge: &Shared,
    deploy: &Compiled,
    request: impl Fn(&Choice) -> http::Request<Body>,
) -> Result<Response, Failure> {
    let placed = edge.functions.nodes.place(deploy.workload.as_ref().ok_or(ErrorCode::NoNode)?);
    let mut failure = None;
    for choice in &placed.choices {
        let error = match choice.pool.send(request(choice)).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let cause = format!("node {}: {}", choice.node, tindra_net::error_chain(&error));
        match error {
            SendError::Unsent(_) => failure = Some(Failure::new(ErrorCode::NodeUnreachable, cause)),
            SendError::Interrupted(_) => {
                return Err(Failure::new(ErrorCode::NodeInterrupted, cause));
            }
        }
    }
    Err(failure.unwrap_or_else(|| Failure::new(ErrorCode::NoNode, "the edge knows no node")))
}

fn to_agent(
    edge: &Shared,
    choice: &Choice,
    method: Method,
    path: &'static str,
    mut headers: HeaderMap,
    body: Body,
) -> http::Request<Body> {
    headers.insert(link::SPEC, choice.service.spec.clone());
    headers.insert(link::EDGE, edge.functions.endpoint.clone());
    let mut request = http::Request::new(body);
    *request.method_mut() = method;
    *request.uri_mut() = Uri::from_static(path);
    *request.headers_mut() = headers;
    request
}

fn invocation(
    ticket: &Ticket,
    chain: &[Link],
    choice: &Choice,
    timed: bool,
) -> http::Request<Body> {
    let Flight { visit, request, trail, .. } = &*ticket.flight;
    let (deploy, routes) = (&visit.deploy, &visit.deploy.plan.routes);
    let mut headers = request.headers.clone();
    headers.reserve(6);
    let (mode, body) = match &request.body {
        RequestBody::None => (BodyMode::None, body::empty()),
        RequestBody::Whole(bytes) => (BodyMode::Inline, body::full(bytes.clone())),
        RequestBody::Stream(_) => {
            headers.extend(request.body.length().map(|length| (call::LENGTH, length.into())));
            (BodyMode::Pull, body::empty())
        }
    };
    let claims = Claims {
        flight: ticket.number,
        issued: ticket.issued,
        deploy: deploy.serial,
        depth: trail.depth,
        client: visit.client,
        host: visit.host.clone(),
    };
    let step = |link| {
        let function = routes.function(link);
        Step {
            name: &function.name,
            params: routes.params(link).collect(),
            on_error: &function.on_error,
        }
    };
    let call = Call {
        id: visit.id.as_str(),
        url: &[visit.client.scheme(), "://", visit.host.as_str(), request.target.as_str()].concat(),
        ip: &visit.client.ip.to_string(),
        geo: visit.geo(),
        chain: &chain.iter().map(step).collect::<Vec<_>>(),
        body: mode,
        visited: &trail.visited,
        token: &visit.edge.functions.signer.sign(&claims, &deploy.site, &choice.service.id),
        about: &deploy.about,
    };
    headers.insert(call::CALL, ascii_json(&call));
    if trail.depth > 0 {
        headers.insert(link::NESTED, YES);
    }
    if timed {
        headers.insert(link::TIMING, YES);
    }
    to_agent(&visit.edge, choice, request.method.clone(), link::INVOKE_PATH, headers, body)
}

fn ascii_json(call: &Call<'_>) -> HeaderValue {
    let mut json = Vec::with_capacity(768);
    serde_json::to_writer(&mut json, call).expect("a call has only string keys");
    if !json.is_ascii() || json.contains(&0x7f) {
        let mut escaped = String::new();
        for unit in String::from_utf8_lossy(&json).encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => escaped.push(byte.into()),
                _ => _ = write!(escaped, "\\u{unit:04x}"),
            }
        }
        json = escaped.into_bytes();
    }
    HeaderValue::try_from(json).expect("JSON escapes control characters")
}

/// Tells the agent's own refusals from what an instance said.
async fn refusal(response: Response) -> Result<Response, Failure> {
    let Some(code) = headers::text(response.headers(), link::ERROR) else { return Ok(response) };
    // An agent of a later release may know more codes.
    let code = code.parse().unwrap_or(ErrorCode::NodeInterrupted);
    let retry_after = response.headers().get(header::RETRY_AFTER).cloned();
    let cause = body::collect(response.into_body(), MAX_CAUSE_BYTES).await.unwrap_or_default();
    Err(Failure { code, cause: String::from_utf8_lossy(&cause).trim_end().into(), retry_after })
}

fn interpret(mut response: Response, ticket: Ticket) -> Result<Answer, Failure> {
    let flight = &ticket.flight;
    let Some(outcome) = response.headers().get(call::OUTCOME) else {
        if response.status().is_informational() && !flight.request.websocket {
            return Err(Failure::new(
                ErrorCode::BadOutcome,
                "a 101 answered a request that was no upgrade",
            ));
        }
        headers::strip_internal(response.headers_mut(), |_| false);
        return Ok(Answer::Response(response.map(|body| body::holding(body, ticket))));
    };
    let outcome = serde_json::from_slice(outcome.as_bytes());
    let (onward, cookies) =
        match outcome.map_err(|error| Failure::caused_by(ErrorCode::BadOutcome, &error))? {
            Outcome::Onward { request, cookies } => (request, cookies),
            Outcome::Error => {
                return Err(flight.request.body.error().unwrap_or(ErrorCode::FunctionError).into());
            }
        };
    let cookies =
        cookies.iter().map(|line| headers::value_from_instance(line)).collect::<Result<_, _>>()?;
    let flight = flight.clone();
    // An attached body may be made from the visitor's, which is then still being pulled.
    let carrier = if onward.body == OnwardBody::Attached {
        body::holding(response.into_body(), ticket)
    } else {
        drop(ticket);
        response.into_body()
    };
    let Flight { visit, mut request, behind, .. } = Arc::unwrap_or_clone(flight);
    request.apply(&visit, &onward, carrier)?;
    Ok(Answer::Onward { request, to: onward.to, behind, cookies })
}
