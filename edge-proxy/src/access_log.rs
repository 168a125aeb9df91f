//! One line in the server's log for each visitor's request.

use std::{net::IpAddr, time::Duration};

use http::{HeaderValue, Method, Uri, header};
use tindra_protocol::link;

use crate::{Response, client::RequestId, headers};

pub(crate) struct Access {
    client: IpAddr,
    method: Method,
    uri: Uri,
    host: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
}

impl Access {
    pub(crate) fn of<B>(request: &http::Request<B>, client: IpAddr) -> Box<Self> {
        let [host, user_agent] =
            [header::HOST, header::USER_AGENT].map(|name| request.headers().get(name).cloned());
        Box::new(Self {
            client,
            method: request.method().clone(),
            uri: request.uri().clone(),
            host,
            user_agent,
        })
    }

    /// The query is left out, since it often holds secrets.
    pub(crate) fn log(&self, id: &RequestId, response: &Response, took: Duration) {
        let [host, user_agent] =
            [&self.host, &self.user_agent].map(|value| value.as_ref()?.to_str().ok());
        tracing::info!(
            request = id.as_str(),
            client = %self.client,
            method = self.method.as_str(),
            host = self.uri.authority().map(|authority| authority.as_str()).or(host),
            path = self.uri.path(),
            status = response.status().as_u16(),
            error = headers::text(response.headers(), link::ERROR),
            millis = took.as_micros() as f64 / 1e3,
            user_agent,
            "Request"
        );
    }
}
