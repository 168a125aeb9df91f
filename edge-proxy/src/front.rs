//! A visitor's request, from the listener to the pipeline and back.

use std::{fmt::Write, sync::Arc, time::Instant};

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version, header};
use http_body::Body as _;
use hyper::upgrade::OnUpgrade;
use tindra_net::{Body, body, splice_upgrades};
use tindra_protocol::{ErrorCode, context::PRODUCTION, link::strip_headers};

use crate::{
    Response, Sizes,
    access_log::Access,
    canary::Side,
    client::{Client, Host, RequestId},
    coding::{self, Coding},
    counts::Observed,
    deploy::Compiled,
    failure::Failure,
    headers,
    https::{self, ACME_PATH, Plain},
    passwords::{self, Entry},
    path::Target,
    pipeline::Pipeline,
    request::{Request, RequestContext},
    request_body::{BodyError, RequestBody},
    stage::Stage,
    state::{Chosen, EdgeState, Served},
    traces::Trace,
};

/// As hyper allows over HTTP/1.1. Deno takes 128, the platform's own included.
const MAX_HEADER_LINES: usize = 100;
const ROBOTS: HeaderName = HeaderName::from_static("x-robots-tag");
const DEBUG_LOGGING: HeaderName = HeaderName::from_static("x-nf-debug-logging");
/// What a function says to the cache alone.
const CDN_HEADERS: [&str; 3] =
    ["netlify-cdn-cache-control", "netlify-cache-tag", "netlify-cache-id"];
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");

pub(crate) async fn answer(
    edge: &Arc<EdgeState>,
    peer: Client,
    request: http::Request<Body>,
) -> Response {
    let (id, arrived) = (RequestId::new(), Instant::now());
    let is_head = request.method() == Method::HEAD;
    let access = edge.config.access_log.then(|| {
        Access::of(
            &request,
            peer.behind(&edge.config.trusted_proxies, request.headers()).unwrap_or(peer).ip,
        )
    });
    let request = read_small_body(request, edge.config.sizes.inline_body_bytes).await;
    let admitted = async { admit(edge, peer, request?, &id, arrived).await };
    let mut response = match admitted.await {
        Ok(response) => response,
        Err(code) => {
            let observed = Observed { error: Some(code), ..Observed::default() };
            edge.counts.count(None, code.status(), observed, arrived.elapsed());
            Failure::from(code).page(id.as_str(), None)
        }
    };
    response.headers_mut().insert(headers::REQUEST_ID, id.header());
    if let Some(access) = access {
        access.log(&id, &response, arrived.elapsed());
    }
    if is_head { without_body(response) } else { response }
}

/// Over HTTP/2, an answer that comes before the body's end resets the stream, and some clients then drop it.
async fn read_small_body(
    request: http::Request<Body>,
    limit: usize,
) -> Result<http::Request<Body>, ErrorCode> {
    let is_small = request.body().size_hint().exact().is_some_and(|length| length <= limit as u64);
    if request.version() != Version::HTTP_2 || request.body().is_end_stream() || !is_small {
        return Ok(request);
    }
    let (head, content) = request.into_parts();
    let content = body::collect(content, limit).await.map_err(|error| {
        error.downcast_ref().map_or(ErrorCode::BadRequest, |BodyError(code)| *code)
    })?;
    Ok(http::Request::from_parts(head, body::full(content)))
}

/// The answer to a `HEAD`, which keeps the length of the body that it lacks.
fn without_body(mut response: Response) -> Response {
    let body = std::mem::replace(response.body_mut(), body::empty());
    if let Some(length) = body.size_hint().exact().filter(|&length| length > 0) {
        response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
    }
    response
}

async fn admit(
    edge: &Arc<EdgeState>,
    peer: Client,
    mut request: http::Request<Body>,
    id: &RequestId,
    arrived: Instant,
) -> Result<Response, ErrorCode> {
    let host = host_of(&request).ok_or(ErrorCode::BadRequest)?;
    // A token that the control plane has not announced is left to the site.
    if let Some(token) = request.uri().path().strip_prefix(ACME_PATH)
        && let Some(answer) = edge.challenges.read().get(token)
    {
        return Ok(Response::new(body::full(answer.clone())));
    }
    let proxied = peer.behind(&edge.config.trusted_proxies, request.headers());
    let plain = match proxied {
        None => (!peer.https).then_some(Plain::Directly),
        // A proxy that names no scheme may have ended TLS itself.
        Some(client) => (!client.https && request.headers().contains_key(headers::FORWARDED_PROTO))
            .then_some(Plain::ThroughProxy),
    };
    let is_debugging = request.headers().contains_key(DEBUG_LOGGING);
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    let mut request = clean(request, proxied.is_some(), upgrade.is_some(), &edge.config.sizes)?;
    request.headers.insert(header::HOST, host.header());
    request.headers.insert(headers::REQUEST_ID, id.header());

    if let Some(wait) = edge.gate.get().and_then(|gate| gate()) {
        wait.await;
    }
    match edge.served_at(host.name()).await? {
        Served::Deploy(current) => {
            let client = proxied.unwrap_or(peer);
            let Chosen { deploy, current, side } =
                edge.choose(current, client, &host, &mut request).await;
            let context = RequestContext::new(deploy, id.clone(), client, host);
            if let Some(redirect) =
                plain.and_then(|came| https::redirect(edge.https.get(), &context, &request, came))
            {
                edge.counts.count(
                    Some((&context.deploy.site, &context.deploy.about)),
                    redirect.status(),
                    Observed::default(),
                    arrived.elapsed(),
                );
                return Ok(redirect);
            }
            let mut pipeline =
                Pipeline::for_visitor(edge, &context, Coding::accepted(&request.headers));
            if edge.traces.is_some() {
                pipeline.trace = Some(Trace::new(
                    &request.method,
                    request.target.path(),
                    proxied.map(|_| &request.headers),
                ));
            }
            let mut response = serve(&mut pipeline, current, side, request, upgrade, arrived).await;
            let is_preview = context.deploy.about.deploy_context != PRODUCTION;
            hide_cdn_headers(response.headers_mut(), is_debugging && is_preview);
            Ok(response)
        }
        Served::Closed => Err(ErrorCode::DeployClosed),
        Served::BuildFailure(message) => {
            Ok(Failure::from(ErrorCode::BuildFailed).page(id.as_str(), Some(&message)))
        }
    }
}

/// With `shows_copies`, each is sent with `debug-` before its name, as on Netlify.
fn hide_cdn_headers(headers: &mut HeaderMap, shows_copies: bool) {
    for name in CDN_HEADERS.iter().filter(|_| shows_copies) {
        // The cache ignores case in all of them.
        let value = headers::joined(headers, *name).map(|it| it.to_ascii_lowercase());
        if let Some(value) = value.and_then(|it| it.parse().ok())
            && let Ok(copy) = HeaderName::try_from(format!("debug-{name}"))
        {
            headers.insert(copy, value);
        }
    }
    strip_headers(headers, |name| CDN_HEADERS.contains(&name));
}

/// The authority in the request's target wins over `Host`, of which there may be only one.
fn host_of(request: &http::Request<Body>) -> Option<Host> {
    if let Some(authority) = request.uri().authority() {
        return Host::parse(&HeaderValue::from_str(authority.as_str()).ok()?);
    }
    let mut lines = request.headers().get_all(header::HOST).iter();
    match (lines.next(), lines.next()) {
        (Some(host), None) => Host::parse(host),
        (None, _) if request.version() == Version::HTTP_10 => {
            Host::parse(&HeaderValue::from_static("localhost"))
        }
        _ => None,
    }
}

fn clean(
    request: http::Request<Body>,
    from_trusted_proxy: bool,
    can_upgrade: bool,
    sizes: &Sizes,
) -> Result<Request, ErrorCode> {
    let (http::request::Parts { method, uri, mut headers, .. }, body) = request.into_parts();
    let target = uri.path_and_query().and_then(|target| Target::parse(target.as_str()));
    let target = target.filter(|_| method != Method::CONNECT).ok_or(ErrorCode::BadRequest)?;
    if body.size_hint().lower() > sizes.body_bytes {
        return Err(ErrorCode::BodyTooLarge);
    }
    let websocket = can_upgrade && method == Method::GET && headers::asks_for_websocket(&headers);
    headers::strip_internal(&mut headers, |name| match name {
        "content-length" | "x-forwarded-host" | "x-forwarded-proto" => true,
        "x-forwarded-for" | "x-real-ip" | "forwarded" => !from_trusted_proxy,
        _ => name.starts_with("x-nf-"),
    });
    headers::join_cookies(&mut headers);
    if headers.len() > MAX_HEADER_LINES {
        return Err(ErrorCode::BadRequest);
    }
    if websocket {
        headers::set_websocket(&mut headers);
    }
    Ok(Request { method, target, headers, body: RequestBody::new(body, sizes), websocket })
}

/// A request that skew protection sends to an earlier deploy must also pass the passwords of the `current` one.
async fn pass_and_run(
    pipeline: &mut Pipeline<'_>,
    current: Option<Arc<Compiled>>,
    mut request: Request,
) -> Result<Response, Failure> {
    let (edge, context) = (pipeline.edge, pipeline.context);
    let cookie = match passwords::enter_preview(edge, context, &mut request)? {
        Entry::Admitted(cookie) => cookie,
        Entry::Challenged(challenge) => return Ok(challenge),
    };
    if let Some(current) = current
        && let Some(challenge) = passwords::check_rules(edge, &current, context, &mut request)?
    {
        return Ok(challenge);
    }
    let mut response = pipeline.run(request, Stage::Routes).await?;
    if let Some(cookie) = cookie {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
    Ok(response)
}

async fn serve(
    pipeline: &mut Pipeline<'_>,
    current: Option<Arc<Compiled>>,
    side: Option<Side>,
    request: Request,
    upgrade: Option<OnUpgrade>,
    arrived: Instant,
) -> Response {
    let is_head = request.method == Method::HEAD;
    let (edge, context, coding) = (pipeline.edge, pipeline.context, pipeline.coding);
    let mut response = pass_and_run(pipeline, current, request).await.unwrap_or_else(|failure| {
        pipeline.observed.error = Some(failure.code);
        edge.log_failure(context, &failure);
        failure.page(context.id.as_str(), None)
    });
    let took = arrived.elapsed();
    edge.counts.count(
        Some((&context.deploy.site, &context.deploy.about)),
        response.status(),
        pipeline.observed,
        took,
    );
    if let Some(side) = side {
        side.count(response.status(), pipeline.observed, took);
        side.mark(response.headers_mut());
    }
    if let Some((traces, trace)) = edge.traces.as_ref().zip(pipeline.trace.take()) {
        traces.send(*trace, context, response.status(), pipeline.observed, arrived);
    }
    https::add_hsts(edge.https.get(), context, response.headers_mut());
    if !context.deploy.about.published {
        response.headers_mut().append(ROBOTS, HeaderValue::from_static("noindex"));
    }
    if let Some(mut timings) = pipeline.timings.take() {
        _ = write!(timings, "edge;dur={:.3}", took.as_secs_f64() * 1e3);
        response.headers_mut().append(SERVER_TIMING, headers::ascii(timings));
    }
    if response.status() == StatusCode::SWITCHING_PROTOCOLS
        && let Some((visitor, server)) = upgrade.zip(response.extensions_mut().remove())
    {
        headers::set_websocket(response.headers_mut());
        // The empty body holds the records of the request, which is in flight for as long as the socket is.
        let records = std::mem::replace(response.body_mut(), body::empty());
        let splice = async move {
            splice_upgrades(visitor, server).await;
            drop(records);
        };
        edge.lifecycle.spawn(edge.lifecycle.visitors.track_future(splice));
        return response;
    }
    coding::compress_response(response, coding.filter(|_| !is_head))
}
