//! What can go wrong before any request: in setting up an edge, and in readying a deploy.

use std::{io, path::PathBuf};

use tindra_net::body::BoxError;
use tindra_protocol::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("cannot send traces")]
    Traces(#[source] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot use {} as a MaxMind database", path.display())]
    Geo { path: PathBuf, source: BoxError },
    #[error("cannot set up name lookups")]
    Resolver(#[source] io::Error),
    #[error("cannot start threads")]
    Workers(#[source] io::Error),
    #[error("the internal endpoint {0:?} holds a control character")]
    Endpoint(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{}{}{cause} ({code})", code.summary(), if cause.is_empty() { "" } else { " Cause: " })]
pub struct PrepareError {
    pub code: ErrorCode,
    pub cause: String,
}

/// Something in a deploy that an edge cannot serve.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct DeployError {
    place: String,
    problem: String,
}

impl DeployError {
    pub(crate) fn at(place: &str, problem: impl ToString) -> Self {
        Self { place: place.to_owned(), problem: problem.to_string() }
    }
}
