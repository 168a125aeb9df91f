//! `tindra env`: a site's variables. No message here quotes a value.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use http::StatusCode;
use serde_json::json;
use tindra_protocol::{
    SiteName, Variables,
    api::{VariableChanges, VariableValues},
    context::{ALL, BRANCH_DEPLOY, PRODUCTION, STANDARD, is_branch},
};

use super::{ApiFlags, Client, SiteFlag, api::Refusal, count, guess, query, sites};
use crate::{
    output::{self, Usage},
    table::table,
};

#[derive(clap::Args)]
#[command(mut_args(|flag| flag.global(true)))]
pub(crate) struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    /// The deploy context: production, deploy-preview, branch-deploy, dev or a branch. A change takes several, or all
    #[arg(long, value_name = "NAME", default_value = PRODUCTION, value_delimiter = ',')]
    context: Vec<String>,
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
    /// Set the variables in a file, all at once
    Import {
        /// Lines of NAME=value, or the JSON of `netlify env:list --json`; - reads standard input
        #[arg(default_value = ".env")]
        file: PathBuf,
        /// Also remove those that the file does not have
        #[arg(long)]
        replace: bool,
    },
}

pub(crate) fn run(Flags { command, context, site, api }: &Flags) -> Result<()> {
    let env = Env { name: site.name()?, client: api.connect()?, contexts: context, site, api };
    match command.as_ref().unwrap_or(&Command::List { values: false }) {
        Command::List { values } => env.list(*values),
        Command::Get { name } => env.get(name),
        Command::Set { words } => env.set(pairs(words)?, false),
        Command::Unset { names } => env.unset(names),
        Command::Import { file, replace } => env.set(import(file)?, *replace),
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

fn import(file: &Path) -> Result<Variables> {
    let shown = file.display();
    let variables = if file == Path::new("-") {
        tindra_site::read_import("standard input", io::stdin())?
    } else {
        ensure!(
            file.exists(),
            "there is no {shown}: name the file, as in `tindra env import FILE`"
        );
        let input = File::open(file).with_context(|| format!("cannot read {shown}"))?;
        tindra_site::read_import(&shown.to_string(), input)?
    };
    ensure!(!variables.is_empty(), "{shown} has no variables: write lines of NAME=value in it");
    Ok(variables)
}

fn path(site: &SiteName, contexts: &str) -> String {
    format!("/v1/sites/{site}/variables{}", query(&[("context", Some(contexts))]))
}

/// Those that a deploy in `context` gets.
fn read(client: &Client, site: &SiteName, context: &str) -> Result<Variables> {
    client.get(&path(site, context)).map(|VariableValues(variables)| variables)
}

/// Any token of the site may read these.
pub(super) fn read_names(client: &Client, site: &SiteName, context: &str) -> Result<Vec<String>> {
    client.get(&format!("/v1/sites/{site}/variable-names{}", query(&[("context", Some(context))])))
}

/// With a token that may not read the site's own values, those of this environment stand in. The deployed
/// functions get the site's all the same.
pub(super) fn for_build(client: &Client, site: &SiteName, context: &str) -> Result<Variables> {
    match read(client, site, context) {
        Err(error) if Refusal::is(&error, StatusCode::FORBIDDEN) => {}
        own => return own,
    }
    let mut names = read_names(client, site, context)?;
    let found: Variables =
        names.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect();
    names.retain(|name| !found.contains_key(name));
    if !names.is_empty() {
        let names = names.join(", ");
        tracing::warn!(
            "this token may not read {names}. Set here any that the build, or a module's top level, needs"
        );
    }
    Ok(found)
}

struct Env<'f> {
    name: SiteName,
    client: Client,
    contexts: &'f [String],
    site: &'f SiteFlag,
    api: &'f ApiFlags,
}

impl Env<'_> {
    /// For a command that reads one context.
    fn context(&self) -> Result<&str> {
        match self.contexts {
            [context] if context != ALL => Ok(context),
            _ => bail!(Usage("name one context to read".into())),
        }
    }

    fn current(&self) -> Result<Variables> {
        read(&self.client, &self.name, self.context()?)
    }

    /// The names that are set in any of the contexts.
    fn names(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for given in self.contexts {
            let contexts = if given == ALL { STANDARD.to_vec() } else { vec![given.as_str()] };
            for context in contexts {
                names.extend(read_names(&self.client, &self.name, context)?);
            }
        }
        Ok(names)
    }

    fn lacks(&self, name: &str) -> String {
        let contexts = self.contexts.join(" or ");
        format!(
            "{} has no variable {name} in {contexts}; `tindra env` lists those that it has",
            self.name
        )
    }

    fn list(&self, with_values: bool) -> Result<()> {
        let variables = match with_values || self.api.json {
            true => self.current()?,
            false => read_names(&self.client, &self.name, self.context()?)?
                .into_iter()
                .map(|name| (name, String::new()))
                .collect(),
        };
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
        // Damaged variables cannot be listed, and can still be replaced.
        let old = if replace { self.names().unwrap_or_default() } else { BTreeSet::new() };
        let mut changes: BTreeMap<_, _> = old.into_iter().map(|name| (name, None)).collect();
        changes.extend(variables.into_iter().map(|(name, value)| (name, Some(value))));
        self.change(changes, replace)
    }

    fn unset(&self, names: &[String]) -> Result<()> {
        let current = self.names()?;
        // With `all`, a branch may have it.
        let may_be_set =
            |name: &&String| current.contains(*name) || self.contexts.iter().any(|it| it == ALL);
        let (known, unknown): (Vec<_>, Vec<_>) = names.iter().partition(may_be_set);
        for name in unknown {
            tracing::warn!("{}", self.lacks(name));
        }
        self.change(known.iter().map(|&name| (name.clone(), None)).collect(), false)?;
        if self.contexts.iter().any(|context| context != ALL && is_branch(context)) {
            for name in self.names()?.iter().filter(|name| known.contains(name)) {
                tracing::warn!("the branch still gets {name} from the context {BRANCH_DEPLOY}");
            }
        }
        Ok(())
    }

    fn change(&self, changes: BTreeMap<String, Option<String>>, replace: bool) -> Result<()> {
        let names = |are_set: bool| -> Vec<String> {
            let chosen = changes.iter().filter(|(_, value)| value.is_some() == are_set);
            chosen.map(|(name, _)| name.clone()).collect()
        };
        let (set, removed) = (names(true), names(false));
        let (mut said, contexts) = (String::new(), self.contexts.join(","));
        for (verb, names) in [("Set", &set), ("Removed", &removed)] {
            if !names.is_empty() {
                let (variables, names) = (count(names.len(), "variable"), names.join(", "));
                said += &format!("{verb} {variables} of {} in {contexts}: {names}\n", self.name);
            }
        }
        if replace || !changes.is_empty() {
            let _spinner = output::spinner("Waiting for the edges");
            let path = path(&self.name, &contexts) + if replace { "&replace=true" } else { "" };
            self.client.patch(&path, &VariableChanges(changes))?;
        }
        self.api.print(&json!({ "site": self.name, "contexts": self.contexts, "set": set, "removed": removed }), said)
    }
}
