//! Rollouts in the database.

use tindra_protocol::api::Phase;

use super::state::{State, Step};
use crate::{
    Control, Result, clock,
    snapshot::{RETIRED, SHARES},
    store::{Db, NodeRow, Tx, args, json},
};

/// The audit log's name for what a rollout does by itself.
pub(super) const ACTOR: &str = "rollout";
/// Older rollouts are forgotten. The audit log still has them.
const KEPT: u64 = 100;
/// Agents that are remembered as retired.
const MAX_RETIRED: usize = 10_000;

pub(super) async fn latest(db: &mut Db) -> Result<Option<State>> {
    db.json("SELECT state FROM rollouts ORDER BY id DESC LIMIT 1", args![]).await
}

pub(super) async fn find(db: &mut Db, id: u64) -> Result<Option<State>> {
    db.json("SELECT state FROM rollouts WHERE id = $1", args![id]).await
}

/// Takes the steps and commits. The state, the shares and the nodes change together or not at all.
pub(super) async fn take_steps(
    control: &Control,
    mut tx: Tx,
    mut state: State,
    steps: Vec<Step>,
    actor: &str,
) -> Result<State> {
    // Any view above the present one has these steps.
    let (version, now, id) = (tx.version().await? + 1, clock::now(), state.public.id);
    let (mut for_edges, logged) = (false, state.public.events.len());
    for step in steps {
        state.apply(step.clone(), version, now);
        let (action, detail) = match step {
            Step::Share(share) => {
                for_edges = true;
                tx.set_setting(SHARES, &state.shares()).await?;
                ("rollout.share", format!("{share}% to {}", state.public.to))
            }
            Step::Retire => {
                for_edges = true;
                set_drained(&mut tx, state.fates().0, true).await?;
                note_retired(&mut tx, state.fates().0).await?;
                ("rollout.drain", state.fates().0.to_owned())
            }
            Step::Fail(reason) => ("rollout.undo", reason),
            Step::Enter(phase) if phase.is_over() || phase == Phase::Starting => {
                ("rollout.phase", phase.to_string())
            }
            _ => continue,
        };
        tx.audit(actor, action, None, &format!("{id}: {detail}")).await?;
    }

    let sql = "INSERT INTO rollouts (id, state) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET state = $2";
    tx.execute(sql, args![id, json(&state)]).await?;
    tx.execute("DELETE FROM rollouts WHERE id <= $1", args![id.saturating_sub(KEPT)]).await?;
    if for_edges {
        control.publish(tx).await?;
    } else {
        tx.commit().await?;
    }
    for event in &state.public.events[logged..] {
        tracing::info!("Rollout {id}: {}", event.text);
    }
    Ok(state)
}

/// So that one which restarts is not taken for a newcomer, and given the serving fleet's traffic.
async fn note_retired(tx: &mut Tx, fleet: &str) -> Result<()> {
    let mut retired: Vec<(String, String)> = tx.setting(RETIRED).await?.unwrap_or_default();
    let nodes = tx.nodes().await?.into_iter().map(|node| (node.announced.id, node.announced.fleet));
    retired.extend(nodes.filter(|(_, own)| own == fleet));
    tx.set_setting(RETIRED, &&retired[retired.len().saturating_sub(MAX_RETIRED)..]).await
}

pub(super) async fn set_drained(tx: &mut Tx, fleet: &str, drained: bool) -> Result<()> {
    for node in tx.nodes().await? {
        if node.announced.fleet == fleet && node.drained != drained {
            tx.save_node(&NodeRow { drained, ..node }).await?;
        }
    }
    Ok(())
}
