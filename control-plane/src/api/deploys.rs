//! The routes of deploys.

use crate::{
    Error, Result,
    deploys::{publish, upload},
    http::{Access::Site, Call, Json, Routes, allow},
    store::Stack,
};
use axum::response::NoContent;
use tindra_protocol::api::{
    Deploy,
    Permission::{Preview, Publish, Read},
};
use utoipa_axum::routes;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Site(Read), routes!(list)))
        .routes(allow(Site(Read), routes!(show)))
        .routes(allow(Site(Preview), routes!(delete)))
        .routes(allow(Site(Preview), routes!(upload::create)))
        .routes(allow(Site(Preview), routes!(upload::upload)))
        .routes(allow(Site(Preview), routes!(upload::finish)))
        .routes(allow(Site(Publish), routes!(publish::publish)))
        .routes(allow(Site(Publish), routes!(publish::roll_back)))
}

/// List a site's deploys, newest first
#[utoipa::path(
    get, path = "/v1/sites/{site}/deploys",
    responses((status = 200, description = "Done", body = Vec<Deploy>)),
)]
async fn list(call: Call) -> Result<Json<Vec<Deploy>>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploys = db.deploys(&site.id).await?;
    let stack = Stack::of(&deploys);
    let describe = |deploy| call.control.describe(&site.name, deploy, stack);
    Ok(Json(deploys.into_iter().map(describe).collect()))
}

/// Show a deploy
#[utoipa::path(
    get, path = "/v1/sites/{site}/deploys/{deploy}",
    responses((status = 200, description = "Done", body = Deploy)),
)]
async fn show(call: Call) -> Result<Json<Deploy>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploy = db.deploy(&site.id, call.param("deploy")?).await?;
    Ok(Json(call.control.describe(&site.name, deploy, Stack::of(&db.deploys(&site.id).await?))))
}

/// Delete a deploy that is not published
#[utoipa::path(
    delete, path = "/v1/sites/{site}/deploys/{deploy}",
    responses((status = 204, description = "Done")),
)]
async fn delete(call: Call) -> Result<NoContent> {
    let (mut tx, site) = call.begin().await?;
    let deploy = tx.deploy(&site.id, call.param("deploy")?).await?;
    if deploy.production {
        call.require(Publish)?;
    }
    if deploy.running_canary().is_some() {
        return Err(Error::Conflict(format!(
            "deploy {} is a canary: withdraw it first",
            deploy.id
        )));
    }
    if Stack::of(&tx.deploys(&site.id).await?).published == Some(deploy.id) {
        return Err(Error::Conflict(format!(
            "deploy {} is published: replace it first",
            deploy.id
        )));
    }
    tx.remove_deploy(&deploy).await?;
    call.commit(tx, "deploy.delete", &deploy.id.to_string()).await
}
