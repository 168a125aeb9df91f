//! The routes of deploys.

use tindra_protocol::api::Deploy;

use crate::{
    Error, Result,
    deploys::{create, finish, publish, roll_back, upload},
    http::{Access::Site, Call, Json, Routes},
    store::Stack,
};

pub(super) fn add_routes(routes: &mut Routes) {
    let at = |method, rest| format!("{method} /v1/sites/{{site}}/deploys/{{deploy}}{rest}");
    routes.add("GET /v1/sites/{site}/deploys", Site, "List a site's deploys, newest first", list);
    routes.add(&at("PUT", ""), Site, "Create a deploy, and learn what to upload", create);
    routes.add(&at("GET", ""), Site, "Show a deploy", show);
    routes.add(&at("DELETE", ""), Site, "Delete a deploy that is not published", delete);
    routes.add(&at("PUT", "/blobs/{digest}"), Site, "Upload a file or the image", upload);
    routes.add(&at("POST", "/finish"), Site, "Serve a deploy at its preview URL", finish);
    routes.add(
        &at("POST", "/publish"),
        Site,
        "Load a deploy's functions, then publish it",
        publish,
    );
    routes.add("POST /v1/sites/{site}/rollback", Site, "Go back to an earlier deploy", roll_back);
}

async fn list(call: Call, (): ()) -> Result<Vec<Deploy>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploys = db.deploys(&site.id).await?;
    let stack = Stack::of(&deploys);
    Ok(deploys.into_iter().map(|deploy| call.control.describe(&site.name, deploy, stack)).collect())
}

async fn show(call: Call, (): ()) -> Result<Json<Deploy>> {
    let mut db = call.control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploy = db.deploy(&site.id, call.param("deploy")?).await?;
    Ok(Json(call.control.describe(&site.name, deploy, Stack::of(&db.deploys(&site.id).await?))))
}

async fn delete(call: Call, (): ()) -> Result<()> {
    let (mut tx, site) = call.begin().await?;
    let deploy = tx.deploy(&site.id, call.param("deploy")?).await?;
    if Stack::of(&tx.deploys(&site.id).await?).published == Some(deploy.id) {
        return Err(Error::Conflict(format!(
            "deploy {} is published: replace it first",
            deploy.id
        )));
    }
    tx.remove_deploy(&deploy).await?;
    call.commit(tx, "deploy.delete", &deploy.id.to_string()).await
}
