//! Why the image service gives no picture.

use http::StatusCode;
use tindra_net::body;

use crate::{Response, failure::Failure, headers};

pub(super) enum Refusal {
    /// The request or its source will not do, and this says why.
    Answer(Response),
    Failed(Failure),
}

impl Refusal {
    pub(super) fn new(status: StatusCode, why: impl std::fmt::Display) -> Self {
        Self::Answer(headers::text_response(status, body::full(format!("{why}\n"))))
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
