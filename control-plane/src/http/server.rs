//! Accepts connections, and takes each request to its route.

use std::{path::Path, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use http::{HeaderValue, StatusCode, header};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tindra_net::{Listener, Peer, Stream, error_chain};
use tindra_protocol::fleet;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tower_layer::Layer;

use super::Json;
use crate::{ApiTls, Control, Error, Result};

/// Open at once on one listener. More wait to be accepted.
const MAX_CONNECTIONS: usize = 16_384;
/// For a TLS handshake, a request's head, or the pause before one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEAD_BYTES: usize = 128 * 1024;

pub(crate) fn acceptor(tls: &ApiTls) -> Result<TlsAcceptor> {
    let unreadable = |path: &Path, error| Error::file("read", path, error);
    let chain = CertificateDer::pem_file_iter(&tls.certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unreadable(&tls.certificate, error))?;
    let key =
        PrivateKeyDer::from_pem_file(&tls.key).map_err(|error| unreadable(&tls.key, error))?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| Error::file("use", &tls.certificate, error))?).into())
}

pub(crate) async fn serve_public(
    control: Control,
    routes: Router<Control>,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
) {
    let app = app(&control, routes);
    let accept = || async { tindra_net::accept(&listener).await.0 };
    let serve = |stream: TcpStream| {
        _ = stream.set_nodelay(true);
        let (app, tls) = (app.clone(), tls.clone());
        async move {
            let Some(tls) = tls else { return serve_connection(app, stream, None).await };
            if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
                serve_connection(app, stream, None).await;
            }
        }
    };
    accept_until_stopped(&control, accept, serve).await;
}

pub(crate) async fn serve_internal(control: Control, routes: Router<Control>, listener: Listener) {
    let app = app(&control, routes);
    let serve = |stream: Stream| {
        let peer = stream.peer().cloned();
        serve_connection(app.clone(), stream, peer)
    };
    accept_until_stopped(&control, || listener.accept(), serve).await;
}

fn app(control: &Control, routes: Router<Control>) -> Router {
    routes
        .fallback(async || Error::NotFound("there is no such route".into()))
        .method_not_allowed_fallback(async || Error::WrongMethod)
        .layer(from_fn_with_state(control.clone(), every_request))
        .with_state(control.clone())
}

async fn every_request(State(control): State<Control>, request: Request, next: Next) -> Response {
    let is_member = request.extensions().get::<Option<Arc<Peer>>>().is_some_and(Option::is_some);
    // Before the route counts, since a later release may call one that this release lacks.
    let mut response = match fleet::check_format(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(newer) => {
            let cause = format!("cannot read this node's call: {newer} on the control plane first");
            Error::Invalid(cause).into_response()
        }
    };
    control.responses.count(response.status());
    let headers = response.headers_mut();
    if is_member {
        headers.insert(fleet::TRUST_HEADER, control.authority.current().trust.version.into());
    }
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// In place of `axum::serve`, which limits neither connections nor the wait for a request's head.
async fn accept_until_stopped<A, C>(
    control: &Control,
    accept: impl Fn() -> A,
    serve: impl Fn(A::Output) -> C,
) where
    A: Future,
    C: Future<Output = ()> + Send + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accept_all = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let connection = serve(accept().await);
            control.spawn(async move {
                connection.await;
                drop(slot);
            });
        }
    };
    control.stopping.run_until_cancelled(accept_all).await;
}

async fn serve_connection<S>(app: Router, stream: S, peer: Option<Arc<Peer>>)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let service = TowerToHyperService::new(Extension(peer).layer(app));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    builder.max_buf_size(MAX_HEAD_BYTES);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("a connection to the control plane ended: {}", error_chain(&error));
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if matches!(self, Self::Storage { .. } | Self::Broken(_)) {
            tracing::warn!("{}", error_chain(&self));
        }
        let (status, problem) = self.problem();
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, Json(problem)).into_response()
    }
}
