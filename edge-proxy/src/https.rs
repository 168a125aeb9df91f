//! Keeps visitors on HTTPS, where a host has it: redirects from plain HTTP, and HSTS.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use tindra_net::body;

use crate::{
    Response, Tls, headers,
    request::{Request, RequestContext},
    tls::Coverage,
};

/// ACME's challenges must be answered over plain HTTP.
pub(crate) const ACME_PATH: &str = "/.well-known/acme-challenge/";
/// For a year, and for this host alone.
const HSTS: HeaderValue = HeaderValue::from_static("max-age=31536000");

/// An edge's own HTTPS listener.
pub(crate) struct Https {
    pub tls: Tls,
    pub port: u16,
}

/// How a request that is not HTTPS came.
#[derive(Clone, Copy)]
pub(crate) enum Plain {
    Directly,
    /// A trusted proxy says that it was not HTTPS there either.
    ThroughProxy,
}

/// The answer to a plain request, if it should have been HTTPS.
pub(crate) fn redirect(
    https: Option<&Https>,
    context: &RequestContext,
    request: &Request,
    came: Plain,
) -> Option<Response> {
    let (deploy, host) = (&context.deploy, context.host.name());
    // The control plane gives the port that visitors use, which a firewall may map to the edge's.
    let site_port = || {
        let authority = deploy.about.site_url.strip_prefix("https://")?;
        authority.split_once(':').map_or(Some(443), |(_, port)| port.parse().ok())
    };
    let port = match came {
        Plain::ThroughProxy => site_port()?,
        Plain::Directly => {
            let https = https?;
            let has_https = match https.tls.coverage(host) {
                Coverage::Trusted | Coverage::Untrusted => true,
                // The platform gives out HTTPS URLs for its own names. A domain waits for a real certificate.
                Coverage::LocalCa => {
                    deploy.own_host.as_ref().is_some_and(|own| host.ends_with(own))
                }
                Coverage::None => false,
            };
            has_https.then(|| site_port().unwrap_or(https.port))?
        }
    };
    if request.target.path().starts_with(ACME_PATH) {
        return None;
    }
    let port = if port == 443 { String::new() } else { format!(":{port}") };
    let (path, query) = request.target.as_str().split_at(request.target.path().len());
    let location = format!("https://{host}{port}/{}{query}", request.target.as_sent(&path[1..]));
    let status = match request.only_reads() {
        true => StatusCode::MOVED_PERMANENTLY,
        false => StatusCode::PERMANENT_REDIRECT,
    };
    let lines = [
        (header::LOCATION, headers::ascii(location)),
        (header::CACHE_CONTROL, headers::REVALIDATE),
    ];
    Some(headers::response(status, HeaderMap::from_iter(lines), body::empty()))
}

/// Only under a certificate that browsers trust: HSTS would lock visitors out of a host with any other. A
/// site's own header stays.
pub(crate) fn add_hsts(https: Option<&Https>, context: &RequestContext, response: &mut HeaderMap) {
    let is_trusted = |https: &Https| https.tls.coverage(context.host.name()) == Coverage::Trusted;
    if context.client.https && https.is_some_and(is_trusted) {
        response.entry(header::STRICT_TRANSPORT_SECURITY).or_insert(HSTS);
    }
}
