//! Why a request has no answer.

use http::HeaderValue;
use tindra_protocol::ErrorCode;

#[derive(Debug)]
pub(crate) struct Failure {
    pub code: ErrorCode,
    /// For the log, never for visitors. Empty when it has been logged elsewhere.
    pub cause: String,
    pub retry_after: Option<HeaderValue>,
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, "")
    }
}

impl Failure {
    pub(crate) fn new(code: ErrorCode, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), retry_after: None }
    }

    pub(crate) fn caused_by(code: ErrorCode, error: &(dyn std::error::Error + 'static)) -> Self {
        Self::new(code, tindra_net::error_chain(error))
    }
}
