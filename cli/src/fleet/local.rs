//! `tindra fleet local`: the provider that runs agents on this machine.

use std::path::PathBuf;

use anyhow::Result;
use tindra_control::LocalProvider;

use crate::flag::label;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Holds agent.toml, each releases/NAME, and the nodes' data and logs
    dir: PathBuf,
    #[arg(value_parser = label, required_unless_present = "stop_all")]
    fleet: Option<String>,
    #[arg(value_parser = label, required_unless_present = "stop_all")]
    region: Option<String>,
    /// How many agents the fleet is to have there
    #[arg(required_unless_present = "stop_all")]
    count: Option<u32>,
    /// A folder in DIR/releases, whose tindra and agent.toml take the place of the usual ones
    release: Option<String>,
    /// One more word for each agent's command line; repeatable
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    agent_flag: Vec<String>,
    /// Stop every agent of DIR
    #[arg(long, conflicts_with = "fleet")]
    stop_all: bool,
}

pub(super) fn run(flags: &Flags) -> Result<()> {
    let provider = LocalProvider::open(&flags.dir)?;
    let (Some(fleet), Some(region), Some(count)) = (&flags.fleet, &flags.region, flags.count)
    else {
        provider.stop_all();
        return Ok(());
    };
    provider.scale(fleet, region, count, flags.release.as_deref(), &flags.agent_flag)
}
