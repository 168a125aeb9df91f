//! Which deploy a site serves. Changing that is one row, so it is atomic.

use tindra_protocol::{
    api::{DeployId, Rollback, Served},
    fleet::Load,
};

use crate::{
    Error, Result,
    http::{Call, Json},
    store::{DeployRow, Stack, Tx},
};

pub(crate) async fn publish(call: Call, (): ()) -> Result<Json<Served>> {
    let (control, name, id) = (&call.control, call.site()?, call.param::<DeployId>("deploy")?);
    let mut db = control.store.db().await?;
    let site = db.site(&name).await?;
    let deploy = db.deploy(&site.id, id).await?;
    let version = db.version().await?;
    drop(db);
    if !deploy.ready {
        return Err(Error::Conflict(format!("deploy {id} is not finished")));
    }
    if deploy.functions > 0 {
        control.load(&Load { version, site: name, deploy: id, fleet: None, node: None }).await?;
    }

    let mut tx = control.store.write().await?;
    let mut deploy = tx.deploy(&site.id, id).await?;
    let kept = tx.deploys(&site.id).await?;
    if Stack::of(&kept).published != Some(id) {
        deploy.height = kept.iter().map(|kept| kept.height).max().unwrap_or(0) + 1;
        tx.save_deploy(&deploy).await?;
        call.audit(&mut tx, "deploy.publish", &id.to_string()).await?;
    }
    serve(&call, tx, deploy).await
}

/// It waits for no node: the deploy has loaded before, and the edges still have it.
pub(crate) async fn roll_back(call: Call, Json(rollback): Json<Rollback>) -> Result<Json<Served>> {
    let name = call.site()?;
    let mut tx = call.control.store.write().await?;
    let site = tx.site(&name).await?;
    let stack = Stack::of(&tx.deploys(&site.id).await?);
    let id = rollback.to.or(stack.previous).ok_or_else(|| {
        Error::Conflict(format!("{name} has no earlier published deploy to go back to"))
    })?;
    let deploy = tx.deploy(&site.id, id).await?;
    if deploy.height == 0 {
        return Err(Error::Conflict(format!(
            "deploy {id} was never published, or was rolled back from: publish it instead"
        )));
    }
    if stack.published != Some(id) {
        tx.pop_to(&deploy).await?;
        call.audit(&mut tx, "deploy.rollback", &id.to_string()).await?;
    }
    serve(&call, tx, deploy).await
}

async fn serve(call: &Call, mut tx: Tx, deploy: DeployRow) -> Result<Json<Served>> {
    let stack = Stack::of(&tx.deploys(&deploy.site).await?);
    let deploy = call.control.describe(&call.site()?, deploy, stack);
    let version = call.control.publish(tx).await?;
    Ok(Json(call.control.served(deploy, version).await))
}
