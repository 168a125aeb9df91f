//! Puts an edge or an agent out of the cluster for good.

use tindra_protocol::{
    api::RemovedNode,
    fleet::{Identity, Removed, Role},
};
use utoipa_axum::routes;

use super::admission::end_wait;
use crate::{
    Error, Result,
    authority::Stored,
    clock,
    http::{Access::Admin, Call, Json, Routes, allow},
    names::check_name,
    tokens::{actor, describe_token},
};

/// Since the CA was last rotated. Each is in every node's certificate file.
const MAX_REMOVED: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Admin, routes!(remove)))
}

/// Remove an edge or an agent: revoke its certificates, and the join tokens that it used
#[utoipa::path(
    delete, path = "/v1/nodes/{node}",
    params(("force" = Option<bool>, Query, description = "Even if the cluster has no record of that name")),
    responses((status = 200, description = "Done", body = RemovedNode)),
)]
async fn remove(call: Call) -> Result<Json<RemovedNode>> {
    let (control, name) = (&call.control, call.param::<String>("node")?);
    check_name("node", &name)?;
    if control.config.own_node.as_ref() == Some(&name) {
        return Err(Error::Conflict(format!(
            "{name} runs inside this server, and cannot be removed"
        )));
    }
    let (heard, is_forced) = (control.reports.stamps(), call.query("force")?.unwrap_or(false));
    let mut tx = control.store.write().await?;
    let (mut stored, key) = Stored::read(&mut tx, &control.keys).await?;
    let (version, tokens) = (stored.raise_version(), tx.valid_tokens(clock::now()).await?);
    let mut done = RemovedNode { roles: Vec::new(), revoked_tokens: Vec::new() };
    let was_waiting = end_wait(&mut tx, std::slice::from_ref(&name)).await?;
    for role in [Role::Edge, Role::Agent] {
        let detail = format!("{role} {name}");
        let joined_with = tx.audit_actors("node.join", &detail).await?;
        let was_listed = role == Role::Agent && tx.remove_node(&name).await?;
        let was_heard = heard.iter().any(|(found, id, _)| (*found, id) == (role, &name));
        if joined_with.is_empty() && !was_listed && !was_heard && !was_waiting && !is_forced {
            continue;
        }
        for token in tokens.iter().filter(|token| joined_with.contains(&actor(token))) {
            tx.remove_token(&token.id).await?;
            call.audit(&mut tx, "token.revoke", &describe_token(token)).await?;
            done.revoked_tokens.push(token.id.clone());
        }
        let identity = Identity { role, name: name.clone() };
        stored.removed.retain(|earlier| earlier.identity != identity);
        stored.removed.push(Removed { identity, version });
        tx.forget_pulse(role, &name).await?;
        call.audit(&mut tx, "node.remove", &detail).await?;
        done.roles.push(role);
    }
    if done.roles.is_empty() {
        return Err(Error::NotFound(format!("there is no node {name:?}")));
    }
    if stored.removed.len() > MAX_REMOVED {
        return Err(Error::Conflict(format!(
            "{MAX_REMOVED} nodes have been removed: rotate the CA, which clears that list"
        )));
    }
    stored.write(&mut tx, &key).await?;
    control.confirm(control.publish(tx).await?, None).await;
    Ok(Json(done))
}
