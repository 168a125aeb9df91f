//! Tindra's development tasks, run as `cargo xtask TASK`.
//!
//! They drive Tindra from outside, as a user does, and must not link its services.

mod bench;
mod chaos;
mod cluster;
mod dist;
mod fuzz;
mod http;
mod lab;
mod licences;
mod node;
mod packages;
mod shell;
mod soak;
mod test;
mod usage;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Set up what the checks need, and run them all
    Test(test::Flags),
    /// Run the end-to-end tests against real Firecracker
    Lab(lab::Flags),
    /// Run a cluster on this machine, one process per role, until SIGINT
    Cluster(cluster::Flags),
    /// Measure Tindra beside its peers
    Bench(bench::Flags),
    /// Strike a cluster under load with seeded faults, and check what it promises
    Chaos(chaos::Flags),
    /// Check that memory stays flat over a million requests and 10,000 instance starts
    Soak(soak::Flags),
    /// Run the parsers under libFuzzer
    Fuzz(fuzz::Flags),
    /// Make a tarball and a Debian package
    Dist(dist::Flags),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(flags) => test::run(&flags),
        Task::Lab(flags) => lab::run(&flags),
        Task::Cluster(flags) => cluster::run(&flags),
        Task::Bench(flags) => bench::run(&flags),
        Task::Chaos(flags) => chaos::run(&flags),
        Task::Soak(flags) => soak::run(&flags),
        Task::Fuzz(flags) => fuzz::run(&flags),
        Task::Dist(flags) => dist::run(&flags),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
