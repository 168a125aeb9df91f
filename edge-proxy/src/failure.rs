//! Why a request has no answer, and the page that says so.

use http::{HeaderValue, header};
use tindra_net::body;
use tindra_protocol::{ErrorCode, Fault, link};

use crate::{Response, request::Visit};

#[derive(Debug)]
pub(crate) struct Failure {
    pub code: ErrorCode,
    /// For the log, never for visitors. Empty when it has been logged elsewhere.
    pub cause: String,
    pub retry_after: Option<HeaderValue>,
}

impl From<ErrorCode> for Failure {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, "")
    }
}

impl Failure {
    pub(crate) fn new(code: ErrorCode, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), retry_after: None }
    }

    pub(crate) fn caused_by(code: ErrorCode, error: &(dyn std::error::Error + 'static)) -> Self {
        Self::new(code, tindra_net::error_chain(error))
    }

    pub(crate) fn log(&self, visit: &Visit) {
        let (site, request) = (visit.deploy.site.as_str(), visit.id.as_str());
        let (code, cause) = (self.code, self.cause.escape_debug());
        match code {
            _ if self.cause.is_empty() => {}
            ErrorCode::LoadFailed | ErrorCode::InstanceCrashed => {}
            _ if code.fault() == Fault::Visitor => {
                tracing::debug!(site, request, "{code}: {cause}")
            }
            _ => tracing::warn!(site, request, "{code}: {cause}"),
        }
    }

    /// The page for visitors. Of the cause it shows nothing; `detail` is shown as it is.
    pub(crate) fn page(self, request_id: &str, detail: Option<&str>) -> Response {
        let detail = detail.map(|detail| format!("{}\n\n", detail.trim_end())).unwrap_or_default();
        let (code, summary) = (self.code, self.code.summary());
        let text = format!("{summary}\n\n{detail}Error: {code}\nRequest ID: {request_id}\n");
        let mut response = crate::headers::text_response(code.status(), body::full(text));
        let headers = response.headers_mut();
        headers.insert(link::ERROR, HeaderValue::from_static(code.as_str()));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.extend(self.retry_after.map(|wait| (header::RETRY_AFTER, wait)));
        response
    }
}
