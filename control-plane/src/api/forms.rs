//! The routes of form submissions.

use axum::response::{IntoResponse, NoContent, Response};
use http::header;
use tindra_protocol::api::{Form, Permission::Secrets, Submission};
use utoipa_axum::routes;

use crate::{
    Result,
    data::Owner,
    http::{Access::Site, Call, Json, Routes, allow},
};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Site(Secrets), routes!(list)))
        .routes(allow(Site(Secrets), routes!(submissions)))
        .routes(allow(Site(Secrets), routes!(export)))
        .routes(allow(Site(Secrets), routes!(delete)))
        .routes(allow(Site(Secrets), routes!(file)))
}

async fn owner(call: &Call) -> Result<Owner> {
    Ok(call.control.store.db().await?.site(&call.site()?).await?.data_owner())
}

/// List the forms that have submissions
#[utoipa::path(
    get, path = "/v1/sites/{site}/forms",
    responses((status = 200, description = "Done", body = Vec<Form>)),
)]
async fn list(call: Call) -> Result<Json<Vec<Form>>> {
    call.control.data.forms(&owner(&call).await?).await.map(Json)
}

/// List a form's submissions, newest first. Only an empty page is the last
#[utoipa::path(
    get, path = "/v1/sites/{site}/forms/{form}/submissions",
    params(
        ("before" = Option<String>, Query, description = "Only submissions with a lower ID"),
        ("limit" = Option<String>, Query, description = "From 1 to 1000; 100 by default"),
    ),
    responses((status = 200, description = "Done", body = Vec<Submission>)),
)]
async fn submissions(call: Call) -> Result<Json<Vec<Submission>>> {
    let (form, before) = (call.param::<String>("form")?, call.query::<String>("before")?);
    let (owner, limit) = (owner(&call).await?, call.page_limit()?);
    call.control.data.submissions(&owner, &form, before.as_deref(), limit).await.map(Json)
}

/// Export a form's submissions as CSV
#[utoipa::path(
    get, path = "/v1/sites/{site}/forms/{form}/export",
    responses((status = 200, description = "Done", content(("text/csv")))),
)]
async fn export(call: Call) -> Result<Response> {
    let (control, form) = (&call.control, call.param::<String>("form")?);
    let csv = control.data.export(&owner(&call).await?, &form, &control.config.data_dir).await?;
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], csv).into_response())
}

/// Delete a submission and its files
#[utoipa::path(
    delete, path = "/v1/sites/{site}/forms/{form}/submissions/{submission}",
    responses((status = 204, description = "Done")),
)]
async fn delete(call: Call) -> Result<NoContent> {
    let (form, id) = (call.param::<String>("form")?, call.param::<String>("submission")?);
    call.control.data.delete_submission(&owner(&call).await?, &form, &id).await?;
    let (mut tx, _) = call.begin().await?;
    call.audit(&mut tx, "submission.delete", &id).await?;
    tx.commit().await.map(|()| NoContent)
}

/// Download one of a submission's files, counted from 0
#[utoipa::path(
    get, path = "/v1/sites/{site}/submissions/{submission}/files/{number}",
    responses((status = 200, description = "Done", content(("application/octet-stream")))),
)]
async fn file(call: Call) -> Result<Response> {
    let (id, number) = (call.param::<String>("submission")?, call.param("number")?);
    let content = call.control.data.submitted_file(&owner(&call).await?, &id, number).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], content).into_response())
}
