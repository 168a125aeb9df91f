//! The `Cache-Status` header (RFC 9211), with the values that Netlify's has.

use http::HeaderName;

pub(super) const STATUS: HeaderName = HeaderName::from_static("cache-status");
pub(super) const HIT: &str = "\"Netlify Edge\"; hit";
pub(super) const HIT_STALE: &str = "\"Netlify Edge\"; hit; fwd=stale";
pub(super) const MISS: &str = "\"Netlify Edge\"; fwd=miss";
pub(super) const STALE: &str = "\"Netlify Edge\"; fwd=stale";
pub(super) const METHOD: &str = "\"Netlify Edge\"; fwd=method";
