//! Gets the picture that is to be transformed: from the site as a visitor would, or from another server.

use std::pin::Pin;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body::Body as _;
use tindra_net::body;
use url::Url;

use super::{
    super::{proxy, state::Pipeline},
    refusal::Refusal,
};
use crate::{
    Response, coding,
    failure::Failure,
    headers,
    path::Target,
    plan::files::StaticFile,
    request::{Request, RequestContext},
    stage::{History, Stage},
};

const MAX_SOURCE_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 5;

pub(super) enum Location {
    Site(Target),
    Remote(Url),
}

impl Location {
    pub(super) fn of(context: &RequestContext, url: &str) -> Result<Self, Refusal> {
        let invalid =
            || Refusal::new(StatusCode::BAD_REQUEST, "url must be a path, or an HTTP URL");
        let local = |path: &str| Target::parse(path).map(Self::Site).ok_or_else(invalid);
        let parsed = match Url::parse(url) {
            _ if url.starts_with('/') => return local(url),
            Err(url::ParseError::RelativeUrlWithoutBase) => return local(&format!("/{url}")),
            parsed => parsed.ok().filter(|it| matches!(it.scheme(), "http" | "https")),
        };
        let parsed = parsed.filter(|it| it.username().is_empty() && it.password().is_none());
        let parsed = parsed.ok_or_else(invalid)?;
        if parsed.authority() == context.host.as_str() {
            return local(&parsed[url::Position::BeforePath..]);
        }
        if !context.deploy.plan.allows_remote_image(parsed.as_str()) {
            let why = "url matches nothing in the site's remote_images";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        Ok(Self::Remote(parsed))
    }
}

fn too_large() -> Refusal {
    let why = format!("the source is over the limit of {MAX_SOURCE_BYTES} bytes");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}

pub(super) async fn read_file(
    pipeline: &Pipeline<'_>,
    file: &StaticFile,
) -> Result<Bytes, Refusal> {
    if file.size > MAX_SOURCE_BYTES as u64 {
        return Err(too_large());
    }
    let content = pipeline.edge.objects.read(file, 0..file.size).await?;
    Ok(read(Response::new(content)).await?.1)
}

/// With the visitor's cookies and credentials, through every function and rule.
pub(super) async fn from_site(
    pipeline: &Pipeline<'_>,
    visitor: &Request,
    target: Target,
) -> Result<(HeaderMap, Bytes), Refusal> {
    let mut request = Request { headers: visitor.headers.clone(), ..Request::get(target) };
    request.detach();
    headers::strip_conditions(&mut request.headers);
    request.headers.remove(header::RANGE);
    let history =
        History { depth: pipeline.history.depth + 1, is_image_source: true, ..History::default() };
    let mut inner = Pipeline::behind(pipeline.edge, pipeline.context, history);
    read(run(&mut inner, request).await?).await
}

/// Its type is spelt out because the pipeline calls itself here.
fn run<'a>(
    pipeline: &'a mut Pipeline<'_>,
    request: Request,
) -> Pin<Box<dyn Future<Output = Result<Response, Failure>> + Send + 'a>> {
    Box::pin(pipeline.run(request, Stage::Routes))
}

/// With nothing of the visitor's. Every hop obeys the egress policy.
pub(super) async fn from_remote(pipeline: &Pipeline<'_>, mut url: Url) -> Result<Bytes, Refusal> {
    let fetch = async {
        for _ in 0..=MAX_REDIRECTS {
            let mut sent = HeaderMap::new();
            sent.insert(header::ACCEPT, HeaderValue::from_static("image/*"));
            sent.insert(header::USER_AGENT, HeaderValue::from_static("Tindra"));
            let response = proxy::get(pipeline.edge, url.as_str(), sent).await?;
            let location = headers::text(response.headers(), header::LOCATION);
            match location.filter(|_| response.status().is_redirection()).map(|it| url.join(it)) {
                Some(Ok(next)) => url = next,
                _ if response.status() == StatusCode::UNAUTHORIZED => break,
                _ => return Ok(read(response).await?.1),
            }
        }
        Err(Refusal::new(
            StatusCode::BAD_GATEWAY,
            "the source wants a password, or keeps redirecting",
        ))
    };
    let fetched = tokio::time::timeout(pipeline.edge.config.timeouts.origin, fetch).await;
    fetched.unwrap_or_else(|_| Err(Failure::from(tindra_protocol::ErrorCode::OriginTimeout).into()))
}

async fn read(response: Response) -> Result<(HeaderMap, Bytes), Refusal> {
    let status = match response.status() {
        StatusCode::OK => None,
        // It may ask for a password.
        StatusCode::UNAUTHORIZED => return Err(Refusal::Answer(response)),
        status if status.is_client_error() => Some(status),
        // As a guard does that sends visitors to log in.
        status if status.is_redirection() => Some(StatusCode::FORBIDDEN),
        _ => Some(StatusCode::BAD_GATEWAY),
    };
    if let Some(status) = status {
        return Err(Refusal::new(status, format!("the source answered {}", response.status())));
    }
    let (head, content) = coding::decode_response(response).into_parts();
    if content.size_hint().lower() > MAX_SOURCE_BYTES as u64 {
        return Err(too_large());
    }
    match body::collect(content, MAX_SOURCE_BYTES).await {
        Ok(content) => Ok((head.headers, content)),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => Err(too_large()),
        Err(_) => Err(Refusal::new(StatusCode::BAD_GATEWAY, "the source broke off")),
    }
}
