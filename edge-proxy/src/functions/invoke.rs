//! One call to a node, and what its answer means.

use std::{fmt::Write, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri};
use serde::Serialize;
use tindra_net::body;
use tindra_protocol::{
    ErrorCode, StartKind,
    call::{self, BodyMode, Call, OnwardBody, Outcome, Step, Target as Next},
    link,
};

use super::{
    flights::{Flight, Ticket},
    token::Claims,
};
use crate::{
    Response,
    failure::Failure,
    headers,
    nodes::Service,
    pipeline::{Stage, Trip},
    plan::routes::Link,
    request::Request,
    request_body::RequestBody,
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
    let workload = visit.deploy.workload.as_ref().ok_or(ErrorCode::NoNode)?;
    let request = &ticket.flight.request;
    let invocation = |service: &Service| invocation(&ticket, chain, service, timed);
    let sent = edge.functions.nodes.send(workload, request, invocation).await;
    if let Some(timings) = &mut trip.timings {
        let reported = sent.iter().find_map(|sent| headers::text(sent.headers(), link::TIMING));
        timings.extend(reported.into_iter().flat_map(|reported| [reported, ", "]));
    }
    trip.note("invoke", started);

    match sent {
        Ok(response) => {
            trip.met.start = trip.met.start.max(start_kind(&response));
            interpret(response, ticket)
        }
        // A function whose upload broke off fails too, but the fault is the visitor's.
        Err(failure) => Err(request.body.error().map_or(failure, Failure::from)),
    }
}

fn start_kind(response: &Response) -> Option<StartKind> {
    headers::text(response.headers(), link::START).map_or(Some(StartKind::Warm), StartKind::named)
}

fn invocation(
    ticket: &Ticket,
    chain: &[Link],
    service: &Service,
    timed: bool,
) -> http::Request<Bytes> {
    let Flight { visit, request, trail, .. } = &*ticket.flight;
    let (deploy, routes) = (&visit.deploy, &visit.deploy.plan.routes);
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
        token: &visit.edge.functions.signer.sign(&claims, &deploy.site, &service.id),
    };
    headers.insert(call::CALL, ascii_json(&call));
    headers.insert(call::ABOUT, deploy.about_header.clone());
    if trail.depth > 0 {
        headers.insert(link::NESTED, YES);
    }
    if timed {
        headers.insert(link::TIMING, YES);
    }
    let mut invocation = http::Request::new(body);
    *invocation.method_mut() = request.method.clone();
    *invocation.uri_mut() = Uri::from_static(link::INVOKE_PATH);
    *invocation.headers_mut() = headers;
    invocation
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

pub(crate) fn ascii_json(message: &impl Serialize) -> HeaderValue {
    let mut json = Vec::with_capacity(384);
    serde_json::to_writer(&mut json, message).expect("a message has only string keys");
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
