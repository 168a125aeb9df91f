//! What agents ask of an edge: images, variables, and their instances' callbacks.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde::de::DeserializeOwned;
use tindra_net::{Body, Handler, Listener, body, serve_link, unix_seconds};
use tindra_protocol::{
    ErrorCode,
    call::{self, Onward},
    link,
};

use crate::{
    Response,
    cache::{api, purge_call},
    client::RequestId,
    coding,
    failure::Failure,
    functions::invocations::Invocation,
    headers,
    path::Target,
    pipeline::Pipeline,
    request::{Request, RequestContext},
    site_data,
    stage::{History, Stage},
    state::{EdgeState, Served},
};

pub(crate) fn handler(edge: Arc<EdgeState>) -> Handler {
    Arc::new(move |request| {
        let edge = edge.clone();
        Box::pin(async move { answer(&edge, request).await })
    })
}

pub(crate) async fn accept(edge: &Arc<EdgeState>, listener: Listener) {
    loop {
        let (mut stream, handler) = (listener.accept().await, handler(edge.clone()));
        edge.hand_out(async move {
            match stream.adopt() {
                Ok(()) => serve_link(stream, &*handler).await,
                Err(error) => tracing::warn!("cannot take a connection: {error}"),
            }
        });
    }
}

async fn answer(edge: &Arc<EdgeState>, request: http::Request<Body>) -> Response {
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

async fn image(edge: &EdgeState, digest: &str) -> Option<Body> {
    let opened = edge.objects.stream(&digest.parse().ok()?).await;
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
    context: Arc<RequestContext>,
    /// Absent once its response has ended.
    invocation: Option<Arc<Invocation>>,
    /// The history for what it asks for.
    history: History,
    /// Its deploy's serial number. Once it has ended, `context` has the site's current deploy.
    deploy: u64,
}

impl Caller {
    async fn identify(edge: &Arc<EdgeState>, headers: &HeaderMap) -> Option<Self> {
        let service = headers::text(headers, link::SERVICE)?.parse().ok()?;
        let (claims, site) =
            edge.functions.signer.verify(headers::text(headers, call::TOKEN)?, &service)?;
        let (deploy, depth) = (claims.deploy, claims.depth + 1);
        if let Some(invocation) = edge.functions.invocations.get(claims.invocation) {
            let history = History { depth, ..invocation.history.clone() };
            return Some(Self {
                context: invocation.context.clone(),
                invocation: Some(invocation),
                history,
                deploy,
            });
        }
        let Served::Deploy(current) = edge.served_at(claims.host.name()).await.ok()? else {
            return None;
        };
        if current.site.as_str() != site
            || !edge.functions.invocations.lingers(&claims, unix_seconds())
        {
            return None;
        }
        let context = RequestContext::new(current, RequestId::new(), claims.client, claims.host);
        Some(Self {
            context,
            invocation: None,
            history: History { depth, is_confined: claims.is_confined, ..History::default() },
            deploy,
        })
    }

    fn invocation(&self) -> Result<&Invocation, Failure> {
        self.invocation.as_deref().ok_or_else(|| refuse("the request has already been answered"))
    }
}

async fn callback(
    edge: &Arc<EdgeState>,
    request: http::Request<Body>,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let caller = Caller::identify(edge, &head.headers)
        .await
        .ok_or_else(|| refuse("the token is not this request's, or its time is up"))?;
    let onward = || json::<Onward>(&head.headers, call::ONWARD);
    let entry = || {
        api::Key::new(
            &edge.cache,
            &caller.context,
            caller.deploy,
            head.uri.query().unwrap_or(""),
            &onward()?,
        )
    };
    let share = async |purge| match edge.sites.get() {
        Some(sites) => sites.share(purge).await,
        None => Ok(()),
    };
    match head.uri.path() {
        call::BODY_PATH => Ok(Response::new(caller.invocation()?.request.body.open()?)),
        _ if caller.history.is_confined => Err(refuse("this instance may only read its request")),
        call::BLOBS_PATH => site_data::blobs(edge, &caller.context.deploy, &onward()?, body).await,
        call::NEXT_PATH => next(edge, &caller, &onward()?, body).await,
        call::FETCH_PATH => fetch(edge, &caller, &onward()?, body).await,
        call::CACHE_MATCH_PATH => Ok(entry()?.find()),
        call::CACHE_PUT_PATH => entry()?.put(json(&head.headers, call::STORED)?, body).await,
        call::CACHE_DELETE_PATH => Ok(entry()?.delete()),
        call::PURGE_PATH => {
            Ok(purge_call::answer(&edge.limiter, &caller.context, body, share).await)
        }
        path => Err(refuse(format!("{path:.40} is not a callback"))),
    }
}

fn json<T: DeserializeOwned>(headers: &HeaderMap, name: http::HeaderName) -> Result<T, Failure> {
    let text = headers.get(&name).map_or(&b"{}"[..], HeaderValue::as_bytes);
    serde_json::from_slice(text).map_err(|error| refuse(format!("{name}: {error}")))
}

async fn next(
    edge: &Arc<EdgeState>,
    caller: &Caller,
    onward: &Onward,
    body: Body,
) -> Result<Response, Failure> {
    let (context, invocation) = (&caller.context, caller.invocation()?);
    let mut request = invocation.request.clone();
    request.detach();
    request.apply(context, onward, body, &edge.config.sizes)?;
    let mut pipeline = Pipeline::behind(edge, context, caller.history.clone());
    let stage = pipeline.stage_for(onward.to, &request, invocation.behind.clone())?;
    let is_head = request.method == Method::HEAD;
    match pipeline.run(request, stage).await {
        Ok(response) => Ok(plain(response, is_head)),
        Err(failure) if failure.code == ErrorCode::RateLimited => Ok(page(context, failure)),
        Err(failure) => {
            edge.log_failure(context, &failure);
            Err(failure)
        }
    }
}

/// A fresh request to the caller's own site, which gets what a visitor would.
async fn fetch(
    edge: &Arc<EdgeState>,
    caller: &Caller,
    onward: &Onward,
    body: Body,
) -> Result<Response, Failure> {
    let RequestContext { deploy, id, client, host, .. } = &*caller.context;
    let context = RequestContext::new(deploy.clone(), id.nested(), *client, host.clone());
    caller.context.credentials.get().inspect(|&&digest| _ = context.credentials.set(digest));
    let target = onward.url.as_deref().and_then(Target::parse);
    let mut request = Request::get(target.ok_or_else(|| refuse("the fetch has no path"))?);
    request.apply(&context, onward, body, &edge.config.sizes)?;
    let is_head = request.method == Method::HEAD;
    let history = History { visited: Vec::new(), ..caller.history.clone() };
    let response = Pipeline::behind(edge, &context, history)
        .run(request, Stage::Routes)
        .await
        .or_else(|failure| {
            edge.log_failure(&context, &failure);
            if failure.code == ErrorCode::LoopDetected {
                Err(failure)
            } else {
                Ok(page(&context, failure))
            }
        })?;
    Ok(plain(response, is_head))
}

/// An error page for an instance, which must not look like the refusal of an edge or an agent.
fn page(context: &RequestContext, failure: Failure) -> Response {
    let mut page = failure.page(context.id.as_str(), None);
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
