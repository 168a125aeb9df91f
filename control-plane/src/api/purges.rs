//! The log of purges. Owners add to it through the API, and edges for their sites' functions.

use http::Response;
use tindra_net::Body;
use tindra_protocol::{
    api::{NewPurge, Purge, PurgeExchange, PurgeNews, Purged},
    fleet::Role,
};
use tokio::time::timeout;

use crate::{
    Error, Result, clock,
    http::{Access, Call, Json, Routes, json_response, read_json},
    store::{Db, Tx, args, json},
};

/// Entries in the log. An edge that falls this far behind empties its cache.
pub(crate) const KEPT_PURGES: u64 = 2048;
/// Entries in one answer.
const PAGE: u64 = 256;

pub(super) fn add_routes(routes: &mut Routes) {
    routes.add("POST /v1/sites/{site}/purge", Access::Site, "Purge every edge's cache", purge);
}

pub(crate) fn add_purge_exchange(routes: &mut Routes) {
    let line = format!("POST {}", PurgeExchange::PATH);
    routes.add(&line, Access::Roles(&[Role::Edge]), "Pass on purges, and read others'", exchange);
}

async fn purge(call: Call, Json(NewPurge { tags }): Json<NewPurge>) -> Result<Json<Purged>> {
    let tags: Option<Vec<_>> =
        tags.map(|tags| tags.iter().map(|tag| tag.trim().to_lowercase()).collect());
    if tags.as_ref().is_some_and(|tags| tags.is_empty() || tags.iter().any(String::is_empty)) {
        return Err(Error::Invalid("a tag is empty: to purge the whole site, give none".into()));
    }
    let (mut tx, site) = call.begin().await?;
    let purge = Purge { site: site.name, tags };
    tx.add_purge("", &purge).await?;
    call.audit(&mut tx, "cache.purge", &purge.tags.unwrap_or_default().join(",")).await?;
    tx.commit().await?;

    let control = &call.control;
    let edges = control.pulses.expected_edges(control.config.timing.edge_timeout, clock::now());
    let nudges = edges.iter().map(async |edge| {
        let nudge = control.ask_edge(&edge.report, PurgeExchange::NUDGE_PATH, String::new());
        let confirmed = matches!(timeout(control.config.timing.confirm, nudge).await, Ok(Ok(())));
        (!confirmed).then(|| edge.report.id.clone())
    });
    let lagging: Vec<_> =
        futures_util::future::join_all(nudges).await.into_iter().flatten().collect();
    Ok(Json(Purged { edges: (edges.len() - lagging.len()) as u64, lagging }))
}

async fn exchange(call: Call, body: Body) -> Result<Response<Body>> {
    let PurgeExchange { seen, made } = read_json(body).await?;
    let (store, edge) = (&call.control.store, &call.peer()?.name);
    if made.len() > PurgeExchange::MAX_MADE {
        return Err(Error::TooLarge(format!("send {} purges at most", PurgeExchange::MAX_MADE)));
    }
    if !made.is_empty() {
        let mut tx = store.write().await?;
        for purge in &made {
            tx.add_purge(edge, purge).await?;
        }
        tx.commit().await?;
    }
    let news = store.db().await?.purges_after(seen, edge).await?;
    Ok(json_response(json(&news)))
}

impl Tx {
    /// Numbers keep up with the clock, so that they still rise after a backup is restored.
    pub(crate) async fn add_purge(&mut self, edge: &str, purge: &Purge) -> Result<()> {
        if !Purge::fits(purge.tags.as_deref().unwrap_or_default().iter()) {
            let (tags, bytes) = (Purge::MAX_TAGS, Purge::MAX_BYTES);
            return Err(Error::TooLarge(format!(
                "one purge takes {tags} tags, of {bytes} bytes in all: split the list"
            )));
        }
        let number = clock::now().max(self.latest_purge().await? + 1);
        let sql = "INSERT INTO purges (number, edge, purge) VALUES ($1, $2, $3)";
        self.execute(sql, args![number, edge, json(purge)]).await?;
        let sql = "DELETE FROM purges
                   WHERE number <= (SELECT number FROM purges ORDER BY number DESC LIMIT 1 OFFSET $1)";
        self.execute(sql, args![KEPT_PURGES]).await.map(drop)
    }
}

impl Db {
    async fn latest_purge(&mut self) -> Result<u64> {
        self.number("SELECT COALESCE(MAX(number), 0) FROM purges", args![]).await
    }

    async fn purges_after(&mut self, seen: u64, reader: &str) -> Result<PurgeNews> {
        let sql =
            "SELECT number, edge, purge FROM purges WHERE number > $1 ORDER BY number LIMIT $2";
        let rows: Vec<(u64, String, Purge)> = self
            .all(sql, args![seen, PAGE], |row| Ok((row.number(0)?, row.text(1)?, row.json(2)?)))
            .await?;
        let more = rows.len() as u64 == PAGE;
        let unread = "SELECT COUNT(*) FROM purges WHERE number > $1";
        if more && self.number(unread, args![seen]).await? >= KEPT_PURGES {
            let through = self.latest_purge().await?;
            return Ok(PurgeNews { everything: true, through, ..PurgeNews::default() });
        }
        let through = rows.last().map_or(seen, |row| row.0);
        let purges = rows.into_iter().filter(|row| row.1 != reader).map(|row| row.2).collect();
        Ok(PurgeNews { purges, everything: false, through, more })
    }
}
