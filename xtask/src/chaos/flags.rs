//! The flags of `cargo xtask chaos`.

use std::path::PathBuf;

use crate::shell;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Decides the faults, the requests and the deploys
    #[arg(long, value_name = "N")]
    pub(super) seed: u64,
    /// How long faults go on. 30 is enough for one of every kind
    #[arg(long, value_name = "N", default_value_t = 120, value_parser = clap::value_parser!(u64).range(1..=3000))]
    pub(super) seconds: u64,
    /// Agents in each fleet
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=8))]
    pub(super) nodes: u8,
    /// Make the control plane, the first edge and one more agent a single `tindra up`. No fleet is rolled
    #[arg(long)]
    pub(super) up: bool,
    /// Requests a second
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(super) rate: u32,
    /// Keep the nodes' logs even if the run passes
    #[arg(long)]
    pub(super) keep_logs: bool,
    #[command(flatten)]
    pub(super) program: shell::Program,
    /// The run's folder, given to the copy of the task that is inside the namespaces
    #[arg(long, hide = true)]
    pub(super) inside: Option<PathBuf>,
}
