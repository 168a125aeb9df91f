//! Serves the web console. Its source is in `control-plane/console`, and it is a client of the public API
//! like any other. Its files hold no secret, so anyone may have them; all that they show needs a token.

use axum::{Router, body::Body, response::Response, routing::get};
use http::{HeaderValue, header};

use crate::{
    Control, Error, Result,
    http::{Access::Anyone, Call, restrict},
};

/// Each one's path, media type and content.
const FILES: &[(&str, &str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/console.rs"));

/// With no Trusted Types policy allowed, the browser refuses to parse any string as markup or as code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const GUARDS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// These are no part of the API, or of its document.
pub(crate) fn routes() -> Router<Control> {
    Router::new()
        .route("/", get(async || file("console/index.html")))
        .route("/console/{*path}", restrict(Anyone, get(asset)))
}

async fn asset(call: Call) -> Result<Response> {
    file(&format!("console/{}", call.param::<String>("path")?))
}

fn file(path: &str) -> Result<Response> {
    let missing = || Error::NotFound("the console has no such file: it starts at /".into());
    let &(_, media_type, content) = FILES.iter().find(|file| file.0 == path).ok_or_else(missing)?;
    let mut response = Response::new(Body::from(content));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    for (name, value) in GUARDS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}
