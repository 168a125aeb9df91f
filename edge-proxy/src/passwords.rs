//! Asks visitors for passwords: that of a site's previews, and those of its `Basic-Auth` rules.

use std::time::Duration;

use aws_lc_rs::{constant_time, hmac};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tindra_net::body;
use tindra_protocol::{Digest, ErrorCode, fleet::preview_password_message};

use crate::{
    Response,
    deploy::Compiled,
    failure::Failure,
    headers,
    rate_limit::subscriber,
    request::{Request, RequestContext},
    state::EdgeState,
};

/// It frees the `Authorization` header for the preview's own use.
const COOKIE: &str = "tindra-preview";
/// From one address to one site, in a minute.
const MAX_WRONG_GUESSES: u32 = 60;
const MINUTE: Duration = Duration::from_secs(60);

pub(crate) enum Entry {
    /// With a cookie to set, if the visitor has just given the password.
    Admitted(Option<HeaderValue>),
    Challenged(Response),
}

/// Checks the previews' password, with any user name. Neither it nor its cookie goes any further.
pub(crate) fn enter_preview(
    edge: &EdgeState,
    context: &RequestContext,
    request: &mut Request,
) -> Result<Entry, Failure> {
    let Some(expected) = context.deploy.preview_password else { return Ok(Entry::Admitted(None)) };
    let keyed = |key: &[u8; 32], message: &[u8]| {
        Digest::of(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message))
    };
    let signed = format!("preview cookie\n{expected}\n{}", context.host.name());
    let passes: Vec<_> = edge
        .config
        .cluster_keys
        .borrow()
        .iter()
        .map(|key| keyed(key, signed.as_bytes()).to_string())
        .collect();
    let pass = &passes[0];
    let is_pass = |value: &[u8]| {
        passes
            .iter()
            .any(|pass| constant_time::verify_slices_are_equal(value, pass.as_bytes()).is_ok())
    };
    let has_cookie = headers::cookies(&request.headers, COOKIE).any(is_pass);
    headers::remove_cookie(&mut request.headers, COOKIE);

    let is_right = |credentials: &[u8]| {
        let password = credentials.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default();
        keyed(
            &edge.config.service_key,
            &preview_password_message(&context.deploy.about.site_id, password),
        ) == expected
    };
    let gave_it = match basic_credentials(&request.headers) {
        Some(credentials) if has_cookie => is_right(&credentials),
        Some(credentials) => guess(edge, context, is_right(&credentials))?,
        None => false,
    };
    if gave_it {
        // A `Basic-Auth` rule may have the same password.
        let credentials = basic_credentials(&request.headers).unwrap_or_default();
        _ = context.credentials.set(Digest::of(credentials));
        request.headers.remove(header::AUTHORIZATION);
    }
    let secure = if context.client.https { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={pass}; Path=/; HttpOnly; SameSite=Lax{secure}");
    Ok(match (has_cookie, gave_it) {
        (true, _) => Entry::Admitted(None),
        (false, true) => Entry::Admitted(Some(headers::ascii(cookie))),
        (false, false) => Entry::Challenged(challenge("Preview")),
    })
}

/// The challenge, unless the request passes `deploy`'s rules. Credentials that pass go no further, and count for
/// whatever else the request's functions ask of the site.
pub(crate) fn check_rules(
    edge: &EdgeState,
    deploy: &Compiled,
    context: &RequestContext,
    request: &mut Request,
) -> Result<Option<Response>, Failure> {
    if !deploy.plan.has_passwords() {
        return Ok(None);
    }
    let rules = deploy.plan.password_rules(&context.facts(request));
    let passes = |digest: &Digest| rules.iter().all(|rule| rule.credentials.contains(digest));
    if rules.is_empty() || context.credentials.get().is_some_and(passes) {
        return Ok(None);
    }
    match basic_credentials(&request.headers).map(Digest::of) {
        Some(digest) if guess(edge, context, passes(&digest))? => {
            if context.credentials.set(digest).is_ok() {
                request.headers.remove(header::AUTHORIZATION);
            }
            Ok(None)
        }
        _ => Ok(Some(challenge("Restricted"))),
    }
}

/// Gives `is_right` back, unless the visitor has guessed wrong too often to be told.
fn guess(edge: &EdgeState, context: &RequestContext, is_right: bool) -> Result<bool, Failure> {
    let key = ("password", &context.deploy.site, subscriber(context.client.ip));
    let allowed = match is_right {
        true => edge.limiter.peek(key, MAX_WRONG_GUESSES, MINUTE),
        false => edge.limiter.count(key, MAX_WRONG_GUESSES, MINUTE),
    };
    allowed.map(|()| is_right).map_err(|wait| Failure {
        retry_after: Some((wait.as_secs() + 1).into()),
        ..ErrorCode::RateLimited.into()
    })
}

/// `user:password`.
fn basic_credentials(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers::text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

fn challenge(realm: &str) -> Response {
    let mut response =
        headers::text_response(StatusCode::UNAUTHORIZED, body::full("A password is needed\n"));
    let challenge = headers::ascii(format!(r#"Basic realm="{realm}", charset="UTF-8""#));
    response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
