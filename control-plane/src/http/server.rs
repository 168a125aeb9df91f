//! Accepts connections, and takes each request to its route.

use std::{collections::BTreeMap, convert::Infallible, path::Path, sync::Arc, time::Duration};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tindra_net::{Body, Listener, Stream, body, error_chain};
use tindra_protocol::{fleet::Identity, format};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{Call, Routes, json_response, route::Route};
use crate::{ApiTls, Control, Error, Result, console, store::json};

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
    mut routes: Routes,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
) {
    console::add_files(&mut routes);
    let server = Server::new(control, routes);
    let accept = || async { tindra_net::accept(&listener).await.0 };
    let serve = |stream: TcpStream| {
        _ = stream.set_nodelay(true);
        let (server, tls) = (server.clone(), tls.clone());
        async move {
            let Some(tls) = tls else { return server.converse(stream, None).await };
            if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
                server.converse(stream, None).await;
            }
        }
    };
    server.run(accept, serve).await;
}

pub(crate) async fn serve_internal(control: Control, routes: Routes, listener: Listener) {
    let server = Server::new(control, routes);
    let serve = |stream: Stream| {
        let peer = stream.peer().cloned();
        server.clone().converse(stream, peer)
    };
    server.run(|| listener.accept(), serve).await;
}

struct Server {
    control: Control,
    paths: matchit::Router<Vec<Route>>,
}

impl Server {
    fn new(control: Control, routes: Routes) -> Arc<Self> {
        let mut by_path: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for route in routes.0 {
            by_path.entry(route.path.clone()).or_default().push(route);
        }
        let mut paths = matchit::Router::new();
        for (path, routes) in by_path {
            paths.insert(path, routes).expect("no two paths conflict");
        }
        Arc::new(Self { control, paths })
    }

    async fn run<A, C>(&self, accept: impl Fn() -> A, serve: impl Fn(A::Output) -> C)
    where
        A: Future,
        C: Future<Output = ()> + Send + 'static,
    {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let accept_all = async {
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let connection = serve(accept().await);
                self.control.spawn(async move {
                    connection.await;
                    drop(slot);
                });
            }
        };
        self.control.stopping.run_until_cancelled(accept_all).await;
    }

    async fn converse<S>(self: Arc<Self>, stream: S, peer: Option<Identity>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = service_fn(move |request: Request<Incoming>| {
            let (server, peer) = (self.clone(), peer.clone());
            async move {
                let answer = server.answer(request.map(body::boxed), peer).await;
                let mut response = answer.unwrap_or_else(|error| refuse(&error));
                server.control.answers.count(response.status());
                let headers = response.headers_mut();
                headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
                headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
                Ok::<_, Infallible>(response)
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        builder.max_buf_size(MAX_HEAD_BYTES);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("a connection to the control plane ended: {}", error_chain(&error));
        }
    }

    async fn answer(
        &self,
        request: Request<Body>,
        peer: Option<Identity>,
    ) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        check_format(&head.headers)?;
        let found = self.paths.at(head.uri.path());
        let found = found.map_err(|_| Error::NotFound("there is no such route".into()))?;
        let route = found.value.iter().find(|route| route.method == head.method);
        let route = route.ok_or(Error::WrongMethod)?;
        let params = found.params.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let call = Call::admit(self.control.clone(), route.access, &head, params, peer).await?;
        (route.handler)(call, body).await
    }
}

/// Before the route is looked for, since a later release may call one that this release lacks.
fn check_format(headers: &HeaderMap) -> Result<()> {
    format::check_call(headers).map_err(|newer| {
        Error::Invalid(format!("cannot read this node's call: {newer} on the control plane first"))
    })
}

fn refuse(error: &Error) -> Response<Body> {
    if matches!(error, Error::Storage { .. } | Error::Broken(_)) {
        tracing::warn!("{}", error_chain(error));
    }
    let (status, problem) = error.problem();
    let mut response = json_response(json(&problem));
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
