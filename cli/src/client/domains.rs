//! `tindra domains`.

use anyhow::Result;
use serde_json::json;

use super::{ApiFlags, SiteFlag, sites};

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
    /// List a site's domains, the primary one first; this is the default
    List,
    /// Serve the site at another host name too
    Add {
        /// Such as www.example.com
        #[arg(value_parser = host)]
        host: String,
    },
    /// Make one of them the domain in the site's URL, which at first is the first one added
    Primary {
        /// As `tindra domains` lists it
        #[arg(value_parser = host)]
        host: String,
    },
    /// Stop serving the site at a host name
    Remove {
        /// As `tindra domains` lists it
        #[arg(value_parser = host)]
        host: String,
    },
}

/// People paste whole URLs, and write names in their own scripts.
fn host(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let text = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches(['/', '.']);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
    match url::Host::parse(text) {
        Ok(url::Host::Domain(host)) if host.chars().all(is_plain) => Ok(host),
        _ => Err("expected a host name like www.example.com, with no port, path or wildcard"),
    }
}

pub(crate) fn run(Flags { command, site, api }: &Flags) -> Result<()> {
    let (name, client) = (site.name()?, api.connect()?);
    let path = |host| format!("/v1/sites/{name}/domains/{host}");
    match command.as_ref().unwrap_or(&Command::List) {
        Command::List => {
            let site = sites::get(&client, &name)?;
            let none =
                format!("{name} is only at {}. Add to that with `tindra domains add`", site.url);
            api.print_list(&site.domains, site.domains.join("\n"), &none)
        }
        Command::Add { host } => {
            client.put::<()>(&path(host), &json!({}))?;
            tracing::info!("Point its DNS at the edges. `tindra cert list` shows its certificate");
            api.print(
                &json!({ "site": name, "added": host }),
                format_args!("Added {host} to {name}"),
            )
        }
        Command::Primary { host } => {
            client.put::<()>(&(path(host) + "/primary"), &json!({}))?;
            let said = format!("{host} is the primary domain of {name}");
            api.print(&json!({ "site": name, "primary": host }), said)
        }
        Command::Remove { host } => {
            client.delete(&path(host))?;
            let said = format!("Removed {host} from {name}");
            api.print(&json!({ "site": name, "removed": host }), said)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_read_as_people_paste_it() {
        assert_eq!(host(" https://WWW.Example.com/ ").unwrap(), "www.example.com");
        assert_eq!(host("bücher.example.").unwrap(), "xn--bcher-kva.example");
        for text in ["", "*.example.com", "example.com:8443", "example.com/shop", "127.0.0.1"] {
            assert!(host(text).is_err(), "{text}");
        }
    }
}
