//! Previews' aliases, and their password. A change returns once the edges serve it.

use axum::response::NoContent;
use tindra_protocol::api::{
    NewAlias,
    Permission::{Preview, Secrets},
    PreviewPassword, check_alias,
};
use utoipa_axum::routes;

use crate::{
    Error, Result,
    http::{Access::Site, Call, Json, Routes, allow},
    names,
};

const MAX_PASSWORD_BYTES: usize = 256;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Site(Preview), routes!(set_alias)))
        .routes(allow(Site(Secrets), routes!(set_password)))
        .routes(allow(Site(Secrets), routes!(remove_password)))
}

/// Point an alias at a preview, in place of the one that had it
#[utoipa::path(
    put, path = "/v1/sites/{site}/aliases/{alias}",
    request_body = NewAlias,
    responses((status = 204, description = "Done")),
)]
async fn set_alias(call: Call, Json(NewAlias { deploy }): Json<NewAlias>) -> Result<NoContent> {
    let alias: String = call.param("alias")?;
    check_alias(&alias, &call.site()?).map_err(Error::Invalid)?;
    let (mut tx, site) = call.begin().await?;
    let deploy = tx.deploy(&site.id, deploy).await?;
    if !deploy.ready || deploy.production {
        return Err(Error::Conflict(format!("deploy {} is not a finished preview", deploy.id)));
    }
    tx.move_alias(&alias, &deploy).await?;
    call.commit(tx, "deploy.alias", &format!("{} {alias}", deploy.id)).await
}

/// Make all of a site's previews ask for a password
#[utoipa::path(
    put, path = "/v1/sites/{site}/preview-password",
    request_body = PreviewPassword,
    responses((status = 204, description = "Done")),
)]
async fn set_password(
    call: Call,
    Json(PreviewPassword { password }): Json<PreviewPassword>,
) -> Result<NoContent> {
    names::check_length("password", &password, 1..=MAX_PASSWORD_BYTES)?;
    change_password(&call, Some(&password), "preview-password.set").await
}

/// Open a site's previews to anyone who has their URL
#[utoipa::path(
    delete, path = "/v1/sites/{site}/preview-password",
    responses((status = 204, description = "Done")),
)]
async fn remove_password(call: Call) -> Result<NoContent> {
    change_password(&call, None, "preview-password.remove").await
}

async fn change_password(call: &Call, password: Option<&str>, action: &str) -> Result<NoContent> {
    let (mut tx, mut site) = call.begin().await?;
    site.set_preview_password(&*call.control.sealing_key(&mut tx).await?, password);
    tx.save_site(&site).await?;
    call.commit(tx, action, "").await
}
