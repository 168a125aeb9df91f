//! `/metrics`, `/healthz` and `/readyz`, for whichever roles the process has.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{ALLOW, CONNECTION, CONTENT_TYPE},
};
use parking_lot::Mutex;
use tindra_net::{Body, body, serve_http1, unix_millis};
use tokio::{net::TcpListener, sync::Semaphore, task::spawn_blocking, time::timeout};

use crate::{metrics::Metrics, process_metrics};

/// Open at once. More wait to be accepted.
const MAX_CONNECTIONS: usize = 64;
/// For a connection's one request and its answer.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Starting,
    Serving,
    Draining,
}

/// A part of the process that has metrics, and perhaps a say in its readiness.
pub trait Monitored: Send + Sync + 'static {
    fn collect<'a>(&'a self, metrics: &'a mut Metrics) -> BoxFuture<'a, ()>;

    /// The error is one line, for the operator.
    fn readiness(&self) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }
}

pub struct Monitor {
    started_at: u64,
    pub(crate) stage: Mutex<Stage>,
    parts: Mutex<Vec<Arc<dyn Monitored>>>,
}

impl Monitor {
    pub(crate) fn new() -> Arc<Self> {
        let stage = Mutex::new(Stage::Starting);
        Arc::new(Self { started_at: unix_millis(), stage, parts: Mutex::default() })
    }

    /// Each role adds itself once it has started.
    pub fn add(&self, part: impl Monitored) {
        self.parts.lock().push(Arc::new(part));
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let (stream, _) = tindra_net::accept(&listener).await;
            let monitor = self.clone();
            tokio::spawn(async move {
                let exchange = serve_http1(stream, |request| monitor.clone().answer(request));
                _ = timeout(EXCHANGE_TIMEOUT, exchange).await;
                drop(slot);
            });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Body>) -> Response<Body> {
        let (head, _) = request.into_parts();
        let mut kind = "text/plain; charset=utf-8";
        let (status, text) = match head.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&head.method) => {
                (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into())
            }
            "/metrics" => {
                kind = "text/plain; version=0.0.4; charset=utf-8";
                (StatusCode::OK, self.metrics().await)
            }
            "/healthz" => (StatusCode::OK, "ok\n".into()),
            "/readyz" => match self.readiness().await {
                Ok(()) => (StatusCode::OK, "ready\n".into()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
            },
            _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
        };
        let mut response = Response::new(body::full(text));
        *response.status_mut() = status;
        // A connection that stayed open would stay with a process that has been replaced.
        for (name, value) in [(CONTENT_TYPE, kind), (CONNECTION, "close"), (ALLOW, "GET, HEAD")] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn readiness(&self) -> Result<(), String> {
        let (stage, parts) = (*self.stage.lock(), self.parts.lock().clone());
        if stage == Stage::Draining {
            return Err("draining".into());
        }
        for part in parts {
            part.readiness().await?;
        }
        if stage == Stage::Starting { Err("starting".into()) } else { Ok(()) }
    }

    async fn metrics(self: Arc<Self>) -> String {
        let (mut metrics, parts) = (Metrics::default(), self.parts.lock().clone());
        let ready = self.readiness().await.is_ok();
        metrics.family("tindra_ready", "1 if /readyz answers 200").is(ready);
        for part in parts {
            part.collect(&mut metrics).await;
        }
        let text = spawn_blocking(move || {
            process_metrics::collect(&mut metrics, self.started_at);
            metrics.encode()
        });
        text.await.unwrap_or_default()
    }
}
