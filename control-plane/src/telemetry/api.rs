//! The routes by which an owner reads a site's log and stats.

use std::{str::FromStr, time::Duration};

use super::{
    counts::{HOUR, Window},
    lines::Filter,
};
use crate::{
    Control, Error, Result, clock,
    http::{Access, Call, Json, Routes, allow},
};
use tindra_protocol::{
    api::{LogEntry, LogPage, Permission, Stats},
    guest::Level,
};
use tokio::time::{Instant, timeout_at};
use utoipa_axum::routes;

/// A page ends with the message that takes it past this.
const PAGE_BYTES: usize = 2 << 20;
const MAX_WAIT: Duration = Duration::from_secs(30);
/// A follower looks again after so many ticks, in case it was not woken.
const TICKS_BETWEEN_LOOKS: u32 = 4;

pub(crate) fn routes() -> Routes {
    Routes::new()
        .routes(allow(Access::Site(Permission::Read), routes!(logs)))
        .routes(allow(Access::Site(Permission::Read), routes!(stats)))
}

/// A place in one site's log, or with no site the start of any.
struct Cursor {
    site: String,
    id: u64,
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (site, id) =
            if text == "start" { ("", "0") } else { text.split_once('.').unwrap_or_default() };
        let id = id.parse().map_err(|_| "give the `cursor` of an earlier page, or `start`")?;
        Ok(Self { site: site.into(), id })
    }
}

async fn site_id(call: &Call) -> Result<String> {
    Ok(call.control.store.db().await?.site(&call.site()?).await?.id)
}

/// Show the traffic over time
#[utoipa::path(
    get, path = "/v1/sites/{site}/stats",
    params(
        ("since" = Option<String>, Query, description = "By default, an hour ago"),
        ("step" = Option<String>, Query, description = "Whole minutes, in milliseconds; by default it suits the range"),
        ("previews" = Option<bool>, Query, description = "Show the previews' traffic, and not production's"),
    ),
    responses((status = 200, description = "Done", body = Stats)),
)]
async fn stats(call: Call) -> Result<Json<Stats>> {
    let now = clock::now();
    let since = call.query("since")?.unwrap_or(now.saturating_sub(HOUR));
    let (window, site) = (Window::new(since, call.query("step")?, now)?, site_id(&call).await?);
    let of_previews = call.query("previews")?.unwrap_or(false);
    call.control.telemetry.store.db().await?.stats(&site, &window, of_previews).await.map(Json)
}

/// Read or follow the log
#[utoipa::path(
    get, path = "/v1/sites/{site}/logs",
    params(
        ("after" = Option<String>, Query, description = "An earlier page's cursor, or `start`; by default, the newest entries"),
        ("wait" = Option<String>, Query, description = "With `after`: milliseconds to wait for an entry, of which 30000 count at most"),
        ("limit" = Option<String>, Query, description = "From 1 to 1000; 100 by default"),
        ("function" = Option<String>, Query, description = "Only this function's entries"),
        ("level" = Option<String>, Query, description = "Only this level and worse: debug, info, warn or error"),
        ("request" = Option<String>, Query, description = "Only the entries of this request and of its fetches from its own site: its ID, or the last 8 characters"),
        ("deploy" = Option<String>, Query, description = "Only entries of requests to this deploy"),
        ("since" = Option<String>, Query, description = "Only entries from this time on"),
    ),
    responses((status = 200, description = "Done", body = LogPage)),
)]
async fn logs(call: Call) -> Result<Json<LogPage>> {
    let control = &call.control;
    let limit = call.page_limit()?;
    let text = |name| Ok::<_, Error>(call.query::<String>(name)?.unwrap_or_default().trim().into());
    let filter = Filter {
        since: control.config.logs.oldest(clock::now()).max(call.query("since")?.unwrap_or(0)),
        level: call.query("level")?.unwrap_or(Level::Debug),
        function: text("function")?,
        request: text("request")?,
        deploy: call.query("deploy")?,
        site: site_id(&call).await?,
    };
    let mut reader = Reader { control, filter, limit, after: 0, resumed: false };
    let wait = Duration::from_millis(call.query("wait")?.unwrap_or(0)).min(MAX_WAIT);
    match call.query::<Cursor>("after")? {
        None => {
            let mut db = control.telemetry.store.db().await?;
            let head = db.log_head(&reader.filter.site).await?;
            reader.after = db.log_tail(&reader.filter, head, limit).await?;
        }
        Some(Cursor { site, id }) => {
            // A deleted namesake's cursor comes before all that this site has.
            if site == reader.filter.site {
                (reader.after, reader.resumed) = (id, true);
            }
            if !wait.is_zero() {
                let page = reader.follow(wait).await?;
                return call.check_token_again().await.map(|()| Json(page));
            }
        }
    }
    reader.read().await.map(Json)
}

struct Reader<'a> {
    control: &'a Control,
    filter: Filter,
    limit: u64,
    /// The ID of the last line looked at.
    after: u64,
    /// Only one who has read before can have missed something.
    resumed: bool,
}

impl Reader<'_> {
    /// The first page that has something to tell, or an empty one when the wait is over.
    async fn follow(&mut self, wait: Duration) -> Result<LogPage> {
        let mut news = self.control.telemetry.followers.follow(&self.filter.site)?;
        let (end, tick) = (Instant::now() + wait, self.control.config.timing.tick);
        loop {
            let page = self.read().await?;
            if !page.entries.is_empty() || page.missed > 0 || Instant::now() >= end {
                return Ok(page);
            }
            let look = Instant::now() + tick * TICKS_BETWEEN_LOOKS;
            _ = timeout_at(end.min(look), news.changed()).await;
        }
    }

    async fn read(&mut self) -> Result<LogPage> {
        let (site, mut db) = (&self.filter.site, self.control.telemetry.store.db().await?);
        let head = db.log_head(site).await?;
        let (mut entries, mut missed) = (Vec::new(), 0);
        if self.after < head {
            entries = db.log_lines(&self.filter, (self.after, head), self.limit + 1).await?;
            let first = entries.first().map_or(head + 1, |entry| entry.id);
            if self.resumed && first > self.after + 1 {
                let oldest = self.control.config.logs.oldest(clock::now());
                let kept = db.next_kept(site, self.after, oldest).await?;
                missed = kept.unwrap_or(first).min(first) - self.after - 1;
            }
        }
        let more = cut(&mut entries, self.limit);
        self.after = entries.last().filter(|_| more).map_or(head, |entry| entry.id);
        Ok(LogPage { entries, cursor: format!("{site}.{}", self.after), more, missed })
    }
}

/// Returns whether any did not fit in a page.
fn cut(entries: &mut Vec<LogEntry>, limit: u64) -> bool {
    let (found, mut count, mut bytes) = (entries.len(), 0, 0);
    entries.retain(|entry| {
        let fits = count < limit && bytes < PAGE_BYTES;
        (count, bytes) = (count + 1, bytes + entry.message.len());
        fits
    });
    entries.len() < found
}
