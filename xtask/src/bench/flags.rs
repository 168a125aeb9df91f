//! The flags of `cargo xtask bench`.

use std::{path::PathBuf, time::Duration};

use clap::{builder::PossibleValuesParser, value_parser};

use super::{peers::Peer, workloads};
use crate::shell;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Part {
    /// Throughput, latency and CPU time of each workload
    Warm,
    /// Hello over HTTPS with HTTP/2
    Https,
    /// A page that a framework renders, beside that framework's own server
    Astro,
    /// A cached Next.js page beside `next start`, and a cached image beside a file
    Next,
    /// Reading and listing Blobs
    Blobs,
    /// Deploys of sites with many files
    Redeploy,
    /// A wake, a first request and a burst, beside fresh Denos
    Starts,
    /// Memory while streaming to a slow reader
    SlowReader,
    /// Many sites, nodes and sleeping services
    Scale,
    /// Nothing, to write the report again with --keep
    None,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// What to measure
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "warm,https,astro,next,blobs,redeploy,starts,slow-reader,scale"
    )]
    pub(super) parts: Vec<Part>,
    /// The workloads of the warm part [default: all]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::ALL.map(|one| one.id)))]
    pub(super) workloads: Vec<String>,
    /// The peers of the warm part
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "up,up-node,cluster,cluster-node,chain,workerd,deno,nginx"
    )]
    pub(super) peers: Vec<Peer>,
    /// Measurements of each peer; half as many for bursts, and for workloads with no target
    #[arg(long, default_value_t = 7, value_parser = value_parser!(u16).range(1..))]
    pub(super) rounds: u16,
    /// The length of one measurement
    #[arg(long, default_value = "0.8", value_parser = seconds)]
    pub(super) seconds: Duration,
    /// Measurements of a start from nothing
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u16).range(1..=100))]
    pub(super) wakes: u16,
    /// Sites in the large cluster
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1000..))]
    pub(super) sites: u32,
    /// Nodes in the large cluster
    #[arg(long, default_value_t = 200, value_parser = value_parser!(u16).range(1..))]
    pub(super) nodes: u16,
    /// Run every site's function once before weighing its sleeping service, which takes minutes
    #[arg(long)]
    pub(super) run_services: bool,
    /// Where to write results.json, results.md and the charts [default: target/bench]
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    /// Keep that folder's earlier results for whatever is not measured now
    #[arg(long)]
    pub(super) keep: bool,
    /// Put the tables and charts into docs/performance.md too
    #[arg(long)]
    pub(super) docs: bool,
    /// Measure one node under recycling, overload and a shortage of memory instead
    #[arg(long)]
    pub(super) node: bool,
    #[command(flatten)]
    pub(super) program: shell::Program,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.parse().ok().filter(|number| (0.1..=3600.0).contains(number));
    number.map(Duration::from_secs_f64).ok_or_else(|| "give a number from 0.1 to 3600".into())
}
