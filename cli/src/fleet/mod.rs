//! The commands with which an operator changes a cluster's nodes: `fleet` and `node`.

mod local;
pub(crate) mod node;
mod roll;
mod status;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Replace the serving nodes with new ones, and go back if those do worse
    Roll(roll::Flags),
    /// Send all traffic back to the old nodes, and stop the new ones
    Abort(roll::Follow),
    /// Show the fleets, their nodes, the edges and the latest rollout
    Status(roll::Follow),
    /// The provider that runs a fleet as processes on this machine; the control plane calls it
    Local(local::Flags),
}

pub(crate) fn run(command: &Command) -> Result<()> {
    match command {
        Command::Roll(flags) => roll::begin(flags),
        Command::Abort(flags) => roll::abort(flags),
        Command::Status(flags) => status::run(flags),
        Command::Local(flags) => local::run(flags),
    }
}
