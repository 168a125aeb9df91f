//! Why a request has no answer, and the page that says so.

use http::{HeaderValue, header};
use tindra_net::body;
use tindra_protocol::{
    ErrorCode, Fault,
    guest::{Level, LogLine, Source},
    link,
};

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

    /// For the operator, and for the site's owner.
    pub(crate) fn log(&self, visit: &Visit) {
        self.tell_owner(visit);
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

    /// The cause of a platform's fault may name nodes and paths, so only the operator gets it.
    fn tell_owner(&self, visit: &Visit) {
        let Some(tell) = visit.edge.failures.get() else { return };
        let (code, about) = (self.code, &visit.deploy.about);
        let (level, cause) = match code.fault() {
            _ if code == ErrorCode::FunctionError => return,
            Fault::Site if !self.cause.is_empty() => (Level::Error, &*self.cause),
            Fault::Visitor => (Level::Warn, code.summary()),
            _ => (Level::Error, code.summary()),
        };
        let line = LogLine {
            level,
            message: format!("{code}: {cause}"),
            function: None,
            request: Some(visit.id.as_str().into()),
            deploy: Some(about.deploy_id.clone()),
            source: Source::Platform,
            site_id: Some(about.site_id.clone()),
        };
        tell(&visit.deploy.site, line);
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
