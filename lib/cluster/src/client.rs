//! Calls to the control plane, at whichever of its replicas answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONTENT_TYPE, HOST},
    request::{Builder, Parts},
};
use serde::{Serialize, de::DeserializeOwned};
use tindra_net::{Body, Endpoint, Pool, body};
use tindra_protocol::{
    api::Problem,
    fleet::{FORMAT, FORMAT_HEADER, Role, TRUST_HEADER},
};
use tokio::time::timeout;

use crate::Status;

/// The largest JSON answer, which is a view.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_PROBLEM_BYTES: usize = 64 << 10;
/// For a call that the control plane has no reason to hold.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The same call would be refused again.
    #[error("the control plane refused: {0}")]
    Refused(String),
    /// A later call may work. It goes to the next replica.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Cheap to clone.
#[derive(Clone)]
pub struct ControlClient {
    replicas: Arc<[Pool<Endpoint>]>,
    /// Counts the moves from one replica to the next.
    turn: Arc<AtomicUsize>,
    status: Arc<Status>,
}

impl ControlClient {
    /// There must be at least one replica.
    pub fn new(replicas: impl IntoIterator<Item = Endpoint>) -> Self {
        let replicas: Arc<[_]> = replicas.into_iter().map(Pool::new).collect();
        let turn = Arc::new(fastrand::usize(..replicas.len()).into());
        Self { replicas, turn, status: Arc::default() }
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, CallError> {
        let response = self.send(Request::get(path), body::empty(), CALL_TIMEOUT).await?;
        Ok(read(response).await?.context("the control plane's answer is empty")?)
    }

    /// `None` for an empty answer.
    pub async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        message: &impl Serialize,
        limit: Duration,
    ) -> Result<Option<T>, CallError> {
        let json = serde_json::to_vec(message).context("cannot write a message")?;
        let head = Request::post(path).header(CONTENT_TYPE, "application/json");
        Ok(read(self.send(head, body::full(json), limit).await?).await?)
    }

    /// A successful response, whose head came within `limit`.
    pub async fn send(
        &self,
        head: Builder,
        body: Body,
        limit: Duration,
    ) -> Result<Response<Body>, CallError> {
        let request = head.body(body).context("cannot write a request")?;
        self.exchange(request, limit, |status| status.is_success()).await
    }

    async fn exchange(
        &self,
        mut request: Request<Body>,
        limit: Duration,
        is_answer: fn(StatusCode) -> bool,
    ) -> Result<Response<Body>, CallError> {
        request.headers_mut().insert(HOST, HeaderValue::from_static(Role::Control.dns_name()));
        request.headers_mut().insert(FORMAT_HEADER, FORMAT.into());
        let turn = self.turn.load(Relaxed);
        let replica = &self.replicas[turn % self.replicas.len()];
        let exchange = async {
            let response = replica.send(request).await.map_err(anyhow::Error::new)?;
            if let Some(trust) =
                response.headers().get(TRUST_HEADER).and_then(|it| it.to_str().ok()?.parse().ok())
            {
                self.status
                    .trust
                    .send_if_modified(|heard| std::mem::replace(heard, trust) != trust);
            }
            if is_answer(response.status()) { Ok(response) } else { Err(failure(response).await) }
        };
        let cause = match timeout(limit, exchange).await {
            Ok(Err(CallError::Failed(cause))) => cause,
            Err(_) => anyhow!("no answer in {limit:?}"),
            Ok(answered) => return answered,
        };
        // Calls that fail together move on once.
        _ = self.turn.compare_exchange(turn, turn.wrapping_add(1), Relaxed, Relaxed);
        replica.close_idle();
        tracing::debug!("a call to the control plane at {} failed: {cause:#}", replica.peer());
        Err(cause.context("the control plane is unavailable").into())
    }

    /// Any response but a server's error, whose head came within `limit`.
    pub async fn relay(
        &self,
        head: Parts,
        body: Body,
        limit: Duration,
    ) -> anyhow::Result<Response<Body>> {
        let request = Request::from_parts(head, body);
        Ok(self.exchange(request, limit, |status| !status.is_server_error()).await?)
    }

    /// [`Self::relay`] for a call that is safe to make twice, which tries each replica in turn.
    pub async fn relay_repeatable(
        &self,
        head: Parts,
        content: Bytes,
        limit: Duration,
    ) -> anyhow::Result<Response<Body>> {
        for _ in 1..self.replicas.len() {
            if let Ok(response) = self.relay(head.clone(), body::full(content.clone()), limit).await
            {
                return Ok(response);
            }
        }
        self.relay(head, body::full(content), limit).await
    }
}

async fn read<T: DeserializeOwned>(response: Response<Body>) -> anyhow::Result<Option<T>> {
    let json = timeout(CALL_TIMEOUT, body::collect(response.into_body(), MAX_ANSWER_BYTES)).await;
    let parse = || {
        let json = json?.map_err(anyhow::Error::from_boxed)?;
        anyhow::Ok((!json.is_empty()).then(|| serde_json::from_slice(&json)).transpose()?)
    };
    parse().context("cannot read the control plane's answer")
}

async fn failure(response: Response<Body>) -> CallError {
    let status = response.status();
    let json = body::collect(response.into_body(), MAX_PROBLEM_BYTES).await.unwrap_or_default();
    let problem = serde_json::from_slice::<Problem>(&json);
    let message = problem.map_or_else(|_| status.to_string(), |problem| problem.message);
    if status.is_client_error() { CallError::Refused(message) } else { anyhow!(message).into() }
}
