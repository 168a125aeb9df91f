//! `tindra purge`.

use anyhow::Result;
use serde_json::json;
use tindra_protocol::api::{NewPurge, Purged};

use super::{ApiFlags, SiteFlag, count};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Only responses with this cache tag; repeatable, or with commas between [default: all of the site's]
    #[arg(long, value_delimiter = ',', value_parser = tag)]
    tag: Vec<String>,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

fn tag(text: &str) -> Result<String, &'static str> {
    let tag = Some(text.trim().to_owned()).filter(|tag| !tag.is_empty());
    tag.ok_or("a tag cannot be empty; to purge the whole site, leave out --tag")
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (name, client) = (flags.site.name()?, flags.api.connect()?);
    let new = NewPurge { tags: Some(flags.tag.clone()).filter(|tags| !tags.is_empty()) };
    let spinner = output::spinner("Waiting for the edges");
    let Purged { edges, lagging } =
        client.post_repeatable(&format!("/v1/sites/{name}/purge"), &new)?;
    drop(spinner);
    if !lagging.is_empty() {
        tracing::warn!("these edges will purge once they are in touch: {}", lagging.join(", "));
    }
    let what = new.tags.as_ref().map_or_else(|| "everything".into(), |tags| tags.join(", "));
    let said = format!("Purged {what} from {name}'s cache on {}", count(edges, "edge"));
    let result = json!({ "site": name, "tags": new.tags, "edges": edges, "lagging": lagging });
    flags.api.print(&result, said)
}
