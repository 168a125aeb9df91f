//! `tindra fleet status`.

use anyhow::Result;
use tindra_protocol::api::{DownNode, Edge, Fleets, Node};

use super::roll::{self, Follow};
use crate::{client::ago, table::table};

pub(super) fn run(flags: &Follow) -> Result<()> {
    let client = flags.api.connect()?;
    let mut fleets: Fleets = client.get("/v1/fleets")?;
    let mut outcome = Ok(());
    if let Some(rollout) = fleets.rollout.clone().filter(|_| flags.wait) {
        outcome = roll::succeeded(&roll::follow(&client, rollout)?);
        fleets = client.get("/v1/fleets")?;
    }
    let printed = flags.api.print(&fleets, describe(fleets.clone()));
    outcome.and(printed)
}

fn describe(Fleets { shares, traffic, mut nodes, down, edges, rollout, .. }: Fleets) -> String {
    nodes.sort_by(|a, b| (&a.fleet, &a.region).cmp(&(&b.fleet, &b.region)));
    let node = |node: Node| {
        let share = match traffic.get(&node.fleet) {
            None if shares.is_empty() => "all".into(),
            share => format!("{}%", share.unwrap_or(&0)),
        };
        let state = format!("{:?}", node.state).to_lowercase();
        let (requests, instances) =
            (node.load.requests.to_string(), node.load.instances.to_string());
        [
            node.fleet,
            share,
            node.id,
            node.region,
            state,
            node.isolation.map_or_else(|| "-".into(), |kind| kind.to_string()),
            requests,
            instances,
            node.runtime.short(),
            node.platform.short(),
        ]
    };
    let edge = |edge: Edge| {
        [
            edge.id,
            edge.region,
            edge.lagging_since
                .map_or_else(|| "current".into(), |at| format!("behind since {}", ago(at))),
        ]
    };
    let heads = [
        "FLEET",
        "TRAFFIC",
        "NODE",
        "REGION",
        "STATE",
        "ISOLATION",
        "REQUESTS",
        "INSTANCES",
        "RUNTIME",
        "PLATFORM",
    ];
    let mut parts = vec![
        table(heads, nodes.into_iter().map(node)),
        table(["EDGE", "REGION", "VIEW"], edges.into_iter().map(edge)),
    ];
    let gone = |DownNode { id, role, seen_at, stopped }| {
        [id, role.to_string(), if stopped { "stopped" } else { "silent" }.into(), ago(seen_at)]
    };
    if !down.is_empty() {
        parts.push(table(["DOWN", "ROLE", "STATE", "LAST HEARD"], down.into_iter().map(gone)));
    }
    parts.extend(rollout.map(|rollout| {
        let events = rollout.events.iter().map(|event| format!("\n  {}", event.text));
        roll::summary(&rollout, &traffic) + &events.collect::<String>()
    }));
    parts.join("\n\n")
}
