//! `tindra audit`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use tindra_protocol::{SiteName, api::AuditEntry};

use super::ApiFlags;
use crate::table::table;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Only this site's entries
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// Only entries with a lower ID, to read further back
    #[arg(long, value_name = "ID")]
    before: Option<u64>,
    /// How many entries to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(Flags { site, before, limit, api }: &Flags) -> Result<()> {
    let mut path = format!("/v1/audit?limit={limit}");
    path.extend(site.iter().map(|site| format!("&site={site}")));
    path.extend(before.iter().map(|id| format!("&before={id}")));
    let entries: Vec<AuditEntry> = api.connect()?.get(&path)?;
    let heads = ["ID", "TIME", "WHO", "ACTION", "SITE", "DETAIL"];
    api.print(&entries, table(heads, entries.iter().map(row)))
}

fn row(entry: &AuditEntry) -> [String; 6] {
    let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(entry.at));
    [
        entry.id.to_string(),
        time.to_string(),
        entry.actor.clone(),
        entry.action.clone(),
        entry.site.as_ref().map(SiteName::to_string).unwrap_or_default(),
        entry.detail.clone(),
    ]
}
