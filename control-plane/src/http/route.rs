//! The table of routes. A handler is an `async fn(Call, impl Input) -> Result<impl Output>`.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::BodyExt;
use serde::{Serialize, de::DeserializeOwned};
use tindra_net::{Body, body, error_chain};
use utoipa::ToSchema;

use super::{Access, Call, openapi::Content};
use crate::{Error, Result, store::json};

/// A JSON body, unless its route reads it with another limit.
const MAX_JSON_BYTES: usize = 1 << 20;
/// How long a caller may send none of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

type Handler = Box<dyn Fn(Call, Body) -> BoxFuture<'static, Result<Response<Body>>> + Send + Sync>;

pub(crate) struct Route {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(super) access: Access,
    pub(super) summary: &'static str,
    /// Each query parameter's name and meaning.
    pub(super) query: &'static [(&'static str, &'static str)],
    pub(super) input: Content,
    pub(super) output: Content,
    pub(super) handler: Handler,
}

#[derive(Default)]
pub(crate) struct Routes(pub(crate) Vec<Route>);

impl Routes {
    /// `line` is like `GET /v1/sites/{site}`.
    pub(crate) fn add<I: Input, O: Output, F>(
        &mut self,
        line: &str,
        access: Access,
        summary: &'static str,
        handler: fn(Call, I) -> F,
    ) -> &mut Route
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').expect("a route has a method and a path");
        self.0.push_mut(Route {
            method: method.parse().expect("a route's method is valid"),
            path: path.into(),
            access,
            summary,
            query: &[],
            input: I::content(),
            output: O::content(),
            handler: Box::new(move |call, body| {
                Box::pin(async move { Ok(handler(call, I::read(body).await?).await?.respond()) })
            }),
        })
    }
}

impl Route {
    /// Documents the query parameters that the handler reads.
    pub(crate) fn query(&mut self, query: &'static [(&'static str, &'static str)]) {
        self.query = query;
    }
}

/// A body of no more than `LIMIT` bytes.
pub(crate) struct Json<T, const LIMIT: usize = MAX_JSON_BYTES>(pub(crate) T);

pub(crate) trait Input: Sized + Send + 'static {
    fn content() -> Content;
    fn read(body: Body) -> impl Future<Output = Result<Self>> + Send;
}

impl Input for () {
    fn content() -> Content {
        Content::None
    }

    async fn read(_: Body) -> Result<()> {
        Ok(())
    }
}

impl Input for Body {
    fn content() -> Content {
        Content::Bytes
    }

    async fn read(body: Body) -> Result<Self> {
        Ok(body)
    }
}

impl<T: DeserializeOwned + ToSchema + Send + 'static, const LIMIT: usize> Input for Json<T, LIMIT> {
    fn content() -> Content {
        Content::one::<T>()
    }

    async fn read(body: Body) -> Result<Self> {
        parse(&read_all(body, LIMIT).await?).map(Json)
    }
}

pub(crate) trait Output {
    fn content() -> Content;
    fn respond(self) -> Response<Body>;
}

impl Output for () {
    fn content() -> Content {
        Content::None
    }

    fn respond(self) -> Response<Body> {
        let mut response = Response::new(body::empty());
        *response.status_mut() = StatusCode::NO_CONTENT;
        response
    }
}

impl Output for Response<Body> {
    fn content() -> Content {
        Content::Bytes
    }

    fn respond(self) -> Self {
        self
    }
}

impl<T: Serialize + ToSchema> Output for Json<T> {
    fn content() -> Content {
        Content::one::<T>()
    }

    fn respond(self) -> Response<Body> {
        json_response(json(&self.0))
    }
}

impl<T: Serialize + ToSchema> Output for Vec<T> {
    fn content() -> Content {
        Content::list::<T>()
    }

    fn respond(self) -> Response<Body> {
        json_response(json(&self))
    }
}

/// `None` is 204.
impl Output for Option<Response<Body>> {
    fn content() -> Content {
        Content::Bytes
    }

    fn respond(self) -> Response<Body> {
        self.unwrap_or_else(|| ().respond())
    }
}

pub(crate) fn json_response(json: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(body::full(json));
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// For a body that the API's document does not describe.
pub(crate) async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T> {
    parse(&read_all(body, MAX_JSON_BYTES).await?)
}

pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    let broken = |cause: &str| Error::Invalid(format!("the body did not arrive: {cause}"));
    let frame = tokio::time::timeout(STALL_TIMEOUT, body.frame()).await;
    let frame = frame.map_err(|_| broken("it stalled"))?.transpose();
    let frame = frame.map_err(|error| broken(&error_chain(&*error)))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read_all(mut body: Body, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = next_chunk(&mut body).await? {
        if bytes.len() + chunk.len() > limit {
            return Err(Error::TooLarge(format!("the body is over {limit} bytes")));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// No body at all reads as `{}`.
fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes })
        .map_err(|error| Error::Invalid(format!("the body is not what this route takes: {error}")))
}
