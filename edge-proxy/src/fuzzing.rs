//! For the fuzz targets: the checks on a request that an instance hands back.

use http::HeaderMap;
use tindra_protocol::call::HeaderList;

/// The normalised path and query.
pub fn target(text: &str) -> Option<String> {
    Some(crate::path::Target::parse(text)?.to_string())
}

pub fn headers(list: &HeaderList) -> Option<HeaderMap> {
    crate::headers::from_instance(list).ok()
}
