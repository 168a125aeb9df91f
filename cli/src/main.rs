//! The `tindra` program. It reads flags and wires the other crates together.
//!
//! It must not hold policy.

mod backup;
mod certificates;
mod client;
mod control;
mod dev;
mod doctor;
mod examples;
mod explain;
mod findings;
mod flag;
mod fleet;
mod node;
mod output;
mod project;
#[cfg(test)]
mod reference_tests;
mod rotate;
mod server_flags;
mod settings;
mod simulate;
mod table;

use std::{env, path::Path, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};
use clap_complete::Shell;
use tindra_agent::INIT_NAME;
use tindra_daemon::log;

use crate::output::{Closed, Usage};

/// Runs Netlify sites on your own machines.
#[derive(Parser)]
#[command(name = "tindra", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Also print debugging messages
    #[arg(short, long, global = true, help_heading = "Output")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Start a site in a folder, or name the one that is there
    Init(Box<client::init::Flags>),
    /// Serve one site on any host name, and reload it when it changes
    Dev(Box<dev::Flags>),
    /// Run a site's build command and build plugins
    Build(Box<client::build::Flags>),
    /// Package a site, upload what is new, and wait until it is served
    Deploy(Box<client::deploy::Flags>),
    /// Publish a site's previous deploy again
    Rollback(Box<client::rollback::Flags>),
    /// List a site's deploys, or publish or delete one
    Deploys(Box<client::deploys::Flags>),
    /// Show what a site's functions have logged
    Logs(Box<client::logs::Flags>),
    /// Show a site's traffic, errors, latency and starts
    Stats(Box<client::stats::Flags>),
    /// List, set or import a site's environment variables
    Env(Box<client::env::Flags>),
    /// List, add or remove a site's domains
    Domains(Box<client::domains::Flags>),
    /// List a site's serverless functions, or run one now
    Functions(Box<client::functions::Flags>),
    /// List, read, write or delete a site's Blobs
    Blobs(Box<client::blobs::Flags>),
    /// Read, export or delete a site's form submissions
    Forms(Box<client::forms::Flags>),
    /// Set or remove the password of a site's previews
    PreviewPassword(Box<client::password::Flags>),
    /// Empty a site's cache on every edge, or only what has some tags
    Purge(Box<client::purge::Flags>),
    /// Show which functions, rules, files and nodes answer a URL, and why
    Explain(Box<explain::Flags>),
    /// List, create, configure or delete sites
    Sites(Box<client::sites::Flags>),
    /// Check a token, and store it for the other commands
    Login(Box<client::login::LoginFlags>),
    /// Forget a stored token
    Logout(Box<client::login::LogoutFlags>),
    /// Show which server and token commands use
    Whoami(Box<client::ApiFlags>),
    /// List, create or revoke tokens for the API
    Tokens(Box<client::tokens::Flags>),
    /// Show who changed what, newest first
    Audit(Box<client::audit::Flags>),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Run a whole platform on one server: control plane, edge and agent
    Up(Box<node::up::Flags>),
    /// Run a control plane of a cluster
    Control(Box<control::Flags>),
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
    /// Take a node out of service, put it back, or remove it for good
    #[command(subcommand)]
    Node(Box<fleet::node::Command>),
    /// Replace the master key, the CA or the cluster key while the cluster serves
    Rotate(Box<rotate::Flags>),
    /// List, upload or remove the certificates that edges share
    #[command(subcommand)]
    Cert(Box<certificates::Command>),
    /// Check that this host can run functions, and say how to fix what it lacks
    Doctor(Box<doctor::Flags>),
    /// Save a control plane's sites, deploys and tokens to one file, while it serves
    Backup(Box<backup::BackupFlags>),
    /// Fill an empty control plane from a backup
    Restore(Box<backup::RestoreFlags>),
    /// Replay a trace under each scheduling policy, to size a node
    Simulate(Box<simulate::Flags>),
    /// Build the microVMs' kernel, unless it is cached, and print its path
    Kernel {
        /// An archive of Linux 6.12's source [default: that of Debian's linux-source-6.12]
        #[arg(long, value_name = "FILE")]
        source: Option<PathBuf>,
    },
}

fn program() -> clap::Command {
    examples::add(Cli::command())
}

fn main() -> ExitCode {
    if env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(INIT_NAME)) {
        return tindra_init::main();
    }
    let mut program = program();
    let matches = program.get_matches_mut();
    // The other servers check this once they have read their file.
    if let Some((dev, given)) =
        program.find_subcommand("dev").zip(matches.subcommand_matches("dev"))
        && let Some((_, cause)) = settings::mismatch(dev, given)
    {
        dev.clone().error(ErrorKind::ArgumentConflict, cause).exit();
    }
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let _log = log::start(cli.verbose);
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            if error.is::<Usage>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Init(flags) => client::init::run(&flags),
        Command::Dev(flags) => dev::run(*flags),
        Command::Deploy(flags) => client::deploy::run(*flags),
        Command::Rollback(flags) => client::rollback::run(&flags),
        Command::Deploys(flags) => client::deploys::run(&flags),
        Command::Logs(flags) => client::logs::run(&flags),
        Command::Stats(flags) => client::stats::run(&flags),
        Command::Env(flags) => client::env::run(&flags),
        Command::Domains(flags) => client::domains::run(&flags),
        Command::Functions(flags) => client::functions::run(&flags),
        Command::Build(flags) => client::build::run(&flags),
        Command::Blobs(flags) => client::blobs::run(&flags),
        Command::Forms(flags) => client::forms::run(&flags),
        Command::PreviewPassword(flags) => client::password::run(&flags),
        Command::Purge(flags) => client::purge::run(&flags),
        Command::Sites(flags) => client::sites::run(&flags),
        Command::Tokens(flags) => client::tokens::run(&flags),
        Command::Audit(flags) => client::audit::run(&flags),
        Command::Login(flags) => client::login::login(&flags),
        Command::Logout(flags) => client::login::logout(&flags),
        Command::Whoami(flags) => client::login::whoami(&flags),
        Command::Control(flags) => control::run(&flags),
        Command::Up(flags) => node::up::run(&flags),
        Command::JoinToken(flags) => node::token::run(&flags),
        Command::Edge(flags) => node::edge::run(&flags),
        Command::Agent(flags) => node::agent::run(&flags),
        Command::Join(flags) => node::join::run(&flags),
        Command::Fleet(command) => fleet::run(&command),
        Command::Node(command) => fleet::node::run(&command),
        Command::Rotate(flags) => rotate::run(&flags),
        Command::Cert(command) => certificates::run(&command),
        Command::Explain(flags) => explain::run(*flags),
        Command::Doctor(flags) => doctor::run(*flags),
        Command::Backup(flags) => backup::backup(&flags),
        Command::Restore(flags) => backup::restore(&flags),
        Command::Simulate(flags) => simulate::run(&flags),
        Command::Kernel { source } => {
            output::text(tindra_images::build_kernel(source.as_deref())?.display())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut program(), "tindra", &mut script);
            output::exact(&String::from_utf8(script)?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command, and all below it.
    fn family(command: &clap::Command) -> Vec<&clap::Command> {
        [command].into_iter().chain(command.get_subcommands().flat_map(family)).collect()
    }

    #[test]
    fn every_default_is_a_valid_value() {
        program().debug_assert();
        Cli::try_parse_from(["tindra", "dev"]).unwrap();
    }

    #[test]
    fn every_command_has_examples_and_each_of_them_parses() {
        for command in family(&program()) {
            let help = command.get_after_help().unwrap().to_string();
            let lines = help.lines().filter(|line| line.starts_with("  tindra "));
            let examples: Vec<_> =
                lines.filter_map(|line| line.trim().split("  ").next()).collect();
            assert!(!examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words = shlex::split(example).unwrap().into_iter();
                let words = words.take_while(|word| !["<", ">", "|"].contains(&word.as_str()));
                if let Err(error) = Cli::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
