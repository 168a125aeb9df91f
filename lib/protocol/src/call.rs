//! What an edge and the platform code in an instance say to each other, through an agent.
//!
//! These headers are named `tindra-*` and hold JSON with every non-ASCII character escaped. Tenant and
//! platform code share a realm, so whatever comes from an instance is the tenant's word.
//! `images/platform/common/wire.ts` declares the same shapes.

use std::collections::BTreeMap;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::manifest::OnError;

/// How the name of each of these headers begins.
pub const PREFIX: &str = "tindra-";
/// On an invocation: a [`Call`].
pub const CALL: HeaderName = HeaderName::from_static("tindra-call");
/// On an invocation: an [`About`]. It is the same for a deploy's every request, so each end keeps its text.
pub const ABOUT: HeaderName = HeaderName::from_static("tindra-about");
/// On an invocation's response: an [`Outcome`]. Without it, the response is the visitor's.
pub const OUTCOME: HeaderName = HeaderName::from_static("tindra-outcome");
/// Added to an invocation by the agent, and echoed on each callback: which edge to call.
pub const RETURN: HeaderName = HeaderName::from_static("tindra-return");
/// On an invocation with [`BodyMode::Pull`]: the visitor's `Content-Length`, if there was one.
pub const LENGTH: HeaderName = HeaderName::from_static("tindra-length");
/// On a callback: the [`Call::token`].
pub const TOKEN: HeaderName = HeaderName::from_static("tindra-token");
/// On a callback that carries a request: an [`Onward`].
pub const ONWARD: HeaderName = HeaderName::from_static("tindra-onward");
/// On a callback's response: there is no answer, and the body says why. The caller's promise rejects.
pub const FAILED: HeaderName = HeaderName::from_static("tindra-failed");
/// Added by the agent to a callback's response on a link, which has no status line: the status in words.
pub const REASON: HeaderName = HeaderName::from_static("tindra-reason");

/// On an invocation that no visitor waits for: `schedule` or `background`. Functions see it.
pub const EVENT: HeaderName = HeaderName::from_static("x-nf-event");

/// The most callbacks that an instance may have in progress on its link.
pub const MAX_LINKED_CALLBACKS: usize = 256;
/// The agent passes on callbacks under this prefix and no others. All are `POST`.
pub const CALLBACK_PREFIX: &str = "/call/";
/// `context.next()`, with an [`Onward`]. The response is the origin's, with no content coding.
pub const NEXT_PATH: &str = "/call/next";
/// Streams the visitor's request body, for [`BodyMode::Pull`].
pub const BODY_PATH: &str = "/call/body";
/// A `fetch()` of the site's own origin, with an [`Onward`]: a fresh request, one level deeper.
pub const FETCH_PATH: &str = "/call/fetch";
/// `caches`: looks up the [`Onward`] request in the cache named by the `cache` query parameter.
/// The response is the stored one; a miss is 404 with [`CACHE_MISS`].
pub const CACHE_MATCH_PATH: &str = "/call/cache/match";
/// `caches`: stores the callback's body, with [`STORED`], for the [`Onward`] request. Answers 204.
pub const CACHE_PUT_PATH: &str = "/call/cache/put";
/// `caches`: forgets the [`Onward`] request. Answers 204, or 404 if nothing was stored.
pub const CACHE_DELETE_PATH: &str = "/call/cache/delete";
/// `purgeCache()`: the body is the JSON of Netlify's purge API. Only the caller's site is purged.
pub const PURGE_PATH: &str = "/call/purge";
/// Netlify Blobs, with an [`Onward`]: the client's request. It reaches only the caller's site.
pub const BLOBS_PATH: &str = "/call/blobs";

/// On a cache put: a [`Stored`].
pub const STORED: HeaderName = HeaderName::from_static("tindra-stored");
/// On a cache match that found nothing.
pub const CACHE_MISS: HeaderName = HeaderName::from_static("tindra-miss");

/// Header lines in order. Each character of a value stands for one byte, as in JavaScript's `Headers`.
pub type HeaderList = Vec<(String, String)>;

/// One run of a function chain.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Call<'a> {
    /// The request ID, which is also in the `x-nf-request-id` header.
    pub id: &'a str,
    /// The public URL.
    pub url: &'a str,
    pub ip: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub geo: Option<&'a Geo>,
    pub chain: &'a [Step<'a>],
    pub body: BodyMode,
    /// Paths that this request has been rewritten to. A rewrite to one of them is a loop.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub visited: &'a [String],
    /// Authorises this request's callbacks.
    pub token: &'a str,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "OnError::is_fail")]
    pub on_error: &'a OnError,
}

/// How the request's body reaches the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BodyMode {
    None,
    /// It is the invocation's own body.
    Inline,
    /// It stays at the edge until the function reads it, through [`BODY_PATH`].
    Pull,
}

/// The facts behind `context.site`, `.account`, `.deploy` and `.server`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct About {
    pub site_id: String,
    pub site_name: String,
    pub site_url: String,
    pub account_id: String,
    pub deploy_id: String,
    pub deploy_context: String,
    pub published: bool,
    pub region: String,
}

/// `context.geo`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Geo {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub city: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub country: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subdivision: Option<Place>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latitude: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longitude: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postal_code: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// How a chain ended, when it did not end in a response.
#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Outcome {
    /// The edge carries on, and appends these `Set-Cookie` lines to whatever it answers.
    Onward {
        request: Onward,
        #[serde(default)]
        cookies: Vec<String>,
    },
    /// A function failed, and the platform code has logged why.
    Error,
}

/// A request that an instance hands back to the edge. What is absent stays as it was in the call.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Onward {
    pub to: Target,
    /// A path with its query. The origin cannot change, except as the key of a `caches` entry, where this
    /// is a whole URL.
    pub url: Option<String>,
    pub method: Option<String>,
    /// The whole header list.
    pub headers: Option<HeaderList>,
    pub body: OnwardBody,
    /// Keep the visitor's `if-*` headers from the origin.
    pub unconditional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    /// Whatever stands behind this chain: the cache, cached functions, rules and files.
    #[default]
    Next,
    /// A function returned a URL: match routes afresh.
    Rewrite,
    /// Rules and files alone: an `onError` page, or `context.rewrite()`.
    Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OnwardBody {
    /// The visitor's body, which the edge still has or can replay.
    #[default]
    Original,
    /// The body of the message that carries this `Onward`.
    Attached,
    None,
}

/// The head of a response for the `caches` global.
#[derive(Debug, Deserialize)]
pub struct Stored {
    pub status: u16,
    pub headers: HeaderList,
}
