//! A server for sites to proxy to.

use std::net::TcpListener;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use serde_json::{Map, Value, json};
use tindra_net::{Body, body, serve_http1};
use tindra_protocol::Hasher;
use tokio::runtime::Runtime;

/// Describes each request in JSON, redirects `/moved` to itself, and echoes bytes after an upgrade. A query
/// parameter named after a cache header sets that header.
pub(crate) struct OriginServer {
    pub(crate) url: String,
    _runtime: Runtime,
}

impl OriginServer {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        listener.set_nonblocking(true).unwrap();
        let runtime = Runtime::new().unwrap();
        runtime.spawn(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_http1(stream, answer));
            }
        });
        Self { url, _runtime: runtime }
    }
}

async fn answer(mut request: Request<Body>) -> Response<Body> {
    let lines = request.headers().iter();
    let headers: Map<_, _> = lines
        .map(|(name, value)| (name.to_string(), Value::from(value.to_str().unwrap())))
        .collect();
    let response = Response::builder();
    if headers.get("upgrade").is_some_and(|protocol| protocol == "websocket") {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.unwrap()));
            tokio::io::copy(&mut from, &mut to).await
        });
        let response =
            response.status(101).header("connection", "upgrade").header("upgrade", "websocket");
        return response.header("x-target", request.uri().path()).body(body::empty()).unwrap();
    }
    if request.uri() == "/moved" {
        let location = format!("http://{}/here", headers["host"].as_str().unwrap());
        return response.status(302).header("location", location).body(body::empty()).unwrap();
    }
    let (mut hasher, mut length) = (Hasher::default(), 0);
    while let Some(Ok(frame)) = request.body_mut().frame().await {
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        hasher.update(data);
    }
    let (line, digest) = (format!("{} {}", request.method(), request.uri()), hasher.finish());
    let seen = json!({ "line": line, "headers": headers, "length": length, "digest": digest });
    let asked = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let asked = asked.filter(|(name, _)| name.contains("cache-control"));
    let response = asked.fold(response, |response, (name, value)| response.header(&*name, &*value));
    response.header("x-tindra-error", "forged").body(body::full(seen.to_string())).unwrap()
}
