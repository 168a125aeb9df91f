//! Passes an instance's calls, such as `context.next()`, to the edge that sent the request.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, StatusCode};
use tindra_net::{Body, SocketListener, body, error_chain, serve_http1};
use tindra_protocol::{ServiceId, call, link};
use tokio::task::JoinSet;

use crate::agent::Node;

/// Connections that one instance may have open for calls. More wait to be accepted.
const MAX_CONNECTIONS: usize = 512;

pub(super) async fn serve(listener: SocketListener, node: Arc<Node>, service: ServiceId) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            stream = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let node = node.clone();
                let service = HeaderValue::try_from(service.to_string()).expect("an ID is hex");
                connections.spawn(async move {
                    serve_http1(stream, |request| forward(&node, &service, request)).await;
                });
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn forward(node: &Node, service: &HeaderValue, mut request: Request<Body>) -> Response<Body> {
    // Deno takes the agent for a proxy, and so may send a whole URL.
    let target = request.uri().path_and_query().cloned();
    let Some(target) = target.filter(|target| target.path().starts_with(call::CALLBACK_PREFIX))
    else {
        return failed("an instance may not call that".into());
    };
    *request.uri_mut() = target.into();

    let headers = request.headers_mut();
    let Some(edge) = headers.remove(call::RETURN).and_then(|handle| node.edges.by_handle(&handle))
    else {
        return failed("the call names no edge".into());
    };
    link::strip_platform_headers(headers);
    headers.insert(link::SERVICE, service.clone());
    let response = edge.link.send(request).await;
    response
        .unwrap_or_else(|error| failed(format!("cannot reach the edge: {}", error_chain(&error))))
}

fn failed(why: String) -> Response<Body> {
    let mut response = Response::new(body::full(why));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response.headers_mut().insert(call::FAILED, HeaderValue::from_static("1"));
    response
}
