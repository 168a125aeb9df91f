//! Why a request got no answer from its function.

use std::{fmt::Display, sync::Arc, time::Duration};

use http::{HeaderValue, Response, header::RETRY_AFTER};
use tindra_net::{Body, body};
use tindra_protocol::{ErrorCode, Fault, link};
use tindra_scheduler::Refusal;

/// Cheap to clone, since one failed start fails every request that waited for it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Failure {
    pub(crate) code: ErrorCode,
    cause: Arc<str>,
    retry_after: Option<Duration>,
}

impl Failure {
    pub(crate) fn new(code: ErrorCode, cause: impl Display) -> Self {
        Self { code, cause: format!("{cause:#}").into(), retry_after: None }
    }

    /// The node's own fault, unless `error` began as a `Failure`.
    pub(crate) fn of_start(error: anyhow::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::new(ErrorCode::StartFailed, error))
    }

    pub(crate) fn is_the_sites(&self) -> bool {
        self.code.fault() == Fault::Site
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let mut response = Response::new(body::full(self.cause.to_string()));
        *response.status_mut() = self.code.status();
        response.headers_mut().insert(link::ERROR, HeaderValue::from_static(self.code.as_str()));
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs() + u64::from(wait.subsec_nanos() > 0);
            response.headers_mut().insert(RETRY_AFTER, seconds.max(1).into());
        }
        response
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (code, cause, wait) = match refusal {
            Refusal::Overloaded { retry_after } => {
                (ErrorCode::Overloaded, "the node has no room for this request", retry_after)
            }
            Refusal::CrashLoop { retry_after } => (
                ErrorCode::CrashLoop,
                "the service is backing off after repeated failures",
                retry_after,
            ),
        };
        Self { retry_after: Some(wait), ..Self::new(code, cause) }
    }
}
