//! Calls to the store of sites' data, which the control plane has.

use std::time::Duration;

use http::{HeaderName, Method, StatusCode, header};
use tindra_net::{Body, body};
use tindra_protocol::{
    ErrorCode,
    call::Onward,
    context::PRODUCTION,
    site_data::{self, DEPLOY_STORE, NewSubmission},
};

use crate::{Response, deploy::Compiled, failure::Failure, headers, state::EdgeState};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// The answer comes only after the whole of a large blob has been sent.
const WRITE_TIMEOUT: Duration = Duration::from_mins(15);
const METADATA: HeaderName = HeaderName::from_static("x-amz-meta-user");
/// The client puts its value in its error.
const CLIENT_ERROR: HeaderName = HeaderName::from_static("x-nf-error");

/// Passes on a request from `@netlify/blobs`, for the caller's own site.
pub(crate) async fn blobs(
    edge: &EdgeState,
    deploy: &Compiled,
    onward: &Onward,
    content: Body,
) -> Result<Response, Failure> {
    let malformed = || Failure::new(ErrorCode::BadOutcome, "this is no call to Blobs");
    let method: Method =
        onward.method.as_ref().and_then(|it| it.parse().ok()).ok_or_else(malformed)?;
    let (url, about) = (onward.url.as_deref().ok_or_else(malformed)?, &deploy.about);
    let url = url.strip_prefix("/region:").map_or(url, |it| &it[it.find('/').unwrap_or(0)..]);
    let path = url.strip_prefix('/').and_then(|url| url.strip_prefix(&about.site_id));
    let Some(path) = path.filter(|path| path.is_empty() || path.starts_with(['/', '?'])) else {
        return Ok(refusal(StatusCode::FORBIDDEN, "a function reaches only its own site's Blobs"));
    };
    // A framework keeps its pages there, so a preview could otherwise change what production serves.
    let store = path.split(['/', '?']).nth(1).unwrap_or_default();
    let store = percent_encoding::percent_decode_str(store).decode_utf8_lossy();
    let is_others =
        store.strip_prefix(DEPLOY_STORE).is_some_and(|it| !it.starts_with(&about.deploy_id));
    if is_others && about.deploy_context != PRODUCTION && !method.is_safe() {
        return Ok(refusal(
            StatusCode::FORBIDDEN,
            "a preview cannot change another deploy's store",
        ));
    }

    let uri = format!("{}{}{}{path}", site_data::PATH, about.site_id, site_data::BLOBS);
    let mut head = http::Request::builder().method(&method).uri(uri);
    let sent = onward.headers.as_ref().map(headers::from_instance).transpose()?.unwrap_or_default();
    for name in [METADATA, header::IF_MATCH, header::IF_NONE_MATCH] {
        if let Some(value) = sent.get(&name) {
            head = head.header(name, value);
        }
    }
    let head = head.body(()).map_err(|_| malformed())?.into_parts().0;
    let _turn = deploy.turns.blobs.acquire().await;
    let answer = match (edge.store.get(), method.is_safe()) {
        (Some(store), true) => store.relay_repeatable(head, Default::default(), READ_TIMEOUT).await,
        (Some(store), false) => store.relay(head, content, WRITE_TIMEOUT).await,
        (None, _) => Err(anyhow::anyhow!("this edge has no store")),
    };
    Ok(answer.unwrap_or_else(|error| {
        tracing::debug!("a call to Blobs failed: {error:#}");
        refusal(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::StoreUnavailable.as_str())
    }))
}

fn refusal(status: StatusCode, why: &'static str) -> Response {
    let mut response = headers::text_response(status, body::full(why));
    response.headers_mut().insert(CLIENT_ERROR, headers::ascii(why.into()));
    response
}

/// Returns once the submission is durable.
pub(crate) async fn submit(
    edge: &EdgeState,
    deploy: &Compiled,
    new: &NewSubmission,
) -> Result<(), Failure> {
    let away = |cause: String| Failure::new(ErrorCode::StoreUnavailable, cause);
    let store = edge.store.get().ok_or_else(|| away("this edge has no store".into()))?;
    let uri = format!("{}{}{}", site_data::PATH, deploy.about.site_id, site_data::SUBMISSIONS);
    let head = http::Request::post(uri).body(()).map_err(|error| away(error.to_string()))?;
    let json = serde_json::to_vec(new).map_err(|error| away(error.to_string()))?;
    let answer = store.relay_repeatable(head.into_parts().0, json.into(), SUBMIT_TIMEOUT).await;
    match answer.map_err(|error| away(format!("{error:#}")))?.status() {
        status if status.is_success() => Ok(()),
        StatusCode::PAYLOAD_TOO_LARGE => Err(Failure::new(
            ErrorCode::StorageFull,
            "delete some submissions, or raise the quota with `tindra sites settings --storage`",
        )),
        status => Err(away(format!("the control plane answered {status}"))),
    }
}
