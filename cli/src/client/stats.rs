//! `tindra stats`.

use std::time::Duration;

use anyhow::Result;
use tindra_protocol::api::{Latency, Starts, Stats, Traffic};

use super::{
    ApiFlags, SiteFlag, query,
    times::{since, timestamp},
};
use crate::{
    flag::{Kind, Time},
    output,
    table::table,
};

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// From when: 15m, 7d, or 2030-01-31T12:00:00Z [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<u64>,
    /// The time in each row, in whole minutes [default: to suit --since]
    #[arg(long, value_name = "TIME", value_parser = Time::parse)]
    step: Option<Duration>,
    /// Show the previews' traffic, and not production's
    #[arg(long)]
    previews: bool,
    #[command(flatten)]
    site: SiteFlag,
    #[command(flatten)]
    api: ApiFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let (site, client) = (flags.site.name()?, flags.api.connect()?);
    let since = flags.since.map(|at| at.to_string());
    let step = flags.step.map(|step| step.as_millis().to_string());
    let query = query(&[
        ("since", since.as_deref()),
        ("step", step.as_deref()),
        ("previews", flags.previews.then_some("true")),
    ]);
    let stats: Stats = client.get(&format!("/v1/sites/{site}/stats{query}"))?;
    if flags.api.json {
        return output::json(&stats);
    }
    if stats.total.requests == 0 {
        let start = minute(stats.total.at);
        tracing::info!(
            "{site} has had no request since {start} UTC. Look further back with --since"
        );
        return Ok(());
    }
    output::text(show(&stats))
}

fn show(Stats { points, total, .. }: &Stats) -> String {
    let heads =
        ["FROM (UTC)", "REQUESTS", "2XX", "3XX", "4XX", "5XX", "ERRORS", "~P50", "~P95", "~P99"];
    let busy = points.iter().filter(|point| point.requests > 0);
    let rows = busy.map(|point| row(minute(point.at), point)).chain([row("total".into(), total)]);
    let Traffic { site_errors, platform_errors, cache_hits, cache_misses, .. } = total;
    let Starts { warm, thawed, restored, pooled, booted } = total.starts;
    format!(
        "{}\n\n\
         Errors  {site_errors} the site's, {platform_errors} the platform's\n\
         Cache   {cache_hits} hit, {cache_misses} missed\n\
         Starts  {warm} warm, {thawed} thawed, {restored} restored, {pooled} pooled, {booted} booted",
        table(heads, rows)
    )
}

fn row(label: String, traffic: &Traffic) -> [String; 10] {
    let statuses = &traffic.statuses;
    let time = |pick: fn(&Latency) -> f64| traffic.latency.as_ref().map(pick).map(milliseconds);
    [
        label,
        traffic.requests.to_string(),
        statuses.success.to_string(),
        statuses.redirection.to_string(),
        statuses.client_error.to_string(),
        statuses.server_error.to_string(),
        traffic.site_errors.saturating_add(traffic.platform_errors).to_string(),
        time(|latency| latency.p50_ms).unwrap_or_default(),
        time(|latency| latency.p95_ms).unwrap_or_default(),
        time(|latency| latency.p99_ms).unwrap_or_default(),
    ]
}

/// With no more digits than a histogram can vouch for.
fn milliseconds(time: f64) -> String {
    match time {
        ..1.0 => format!("{time:.2}ms"),
        ..10.0 => format!("{time:.1}ms"),
        ..1000.0 => format!("{time:.0}ms"),
        _ => format!("{:.1}s", time / 1000.0),
    }
}

fn minute(at: u64) -> String {
    timestamp(at)[.."2030-01-31T12:00".len()].replace('T', " ")
}
