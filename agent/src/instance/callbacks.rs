//! Passes an instance's calls, such as `context.next()`, to the edge that sent the request.

use std::{os::unix::net, sync::Arc};

use http::{HeaderValue, Method, Request, Response, StatusCode};
use tindra_net::{Body, SocketListener, body, error_chain, serve_http1, serve_link_only};
use tindra_protocol::{ServiceId, call, link};
use tokio::{net::UnixStream, task::JoinSet};

use crate::state::AgentState;

/// Connections that one instance may have open for calls in HTTP/1.1. More wait to be accepted.
const MAX_HTTP_CONNECTIONS: usize = 512;

/// The instance whose calls these are.
struct Caller {
    node: Arc<AgentState>,
    service: HeaderValue,
}

/// Serves one link at a time, and the calls that it cannot carry.
pub(super) async fn serve(
    links: SocketListener,
    http: SocketListener,
    node: Arc<AgentState>,
    service: ServiceId,
) {
    let worker = node.workers.any().clone();
    let service = HeaderValue::try_from(service.to_string()).expect("an ID is hex");
    let caller = Arc::new(Caller { node, service });
    let (mut link, mut others) = (JoinSet::new(), JoinSet::new());
    loop {
        tokio::select! {
            stream = links.accept(), if link.is_empty() => if let Ok(stream) = stream.into_std() {
                link.spawn_on(caller.clone().serve_link(stream), &worker);
            },
            stream = http.accept(), if others.len() < MAX_HTTP_CONNECTIONS => {
                let caller = caller.clone();
                others.spawn(serve_http1(stream, move |request| caller.clone().forward(request)));
            }
            Some(_) = link.join_next() => {}
            Some(_) = others.join_next() => {}
        }
    }
}

impl Caller {
    async fn serve_link(self: Arc<Self>, stream: net::UnixStream) {
        let answer = |request| {
            let response = self.clone().forward(request);
            async { with_reason(response.await) }
        };
        match UnixStream::from_std(stream) {
            // What a tenant sends is not for the node's log.
            Ok(socket) => _ = serve_link_only(socket, call::MAX_LINKED_CALLBACKS, answer).await,
            Err(error) => tracing::warn!("cannot take an instance's link: {error}"),
        }
    }

    async fn forward(self: Arc<Self>, mut request: Request<Body>) -> Response<Body> {
        let Self { node, service } = &*self;
        // Deno takes the agent for a proxy, and so may send a whole URL.
        let target = request.uri().path_and_query().cloned();
        let target = target.filter(|target| target.path().starts_with(call::CALLBACK_PREFIX));
        let Some(target) = target.filter(|_| request.method() == Method::POST) else {
            return failed("an instance may not call that".into());
        };
        *request.uri_mut() = target.into();

        let headers = request.headers_mut();
        let Some(edge) =
            headers.remove(call::RETURN).and_then(|handle| node.edges.by_handle(&handle))
        else {
            return failed("the call names no edge".into());
        };
        // No other header reaches the edge, so none can pass for the agent's or misstate the body's length.
        link::strip_headers(headers, |name| !name.starts_with(call::PREFIX));
        headers.insert(link::SERVICE, service.clone());
        edge.callbacks.pass_on(request).await.unwrap_or_else(|error| {
            failed(format!("cannot reach the edge: {}", error_chain(&error)))
        })
    }
}

fn with_reason(mut response: Response<Body>) -> Response<Body> {
    let reason = response.status().canonical_reason().unwrap_or_default();
    response.headers_mut().insert(call::REASON, HeaderValue::from_static(reason));
    response
}

fn failed(why: String) -> Response<Body> {
    let mut response = Response::new(body::full(why));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response.headers_mut().insert(call::FAILED, HeaderValue::from_static("1"));
    response
}
