//! The page that tells a visitor of a failure.

use http::{HeaderValue, header};
use tindra_net::body;
use tindra_protocol::link;

use crate::{Response, failure::Failure, headers};

impl Failure {
    /// The page for visitors. Of the cause it shows nothing; `detail` is shown as it is.
    pub(crate) fn page(self, request_id: &str, detail: Option<&str>) -> Response {
        let detail = detail.map(|detail| format!("{}\n\n", detail.trim_end())).unwrap_or_default();
        let (code, summary) = (self.code, self.code.summary());
        let text = format!("{summary}\n\n{detail}Error: {code}\nRequest ID: {request_id}\n");
        let mut response = headers::text_response(code.status(), body::full(text));
        let headers = response.headers_mut();
        headers.insert(link::ERROR, HeaderValue::from_static(code.as_str()));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.extend(self.retry_after.map(|wait| (header::RETRY_AFTER, wait)));
        response
    }
}
