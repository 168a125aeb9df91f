//! Replaces the master key, the CA or the cluster key while the cluster serves.
//!
//! Each step is stored before anyone acts on it, and the next waits until every machine has taken it. So both
//! keys are accepted for as long as either is in use, and any replica can resume.

use tindra_net::error_chain;
use tindra_protocol::{
    api::{NewRotation, RotatedKey, Rotation, RotationStep, Scope},
    fleet::{Removed, Role},
};
use tokio::time::sleep;
use utoipa_axum::routes;

use crate::{
    Control, Error, Result, acme,
    authority::{RESEALING, Rotating, Stored},
    clock,
    http::{Access::Admin, Call, Json, Routes, allow},
    reports::ReplicaReport,
    secrets::MasterKey,
    tokens::describe_token,
};

const ACTOR: &str = "rotation";
/// Sites that are sealed again in one transaction.
const PAGE: u64 = 200;

pub(crate) fn routes() -> Routes {
    Routes::new().routes(allow(Admin, routes!(show))).routes(allow(Admin, routes!(begin)))
}

/// Show the rotation that is in progress, or null
#[utoipa::path(get, path = "/v1/rotation", responses((status = 200, description = "Done", body = Option<Rotation>)))]
async fn show(call: Call) -> Result<Json<Option<Rotation>>> {
    call.control.catch_up_with_view().await?;
    let rotating = call.control.authority.current().stored.rotation.clone();
    Ok(Json(rotating.map(|rotating| describe(&call.control, &rotating))))
}

/// Begin to rotate a key, unless that is in progress
#[utoipa::path(
    post, path = "/v1/rotation",
    request_body = NewRotation,
    responses((status = 200, description = "Done", body = Rotation)),
)]
async fn begin(call: Call, Json(NewRotation { key }): Json<NewRotation>) -> Result<Json<Rotation>> {
    let (control, step) = (&call.control, RotationStep::Distributing);
    let mut tx = control.store.write().await?;
    let (mut stored, sealing) = Stored::read(&mut tx, &control.keys).await?;
    match &stored.rotation {
        Some(other) if other.key != key => {
            return Err(Error::Conflict(format!(
                "the {} is being rotated: let that end first",
                other.key
            )));
        }
        Some(same) if !has_lost_its_key(control, same) => return Ok(Json(describe(control, same))),
        _ => {}
    }
    let master_key =
        (key == RotatedKey::MasterKey).then(|| control.keys.prepare_next()).transpose()?;
    if master_key.as_deref() == Some(sealing.fingerprint()) {
        let file = control.keys.next_file();
        return Err(Error::Conflict(format!(
            "{} holds the present key: move it over the old one",
            file.display()
        )));
    }
    stored.take_step(key, step)?;
    let began = stored.raise_version();
    let rotating =
        stored.rotation.insert(Rotating { key, step, began, since: began, master_key }).clone();
    stored.write(&mut tx, &sealing).await?;
    call.audit(&mut tx, "key.rotate", &key.to_string()).await?;
    control.publish(tx).await?;
    Ok(Json(describe(control, &rotating)))
}

/// Nothing is sealed with it yet, so another can take its place.
fn has_lost_its_key(control: &Control, rotating: &Rotating) -> bool {
    let replicas = control.reports.live_replicas(control.config.timing.lease);
    let lacks =
        |replica: &ReplicaReport| replica.version >= rotating.since && !replica.has_next_key;
    rotating.step == RotationStep::Distributing
        && !replicas.is_empty()
        && replicas.iter().all(lacks)
}

fn describe(control: &Control, rotating: &Rotating) -> Rotation {
    Rotation { key: rotating.key, step: rotating.step, waiting_for: waiting_for(control, rotating) }
}

fn waiting_for(control: &Control, rotating: &Rotating) -> Vec<String> {
    let mut waiting = Vec::new();
    for ReplicaReport { host, version, has_next_key, next_file } in
        control.reports.live_replicas(control.config.timing.lease)
    {
        if version < rotating.since {
            waiting.push(format!("the control plane on {host}"));
        } else if !has_next_key {
            waiting.push(format!(
                "the control plane on {host}: copy the new key to {next_file} there"
            ));
        }
    }
    if rotating.key == RotatedKey::MasterKey {
        return waiting;
    }
    let down = control.down_nodes();
    for (role, id, stamp) in control.reports.stamps() {
        if stamp < rotating.since && (role == Role::Edge || rotating.key == RotatedKey::Ca) {
            waiting.push(match down.iter().any(|node| node.role == role && node.id == id) {
                true => format!("the {role} {id}, which is down: start it, or remove it"),
                false if stamp < rotating.began => {
                    format!("the {role} {id}, which may need an upgrade")
                }
                false => format!("the {role} {id}"),
            });
        }
    }
    waiting
}

impl Control {
    /// Tells the other replicas how far this one has got.
    pub(crate) fn report_self(&self) {
        let stored = &self.authority.current().stored;
        let next_key = stored.rotation.as_ref().and_then(|rotating| rotating.master_key.as_ref());
        let report = ReplicaReport {
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
            version: stored.version,
            has_next_key: next_key.is_none_or(|key| self.keys.load(key).is_ok()),
            next_file: self.keys.next_file().display().to_string(),
        };
        self.reports.hear_replica(&self.replica, report, self.config.timing.lease / 4);
    }
}

pub(crate) async fn drive_for_ever(control: Control) {
    let tick = control.config.timing.tick;
    loop {
        sleep(tick).await;
        if let Err(error) = advance(&control).await {
            tracing::warn!("cannot go on with a rotation: {}", error_chain(&error));
            sleep(clock::jittered(tick * 16)).await;
        }
    }
}

async fn advance(control: &Control) -> Result<()> {
    let Some(rotating) = control.authority.current().stored.rotation.clone() else { return Ok(()) };
    if control.reports.sound_since().is_none() || !waiting_for(control, &rotating).is_empty() {
        return Ok(());
    }
    let new_key = rotating.master_key.as_ref().map(|key| control.keys.load(key)).transpose()?;
    if let Some(key) = new_key.as_ref().filter(|_| rotating.step == RotationStep::Switching) {
        reseal(control, key).await?;
    }

    let mut tx = control.store.write().await?;
    let (mut stored, sealing) = Stored::read(&mut tx, &control.keys).await?;
    if stored.rotation.take().as_ref() != Some(&rotating) {
        return Ok(());
    }
    let since = stored.raise_version();
    let next = match rotating.step {
        RotationStep::Distributing => Some(RotationStep::Switching),
        RotationStep::Switching => Some(RotationStep::Retiring),
        RotationStep::Retiring => None,
    };
    if let Some(step) = next {
        stored.take_step(rotating.key, step)?;
        stored.rotation = Some(Rotating { step, since, ..rotating.clone() });
    } else {
        tx.audit(ACTOR, "key.rotated", None, &rotating.key.to_string()).await?;
    }
    match (rotating.key, next) {
        // They pin the old CA.
        (RotatedKey::Ca, Some(RotationStep::Switching)) => {
            for token in tx.valid_tokens(clock::now()).await? {
                if matches!(token.scope, Scope::Join(_)) {
                    tx.remove_token(&token.id).await?;
                    tx.audit(ACTOR, "token.revoke", None, &describe_token(&token)).await?;
                }
            }
        }
        // Their certificates have ended with it.
        (RotatedKey::Ca, None) => {
            stored.restored.take_if(|restored| restored.version <= rotating.began);
            let members = control.reports.stamps();
            for Removed { identity, .. } in
                stored.removed.extract_if(.., |removed| removed.version <= rotating.began)
            {
                // A report that was on its way at the removal would now bring the node back, as down.
                if !members
                    .iter()
                    .any(|(role, id, _)| *role == identity.role && *id == identity.name)
                {
                    tx.forget_pulse(identity.role, &identity.name).await?;
                }
            }
        }
        (RotatedKey::MasterKey, _) => {
            tx.set_setting(RESEALING, &(next == Some(RotationStep::Switching))).await?
        }
        _ => {}
    }
    stored.write(&mut tx, &new_key.unwrap_or(sealing)).await?;
    control.publish(tx).await.map(drop)
}

/// Every writer seals with `key` by now, so one pass leaves nothing under the old one.
async fn reseal(control: &Control, key: &MasterKey) -> Result<()> {
    let reseal = |purpose: &str, sealed: &str| control.keys.reseal(purpose, sealed, key);
    let mut after = Some(String::new());
    while let Some(last) = after {
        let mut tx = control.store.write().await?;
        after = tx.reseal_sites(&last, PAGE, reseal).await?;
        if after.is_none() {
            acme::store::reseal(&mut tx, reseal).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}
