//! Which deploy a site serves. Changing that is one row, so it is atomic.
//!
//! A change is tried out before it is made, which can take a while. So each takes a ticket as it begins, and
//! gives way if one with a later ticket has taken effect meanwhile.

use std::time::Duration;

use tindra_protocol::{
    Digest, Variables,
    api::{DeployId, Publish, Rollback, Served},
    context::PRODUCTION,
};

use crate::{
    Control, Error, Result, clock,
    http::{Call, Json},
    store::{DeployRow, SiteRow, Stack, Tx},
};

/// How long skew protection reaches a superseded deploy. It is short, because that deploy has its old guards.
const SKEW_TIME: Duration = Duration::from_hours(1);

/// Load a deploy's functions, then publish it
#[utoipa::path(
    post, path = "/v1/sites/{site}/deploys/{deploy}/publish",
    request_body = Publish,
    responses((status = 200, description = "Done", body = Served)),
)]
pub(crate) async fn publish(
    call: Call,
    Json(Publish { accept }): Json<Publish>,
) -> Result<Json<Served>> {
    let (control, id) = (&call.control, call.param::<DeployId>("deploy")?);
    let (mut tx, site) = take_ticket(&call).await?;
    let mut deploy = DeployRow { production: true, ..tx.deploy(&site.id, id).await? };
    let kept = tx.deploys(&site.id).await?;
    tx.commit().await?;
    if !deploy.ready {
        return Err(Error::Conflict(format!("deploy {id} is not finished")));
    }
    let outline = control.outlines.get(&control.objects, &deploy).await?;
    deploy.accepted.extend(accept);
    let check = |kept: &[DeployRow]| match Stack::live(kept) {
        Some(live) if live.id == id => Ok(live.accepted.clone()),
        live => Ok::<_, Error>(
            control
                .check_findings(&deploy, &outline, live)?
                .into_iter()
                .map(|it| it.name)
                .collect(),
        ),
    };
    check(&kept)?;
    let (variables, loaded_with) = production_variables(control, &site)?;
    control.try_out(&site, &deploy, variables).await?;
    let mut superseded = None;
    if let Some(live) = Stack::live(&kept).filter(|_| outline.has_skew_protection)
        && control.outlines.get(&control.objects, live).await?.has_skew_protection
    {
        superseded = Some(live.id);
    }

    let (mut tx, site) = redeem_ticket(&call, &site, loaded_with).await?;
    let kept = tx.deploys(&site.id).await?;
    let (accepted, loaded_with) = (check(&kept)?, Some(loaded_with));
    let mut deploy =
        DeployRow { production: true, accepted, loaded_with, ..tx.deploy(&site.id, id).await? };
    if Stack::of(&kept).published != Some(id) {
        deploy.height = kept.iter().map(|kept| kept.height).max().unwrap_or(0) + 1;
        if let Some(live) = Stack::live(&kept).filter(|live| Some(live.id) == superseded) {
            tx.allow_skew(live, clock::now() + clock::millis(SKEW_TIME)).await?;
        }
        call.audit(&mut tx, "deploy.publish", &id.to_string()).await?;
    }
    tx.save_deploy(&deploy).await?;
    serve(&call, tx, &site, deploy).await
}

/// Go back to an earlier deploy
#[utoipa::path(
    post, path = "/v1/sites/{site}/rollback",
    request_body = Rollback,
    responses((status = 200, description = "Done", body = Served)),
)]
pub(crate) async fn roll_back(call: Call, Json(rollback): Json<Rollback>) -> Result<Json<Served>> {
    // It waits for no node unless the variables have changed: the deploy has loaded with these before, and the
    // edges still have it.
    let control = &call.control;
    let (mut tx, site) = take_ticket(&call).await?;
    let id = rollback.to.or(Stack::of(&tx.deploys(&site.id).await?).previous).ok_or_else(|| {
        Error::Conflict(format!("{} has no earlier published deploy to go back to", site.name))
    })?;
    let deploy = earlier_publication(&mut tx, &site, id).await?;
    tx.commit().await?;
    let (variables, digest) = production_variables(control, &site)?;
    if deploy.loaded_with != Some(digest) {
        match control.try_out(&site, &deploy, variables).await {
            // The way back must stay open while nodes are in trouble.
            Ok(()) | Err(Error::Unavailable(_)) => {}
            Err(error) => return Err(error),
        }
    }

    let (mut tx, site) = redeem_ticket(&call, &site, digest).await?;
    let deploy = earlier_publication(&mut tx, &site, id).await?;
    if Stack::of(&tx.deploys(&site.id).await?).published != Some(id) {
        tx.pop_to(&deploy).await?;
        call.audit(&mut tx, "deploy.rollback", &id.to_string()).await?;
    }
    serve(&call, tx, &site, deploy).await
}

async fn earlier_publication(tx: &mut Tx, site: &SiteRow, id: DeployId) -> Result<DeployRow> {
    Some(tx.deploy(&site.id, id).await?).filter(|deploy| deploy.height > 0).ok_or_else(|| {
        Error::Conflict(format!(
            "deploy {id} was never published, or was rolled back from: publish it instead"
        ))
    })
}

fn production_variables(control: &Control, site: &SiteRow) -> Result<(Variables, Digest)> {
    let variables = control.running_variables(site, &site.variables(&control.key)?, PRODUCTION);
    let digest = control.variables_digest(site, &variables);
    Ok((variables, digest))
}

/// The ticket is the site's `last_ticket`.
async fn take_ticket(call: &Call) -> Result<(Tx, SiteRow)> {
    let (mut tx, mut site) = call.begin().await?;
    site.last_ticket += 1;
    tx.save_site(&site).await?;
    Ok((tx, site))
}

/// `before` is the site as [`take_ticket`] gave it, and `variables` names those that were tried out.
async fn redeem_ticket(call: &Call, before: &SiteRow, variables: Digest) -> Result<(Tx, SiteRow)> {
    let (mut tx, mut site) = call.begin().await?;
    if site.id != before.id || site.published_ticket > before.last_ticket {
        return Err(Error::Conflict(
            "a later publish or rollback took effect while this deploy was loading, and that one stands".into(),
        ));
    }
    if production_variables(&call.control, &site)?.1 != variables {
        return Err(Error::Unavailable(
            "the site's variables changed while this deploy was loading".into(),
        ));
    }
    site.published_ticket = before.last_ticket;
    tx.save_site(&site).await?;
    Ok((tx, site))
}

async fn serve(call: &Call, mut tx: Tx, site: &SiteRow, deploy: DeployRow) -> Result<Json<Served>> {
    let stack = Stack::of(&tx.deploys(&site.id).await?);
    let deploy = call.control.describe(&site.name, deploy, stack);
    let version = call.control.publish(tx).await?;
    call.control.served(site, deploy, version).await.map(Json)
}
