//! What agents ask of an edge: images, variables, and their instances' callbacks.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use tindra_net::{Body, Listener, body, serve_link, unix_seconds};
use tindra_protocol::{
    ErrorCode,
    call::{self, Onward},
    link,
};

use crate::{
    Response,
    cache::{api, purge},
    client::RequestId,
    coding,
    edge::{Served, Shared},
    failure::Failure,
    functions::flights::Flight,
    headers,
    path::Target,
    pipeline::{Stage, Trail, Trip},
    request::{Request, Visit},
};

pub(crate) async fn accept(edge: &Arc<Shared>, listener: Listener) {
    loop {
        let (mut stream, shared) = (listener.accept().await, edge.clone());
        edge.hand_out(async move {
            let handle = |request| {
                let edge = shared.clone();
                async move { answer(&edge, request).await }
            };
            match stream.adopt() {
                Ok(()) => serve_link(stream, handle).await,
                Err(error) => tracing::warn!("cannot take a connection: {error}"),
            }
        });
    }
}

async fn answer(edge: &Arc<Shared>, request: http::Request<Body>) -> Response {
    let path = request.uri().path();
    let found = if let Some(digest) = path.strip_prefix(link::IMAGES_PATH) {
        image(edge, digest).await
    } else if let Some(service) = path.strip_prefix(link::VARIABLES_PATH) {
        service
            .parse()
            .ok()
            .and_then(|service| edge.functions.nodes.variables(&service))
            .map(body::full)
    } else if path.starts_with(call::CALLBACK_PREFIX) && request.method() == Method::POST {
        return callback(edge, request).await.unwrap_or_else(failed);
    } else {
        None
    };
    let missing =
        || headers::text_response(StatusCode::NOT_FOUND, body::full("the edge has no such thing"));
    found.map_or_else(missing, Response::new)
}

async fn image(edge: &Shared, digest: &str) -> Option<Body> {
    let opened = edge.blobs.stream(&digest.parse().ok()?).await;
    opened
        .inspect_err(|failure| tracing::warn!("an agent asked for an image: {}", failure.cause))
        .ok()
}

/// Tells an instance that there is no answer. Of the platform's own troubles it gets only a summary.
fn failed(failure: Failure) -> Response {
    let Failure { code, cause, .. } = failure;
    let text = match code.fault() {
        tindra_protocol::Fault::Site if !cause.is_empty() => format!("{code}: {cause}"),
        _ => format!("{code}: {}", code.summary()),
    };
    let mut response = headers::text_response(code.status(), body::full(text));
    response.headers_mut().insert(call::FAILED, HeaderValue::from_static(code.as_str()));
    response
}

fn refuse(cause: impl Into<String>) -> Failure {
    Failure::new(ErrorCode::BadOutcome, cause)
}

/// The invocation that calls back.
struct Caller {
    visit: Arc<Visit>,
    /// Absent once its response has ended.
    flight: Option<Arc<Flight>>,
    /// The trail for what it asks for.
    trail: Trail,
    /// Its deploy's serial number. Once it has ended, `visit` has the site's current deploy.
    deploy: u64,
}

impl Caller {
    fn identify(edge: &Arc<Shared>, headers: &HeaderMap) -> Option<Self> {
        let service = headers::text(headers, link::SERVICE)?.parse().ok()?;
        let (claims, site) =
            edge.functions.signer.verify(headers::text(headers, call::TOKEN)?, &service)?;
        let (deploy, depth) = (claims.deploy, claims.depth + 1);
        if let Some(flight) = edge.functions.flights.get(claims.flight) {
            let trail = Trail { depth, ..flight.trail.clone() };
            return Some(Self { visit: flight.visit.clone(), flight: Some(flight), trail, deploy });
        }
        let Served::Deploy(current) = edge.served_at(claims.host.name())? else { return None };
        if current.site.as_str() != site || !edge.functions.flights.lingers(&claims, unix_seconds())
        {
            return None;
        }
        let visit = Visit::new(edge.clone(), current, RequestId::new(), claims.client, claims.host);
        Some(Self { visit, flight: None, trail: Trail { depth, ..Trail::default() }, deploy })
    }

    fn flight(&self) -> Result<&Flight, Failure> {
        self.flight.as_deref().ok_or_else(|| refuse("the request has already been answered"))
    }
}

async fn callback(edge: &Arc<Shared>, request: http::Request<Body>) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let caller = Caller::identify(edge, &head.headers)
        .ok_or_else(|| refuse("the token is not this request's, or its time is up"))?;
    let onward = || json::<Onward>(&head.headers, call::ONWARD);
    let entry =
        || api::Key::new(&caller.visit, caller.deploy, head.uri.query().unwrap_or(""), &onward()?);
    match head.uri.path() {
        call::BODY_PATH => Ok(Response::new(caller.flight()?.request.body.open()?)),
        call::NEXT_PATH => next(&caller, &onward()?, body).await,
        call::FETCH_PATH => fetch(&caller, &onward()?, body).await,
        call::CACHE_MATCH_PATH => Ok(entry()?.find()),
        call::CACHE_PUT_PATH => entry()?.put(json(&head.headers, call::STORED)?, body).await,
        call::CACHE_DELETE_PATH => Ok(entry()?.delete()),
        call::PURGE_PATH => Ok(purge::answer(&caller.visit, body).await),
        path => Err(refuse(format!("{path:.40} is not a callback"))),
    }
}

fn json<T: DeserializeOwned>(headers: &HeaderMap, name: http::HeaderName) -> Result<T, Failure> {
    let text = headers.get(&name).map_or(&b"{}"[..], HeaderValue::as_bytes);
    serde_json::from_slice(text).map_err(|error| refuse(format!("{name}: {error}")))
}

async fn next(caller: &Caller, onward: &Onward, body: Body) -> Result<Response, Failure> {
    let (visit, flight) = (&caller.visit, caller.flight()?);
    let mut request = flight.request.clone();
    request.detach();
    request.apply(visit, onward, body)?;
    let mut trip = Trip::behind(visit, caller.trail.clone());
    let stage = trip.stage_for(onward.to, &request, flight.behind.clone())?;
    let is_head = request.method == Method::HEAD;
    match trip.run(request, stage).await {
        Ok(response) => Ok(plain(response, is_head)),
        Err(failure) if failure.code == ErrorCode::RateLimited => Ok(page(visit, failure)),
        Err(failure) => {
            failure.log(visit);
            Err(failure)
        }
    }
}

/// A fresh request to the caller's own site, which gets what a visitor would.
async fn fetch(caller: &Caller, onward: &Onward, body: Body) -> Result<Response, Failure> {
    let Visit { edge, deploy, client, host, .. } = &*caller.visit;
    let visit = Visit::new(edge.clone(), deploy.clone(), RequestId::new(), *client, host.clone());
    let target = onward.url.as_deref().and_then(Target::parse);
    let mut request = Request::get(target.ok_or_else(|| refuse("the fetch has no path"))?);
    request.apply(&visit, onward, body)?;
    let is_head = request.method == Method::HEAD;
    let trail = Trail { visited: Vec::new(), ..caller.trail.clone() };
    let response =
        Trip::behind(&visit, trail).run(request, Stage::Routes).await.or_else(|failure| {
            failure.log(&visit);
            if failure.code == ErrorCode::LoopDetected {
                Err(failure)
            } else {
                Ok(page(&visit, failure))
            }
        })?;
    Ok(plain(response, is_head))
}

/// An error page for an instance, which must not look like the refusal of an edge or an agent.
fn page(visit: &Visit, failure: Failure) -> Response {
    let mut page = failure.page(visit.id.as_str(), None);
    page.headers_mut().remove(link::ERROR);
    page
}

/// A response for a callback. As that is a `POST`, a `HEAD`'s length would promise bytes that never come.
fn plain(mut response: Response, is_head: bool) -> Response {
    if is_head {
        *response.body_mut() = body::empty();
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    coding::decode_response(response)
}
