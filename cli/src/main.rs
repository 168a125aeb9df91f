//! The `tindra` program. It reads flags and wires the other crates together.
//!
//! It must not hold policy or know any wire format.

mod certificates;
mod children;
mod client;
mod console;
mod control;
mod dev;
mod explain;
mod flag;
mod fleet;
mod node;
mod project;
mod server;
mod simulate;
mod table;

use std::{env, path::Path, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Called by this name, the program is an instance's init.
const INIT_NAME: &str = "tindra-init";

/// Runs Netlify Edge Functions on your own machines.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also print debugging messages
    #[arg(short, long, global = true, help_heading = "Output")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Serve one site on any host name, and reload it when it changes
    Dev(Box<dev::Flags>),
    /// Build a site, upload what is new, and wait until it is served
    Deploy(Box<client::deploy::Flags>),
    /// Publish a site's previous deploy again
    Rollback(Box<client::rollback::Flags>),
    /// Run a control plane of a cluster
    Control(control::Flags),
    /// Run a whole platform on one server: control plane, edge and agent
    Up(Box<node::up::Flags>),
    /// Run an edge proxy of a cluster
    Edge(Box<node::edge::Flags>),
    /// Run a compute node of a cluster
    Agent(Box<node::agent::Flags>),
    /// Get this machine its certificate, so that `edge` or `agent` needs no token
    Join(Box<node::join::JoinFlags>),
    /// Print a token with which machines can join a cluster
    JoinToken(Box<node::token::Flags>),
    /// Replace a cluster's nodes while it serves, or look at them
    #[command(subcommand)]
    Fleet(Box<fleet::Command>),
    /// Take one node out of service, or put it back
    #[command(subcommand)]
    Node(Box<fleet::node::Command>),
    /// List, upload or remove the certificates that edges share
    #[command(subcommand)]
    Cert(Box<certificates::Command>),
    /// Show which functions, rules and files answer a URL, and why
    Explain(Box<explain::Flags>),
    /// Replay a trace under each scheduling policy, to size a node
    Simulate(Box<simulate::Flags>),
    /// Build the microVMs' kernel, unless it is cached, and print its path
    Kernel {
        /// An archive of Linux 6.12's source [default: that of Debian's linux-source-6.12]
        #[arg(long, value_name = "FILE")]
        source: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    if env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(INIT_NAME)) {
        return tindra_init::main();
    }
    let cli = Cli::parse();
    let _console = console::start(cli.verbose);
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Dev(flags) => dev::run(*flags),
        Command::Deploy(flags) => client::deploy::run(*flags),
        Command::Rollback(flags) => client::rollback::run(&flags),
        Command::Control(flags) => control::run(&flags),
        Command::Up(flags) => node::up::run(&flags),
        Command::JoinToken(flags) => node::token::run(&flags),
        Command::Edge(flags) => node::edge::run(&flags),
        Command::Agent(flags) => node::agent::run(&flags),
        Command::Join(flags) => node::join::run(&flags),
        Command::Fleet(command) => fleet::run(&command),
        Command::Node(command) => fleet::node::run(&command),
        Command::Cert(command) => certificates::run(&command),
        Command::Explain(flags) => explain::run(*flags),
        Command::Simulate(flags) => simulate::run(&flags),
        Command::Kernel { source } => {
            console::print(tindra_images::build_kernel(source.as_deref())?.display());
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_default_is_a_valid_value() {
        Cli::command().debug_assert();
        Cli::try_parse_from(["tindra", "dev"]).unwrap();
    }

    #[test]
    fn the_manual_lists_every_flag() {
        let manual = include_str!("../../docs/cli.md");
        let command = Cli::command();
        let flags = command.get_subcommands().flat_map(|command| command.get_arguments());
        let listed =
            |name: &&str| [' ', '`'].iter().any(|end| manual.contains(&format!("`--{name}{end}")));
        let missing: Vec<_> =
            flags.filter_map(|flag| flag.get_long()).filter(|name| !listed(name)).collect();
        assert!(missing.is_empty(), "docs/cli.md lacks {missing:?}");
    }
}
