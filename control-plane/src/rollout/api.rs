//! The routes that begin, show and abort rollouts.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    driver::observe,
    judge::Counts,
    plan::{self, Observed},
    settings::check_hold,
    state::{State, Step},
    store,
};
use crate::{
    Error, Result, clock,
    http::{Access::Admin, Call, Json, Routes, allow},
    names::{check_length, check_name},
    snapshot::SHARES,
    store::NodeRow,
};
use tindra_protocol::api::{Fleets, NewRollout, Node, NodeState, Phase, Rollout, check_steps};
use utoipa_axum::routes;

const MAX_NODES: u32 = 1000;
const MAX_RELEASE_BYTES: usize = 512;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Admin, routes!(fleets)))
        .routes(allow(Admin, routes!(begin)))
        .routes(allow(Admin, routes!(show)))
        .routes(allow(Admin, routes!(abort)))
}

/// Show the fleets' shares and nodes, and the latest rollout
#[utoipa::path(get, path = "/v1/fleets", responses((status = 200, description = "Done", body = Fleets)))]
async fn fleets(call: Call) -> Result<Json<Fleets>> {
    let control = &call.control;
    let mut db = control.store.db().await?;
    let shares = db.setting(SHARES).await?.unwrap_or_default();
    let rollout = store::latest(&mut db).await?.map(|state| state.public);
    let (nodes, version) = (control.nodes(), control.snapshot().version);
    let (traffic, down) = (traffic(&shares, &nodes), control.down_nodes());
    Ok(Json(Fleets { shares, traffic, nodes, down, edges: control.edges(), version, rollout }))
}

/// As edges divide it: among the fleets with a share and a node, or failing that to another with a node.
fn traffic(shares: &BTreeMap<String, u32>, nodes: &[Node]) -> BTreeMap<String, u32> {
    let serves = |node: &&Node| matches!(node.state, NodeState::Ready | NodeState::Standby);
    let up: BTreeSet<_> = nodes.iter().filter(serves).map(|node| &node.fleet).collect();
    let mut weights: Vec<_> = shares.iter().filter(|(fleet, _)| up.contains(fleet)).collect();
    if weights.is_empty() && !shares.is_empty() {
        weights.extend(up.first().map(|&fleet| (fleet, &1)));
    }
    let all: u32 = weights.iter().map(|(_, weight)| **weight).sum();
    weights.into_iter().map(|(fleet, weight)| (fleet.clone(), weight * 100 / all.max(1))).collect()
}

/// Show a rollout
#[utoipa::path(
    get, path = "/v1/rollouts/{rollout}",
    responses((status = 200, description = "Done", body = Rollout)),
)]
async fn show(call: Call) -> Result<Json<Rollout>> {
    let id = call.param("rollout")?;
    let found = store::find(&mut call.control.store.db().await?, id).await?;
    Ok(Json(found.ok_or_else(|| missing(id))?.public))
}

/// Send all traffic back, and undo it
#[utoipa::path(
    post, path = "/v1/rollouts/{rollout}/abort",
    responses((status = 200, description = "Done", body = Rollout)),
)]
async fn abort(call: Call) -> Result<Json<Rollout>> {
    let (control, id) = (&call.control, call.param("rollout")?);
    let mut tx = control.store.write().await?;
    let state = store::find(&mut tx, id).await?.ok_or_else(|| missing(id))?;
    if state.public.failure.is_some() {
        return Ok(Json(state.public));
    }
    if !plan::can_undo(&state.public) {
        return Err(Error::Conflict(format!(
            "rollout {id} has already retired {}: to go back, roll again with the old release",
            state.public.from
        )));
    }
    let steps = plan::undo(&state, format!("aborted by {}", call.actor()));
    let state = store::take_steps(control, tx, state, steps, &call.actor()).await?;
    control.confirm(state.version, None).await;
    Ok(Json(state.public))
}

/// Begin to replace the serving fleet
#[utoipa::path(
    post, path = "/v1/rollouts",
    request_body = NewRollout,
    responses((status = 200, description = "Done", body = Rollout)),
)]
async fn begin(call: Call, Json(new): Json<NewRollout>) -> Result<Json<Rollout>> {
    let (control, settings) = (&call.control, &call.control.config.rollout);
    check(&new)?;
    if settings.provider.is_empty() && (new.to.is_none() || new.release.is_some()) {
        return Err(Error::Conflict(
            "the control plane has no provider to start nodes with: set `provider` under [rollout], \
             or name a fleet with --to and start its agents yourself"
                .into(),
        ));
    }
    let mut tx = control.store.write().await?;
    let last = store::latest(&mut tx).await?.map(|state| state.public);
    if let Some(Rollout { id, phase, .. }) = last.as_ref().filter(|last| !last.phase.is_over()) {
        return Err(Error::Conflict(format!(
            "rollout {id} is still {phase}: follow it with `tindra fleet status --wait`, or abort it"
        )));
    }
    let id = last.map_or(1, |last| last.id + 1);
    let to = new.to.unwrap_or_else(|| format!("fleet-{id}"));
    let shares = tx.setting(SHARES).await?.unwrap_or_default();
    let (from, mut nodes) = serving_fleet(&tx.nodes().await?, &shares, &to)?;
    nodes.values_mut().for_each(|count| *count = new.nodes.unwrap_or(*count));

    let (observed, now) = (observe(control, 0), clock::now());
    let oldest = now.saturating_sub(clock::millis(settings.remember_edges));
    let edges = required_edges(&observed, &new.without_edges, oldest, now)?;
    let counts = Counts::of(edges.iter().map(|id| &observed.edges[id].report), &from, &to);
    let sizes: Vec<_> =
        nodes.iter().map(|(region, count)| format!("{count} in {region}")).collect();
    let note = format!("Replacing {from} with {to}. Nodes: {}", sizes.join(", "));
    store::set_drained(&mut tx, &to, false).await?;

    let (release, phase, events) = (new.release, Phase::Starting, Vec::new());
    let state = State {
        public: Rollout { id, from, to, release, nodes, phase, share: 0, failure: None, events },
        steps: new.steps.unwrap_or_else(|| settings.steps.clone()),
        hold: new.hold_ms.unwrap_or_else(|| clock::millis(settings.hold)),
        since: now,
        version: 0,
        edges,
        green: BTreeMap::new(),
        at_start: counts.clone(),
        at_step: counts,
    };
    // Every view that has a green node then has this share too.
    let steps = vec![Step::Enter(phase), Step::Share(0), Step::Note(note)];
    Ok(Json(store::take_steps(control, tx, state, steps, &call.actor()).await?.public))
}

fn check(new: &NewRollout) -> Result<()> {
    let require = |holds: bool, rule: String| holds.then_some(()).ok_or(Error::Invalid(rule));
    new.to.iter().try_for_each(|to| check_name("fleet", to))?;
    new.steps.iter().try_for_each(|steps| check_steps(steps).map_err(Error::Invalid))?;
    if let Some(release) = &new.release {
        check_length("release", release, 1..=MAX_RELEASE_BYTES)?;
        let plain = !release.starts_with('-') && !release.contains(char::is_control);
        require(plain, "a release cannot begin with a hyphen or hold a control character".into())?;
    }
    let nodes = new.nodes.is_none_or(|nodes| (1..=MAX_NODES).contains(&nodes));
    require(nodes, format!("a fleet has from 1 to {MAX_NODES} nodes in a region"))?;
    new.hold_ms.into_iter().try_for_each(check_hold).map_err(Error::Invalid)
}

/// Blue's name, and its size in each region. A node that is only silent still counts.
fn serving_fleet(
    nodes: &[NodeRow],
    shares: &BTreeMap<String, u32>,
    to: &str,
) -> Result<(String, BTreeMap<String, u32>)> {
    let mut fleets: BTreeMap<&str, BTreeMap<String, u32>> = BTreeMap::new();
    for node in nodes.iter().filter(|node| !node.decommissioned && !node.drained) {
        let regions = fleets.entry(&node.announced.fleet).or_default();
        *regions.entry(node.announced.region.clone()).or_default() += 1;
    }
    if fleets.keys().any(|&fleet| shares.contains_key(fleet)) {
        fleets.retain(|&fleet, _| shares.contains_key(fleet));
    }
    let serves_already = fleets.remove(to).is_some();
    let names = plan::list(fleets.keys().copied().collect());
    let problem = match (fleets.pop_first(), fleets.is_empty()) {
        (Some((name, sizes)), true) => return Ok((name.into(), sizes)),
        (Some(_), false) => {
            format!("several fleets serve ({names}): drain the nodes of all but one")
        }
        (None, _) if serves_already => {
            format!("{to} is the fleet that serves: choose another name")
        }
        (None, _) => "no node serves, so there is no fleet to replace".into(),
    };
    Err(Error::Conflict(problem))
}

/// An edge that has lost the control plane goes on sending to blue, which must not stop under it. One that
/// has said that it is leaving sends nothing.
fn required_edges(
    observed: &Observed,
    without: &[String],
    oldest: u64,
    now: u64,
) -> Result<BTreeSet<String>> {
    let (mut live, mut silent) = (BTreeSet::new(), Vec::new());
    for (id, edge) in observed.edges.iter().filter(|(_, edge)| !edge.report.leaving) {
        if now <= edge.seen_at + observed.edge_timeout {
            live.insert(id.clone());
        } else if edge.seen_at >= oldest && !without.contains(id) {
            silent.push(id.as_str());
        }
    }
    if !silent.is_empty() {
        return Err(Error::Conflict(format!(
            "these edges have fallen silent, and may still be sending requests to the old fleet: {}. \
             Name any that is gone for good with --without-edge",
            plan::list(silent)
        )));
    }
    if live.is_empty() {
        return Err(Error::Conflict(
            "no edge is connected, so a new fleet cannot be checked".into(),
        ));
    }
    Ok(live)
}

fn missing(id: u64) -> Error {
    Error::NotFound(format!("there is no rollout {id}"))
}
