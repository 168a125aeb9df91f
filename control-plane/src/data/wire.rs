//! The HTTP protocol of Netlify Blobs.

use std::{borrow::Cow, collections::HashMap};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderName, Method, StatusCode, header};
use serde_json::json;
use tindra_protocol::site_data::{MAX_KEY_BYTES, MAX_METADATA_BYTES};

use super::{
    blobs::Address,
    state::{Owner, SiteData},
    writes::Condition,
};
use crate::{Error, Result, http::Json, names};

const METADATA: HeaderName = HeaderName::from_static("x-amz-meta-user");
/// A name of 64 bytes, after `deploy:`, an ID and a colon.
const MAX_STORE_BYTES: usize = 96;

/// The client does not escape `%` in a key, so what is no valid escape stays as it is.
pub(crate) fn decode(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap_or(text.into())
}

impl SiteData {
    /// `path` is empty, `/STORE` or `/STORE/KEY`, as it was sent.
    pub(crate) async fn answer(
        &self,
        owner: &Owner,
        path: &str,
        request: Request,
    ) -> Result<Response> {
        let mut parts = path.splitn(3, '/').skip(1).map(decode);
        let (store, key) = (parts.next().unwrap_or_default(), parts.next());
        names::check_length("store's name", &store, 0..=MAX_STORE_BYTES)?;
        // An empty key must not pass for a call about the whole store.
        if let Some(key) = key {
            names::check_length("key", &key, 1..=MAX_KEY_BYTES)?;
            return self.answer_key(Address { owner, store: &store, key: &key }, request).await;
        }
        let (head, _) = request.into_parts();
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let query: HashMap<_, _> = url::form_urlencoded::parse(query).collect();
        let [prefix, cursor, directories] =
            ["prefix", "cursor", "directories"].map(|name| query.get(name).map_or("", |it| it));
        Ok(match (head.method, &*store) {
            (Method::GET, "") => Json(self.stores(owner, prefix, cursor).await?).into_response(),
            (Method::GET, store) => {
                let page = self.keys(owner, store, prefix, directories == "true", cursor).await?;
                Json(page).into_response()
            }
            (Method::DELETE, store) if !store.is_empty() => {
                let (count, has_more) = self.clear(owner, store).await?;
                Json(json!({ "blobs_deleted": count, "has_more": has_more })).into_response()
            }
            _ => return Err(Error::WrongMethod),
        })
    }

    async fn answer_key(&self, at: Address<'_>, request: Request) -> Result<Response> {
        let (head, body) = request.into_parts();
        let sent = |name| text(&head.headers, name);
        match head.method {
            Method::GET | Method::HEAD => {
                let missing = || Error::NotFound("the store has no such key".into());
                let blob = self.find(at).await?.ok_or_else(missing)?;
                let headers = [(header::ETAG, &*blob.etag), (METADATA, &*blob.metadata)];
                if sent(header::IF_NONE_MATCH) == Some(&blob.etag) {
                    return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
                }
                let is_head = head.method == Method::HEAD;
                let (length, content) = match is_head {
                    true => (0, Body::empty()),
                    false => (blob.size, self.open_blob(&blob).await?),
                };
                Ok((headers, [(header::CONTENT_LENGTH, length)], content).into_response())
            }
            Method::PUT => {
                let metadata = sent(METADATA).unwrap_or_default();
                names::check_length("metadata", metadata, 0..=MAX_METADATA_BYTES)?;
                let condition = match (sent(header::IF_MATCH), sent(header::IF_NONE_MATCH)) {
                    (Some("*"), _) => Condition::IfExists,
                    (Some(etag), _) => Condition::IfMatch(etag.into()),
                    (None, Some("*")) => Condition::IfNew,
                    (None, _) => Condition::Always,
                };
                Ok(match self.put(at, metadata, &condition, body).await? {
                    Some(etag) => [(header::ETAG, etag)].into_response(),
                    None => StatusCode::PRECONDITION_FAILED.into_response(),
                })
            }
            Method::DELETE => self.delete(at).await.map(|_| StatusCode::NO_CONTENT.into_response()),
            _ => Err(Error::WrongMethod),
        }
    }
}

/// A value that is not ASCII reads as empty, so it matches no ETag.
fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
