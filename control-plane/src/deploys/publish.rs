//! Which deploy a site serves. Changing that is one row, so it is atomic.
//!
//! A change is tried out before it is made, which can take a while. So each takes a ticket as it begins, and
//! gives way if one with a later ticket has taken effect meanwhile.

use tindra_protocol::{
    Digest, Variables,
    api::{DeployId, Publish, Rollback, Served, check_steps},
    context::PRODUCTION,
};

use super::{attempt::Attempt, canary, stack};
use crate::{
    Control, Error, Result, clock,
    http::{Call, Json},
    rollout::check_hold,
    store::{DeployRow, SiteRow, Stack, Tx},
};

/// Load a deploy's functions, then publish it or begin its canary
#[utoipa::path(
    post, path = "/v1/sites/{site}/deploys/{deploy}/publish",
    request_body = Publish,
    responses((status = 200, description = "Done", body = Served)),
)]
pub(crate) async fn publish(call: Call, Json(asked): Json<Publish>) -> Result<Json<Served>> {
    asked.canary.iter().try_for_each(|steps| check_steps(steps).map_err(Error::Invalid))?;
    asked.hold_ms.into_iter().try_for_each(check_hold).map_err(Error::Invalid)?;
    let id = call.param::<DeployId>("deploy")?;
    let (mut tx, site) = take_ticket(&call).await?;
    let deploy = DeployRow { production: true, ..tx.deploy(&site.id, id).await? };
    if !deploy.ready {
        return Err(Error::Conflict(format!("deploy {id} is not finished")));
    }
    let attempt = Attempt::begin(&call.control, &mut tx, &site.id, id).await?;
    tx.commit().await?;
    let served = load_and_publish(&call, &site, deploy, asked).await;
    attempt.end(served.as_ref().err()).await;
    served
}

async fn load_and_publish(
    call: &Call,
    site: &SiteRow,
    mut deploy: DeployRow,
    asked: Publish,
) -> Result<Json<Served>> {
    let (control, id) = (&call.control, deploy.id);
    let kept = control.store.db().await?.deploys(&site.id).await?;
    let outline = control.outlines.get(&control.objects, &deploy).await?;
    deploy.accepted.extend(asked.accept);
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
    let (variables, loaded_with) = production_variables(control, site)?;
    control.try_out(site, &deploy, variables).await?;
    let skew_target = control.skew_target(&kept, &deploy).await?;

    let (mut tx, site) = redeem_ticket(call, site, loaded_with).await?;
    let kept = tx.deploys(&site.id).await?;
    let (accepted, loaded_with) = (check(&kept)?, Some(loaded_with));
    let mut deploy =
        DeployRow { production: true, accepted, loaded_with, ..tx.deploy(&site.id, id).await? };
    tx.save_deploy(&deploy).await?;
    tx.mark_publishing(&site.id, id, 0).await?;
    let (actor, published) = (call.actor(), Stack::of(&kept).published);
    if let Some(other) = Stack::canary(&kept).filter(|other| other.id != id) {
        let reason = format!("{actor} chose deploy {id} instead");
        control.end_canary(&mut tx, (&actor, &site.name), other, Some(reason)).await?;
    }
    match asked.canary.zip(published) {
        _ if published == Some(id) => {}
        Some(_) if deploy.running_canary().is_some() => {}
        Some((steps, from)) => {
            let hold_ms =
                asked.hold_ms.unwrap_or_else(|| clock::millis(control.config.rollout.hold));
            canary::begin(&mut tx, &deploy, from, steps, hold_ms).await?;
            call.audit(&mut tx, "canary.begin", &id.to_string()).await?;
        }
        None => {
            control.end_canary(&mut tx, (&actor, &site.name), &deploy, None).await?;
            stack::push(&mut tx, &kept, &mut deploy, skew_target).await?;
            call.audit(&mut tx, "deploy.publish", &id.to_string()).await?;
        }
    }
    serve(call, tx, &site, id).await
}

/// Go back to an earlier deploy, and withdraw any canary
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
    let kept = tx.deploys(&site.id).await?;
    let Stack { published, previous } = Stack::of(&kept);
    let usual = if Stack::canary(&kept).is_some() { published } else { previous };
    let id = rollback.to.or(usual).ok_or_else(|| {
        Error::Conflict(format!("{} has no earlier published deploy to go back to", site.name))
    })?;
    let deploy = earlier_publication(&mut tx, &site, id).await?;
    tx.commit().await?;
    let (variables, digest) = production_variables(control, &site)?;
    if deploy.loaded_with != Some(digest) && published != Some(id) {
        match control.try_out(&site, &deploy, variables).await {
            // The way back must stay open while nodes are in trouble.
            Ok(()) | Err(Error::Unavailable(_)) => {}
            Err(error) => return Err(error),
        }
    }

    let (mut tx, site) = redeem_ticket(&call, &site, digest).await?;
    let deploy = earlier_publication(&mut tx, &site, id).await?;
    let (actor, kept) = (call.actor(), tx.deploys(&site.id).await?);
    if let Some(canary) = Stack::canary(&kept) {
        control
            .end_canary(&mut tx, (&actor, &site.name), canary, Some(format!("{actor} rolled back")))
            .await?;
    }
    if Stack::of(&kept).published != Some(id) {
        tx.pop_to(&deploy).await?;
        call.audit(&mut tx, "deploy.rollback", &id.to_string()).await?;
    }
    serve(&call, tx, &site, id).await
}

async fn earlier_publication(tx: &mut Tx, site: &SiteRow, id: DeployId) -> Result<DeployRow> {
    Some(tx.deploy(&site.id, id).await?).filter(|deploy| deploy.height > 0).ok_or_else(|| {
        Error::Conflict(format!(
            "deploy {id} was never published, or was rolled back from: publish it instead"
        ))
    })
}

fn production_variables(control: &Control, site: &SiteRow) -> Result<(Variables, Digest)> {
    let variables = control.running_variables(site, &site.variables(&control.keys)?, PRODUCTION);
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

async fn serve(call: &Call, mut tx: Tx, site: &SiteRow, id: DeployId) -> Result<Json<Served>> {
    let deploy = tx.deploy(&site.id, id).await?;
    let stack = Stack::of(&tx.deploys(&site.id).await?);
    let deploy = call.control.describe(&site.name, deploy, stack);
    let version = call.control.publish(tx).await?;
    call.control.served(site, deploy, version).await.map(Json)
}
