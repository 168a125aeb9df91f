//! JSON bodies. Unlike axum's own, these have a limit for each route, need no `Content-Type`, and are refused
//! with a `Problem`.

use axum::{
    extract::{FromRequest, Request},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result, body::next_chunk, store::json};

const USUAL_LIMIT: usize = 1 << 20;

/// A body of no more than `LIMIT` bytes. An empty one reads as `{}`.
pub(crate) struct Json<T, const LIMIT: usize = USUAL_LIMIT>(pub(crate) T);

impl<S: Sync, T: DeserializeOwned, const LIMIT: usize> FromRequest<S> for Json<T, LIMIT> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let (mut body, mut bytes) = (request.into_body(), Vec::new());
        while let Some(chunk) = next_chunk(&mut body).await? {
            if bytes.len() + chunk.len() > LIMIT {
                return Err(Error::TooLarge(format!("the body is over {LIMIT} bytes")));
            }
            bytes.extend_from_slice(&chunk);
        }
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("the body is not what this route takes: {cause}"))
        };
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(wrong(&"it is not UTF-8"));
        }
        let parsed = serde_json::from_str(if text.is_empty() { "{}" } else { &text });
        parsed.map(Json).map_err(|error| wrong(&error))
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        json_response(json(&self.0))
    }
}

/// For JSON that is already text.
pub(crate) fn json_response(json: impl Into<Bytes>) -> Response {
    ([(CONTENT_TYPE, "application/json")], json.into()).into_response()
}
