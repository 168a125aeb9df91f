//! Lets nodes back in after a restore. A backup cannot know which of them have been removed since it was made.

use std::collections::BTreeSet;

use axum::response::NoContent;
use tindra_net::Peer;
use tindra_protocol::api::Admission;
use utoipa_axum::routes;

use crate::{
    Control, Error, Result,
    authority::Stored,
    http::{Access::Admin, Call, Json, Routes, allow},
    names::check_name,
    store::{Db, Tx},
};

/// The setting with the names of the nodes that have called and been refused.
const WAITING: &str = "waiting_nodes";
/// Waiting, and admitted since the CA was last rotated.
const MAX_NODES: usize = 10_000;

pub(super) fn routes() -> Routes {
    Routes::new().routes(allow(Admin, routes!(list))).routes(allow(Admin, routes!(admit)))
}

async fn waiting(db: &mut Db) -> Result<BTreeSet<String>> {
    Ok(db.setting(WAITING).await?.unwrap_or_default())
}

/// Says whether any of them was waiting.
pub(super) async fn end_wait(tx: &mut Tx, nodes: &[String]) -> Result<bool> {
    let mut names = waiting(tx).await?;
    let has_changed = names.extract_if(.., |name| nodes.contains(name)).count() > 0;
    if has_changed {
        tx.set_setting(WAITING, &names).await?;
    }
    Ok(has_changed)
}

impl Control {
    /// Fails for a node that has yet to be admitted, and notes that it waits.
    pub(crate) async fn require_admitted(&self, Peer { identity, stamp, .. }: &Peer) -> Result<()> {
        if !self.authority.current().trust.awaits_admission(identity, *stamp) {
            return Ok(());
        }
        let name = &identity.name;
        if !waiting(&mut self.store.db().await?).await?.contains(name) {
            let mut tx = self.store.write().await?;
            let mut names = waiting(&mut tx).await?;
            // It may have been admitted or removed since this replica last looked.
            let trust = Stored::read(&mut tx, &self.keys).await?.0.trust();
            let waits =
                trust.awaits_admission(identity, *stamp) && !trust.refuses(identity, *stamp);
            if waits && names.len() < MAX_NODES && names.insert(name.clone()) {
                tx.set_setting(WAITING, &names).await?;
                tx.commit().await?;
                tracing::warn!("the {} {name} waits for `tindra node admit`", identity.role);
            }
        }
        Err(Error::Forbidden(format!(
            "it was restored from a backup, and {name} waits for `tindra node admit`"
        )))
    }
}

/// List the nodes that have called since a restore, and wait to be admitted
#[utoipa::path(get, path = "/v1/admissions", responses((status = 200, description = "Done", body = Admission)))]
async fn list(call: Call) -> Result<Json<Admission>> {
    let nodes = waiting(&mut call.control.store.db().await?).await?;
    Ok(Json(Admission { nodes: nodes.into_iter().collect() }))
}

/// Trust the certificates that these nodes got before a restore
#[utoipa::path(
    post, path = "/v1/admissions",
    request_body = Admission,
    responses((status = 204, description = "Done")),
)]
async fn admit(call: Call, Json(Admission { nodes }): Json<Admission>) -> Result<NoContent> {
    nodes.iter().try_for_each(|name| check_name("node", name))?;
    let mut tx = call.control.store.write().await?;
    let (mut stored, key) = Stored::read(&mut tx, &call.control.keys).await?;
    let restored = stored.restored.as_mut().ok_or_else(|| {
        Error::Conflict("only a restore makes nodes wait: give a new node a join token".into())
    })?;
    restored.admitted.extend(nodes.iter().cloned());
    if restored.admitted.len() > MAX_NODES {
        return Err(Error::TooLarge(format!("at most {MAX_NODES} nodes can be admitted")));
    }
    end_wait(&mut tx, &nodes).await?;
    stored.raise_version();
    stored.write(&mut tx, &key).await?;
    call.commit(tx, "node.admit", &nodes.join(", ")).await
}
