//! The serving end of an internal link.

use std::convert::Infallible;

use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    Body, body,
    pool::{MAX_BUFFER_BYTES, MAX_HEADERS},
};

/// Answers requests on one connection until it closes. If the peer hangs up, `handle`'s future is dropped.
pub async fn serve_http1<S, F>(stream: S, handle: impl Fn(Request<Body>) -> F)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = Response<Body>>,
{
    let service = service_fn(|request: Request<Incoming>| {
        let response = handle(request.map(body::boxed));
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).max_buf_size(MAX_BUFFER_BYTES).max_headers(MAX_HEADERS);
    if let Err(error) =
        builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    {
        tracing::debug!("an internal connection ended early: {}", crate::error_chain(&error));
    }
}

/// Copies bytes between two upgraded connections until they end.
pub async fn splice_upgrades(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        // Either side may hang up at any time, and nobody is left to tell.
        _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await;
    }
}
