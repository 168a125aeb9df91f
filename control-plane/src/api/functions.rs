//! The routes of serverless functions. A deploy lists its own.

use tindra_protocol::{
    api::{FunctionRun, Permission},
    fleet::Run,
};
use utoipa_axum::routes;

use crate::{
    Error, Result,
    http::{Access, Call, Json, Routes, allow},
    store::Stack,
};

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Access::Site(Permission::Publish), routes!(run)))
}

/// Run a serverless function of the published deploy now
#[utoipa::path(
    post, path = "/v1/sites/{site}/functions/{function}/run",
    responses((status = 200, description = "Done", body = FunctionRun)),
)]
async fn run(call: Call) -> Result<Json<FunctionRun>> {
    let function: String = call.param("function")?;
    let (mut tx, site) = call.begin().await?;
    let (deploys, version) = (tx.deploys(&site.id).await?, tx.version().await?);
    let live =
        Stack::live(&deploys).filter(|it| it.serverless.iter().any(|it| it.name == function));
    let deploy = live.map(|live| live.id).ok_or_else(|| {
        Error::NotFound(format!(
            "the published deploy of {} has no serverless function {function:?}",
            site.name
        ))
    })?;
    call.audit(&mut tx, "function.run", &function).await?;
    tx.commit().await?;
    call.control.run_function(&Run { version, site: site.name, deploy, function }).await.map(Json)
}
