//! `tindra env`: a site's variables. No message here quotes a value.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tindra_protocol::{
    SiteName, Variables,
    api::{VariableChanges, VariableValues},
};

use super::{ApiFlags, Client, SiteFlag, count, guess, sites};
use crate::{
    output::{self, Usage},
    table::table,
};

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List a site's variables; this is the default
    List {
        /// Show their values too, as --json always does
        #[arg(long)]
        values: bool,
    },
    /// Print one variable's value
    Get {
        /// The variable
        name: String,
    },
    /// Set variables, for the deploys that are being served too
    Set {
        /// Pairs, or NAME VALUE, or a NAME alone to read its value from a prompt or standard input
        #[arg(value_name = "NAME=VALUE", required = true)]
        words: Vec<String>,
    },
    /// Remove variables
    Unset {
        /// The variables
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
    },
    /// Set the variables in a .env file, all at once
    Import {
        /// Lines of NAME=value
        #[arg(default_value = ".env")]
        file: PathBuf,
        /// Also remove those that the file does not have
        #[arg(long)]
        replace: bool,
    },
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let env = Env { name: site.name()?, client: api.connect()?, site, api };
    match command.as_ref().unwrap_or(&Command::List { values: false }) {
        Command::List { values } => env.list(*values),
        Command::Get { name } => env.get(name),
        Command::Set { words } => env.set(pairs(words)?, false),
        Command::Unset { names } => env.unset(names),
        Command::Import { file, replace } => env.set(read(file)?, *replace),
    }
}

fn pairs(words: &[String]) -> Result<Variables> {
    match words {
        [name] if !name.contains('=') => {
            let value = output::ask_secret(&format!("Value of {name}"))?;
            if value.is_empty() {
                bail!(Usage(format!("no value was given; for an empty one, write {name}=")));
            }
            Ok([(name.clone(), value)].into())
        }
        [name, value] if !name.contains('=') => Ok([(name.clone(), value.clone())].into()),
        _ => {
            let pairs = words.iter().map(|word| crate::flag::variable(word).ok());
            let advice = "write each as NAME=VALUE, in quotes if it has spaces";
            Ok(pairs.collect::<Option<_>>().ok_or_else(|| Usage(advice.into()))?)
        }
    }
}

fn read(file: &Path) -> Result<Variables> {
    let shown = file.display();
    ensure!(file.exists(), "there is no {shown}: name the file, as in `tindra env import FILE`");
    let variables = tindra_site::parse_env(file)?;
    ensure!(!variables.is_empty(), "{shown} has no variables: write lines of NAME=value in it");
    Ok(variables)
}

struct Env<'f> {
    name: SiteName,
    client: Client,
    site: &'f SiteFlag,
    api: &'f ApiFlags,
}

impl Env<'_> {
    fn path(&self) -> String {
        format!("/v1/sites/{}/variables", self.name)
    }

    fn current(&self) -> Result<Variables> {
        self.client.get(&self.path()).map(|VariableValues(variables)| variables)
    }

    fn lacks(&self, name: &str) -> String {
        format!("{} has no variable {name}; `tindra env` lists those that it has", self.name)
    }

    fn list(&self, with_values: bool) -> Result<()> {
        let variables = self.current()?;
        if variables.is_empty() && !self.api.json {
            tracing::info!("No variables yet. Add some with `tindra env set` or `env import`");
            return Ok(());
        }
        let row = |(name, value): (&String, &String)| {
            [name.clone(), if with_values { value.clone() } else { "(hidden)".into() }]
        };
        self.api.print(&variables, table(["NAME", "VALUE"], variables.iter().map(row)))
    }

    fn get(&self, name: &str) -> Result<()> {
        let value = self.current()?.remove(name).with_context(|| self.lacks(name))?;
        if self.api.json || io::stdout().is_terminal() {
            self.api.print(&json!({ name: value }), &value)
        } else {
            output::exact(&(value + "\n"))
        }
    }

    fn set(&self, variables: Variables, replace: bool) -> Result<()> {
        // A function may need a variable to load at all, so this can come before the first deploy. A name
        // that was typed may be mistyped, and creates nothing.
        if self.site.given().is_none() {
            let site = sites::find_or_create(&self.client, &self.name)?;
            for dir in std::env::current_dir().unwrap_or_default().ancestors() {
                guess::settle(&self.client, dir, self.site, &site)?;
            }
        }
        let old = if replace { self.current()? } else { Variables::new() };
        let mut changes: BTreeMap<_, _> = old.into_keys().map(|name| (name, None)).collect();
        changes.extend(variables.into_iter().map(|(name, value)| (name, Some(value))));
        self.change(changes)
    }

    fn unset(&self, names: &[String]) -> Result<()> {
        let current = self.current()?;
        let (known, unknown): (Vec<_>, Vec<_>) =
            names.iter().partition(|name| current.contains_key(*name));
        for name in unknown {
            tracing::warn!("{}", self.lacks(name));
        }
        self.change(known.into_iter().map(|name| (name.clone(), None)).collect())
    }

    fn change(&self, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        let names = |are_set: bool| -> Vec<String> {
            let chosen = changes.iter().filter(|(_, value)| value.is_some() == are_set);
            chosen.map(|(name, _)| name.clone()).collect()
        };
        let (set, removed) = (names(true), names(false));
        let mut said = String::new();
        for (verb, names) in [("Set", &set), ("Removed", &removed)] {
            if !names.is_empty() {
                let (variables, names) = (count(names.len(), "variable"), names.join(", "));
                said += &format!("{verb} {variables} of {}: {names}\n", self.name);
            }
        }
        if !changes.is_empty() {
            let _spinner = output::spinner("Waiting for the edges");
            self.client.patch(&self.path(), &VariableChanges(changes))?;
        }
        self.api.print(&json!({ "site": self.name, "set": set, "removed": removed }), said)
    }
}
