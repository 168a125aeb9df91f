//! The public API. Each file adds its own routes, above their handlers.

mod cluster;
mod deploys;
mod explain;
mod placement;
mod purges;
mod sites;
mod tokens;
mod variables;

use std::ops::RangeInclusive;

use http::Response;
#[cfg(test)]
pub(crate) use purges::KEPT_PURGES;
pub(crate) use purges::add_purge_exchange;
use tindra_net::Body;
use tindra_protocol::{api::AuditEntry, fleet};
pub(crate) use tokens::{add_admin_token, add_join_token};

use crate::{
    Error, Result,
    http::{Access, Call, Routes, document, json_response},
    store::json,
};

const MAX_CONTEXT_BYTES: usize = 100;

pub(crate) fn routes() -> Routes {
    let mut routes = Routes::default();
    routes.add("GET /v1/openapi.json", Access::Anyone, "This document", openapi);
    routes.add("GET /v1/audit", Access::Admin, "Read the audit log, newest first", audit).query(&[
        ("site", "Only this site's entries"),
        ("before", "Only entries with a lower ID"),
        ("limit", "From 1 to 1000; 100 by default"),
    ]);
    sites::add_routes(&mut routes);
    variables::add_routes(&mut routes);
    deploys::add_routes(&mut routes);
    purges::add_routes(&mut routes);
    explain::add_routes(&mut routes);
    tokens::add_routes(&mut routes);
    cluster::add_routes(&mut routes);
    placement::add_routes(&mut routes);
    crate::acme::add_routes(&mut routes);
    crate::rollout::add_routes(&mut routes);
    crate::telemetry::add_routes(&mut routes);
    routes
}

async fn openapi(_: Call, (): ()) -> Result<Response<Body>> {
    Ok(json_response(json(&document(&routes()))))
}

async fn audit(call: Call, (): ()) -> Result<Vec<AuditEntry>> {
    let limit = call.page_limit()?;
    let (site, before) = (call.query("site")?, call.query("before")?.unwrap_or(u64::MAX));
    call.control.store.db().await?.audit_entries(site.as_ref(), before, limit).await
}

pub(crate) fn check_name(of: &str, name: &str) -> Result<()> {
    fleet::is_name(name).then_some(()).ok_or_else(|| {
        Error::Invalid(format!(
            "{name:?} cannot name a {of}: use 1 to 63 lower-case letters, digits and inner hyphens"
        ))
    })
}

pub(crate) fn check_context(context: &str) -> Result<()> {
    check_length("context", context, 1..=MAX_CONTEXT_BYTES)
}

pub(crate) fn check_length(of: &str, text: &str, bytes: RangeInclusive<usize>) -> Result<()> {
    bytes.contains(&text.len()).then_some(()).ok_or_else(|| {
        Error::Invalid(format!("the {of} must be {} to {} bytes long", bytes.start(), bytes.end()))
    })
}

/// The one spelling of a host name: lower-case ASCII, with no final dot.
pub(crate) fn host_name(text: &str) -> Result<String> {
    let trimmed = text.trim();
    match url::Host::parse(trimmed.strip_suffix('.').unwrap_or(trimmed)) {
        Ok(url::Host::Domain(host)) if host.len() <= 253 && host.split('.').all(fleet::is_name) => {
            Ok(host)
        }
        _ => Err(Error::Invalid(format!("{text:?} is not a host name like www.example.com"))),
    }
}
