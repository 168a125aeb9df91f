//! `tindra node`: takes a node out of service, puts it back, removes it, or admits it after a restore.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;
use tindra_protocol::api::{Admission, Fleets, Node, NodeState, RemovedNode};

use crate::{
    client::{ApiFlags, Client, POLL_INTERVAL},
    flag::{Kind, Time},
    output,
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send a node no new requests, and let those that it has end
    Drain(DrainFlags),
    /// Put a drained or decommissioned node back in service
    Resume(Target),
    /// Make the whole cluster refuse an edge or an agent, and revoke the join token that it used
    Remove(RemoveFlags),
    /// Let edges and agents back in after a restore
    Admit(AdmitFlags),
}

#[derive(clap::Args)]
pub(crate) struct AdmitFlags {
    /// All that are still yours, at once. With none, it lists those that wait
    #[arg(value_parser = crate::flag::label)]
    nodes: Vec<String>,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Args)]
pub(crate) struct RemoveFlags {
    /// As `tindra fleet status` names them
    #[arg(required = true, value_parser = crate::flag::label)]
    nodes: Vec<String>,
    /// Ask no question, and remove a name even if the cluster has no record of it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Args)]
pub(crate) struct DrainFlags {
    /// Return only once the node has no request
    #[arg(long)]
    wait: bool,
    /// How long to wait for that
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = Time::parse)]
    timeout: Duration,
    /// Drain it even if no other node serves
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct Target {
    /// As `tindra fleet status` names it
    #[arg(value_parser = crate::flag::label)]
    node: String,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(command: &Command) -> Result<()> {
    match command {
        Command::Drain(flags) => drain(flags),
        Command::Resume(target) => resume(target),
        Command::Remove(flags) => remove(flags),
        Command::Admit(flags) => admit(flags),
    }
}

fn admit(AdmitFlags { nodes, api }: &AdmitFlags) -> Result<()> {
    let (client, path) = (api.connect()?, "/v1/admissions");
    let Admission { nodes: mut waiting } = client.get(path)?;
    let mut said = Vec::new();
    if !nodes.is_empty() {
        client.post::<()>(path, &Admission { nodes: nodes.clone() })?;
        for node in nodes.iter().filter(|node| !waiting.contains(node)) {
            tracing::warn!("{node} was not waiting: check its name");
        }
        waiting.retain(|node| !nodes.contains(node));
        said.push(format!("Admitted {}", nodes.join(", ")));
    }
    said.push(match &waiting[..] {
        [] => "No node is waiting".into(),
        _ => format!(
            "Leave out any name that was removed after the backup, and run:\n  tindra node admit {}",
            waiting.join(" ")
        ),
    });
    api.print(&json!({ "admitted": nodes, "waiting": waiting }), said.join("\n"))
}

fn remove(RemoveFlags { nodes, force, api }: &RemoveFlags) -> Result<()> {
    let (client, names) = (api.connect()?, nodes.join(", "));
    if !force && output::can_ask() {
        let answer = output::ask(&format!(
            "Remove {names}? Its requests are cut off, and it cannot come back without a new token [y/N]"
        ))?;
        ensure!(matches!(&*answer.to_ascii_lowercase(), "y" | "yes"), "nothing was changed");
    }
    let mut revoked = Vec::new();
    for node in nodes {
        let removed: RemovedNode = client.delete_for(&format!("/v1/nodes/{node}?force={force}"))?;
        for token in &removed.revoked_tokens {
            tracing::info!("Revoked the join token {token}, which {node} had used");
        }
        revoked.extend(removed.revoked_tokens);
    }
    api.print(
        &json!({ "removed": nodes, "revoked_tokens": revoked }),
        format_args!("Removed {names}"),
    )
}

fn drain(flags: &DrainFlags) -> Result<()> {
    let (id, client) = (&flags.target.node, flags.target.api.connect()?);
    let Fleets { nodes, .. } = client.get("/v1/fleets")?;
    let ready: Vec<_> =
        nodes.iter().filter(|node| node.state == NodeState::Ready).map(|node| &node.id).collect();
    ensure!(
        flags.force || ready != [id],
        "{id} is the only node that serves, so every function would fail: use --force"
    );
    client.put::<()>(&format!("/v1/nodes/{id}/drain"), &json!({}))?;

    let drained: Fleets = client.get("/v1/fleets")?;
    let lagging: Vec<_> = drained
        .edges
        .iter()
        .filter(|edge| edge.applied < drained.version)
        .map(|edge| edge.id.as_str())
        .collect();
    if !lagging.is_empty() {
        tracing::warn!("these edges have not confirmed it yet: {}", lagging.join(", "));
    }
    if flags.wait {
        let heard_at =
            drained.nodes.iter().find(|node| node.id == *id).map_or(0, |node| node.seen_at);
        wait_until_idle(&client, id, heard_at, flags.timeout)?;
    }
    flags.target.report(if flags.wait { "drained" } else { "draining" })
}

/// The heartbeat of `heard_at` may be from before the edges knew, so it proves nothing.
fn wait_until_idle(client: &Client, id: &str, heard_at: u64, timeout: Duration) -> Result<()> {
    let began = Instant::now();
    loop {
        let Fleets { nodes, .. } = client.get("/v1/fleets")?;
        let busy =
            |node: &&Node| node.id == id && (node.load.requests > 0 || node.seen_at <= heard_at);
        let Some(node) = nodes.iter().find(busy) else { return Ok(()) };
        let requests = node.load.requests;
        ensure!(
            began.elapsed() < timeout,
            "{id} is still draining; requests when last heard from: {requests}"
        );
        thread::sleep(POLL_INTERVAL);
    }
}

fn resume(target: &Target) -> Result<()> {
    let client = target.api.connect()?;
    for mark in ["decommission", "drain"] {
        client.delete(&format!("/v1/nodes/{}/{mark}", target.node))?;
    }
    target.report("in service")
}

impl Target {
    fn report(&self, state: &str) -> Result<()> {
        let node = &self.node;
        self.api.print(&json!({ "node": node, "state": state }), format_args!("{node} is {state}"))
    }
}
