//! From a manifest to a finished deploy.

use axum::{body::Body, response::NoContent};
use tindra_protocol::{
    Digest,
    api::{DeployId, DeployPlan, NewDeploy, Permission, Served, ServerlessFunction},
    context::PRODUCTION,
};

use super::{blocking::off_thread, check::check_signing, outline::Outline, validate::validate};
use crate::{
    Control, Error, Result,
    body::drain,
    clock,
    http::{Call, Json},
    names, objects,
    store::{DeployRow, SiteRow, Stack, json},
};

const MAX_MANIFEST_BYTES: usize = 96 << 20;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Create a deploy, and learn what to upload
#[utoipa::path(
    put, path = "/v1/sites/{site}/deploys/{deploy}",
    request_body = NewDeploy,
    responses((status = 200, description = "Done", body = DeployPlan)),
)]
pub(crate) async fn create(
    call: Call,
    Json(new): Json<NewDeploy, MAX_MANIFEST_BYTES>,
) -> Result<Json<DeployPlan>> {
    let (control, name, id) = (&call.control, call.site()?, call.param::<DeployId>("deploy")?);
    let NewDeploy { manifest, context, message, commit, branch, production, accept } = new;
    names::check_context(&context)?;
    // Either gives its code production's variables.
    if production || context == PRODUCTION {
        call.require(Permission::Publish)?;
    }
    names::check_length("message", &message, 0..=MAX_MESSAGE_BYTES)?;
    for (name, text) in [("commit", &commit), ("branch", &branch)] {
        names::check_length(name, text.as_deref().unwrap_or_default(), 0..=MAX_MESSAGE_BYTES)?;
    }
    let site = control.store.db().await?.site(&name).await?;

    let limits = control.config.limits;
    let files = manifest.files.len() as u64;
    let functions = manifest.image.map_or(0, |_| manifest.functions.len() as u64);
    let valid = off_thread(move || {
        validate(&manifest, &limits)?;
        Ok::<_, String>((
            json(&manifest),
            ServerlessFunction::all_in(&manifest),
            Outline::from(manifest),
        ))
    });
    let (text, serverless, outline) = valid
        .await?
        .map_err(|cause| Error::Invalid(format!("the manifest is refused: {cause}")))?;
    let mut deploy = DeployRow {
        site: site.id.clone(),
        id,
        manifest: Digest::of(&text),
        context,
        message,
        files,
        functions,
        serverless,
        ready: false,
        height: 0,
        created_at: clock::now(),
        production,
        accepted: accept,
        loaded_with: None,
        alias: None,
        commit,
        branch,
        skew_until: 0,
        canary: None,
        publishing_since: 0,
        failure: None,
    };
    let kept = control.store.db().await?.deploys(&site.id).await?;
    let findings = control.check_findings(&deploy, &outline, Stack::live(&kept))?;
    deploy.accepted = findings.iter().map(|finding| finding.name.clone()).collect();
    let own = site.variables(&control.keys)?;
    check_signing(
        &deploy,
        &outline,
        &control.running_variables(&site, &own, deploy.running_context()),
    )?;
    // Asked first so that a refusal stores nothing, and again under the lock.
    if existing(&kept, &deploy, limits.deploys)?.is_none() {
        control.require_room_for(&site.id, &outline).await?;
        control.objects.put(&objects::manifest(&site.id, id, deploy.manifest), text.into()).await?;
    }

    let mut tx = control.store.write().await?;
    if tx.site(&name).await?.id != site.id || tx.is_trash(&deploy).await? {
        return Err(Error::Conflict(format!("the site, or an earlier deploy {id}, was deleted")));
    }
    let kept = tx.deploys(&site.id).await?;
    let deploy = match existing(&kept, &deploy, limits.deploys)? {
        Some(deploy) => deploy,
        None => {
            tx.save_deploy(&deploy).await?;
            call.audit(&mut tx, "deploy.create", &id.to_string()).await?;
            deploy
        }
    };
    tx.commit().await?;
    let missing = missing(control, &deploy).await?;
    Ok(Json(DeployPlan {
        deploy: control.describe(&name, deploy, Stack::of(&kept)),
        missing,
        findings,
    }))
}

/// The same deploy, if it was created before. Otherwise there must be room for it.
fn existing(kept: &[DeployRow], new: &DeployRow, limit: usize) -> Result<Option<DeployRow>> {
    match kept.iter().find(|kept| kept.id == new.id) {
        Some(kept) if (kept.manifest, &kept.context) == (new.manifest, &new.context) => {
            Ok(Some(kept.clone()))
        }
        Some(_) => Err(Error::Conflict(format!("deploy {} exists, and cannot change", new.id))),
        None if kept.len() >= limit => Err(Error::Conflict(format!(
            "the site has {limit} deploys, which is the limit: delete some, or keep them for less long"
        ))),
        None => Ok(None),
    }
}

async fn missing(control: &Control, deploy: &DeployRow) -> Result<Vec<Digest>> {
    let outline = control.outlines.get(&control.objects, deploy).await?;
    let stored = control.store.db().await?.objects(&deploy.site).await?;
    let mut missing = Vec::new();
    for (digest, size) in &outline.objects {
        match (stored.get(digest), size) {
            (None, _) => missing.push(*digest),
            (Some(stored), Some(size)) if stored != size => {
                return Err(Error::Invalid(format!("{digest} is {stored} bytes, not {size}")));
            }
            _ => {}
        }
    }
    missing.sort();
    Ok(missing)
}

/// Upload a file or the image
#[utoipa::path(
    put, path = "/v1/sites/{site}/deploys/{deploy}/blobs/{digest}",
    request_body(content(("*/*"))),
    responses((status = 204, description = "Done")),
)]
pub(crate) async fn upload(call: Call, mut body: Body) -> Result<NoContent> {
    let (control, digest) = (&call.control, call.param::<Digest>("digest")?);
    let mut db = control.store.db().await?;
    let site = db.site(&call.site()?).await?;
    let deploy = db.deploy(&site.id, call.param("deploy")?).await?;
    let deleting = db.is_deleting(&site.id, digest).await?;
    drop(db);
    let size = control.outlines.get(&control.objects, &deploy).await?.objects.get(&digest).copied();
    let size = size.ok_or_else(|| Error::Invalid(format!("the manifest has no {digest}")))?;
    let limit = size.unwrap_or(control.config.limits.image_bytes);

    if let Some(deleting) = deleting {
        drain(&mut body, limit).await?;
        let busy = || Error::Unavailable(format!("an old copy of {digest} is being deleted"));
        return if deleting { Err(busy()) } else { Ok(NoContent) };
    }
    if let Err(full) = control.require_free_space(size.unwrap_or(0)) {
        drain(&mut body, limit).await?;
        return Err(full);
    }
    let (size, _) = control
        .objects
        .store(objects::content(&site.id, digest), Some(digest), limit, &mut body)
        .await?;
    control.uploads.record(&control.store, site.id, digest, size).await.map(|()| NoContent)
}

/// Serve a deploy at its preview URL
#[utoipa::path(
    post, path = "/v1/sites/{site}/deploys/{deploy}/finish",
    responses((status = 200, description = "Done", body = Served)),
)]
pub(crate) async fn finish(call: Call) -> Result<Json<Served>> {
    let (control, name, id) = (&call.control, call.site()?, call.param("deploy")?);
    let mut db = control.store.db().await?;
    let site = db.site(&name).await?;
    let deploy = db.deploy(&site.id, id).await?;
    drop(db);
    // While the deploy exists, the collector leaves its objects alone.
    let missing = missing(control, &deploy).await?;
    if let Some(first) = missing.first() {
        let count = missing.len();
        return Err(Error::Conflict(format!("{count} files are not uploaded, such as {first}")));
    }
    if !deploy.ready {
        let outline = control.outlines.get(&control.objects, &deploy).await?;
        control.data.seed(&site.id, &id.to_string(), &outline.blobs).await?;
    }

    let mut tx = control.store.write().await?;
    let before = tx.deploy(&site.id, id).await?;
    let stack = Stack::of(&tx.deploys(&site.id).await?);
    let deploy = DeployRow { ready: true, ..before.clone() };
    tx.save_deploy(&deploy).await?;
    if !before.ready {
        call.audit(&mut tx, "deploy.finish", &id.to_string()).await?;
    }
    let version = control.publish(tx).await?;
    let served =
        control.served(&site, control.describe(&name, deploy.clone(), stack), version).await?;
    if !deploy.production && !deploy.serverless.is_empty() {
        load_preview(&call, &site, &deploy).await?;
    }
    Ok(Json(served))
}

/// Serverless functions are first run on a node. A preview whose functions do not load there is deleted.
async fn load_preview(call: &Call, site: &SiteRow, deploy: &DeployRow) -> Result<()> {
    let control = &call.control;
    let variables =
        control.running_variables(site, &site.variables(&control.keys)?, &deploy.context);
    let loaded = control.try_out(site, deploy, variables).await;
    if let Err(Error::LoadFailed { .. }) = loaded {
        let mut tx = control.store.write().await?;
        if !tx.deploy(&site.id, deploy.id).await?.production {
            tx.remove_deploy(deploy).await?;
            call.commit(tx, "deploy.delete", &deploy.id.to_string()).await?;
        }
    }
    loaded
}
