//! The `caches` global: named caches whose keys are any URL, each private to one site and deploy context.

use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::BodyExt;
use tindra_net::{Body, body};
use tindra_protocol::{
    ErrorCode,
    call::{self, Onward, Stored},
};

use super::{
    Cache,
    policy::Policy,
    status::{HIT, STATUS},
    store::{Draft, Found, Scope, Store},
    vary::Vary,
};
use crate::{
    Response,
    failure::Failure,
    headers,
    path::Target,
    request::{Request, RequestContext},
};

/// One request in one named cache.
pub(crate) struct Key<'v> {
    store: &'v Store,
    context: &'v RequestContext,
    scope: Scope<'v>,
    request: Request,
}

fn refuse(cause: &str) -> Failure {
    Failure::new(ErrorCode::BadOutcome, cause)
}

fn empty(status: StatusCode) -> Response {
    headers::response(status, HeaderMap::new(), body::empty())
}

impl<'v> Key<'v> {
    /// `query` is the callback's, which names the cache. `deploy` is the caller's serial number.
    pub(crate) fn new(
        cache: &'v Cache,
        context: &'v RequestContext,
        deploy: u64,
        query: &str,
        onward: &Onward,
    ) -> Result<Self, Failure> {
        let name = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "cache");
        let (_, name) = name.ok_or_else(|| refuse("the cache has no name"))?;
        let url = onward.url.as_deref().and_then(|url| url::Url::parse(url).ok());
        let url = url.ok_or_else(|| refuse("the cache key is not a URL"))?;
        let query = Target::parse(&format!("/?{}", url.query().unwrap_or("")));
        let mut request = Request::get(query.ok_or_else(|| refuse("the cache key is not a URL"))?);
        if let Some(list) = &onward.headers {
            request.headers = headers::from_instance(list)?;
        }
        let parts = [
            "caches",
            &context.deploy.about.deploy_context,
            &name,
            &url[..url::Position::AfterPath],
        ];
        Ok(Self {
            store: &cache.store,
            context,
            scope: Scope::new(context, deploy, parts),
            request,
        })
    }

    fn look(&self) -> (Vec<u8>, Found) {
        self.store.find(&self.scope, &self.context.facts(&self.request), Instant::now())
    }

    pub(crate) fn find(&self) -> Response {
        let (_, Found::Fresh(entry) | Found::Stale(entry)) = self.look() else {
            let mut miss = empty(StatusCode::NOT_FOUND);
            miss.headers_mut().insert(call::CACHE_MISS, HeaderValue::from_static("1"));
            return miss;
        };
        let mut headers = entry.headers.clone();
        headers.insert(header::AGE, entry.age(Instant::now()).as_secs().into());
        headers.insert(STATUS, HeaderValue::from_static(HIT));
        headers::response(entry.status, headers, body::full(entry.body.clone()))
    }

    /// A response that may not be kept, or is too large, is dropped without complaint.
    pub(crate) async fn put(&self, stored: Stored, mut content: Body) -> Result<Response, Failure> {
        let store = self.store;
        let status = StatusCode::from_u16(stored.status).ok();
        let status =
            status.filter(|status| status.is_success() && *status != StatusCode::PARTIAL_CONTENT);
        let status =
            status.ok_or_else(|| refuse("only a whole, successful response can be cached"))?;
        let mut headers = headers::from_instance(&stored.headers)?;
        // A function reads and writes plain bytes, whatever a copied header says.
        headers.remove(header::CONTENT_ENCODING);
        let asked_at = self.context.deploy.purges.latest();
        let policy = Policy::of(&headers, SystemTime::now());
        let policy = policy.filter(|policy| {
            policy.fresh_for >= Duration::from_secs(1) && policy.allows(&self.request.headers)
        });
        let mut plan = policy.zip(Vary::of(&headers)).map(|plan| (plan, Vec::new()));
        // All of it is read in any case, so that the caller's upload does not break off.
        while let Some(frame) = content.frame().await {
            let data = frame
                .map_err(|_| refuse("the response to cache broke off"))?
                .into_data()
                .unwrap_or_default();
            plan.take_if(|(_, recorded)| recorded.len() + data.len() > store.largest_body);
            plan.iter_mut().for_each(|(_, recorded)| recorded.extend_from_slice(&data));
        }
        if let Some(((policy, vary), recorded)) = plan {
            let draft = Draft { status, headers, policy, vary, asked_at };
            store.put(
                &self.scope,
                &self.context.facts(&self.request),
                draft,
                recorded,
                Instant::now(),
            );
        }
        Ok(empty(StatusCode::NO_CONTENT))
    }

    pub(crate) fn delete(&self) -> Response {
        let (key, found) = self.look();
        self.store.remove(&key);
        let existed = matches!(found, Found::Fresh(_) | Found::Stale(_));
        empty(if existed { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
    }
}
