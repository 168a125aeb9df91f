//! The public API. Each file lists its own routes, above their handlers.

mod admission;
pub(crate) mod blobs;
mod certificates;
mod cluster;
mod deploys;
mod explain;
mod forms;
mod functions;
mod placement;
mod previews;
mod purges;
mod removal;
mod sites;
mod tokens;
mod variables;

use axum::response::Response;
use tindra_protocol::api::{AuditEntry, Problem};
use utoipa::{
    OpenApi,
    openapi::{
        Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};
use utoipa_axum::routes;

use crate::{
    Result,
    http::{Access, Call, Json, Routes, allow, json_response},
    rollout, rotation,
    store::json,
    telemetry,
};

#[derive(OpenApi)]
#[openapi(components(schemas(Problem)))]
struct Document;

pub(crate) fn routes() -> Routes {
    let mut document = Document::openapi();
    document.info = utoipa::openapi::Info::new("Tindra", "1");
    let components = document.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal =
        ResponseBuilder::new().description("A refusal").content("application/json", problem);
    components.responses.insert("Problem".into(), refusal.into());

    Routes::with_openapi(document)
        .routes(allow(Access::Anyone, routes!(openapi)))
        .routes(allow(Access::Admin, routes!(audit)))
        .merge(sites::routes())
        .merge(variables::routes())
        .merge(deploys::routes())
        .merge(functions::routes())
        .merge(previews::routes())
        .merge(forms::routes())
        .merge(purges::routes())
        .merge(explain::routes())
        .merge(tokens::routes())
        .merge(cluster::routes())
        .merge(placement::routes())
        .merge(certificates::routes())
        .merge(rollout::routes())
        .merge(removal::routes())
        .merge(admission::routes())
        .merge(rotation::routes())
        .merge(telemetry::routes())
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", responses((status = 200, description = "Done")))]
async fn openapi(_: Call) -> Result<Response> {
    Ok(json_response(json(routes().get_openapi())))
}

/// Read the audit log, newest first
#[utoipa::path(
    get, path = "/v1/audit",
    params(
        ("site" = Option<String>, Query, description = "Only this site's entries"),
        ("before" = Option<String>, Query, description = "Only entries with a lower ID"),
        ("limit" = Option<String>, Query, description = "From 1 to 1000; 100 by default"),
    ),
    responses((status = 200, description = "Done", body = Vec<AuditEntry>)),
)]
async fn audit(call: Call) -> Result<Json<Vec<AuditEntry>>> {
    let limit = call.page_limit()?;
    let (site, before) = (call.query("site")?, call.query("before")?.unwrap_or(u64::MAX));
    call.control.store.db().await?.audit_entries(site.as_ref(), before, limit).await.map(Json)
}
