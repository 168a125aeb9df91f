//! Netlify's Blobs API, for `tindra blobs` and for the stock client with an `apiURL`. It is Netlify's protocol, so
//! the OpenAPI document leaves it out.

use std::time::Duration;

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
    routing::any,
};
use http::{Method, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tindra_protocol::api::Permission;

use crate::{
    Control, Error, Result, clock,
    data::decode,
    http::{Access, Call, Json, restrict},
};

const PATH: &str = "/api/v1/blobs/";
const SIGNED_PATH: &str = "/api/v1/signed-blobs/";
/// The client asks for this, and then repeats its request at the URL, without its token.
const SIGNED_URL: &str = "application/json;type=signed-url";
const SIGNED_FOR: Duration = Duration::from_secs(60);
const PURPOSE: &str = "signed blob URL";

/// What a signed URL allows.
#[derive(Serialize, Deserialize)]
struct Grant {
    site_id: String,
    method: String,
    path: String,
    expires_at: u64,
}

pub(crate) fn routes() -> Router<Control> {
    Router::new()
        .route(&format!("{PATH}{{*path}}"), restrict(Access::AnyToken, any(with_token)))
        .route(&format!("{SIGNED_PATH}{{grant}}"), restrict(Access::Anyone, any(with_grant)))
}

/// The path begins with the site's name or ID.
async fn with_token(call: Call, request: Request) -> Result<Response> {
    let (control, uri) = (&call.control, request.uri().clone());
    let path = uri.path().strip_prefix(PATH).unwrap_or_default();
    let (named, path) = path.split_at(path.find('/').unwrap_or(path.len()));
    let site = control.store.db().await?.site_by_name_or_id(&decode(named)).await?;
    let site = site.filter(|site| call.may(&site.name, Permission::Secrets)).ok_or_else(|| {
        Error::Forbidden(format!("there is no site {named} whose Blobs this token may use"))
    })?;
    if request.headers().get(header::ACCEPT).is_none_or(|accept| accept != SIGNED_URL) {
        return control.data.answer(&site.data_owner(), path, request).await;
    }
    let grant = Grant {
        site_id: site.id,
        method: request.method().to_string(),
        path: path.into(),
        expires_at: clock::now() + clock::millis(SIGNED_FOR),
    };
    let grant = control.sealing_key(&mut control.store.db().await?).await?.seal(PURPOSE, &grant);
    let sent = |name| request.headers().get(name)?.to_str().ok();
    let is_https = control.api_tls.is_some() || sent("x-forwarded-proto") == Some("https");
    let (scheme, host) =
        (if is_https { "https" } else { "http" }, sent("host").unwrap_or_default());
    let url = format!("{scheme}://{host}{SIGNED_PATH}{grant}");
    Ok(Json(json!({ "url": url })).into_response())
}

async fn with_grant(call: Call, request: Request) -> Result<Response> {
    let control = &call.control;
    let grant = control.keys.open::<Grant>(PURPOSE, &call.param::<String>("grant")?).ok();
    let allows = |grant: &Grant, method: &Method| {
        grant.method == method.as_str() && clock::now() < grant.expires_at
    };
    let grant = grant.filter(|grant| allows(grant, request.method()));
    let grant =
        grant.ok_or_else(|| Error::Forbidden("this URL is not valid, or has expired".into()))?;
    let owner = control.data_owner(&grant.site_id).await?;
    let mut response = control.data.answer(&owner, &grant.path, request).await?;
    // A browser must not show a site's content at the console's origin.
    let download = header::HeaderValue::from_static("attachment");
    response.headers_mut().insert(header::CONTENT_DISPOSITION, download);
    Ok(response)
}
