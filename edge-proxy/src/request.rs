//! A request on its way through the edge.

use std::sync::{Arc, OnceLock};

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tindra_net::Body;
use tindra_protocol::{
    Digest, ErrorCode,
    call::{Geo, Onward, OnwardBody},
};

use crate::{
    Sizes,
    client::{Client, Host, RequestId},
    deploy::Compiled,
    failure::Failure,
    headers,
    path::Target,
    plan::{Facts, Place},
    request_body::RequestBody,
};

const CLIENT_IP: HeaderName = HeaderName::from_static("x-nf-client-connection-ip");

/// What no function can change about a request.
pub(crate) struct RequestContext {
    pub deploy: Arc<Compiled>,
    pub id: RequestId,
    pub client: Client,
    pub host: Host,
    /// The digest of the `user:password` with which it has passed a `Basic-Auth` rule.
    pub credentials: OnceLock<Digest>,
    geo: OnceLock<Option<Arc<Geo>>>,
}

impl RequestContext {
    pub(crate) fn new(
        deploy: Arc<Compiled>,
        id: RequestId,
        client: Client,
        host: Host,
    ) -> Arc<Self> {
        Arc::new(Self {
            deploy,
            id,
            client,
            host,
            credentials: OnceLock::new(),
            geo: OnceLock::new(),
        })
    }

    pub(crate) fn geo(&self) -> Option<&Geo> {
        self.geo.get_or_init(|| self.deploy.locator.locate(self.client.ip)).as_deref()
    }

    /// Tells a server behind the edge who is asking, and at what host.
    pub(crate) fn introduce(&self, headers: &mut HeaderMap) {
        let ip = headers::ascii(self.client.ip.to_string());
        headers.insert(headers::FORWARDED_FOR, ip.clone());
        headers.insert(CLIENT_IP, ip);
        headers.insert(headers::FORWARDED_HOST, self.host.header());
        headers.insert(headers::FORWARDED_PROTO, HeaderValue::from_static(self.client.scheme()));
    }

    pub(crate) fn facts<'a>(&'a self, request: &'a Request) -> Facts<'a> {
        Facts {
            method: &request.method,
            scheme: self.client.scheme(),
            host: &self.host,
            target: &request.target,
            headers: &request.headers,
            place: self,
        }
    }
}

impl Place for RequestContext {
    fn country(&self) -> Option<&str> {
        self.geo()?.country.as_ref()?.code.as_deref()
    }
}

/// What functions can change. Its headers hold nothing internal and no `Content-Length`.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: Method,
    pub target: Target,
    pub headers: HeaderMap,
    pub body: RequestBody,
    /// The visitor's connection can be handed to whoever answers 101.
    pub websocket: bool,
}

impl Request {
    /// A `GET` with no headers and no body.
    pub(crate) fn get(target: Target) -> Self {
        let (method, headers, body) = (Method::GET, HeaderMap::new(), RequestBody::None);
        Self { method, target, headers, body, websocket: false }
    }

    pub(crate) fn only_reads(&self) -> bool {
        matches!(self.method, Method::GET | Method::HEAD)
    }

    /// Asks for a page that stands in for the answer, whatever the method was.
    pub(crate) fn turn_to_page(&mut self, page: Target) {
        self.target = page;
        if !self.only_reads() {
            (self.method, self.body) = (Method::GET, RequestBody::None);
        }
    }

    /// Makes the changes that an instance asks for. `carrier` is the body of the message that asked.
    pub(crate) fn apply(
        &mut self,
        context: &RequestContext,
        onward: &Onward,
        carrier: Body,
        sizes: &Sizes,
    ) -> Result<(), Failure> {
        let refuse = |cause: String| Failure::new(ErrorCode::BadOutcome, cause);
        if let Some(url) = &onward.url {
            self.target = Target::parse(url)
                .ok_or_else(|| refuse(format!("{url:.80} is too long or is not a path")))?;
        }
        if let Some(method) = &onward.method {
            let parsed = method.parse().ok().filter(|method| method != Method::CONNECT);
            self.method = parsed.ok_or_else(|| refuse(format!("{method:.20} is not a method")))?;
        }
        if let Some(list) = &onward.headers {
            self.headers = headers::from_instance(list)?;
            headers::join_cookies(&mut self.headers);
            if self.websocket {
                headers::set_websocket(&mut self.headers);
            }
        }
        self.headers.insert(header::HOST, context.host.header());
        self.headers.insert(headers::REQUEST_ID, context.id.header());
        if onward.unconditional {
            headers::strip_conditions(&mut self.headers);
        }
        match onward.body {
            OnwardBody::Original => {}
            OnwardBody::Attached => self.body = RequestBody::new(carrier, sizes),
            OnwardBody::None => self.body = RequestBody::None,
        }
        Ok(())
    }

    /// Readies a copy of the visitor's request for an answer that the visitor will not get directly.
    pub(crate) fn detach(&mut self) {
        self.websocket = false;
        for name in [header::CONNECTION, header::UPGRADE] {
            self.headers.remove(name);
        }
    }
}
