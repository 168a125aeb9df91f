//! `cargo xtask cluster`: a control plane, an edge and some agents, each a process on loopback.
//!
//! Other tasks start theirs with [`Cluster::start`].

mod api;
mod member;
mod running;

use std::{sync::atomic::Ordering::SeqCst, thread};

use anyhow::Result;
use serde_json::json;

pub(crate) use self::{
    api::Api,
    member::Member,
    running::{Cluster, Plan, Role},
};
use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// How many agents to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    nodes: u8,
    /// What the agents run functions in
    #[arg(long, default_value = "process", value_parser = ["process", "firecracker"])]
    isolation: String,
    #[command(flatten)]
    program: shell::Program,
    /// More flags for each agent
    #[arg(last = true)]
    agent_flags: Vec<String>,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (tindra, stop) = (flags.program.build()?, shell::stop_flag()?);
    let plan = Plan {
        agents: flags.nodes.into(),
        isolation: flags.isolation.clone(),
        agent_flags: flags.agent_flags.clone(),
        echo: true,
        stop: stop.clone(),
        ..Plan::new(&tindra)
    };
    let mut cluster = match Cluster::start(plan) {
        Ok(cluster) => cluster,
        Err(_) if stop.load(SeqCst) => return Ok(()),
        Err(error) => return Err(error),
    };
    let agent = |number| Ok(json!({ "pid": cluster.pid(Role::Agent(number))? }));
    let agents = (0..flags.nodes.into()).map(agent).collect::<Result<Vec<_>>>()?;
    let (edge, api) = (format!("http://{}", cluster.edge), format!("http://{}", cluster.api));
    println!("{}", json!({ "edge": edge, "api": api, "token": cluster.token, "agents": agents }));
    // A member that ends is not replaced: ending one is how a failure is tried out.
    while !stop.load(SeqCst) {
        thread::sleep(member::TICK);
        cluster.ended();
    }
    Ok(())
}
