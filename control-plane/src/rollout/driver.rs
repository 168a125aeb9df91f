//! Runs the plan, on the replica that holds the lease.

use tindra_net::error_chain;
use tindra_protocol::fleet::NodeView;
use tokio::time::sleep;

use super::{
    plan::{self, Observed, SeenNode},
    state::{State, Step},
    store, tasks,
};
use crate::{Control, Result, clock, store::NodeRow};

/// Ticks between two looks for a new rollout.
const IDLE_TICKS: u32 = 4;

pub(crate) async fn drive_for_ever(control: Control) {
    let (tick, leading_since) = (control.config.timing.tick, clock::now());
    loop {
        match advance(&control, leading_since).await {
            Ok(ticks) => sleep(tick * ticks).await,
            Err(error) => {
                tracing::warn!("cannot go on with a rollout: {}", error_chain(&error));
                sleep(clock::jittered(tick * 8 * IDLE_TICKS)).await;
            }
        }
    }
}

/// Returns how many ticks to wait.
async fn advance(control: &Control, leading_since: u64) -> Result<u32> {
    let Some(sound_since) = control.reports.sound_since() else { return Ok(IDLE_TICKS) };
    let Some(state) = in_progress(control).await? else { return Ok(IDLE_TICKS) };
    let observed = observe(control, sound_since.max(leading_since));
    let mut steps = plan::plan(&state, &observed, &control.config.rollout, clock::now());
    match steps[..] {
        [] => return Ok(1),
        [Step::Run(task)] => tokio::select! {
            result = tasks::run(control, &state, task) => steps = plan::after(&state, task, result),
            () = superseded(control, &state) => return Ok(0),
        },
        _ => {}
    }

    // An operator may have aborted it since it was read.
    let mut tx = control.store.write().await?;
    if store::latest(&mut tx).await?.as_ref() == Some(&state) {
        store::take_steps(control, tx, state, steps, store::ACTOR).await?;
    }
    Ok(0)
}

async fn in_progress(control: &Control) -> Result<Option<State>> {
    let latest = store::latest(&mut control.store.db().await?).await?;
    Ok(latest.filter(|state| !state.public.phase.is_over()))
}

async fn superseded(control: &Control, state: &State) {
    loop {
        sleep(control.config.timing.tick).await;
        if in_progress(control).await.is_ok_and(|stored| stored.as_ref() != Some(state)) {
            return;
        }
    }
}

pub(super) fn observe(control: &Control, since: u64) -> Observed {
    let (snapshot, timing) = (control.snapshot(), control.config.timing);
    let seen = |node: &NodeRow| {
        let draining = node.announced.draining || node.drained || node.decommissioned;
        let last = control.reports.node(&node.announced.id);
        SeenNode {
            is: NodeView { draining, ..node.announced.clone() },
            seen_at: last.as_ref().map_or(0, |last| last.seen_at).max(node.registered_at),
            requests: last.map_or(0, |last| last.report.load.requests),
        }
    };
    let edges = control.reports.edges.borrow().clone();
    Observed {
        since,
        version: snapshot.version,
        nodes: snapshot.nodes.values().map(seen).collect(),
        edges,
        node_timeout: clock::millis(timing.node_timeout),
        edge_timeout: clock::millis(timing.edge_timeout),
    }
}
