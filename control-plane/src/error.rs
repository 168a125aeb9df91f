//! Why a call failed, by what its caller should do next.

use http::StatusCode;
use tindra_net::body::BoxError;
use tindra_protocol::{ErrorCode, api::Problem, finding::Finding};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request, or the configuration, has to change.
    #[error("{0}")]
    Invalid(String),
    #[error("the token is missing, unknown, expired or revoked")]
    Unauthenticated,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("this path does not take that method")]
    WrongMethod,
    /// Something else has to change first.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    /// The operator has to free some space.
    #[error("the server's disk is full: {0}")]
    DiskFull(tindra_daemon::disk::NoRoom),
    /// The site's code has to change.
    #[error("{cause}")]
    LoadFailed { code: ErrorCode, cause: String },
    /// The site has to change, or its owner has to accept each of these.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Findings(Vec<Finding>),
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The same request may work later. Its cause is for the operator alone.
    #[error("the control plane cannot use its {what}")]
    Storage { what: &'static str, source: BoxError },
    /// The operator has to act.
    #[error("{0}")]
    Broken(String),
}

impl Error {
    pub(crate) fn problem(&self) -> (StatusCode, Problem) {
        let (status, code) = match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Self::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, "wrong_method"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "conflict"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::DiskFull(_) => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            Self::LoadFailed { code, .. } => (StatusCode::UNPROCESSABLE_ENTITY, code.as_str()),
            Self::Findings(_) => (StatusCode::UNPROCESSABLE_ENTITY, "findings"),
            Self::Unavailable(_) | Self::Storage { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable")
            }
            Self::Broken(_) => (StatusCode::INTERNAL_SERVER_ERROR, "broken"),
        };
        let findings =
            if let Self::Findings(findings) = self { findings.clone() } else { Vec::new() };
        (status, Problem { code: code.into(), message: self.to_string(), findings })
    }

    pub(crate) fn file(verb: &str, path: &std::path::Path, error: impl std::fmt::Display) -> Self {
        Self::Broken(format!("cannot {verb} {}: {error}", path.display()))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        // Its message already ends in its cause.
        Self::Storage { what: "database", source: error.to_string().into() }
    }
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        Self::Storage { what: "object store", source: error.to_string().into() }
    }
}
