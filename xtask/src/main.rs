//! Tindra's development tasks, run as `cargo xtask TASK`.
//!
//! They drive Tindra from outside, as a user does, and must not link its services.

mod bench;
mod cluster;
mod lab;
mod packages;
mod shell;
mod test;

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
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Test(flags) => test::run(&flags),
        Task::Lab(flags) => lab::run(&flags),
        Task::Cluster(flags) => cluster::run(&flags),
        Task::Bench(flags) => bench::run(&flags),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
