//! Passing a request to a proxy rule's target or to the site's upstream origin.

use std::{pin::pin, time::Duration};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use tindra_net::{DialError, Pool, SendError, unix_seconds};
use tindra_protocol::{ErrorCode, call::About};

use super::state::Pipeline;
use crate::{
    Response,
    cache::{self, Lookup, Source},
    failure::Failure,
    headers,
    origin::dial::{Address, Server},
    path,
    plan::redirects::Rule,
    request::{Request, RequestContext},
    request_body::RequestBody,
    state::EdgeState,
};

const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
const SIGNATURE: HeaderName = HeaderName::from_static("x-nf-sign");

/// Times that one request may be proxied by a Tindra edge.
const MAX_PASSES: usize = 5;
/// The pauses before the second and the third attempt.
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(10)];
const SIGNATURE_SECONDS: u64 = 300;

/// Answers for a proxy rule, from the cache where the target allows that.
pub(super) async fn to_target(
    pipeline: &mut Pipeline<'_>,
    mut request: Request,
    url: &str,
    rule: Option<&Rule>,
) -> Result<Response, Failure> {
    let context = pipeline.context;
    let destination = prepare(pipeline, &mut request, url, rule)?;
    // The visitor's own query is in the key already, as far as `Netlify-Vary` lets it be.
    let bare = url.strip_suffix(request.target.query()).and_then(|url| url.strip_suffix('?'));
    let source = Source::Proxy(bare.unwrap_or(url).into());
    match cache::look_up(&pipeline.edge.cache, context, &request, source, pipeline.coding, true)
        .await
    {
        Lookup::Hit(response, refresh) => {
            pipeline.observed.cache_hit = Some(true);
            if let Some((request, fill)) = refresh.and_then(|fill| Some((fill.refresh()?, fill))) {
                let (edge, context) = (pipeline.edge.clone(), context.clone());
                pipeline.edge.lifecycle.spawn(async move {
                    match forward(&edge, request, &destination).await {
                        Ok(response) => drop(fill.complete(&context, response)),
                        Err(failure) => edge.log_failure(&context, &failure),
                    }
                });
            }
            Ok(response)
        }
        Lookup::Miss(fill) => {
            pipeline.observed.cache_hit.get_or_insert(false);
            Ok(fill.complete(context, forward(pipeline.edge, request, &destination).await?))
        }
    }
}

/// Answers from the site's upstream origin, which is never cached.
pub(super) async fn to_upstream(
    pipeline: &Pipeline<'_>,
    mut request: Request,
    url: &str,
) -> Result<Response, Failure> {
    let destination = prepare(pipeline, &mut request, url, None)?;
    // A framework's dev server compares `Host` with `Origin`, and writes it into its pages.
    if pipeline.context.deploy.plan.has_no_files() && destination.is_local() {
        request.headers.insert(header::HOST, pipeline.context.host.header());
    }
    let mut response = forward(pipeline.edge, request, &destination).await?;
    let scheme = if destination.address.https { "https" } else { "http" };
    bring_home(
        response.headers_mut(),
        &format!("{scheme}://{}", destination.authority),
        pipeline.context,
    );
    Ok(response)
}

/// A `GET` of the edge's own, with only these headers.
pub(super) async fn get(
    edge: &EdgeState,
    url: &str,
    mut headers: HeaderMap,
) -> Result<Response, Failure> {
    let destination = split(url).ok_or_else(|| not_http(url))?;
    headers.insert(header::HOST, destination.authority.parse().map_err(|_| not_http(url))?);
    let target = path::Target::parse("/").ok_or_else(|| not_http(url))?;
    forward(edge, Request { headers, ..Request::get(target) }, &destination).await
}

fn not_http(url: &str) -> Failure {
    Failure::new(ErrorCode::OriginUnreachable, format!("{url} is not an HTTP URL"))
}

struct Destination {
    address: Address,
    /// Its `Host`.
    authority: String,
    /// The path with the query.
    target: Uri,
}

impl Destination {
    fn is_local(&self) -> bool {
        matches!(&*self.address.host, "localhost" | "127.0.0.1" | "[::1]")
    }
}

/// Checks `request`, and gives it the headers that the other server is to see.
fn prepare(
    pipeline: &Pipeline<'_>,
    request: &mut Request,
    url: &str,
    rule: Option<&Rule>,
) -> Result<Destination, Failure> {
    // A server that decodes first would climb out of the folder that a rule or a guard keeps it in.
    if path::loose_readings(request.target.path())
        .iter()
        .any(|reading| path::has_dot_segment(reading))
    {
        return Err(Failure::new(ErrorCode::BadRequest, "the path hides a dot segment"));
    }
    if headers::items(&request.headers, CDN_LOOP).filter(|item| *item == "tindra").count()
        >= MAX_PASSES
    {
        return Err(Failure::new(ErrorCode::LoopDetected, format!("{url} leads back to the edge")));
    }
    let destination = split(url).ok_or_else(|| not_http(url))?;
    introduce(&mut request.headers, pipeline.context, rule);
    request.headers.insert(header::HOST, destination.authority.parse().map_err(|_| not_http(url))?);
    if pipeline.history.depth > 0 {
        request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(destination)
}

async fn forward(
    edge: &EdgeState,
    request: Request,
    Destination { address, authority, target }: &Destination,
) -> Result<Response, Failure> {
    let (pool, limit) = (edge.origins.pool(address), edge.config.timeouts.origin);
    request.body.last_use();
    let answered = request.body.with_timeout(limit, pin!(send(&pool, &request, target))).await;
    let late = || Failure::new(ErrorCode::OriginTimeout, format!("no answer within {limit:?}"));
    let mut response = answered.ok_or_else(late).flatten().map_err(|failure| {
        let theirs = || Failure { cause: format!("{authority}: {}", failure.cause), ..failure };
        request.body.error().map_or_else(theirs, Failure::from)
    })?;
    if response.status().is_informational() && !request.websocket {
        return Err(Failure::new(
            ErrorCode::OriginUnreachable,
            format!("{authority} switched protocols unasked"),
        ));
    }
    headers::strip_internal(response.headers_mut(), |_| false);
    Ok(response)
}

fn split(url: &str) -> Option<Destination> {
    let url = url::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let (host, port) = (url.host_str()?.to_owned(), url.port_or_known_default()?);
    let authority = url[url::Position::BeforeHost..url::Position::AfterPort].to_owned();
    let target = url[url::Position::BeforePath..url::Position::AfterQuery].parse().ok()?;
    Some(Destination {
        address: Address { https: url.scheme() == "https", host, port },
        authority,
        target,
    })
}

/// Tells the other server who is asking, and for what.
fn introduce(headers: &mut HeaderMap, context: &RequestContext, rule: Option<&Rule>) {
    context.introduce(headers);
    headers.append(CDN_LOOP, HeaderValue::from_static("tindra"));
    let Some(rule) = rule else { return };
    for (name, value) in &rule.headers {
        headers.insert(name, value.clone());
    }
    if let Some(secret) =
        rule.declared.signed.as_ref().and_then(|name| context.deploy.variables.get(name))
    {
        headers.insert(
            SIGNATURE,
            headers::ascii(signature(secret, &context.deploy.about, unix_seconds())),
        );
    }
}

/// A JSON Web Signature with the claims that a server written for Netlify's signed proxying checks.
fn signature(secret: &str, about: &About, now: u64) -> String {
    let claims = serde_json::json!({
        "deploy_context": about.deploy_context,
        "exp": now + SIGNATURE_SECONDS,
        "iss": "netlify",
        "netlify_id": about.site_id,
        "site_url": about.site_url,
    });
    let encode = |part: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(part);
    let signed = [encode(br#"{"alg":"HS256","typ":"JWT"}"#), encode(claims.to_string().as_bytes())]
        .join(".");
    let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes());
    format!("{signed}.{}", encode(mac.as_ref()))
}

/// Tries again only if nothing was sent, or if the request only reads and has no body.
async fn send(pool: &Pool<Server>, request: &Request, target: &Uri) -> Result<Response, Failure> {
    let mut pauses = PAUSES.into_iter();
    loop {
        let mut outgoing = http::Request::new(request.body.open()?);
        *outgoing.method_mut() = request.method.clone();
        *outgoing.uri_mut() = target.clone();
        *outgoing.headers_mut() = request.headers.clone();
        let has_body = !matches!(request.body, RequestBody::None);
        if !has_body && matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
            outgoing.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        let error = match pool.send(outgoing).await {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let may_repeat = match &error {
            SendError::Unsent(cause) => {
                match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(denied @ DialError::Denied(_)) => {
                        return Err(Failure::caused_by(ErrorCode::EgressDenied, denied));
                    }
                    cause => matches!(cause, Some(DialError::Unreachable { .. })),
                }
            }
            SendError::Interrupted(_) => request.only_reads() && !has_body,
        };
        match pauses.next().filter(|_| may_repeat) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Err(Failure::caused_by(ErrorCode::OriginUnreachable, &error)),
        }
    }
}

/// Points a redirect to the upstream's own address back at the site, where its functions stand guard.
fn bring_home(response: &mut HeaderMap, upstream: &str, context: &RequestContext) {
    let rest = headers::text(response, header::LOCATION)
        .and_then(|location| location.strip_prefix(upstream));
    if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
        && let Ok(home) = HeaderValue::from_bytes(
            [context.client.scheme(), "://", context.host.as_str(), rest].concat().as_bytes(),
        )
    {
        response.insert(header::LOCATION, home);
    }
}
