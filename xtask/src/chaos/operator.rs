//! Deploys, rollbacks and rollouts, which go on through the faults.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    history::{Acknowledgement, Publication},
    schedule::{EDGES, Role},
    site,
    wait::wait_until,
};
use crate::shell;

const BETWEEN_ROLLOUTS: Duration = Duration::from_secs(5);
/// Over the sum of a rollout's own limits.
const ROLLOUT_TIMEOUT: Duration = Duration::from_mins(5);

/// Publishes one version of `site` after another, and now and then goes back by one, until `over`.
pub(super) fn keep_deploying(
    cluster: &Cluster,
    site: &'static str,
    mut rng: Rng,
    over: &AtomicBool,
) {
    while !wait_until(Duration::from_millis(rng.u64(500..6000)), || over.load(SeqCst)) {
        let done = match earlier(cluster, site).filter(|_| rng.bool()) {
            Some((version, id)) => {
                let mut command = cluster.client();
                command.args(["rollback", "--to", &id]);
                publish(cluster, site, version, command)
            }
            None => deploy(cluster, site),
        };
        if let Err(error) = done {
            let text = format!("{error:#}");
            cluster.say(&format!("{site} not published: {}", text.lines().last().unwrap_or("")));
        }
    }
}

/// The deploy before a site's newest, if both were acknowledged and nothing has happened since.
fn earlier(cluster: &Cluster, site: &str) -> Option<(u32, String)> {
    let history = cluster.history();
    let mut own = history.publications.iter().rev().filter(|one| one.site == site);
    let (newest, before) = (own.next()?, own.next()?);
    let id = newest.acknowledged.as_ref().and(before.acknowledged.as_ref())?.id.clone();
    (newest.version > before.version).then_some((before.version, id))
}

pub(super) fn deploy(cluster: &Cluster, site: &'static str) -> Result<()> {
    let own = |one: &&Publication| one.site == site;
    let newest = cluster.history().publications.iter().filter(own).map(|one| one.version).max();
    let (version, dir) = (newest.unwrap_or(0) + 1, cluster.dir.join(site));
    site::write(&dir, site, version)?;
    let mut command = cluster.client();
    command.args(["deploy", "--prod"]).arg(dir);
    publish(cluster, site, version, command)
}

fn publish(
    cluster: &Cluster,
    site: &'static str,
    version: u32,
    mut command: Command,
) -> Result<()> {
    let publication = Publication { site, version, began: cluster.now(), acknowledged: None };
    cluster.history().publications.push(publication);
    command.args(["--site", site, "--json", "--retry-for", "5s"]);
    let said: Value = serde_json::from_str(&shell::output(&mut command)?)?;
    let id = said["id"].as_str().context("it printed no ID")?.into();
    let everywhere = said["edges"] == EDGES && said["lagging"] == json!([]);
    if let Some(last) = cluster.history().publications.iter_mut().rfind(|one| one.site == site) {
        last.acknowledged = Some(Acknowledgement { at: cluster.now(), id, everywhere });
    }
    cluster.say(&format!("published {site} v{version}, on {} edges", said["edges"]));
    Ok(())
}

/// Replaces the fleet again and again, as an operator with no provider does. The rollout that is under way
/// when the faults are `over` is seen to its end.
pub(super) fn keep_rolling(cluster: &Cluster, agents: usize, over: &AtomicBool) -> Result<()> {
    for number in 1.. {
        if wait_until(BETWEEN_ROLLOUTS, || over.load(SeqCst)) {
            break;
        }
        let fleet = format!("fleet-{number}");
        let begin = json!({ "to": fleet, "nodes": agents });
        // A call that fails may still have begun it, so it is the status that counts.
        let begun = follow(cluster, &fleet, |rollout| {
            rollout.is_some() || cluster.admin().call("POST", "/v1/rollouts", &begin).is_ok()
        });
        if !begun {
            break;
        }
        cluster.say(&format!("rolling to {fleet}"));
        cluster.start_fleet(&fleet, agents)?;

        let mut last = Value::Null;
        let ended = follow(cluster, &fleet, |rollout| {
            last = rollout.cloned().unwrap_or_default();
            last["phase"] == "done" || last["phase"] == "rolled_back"
        });
        if !ended {
            break;
        }
        let failure = last["failure"].as_str();
        cluster.say(&format!(
            "{fleet}: {}",
            failure.map_or("done".into(), |why| format!("undone: {why}"))
        ));
        cluster.history().rollouts.push(if failure.is_some() { "undone" } else { "done" }.into());
        cluster
            .retire(|node| node.role == Role::Agent && (node.fleet == fleet) == failure.is_some());
    }
    Ok(())
}

/// Shows the rollout to `fleet`, if there is one, to `enough` until that says so. False if it never does.
fn follow(cluster: &Cluster, fleet: &str, mut enough: impl FnMut(Option<&Value>) -> bool) -> bool {
    let mut status = Value::Null;
    let ended = wait_until(ROLLOUT_TIMEOUT, || {
        cluster.is_stopped()
            || cluster.admin().call("GET", "/v1/fleets", &Value::Null).is_ok_and(|mut found| {
                status = found["rollout"].take();
                enough(Some(&status).filter(|rollout| rollout["to"] == fleet))
            })
    });
    if !ended {
        cluster.history().mishaps.push(format!("the rollout to {fleet} is stuck: {status}"));
    }
    ended && !cluster.is_stopped()
}
