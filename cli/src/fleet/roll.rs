//! `tindra fleet roll` and `tindra fleet abort`. The control plane does the work, and these only watch.

use std::{collections::BTreeMap, thread, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tindra_protocol::api::{Fleets, NewRollout, NodeState, Phase, Rollout};

use crate::{
    client::{ApiFlags, Client, POLL_INTERVAL},
    flag::{Kind, Time, percentage},
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What the new nodes run, in the provider's terms, such as a machine image
    #[arg(long, value_name = "TEXT")]
    release: Option<String>,
    /// The new fleet's name [default: fleet-N, for rollout N]
    #[arg(long, value_name = "FLEET")]
    to: Option<String>,
    /// New nodes in each region [default: as many as serve there now]
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    /// The new fleet's percentages of the traffic, like 5,25,100 [default: the control plane's]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = percentage)]
    steps: Option<Vec<u32>>,
    /// How long each step is watched [default: the control plane's]
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    hold: Option<Duration>,
    /// An edge that is gone for good, and need not confirm; repeatable
    #[arg(long, value_name = "NAME")]
    without_edge: Vec<String>,
    #[command(flatten)]
    follow: Follow,
}

#[derive(clap::Args)]
pub(crate) struct Follow {
    /// Show the rollout's progress until it ends
    #[arg(long)]
    pub(super) wait: bool,
    #[command(flatten)]
    pub(super) api: ApiFlags,
}

pub(super) fn begin(flags: &Flags) -> Result<()> {
    let new = NewRollout {
        to: flags.to.clone(),
        release: flags.release.clone(),
        nodes: flags.nodes,
        steps: flags.steps.clone(),
        hold_ms: flags.hold.map(|hold| hold.as_millis().try_into().unwrap_or(u64::MAX)),
        without_edges: flags.without_edge.clone(),
    };
    let client = flags.follow.api.connect()?;
    let rollout = flags.follow.report(&client, client.post("/v1/rollouts", &new)?)?;
    succeeded(&rollout)
}

pub(super) fn abort(flags: &Follow) -> Result<()> {
    let client = flags.api.connect()?;
    let Fleets { rollout, nodes, .. } = client.get("/v1/fleets")?;
    let Rollout { id, from, to, .. } = rollout.context("there has been no rollout")?;
    if !nodes.iter().any(|node| {
        node.fleet == from && matches!(node.state, NodeState::Ready | NodeState::Standby)
    }) {
        tracing::warn!(
            "{from} has no node that serves, so {to} keeps the traffic until you start one"
        );
    }
    let rollout = client.post_repeatable(&format!("/v1/rollouts/{id}/abort"), &json!({}))?;
    flags.report(&client, rollout).map(drop)
}

impl Follow {
    fn report(&self, client: &Client, mut rollout: Rollout) -> Result<Rollout> {
        if self.wait {
            rollout = follow(client, rollout)?;
        } else if !rollout.phase.is_over() {
            tracing::info!("Follow it with: tindra fleet status --wait");
        }
        let Fleets { traffic, .. } = client.get("/v1/fleets")?;
        self.api.print(&rollout, summary(&rollout, &traffic))?;
        Ok(rollout)
    }
}

/// Logs each event, until the rollout ends.
pub(super) fn follow(client: &Client, mut rollout: Rollout) -> Result<Rollout> {
    let mut shown = 0;
    loop {
        for event in rollout.events.iter().skip(shown) {
            tracing::info!("{}", event.text);
        }
        shown = rollout.events.len();
        if rollout.phase.is_over() {
            return Ok(rollout);
        }
        thread::sleep(POLL_INTERVAL);
        let latest = client.get(&format!("/v1/rollouts/{}", rollout.id));
        rollout =
            latest.context("lost sight of the rollout, which goes on with the control plane")?;
    }
}

pub(super) fn succeeded(rollout: &Rollout) -> Result<()> {
    if let (Phase::RolledBack, Some(reason)) = (rollout.phase, &rollout.failure) {
        bail!("rollout {} was undone: {reason}", rollout.id);
    }
    Ok(())
}

/// `traffic` is where it really goes.
pub(super) fn summary(rollout: &Rollout, traffic: &BTreeMap<String, u32>) -> String {
    let Rollout { id, from, to, phase, failure, .. } = rollout;
    let has_all = |fleet: &String| match traffic.keys().next() {
        _ if traffic.contains_key(fleet) => format!("{fleet} has all traffic"),
        Some(other) => format!("{fleet} has no node that serves, so {other} has all traffic"),
        None => "no node serves".into(),
    };
    let state = match (phase, failure) {
        (Phase::Done, _) => format!("done; {}", has_all(to)),
        (Phase::RolledBack, _) => format!("rolled back; {}", has_all(from)),
        (_, Some(_)) => format!("rolling back; {}, and {to} is {phase}", has_all(from)),
        (_, None) => format!("{phase}; {to} has {}% of the traffic", traffic.get(to).unwrap_or(&0)),
    };
    format!("Rollout {id} from {from} to {to}: {state}")
}
