//! Answers a function's `purgeCache()`.

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;
use tindra_net::{Body, body};
use tindra_protocol::api::Purge;

use super::policy::{MAX_TAG_BYTES, MAX_TAGS};
use crate::{Response, headers, rate_limit::RateLimiter, request::RequestContext};

const MAX_REQUEST_BYTES: usize = 2 * MAX_TAGS * MAX_TAG_BYTES;
/// One tag, or one whole site, may be purged this often within [`WINDOW`]. Netlify allows two,
/// but Next.js does not repeat a refused purge, so a third quick edit would leave its page stale.
const PURGES_PER_WINDOW: u32 = 100;
const WINDOW: Duration = Duration::from_secs(5);

/// Of Netlify's purge request, the part that counts. The site is always the caller's own.
#[derive(Deserialize)]
struct Order {
    cache_tags: Option<Vec<String>>,
}

/// It is acknowledged only once `share` has made sure of the other edges.
pub(crate) async fn answer<F: Future<Output = anyhow::Result<()>>>(
    limiter: &RateLimiter,
    context: &RequestContext,
    request: Body,
    share: impl FnOnce(Purge) -> F,
) -> Response {
    let (status, text) = match carry_out(limiter, context, request).await {
        Ok(tags) => match share(Purge { site: context.deploy.site.clone(), tags }).await {
            Ok(()) => (StatusCode::ACCEPTED, String::new()),
            Err(error) => {
                tracing::warn!("cannot pass on a purge: {error:#}");
                (StatusCode::SERVICE_UNAVAILABLE, "the purge did not reach the other edges".into())
            }
        },
        Err(refusal) => refusal,
    };
    headers::text_response(status, body::full(text))
}

/// On this edge. Returns the tags.
async fn carry_out(
    limiter: &RateLimiter,
    context: &RequestContext,
    request: Body,
) -> Result<Option<Vec<String>>, (StatusCode, String)> {
    let malformed = |problem: String| (StatusCode::BAD_REQUEST, problem);
    let json = body::collect(request, MAX_REQUEST_BYTES)
        .await
        .map_err(|error| malformed(error.to_string()))?;
    let Order { cache_tags } =
        serde_json::from_slice(&json).map_err(|error| malformed(error.to_string()))?;
    let tags = cache_tags.map(|tags| {
        let mut tags: Vec<_> = tags.iter().map(|tag| tag.trim().to_lowercase()).collect();
        tags.sort();
        tags.dedup();
        tags
    });
    let admit = |tag: Option<&String>| {
        limiter.count(("purge", &context.deploy.site, tag), PURGES_PER_WINDOW, WINDOW).is_ok()
    };
    let admitted = match &tags {
        Some(tags) if tags.len() > MAX_TAGS => {
            return Err(malformed(format!("more than {MAX_TAGS} tags")));
        }
        Some(tags) => tags.iter().all(|tag| admit(Some(tag))),
        None => admit(None),
    };
    if !admitted {
        let problem =
            format!("a tag or a site can be purged {PURGES_PER_WINDOW} times in {WINDOW:?}");
        return Err((StatusCode::TOO_MANY_REQUESTS, problem));
    }
    context.deploy.purges.purge(tags.as_deref());
    Ok(tags)
}
