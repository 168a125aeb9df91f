//! `tindra blobs`.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tindra_protocol::site_data::DEPLOY_STORE;

use super::{ApiFlags, Client, SiteFlag, query, segment};

const SITE_STORE: &str = "site:";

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
    /// List the stores, or one store's keys; this is the default
    List {
        /// A store's name, or deploy:ID for a deploy's
        store: Option<String>,
        /// Only keys that start with this
        #[arg(long, value_name = "TEXT", requires = "store")]
        prefix: Option<String>,
    },
    /// Print a blob
    Get {
        #[command(flatten)]
        blob: Blob,
        /// Write it to this file instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Write a blob, replacing any that has the key
    Set {
        #[command(flatten)]
        blob: Blob,
        /// Its content [default: standard input]
        value: Option<String>,
        /// Take its content from this file
        #[arg(long, short, value_name = "FILE", conflicts_with = "value")]
        input: Option<PathBuf>,
    },
    /// Delete a blob
    Delete(Blob),
}

#[derive(clap::Args)]
struct Blob {
    /// A store's name, or deploy:ID for a deploy's
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    store: String,
    /// The blob's key
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    stores: Vec<String>,
    blobs: Vec<Listed>,
    next_cursor: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    key: String,
    etag: String,
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let (base, client) = (format!("/api/v1/blobs/{}", site.name()?), api.connect()?);
    let store_path = |name: &str| {
        let prefix = if name.starts_with(DEPLOY_STORE) { "" } else { SITE_STORE };
        format!("{base}/{prefix}{}", segment(name))
    };
    let path = |Blob { store, key }: &Blob| format!("{}/{}", store_path(store), segment(key));
    match command.as_ref().unwrap_or(&Command::List { store: None, prefix: None }) {
        Command::List { store: None, .. } => {
            let stores = list(&client, &base, None)?.stores;
            let names: Vec<_> =
                stores.iter().map(|it| it.strip_prefix(SITE_STORE).unwrap_or(it)).collect();
            api.print_list(&names, lines(names.iter().copied()), "The site has no blobs")
        }
        Command::List { store: Some(store), prefix } => {
            let blobs = list(&client, &store_path(store), prefix.as_deref())?.blobs;
            api.print_list(
                &blobs,
                lines(blobs.iter().map(|it| &*it.key)),
                "The store has no such keys",
            )
        }
        Command::Get { blob, output } => client.download(&path(blob), output.as_deref()),
        Command::Set { blob, value, input } => {
            // It may have to be sent twice.
            let file = match (input, value) {
                (Some(path), _) => {
                    File::open(path).with_context(|| format!("cannot read {}", path.display()))?
                }
                (None, Some(value)) => spool(value.as_bytes())?,
                (None, None) => spool(io::stdin())?,
            };
            let file = if file.metadata()?.is_file() { file } else { spool(file)? };
            let open = || -> Result<Box<dyn Read>> {
                (&file).rewind()?;
                Ok(Box::new(&file))
            };
            let size = file.metadata()?.len();
            client.send::<()>(Method::PUT, &path(blob), Some((size, &open)), true)?;
            api.print(&json!({ "set": blob.key, "size": size }), format_args!("Set {}", blob.key))
        }
        Command::Delete(blob) => {
            client.delete(&path(blob))?;
            api.print(&json!({ "deleted": blob.key }), format_args!("Deleted {}", blob.key))
        }
    }
}

fn spool(mut content: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut content, &mut file)
        .and_then(|_| file.flush())
        .context("cannot read the content")?;
    Ok(file)
}

fn lines<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.map(|name| tindra_daemon::log::escape::one_line(name) + "\n").collect()
}

/// Every page, as one.
fn list(client: &Client, path: &str, prefix: Option<&str>) -> Result<Page> {
    let mut all = Page::default();
    loop {
        let query = query(&[("prefix", prefix), ("cursor", all.next_cursor.as_deref())]);
        let page: Page = client.get(&format!("{path}{query}"))?;
        all.stores.extend(page.stores);
        all.blobs.extend(page.blobs);
        all.next_cursor = page.next_cursor;
        if all.next_cursor.is_none() {
            return Ok(all);
        }
    }
}
