//! The table of log lines. A site's IDs have no holes: lines come at one end and go at the other.

use std::sync::LazyLock;

use tindra_protocol::{
    api::{DeployId, LogEntry},
    fleet::Line,
    guest::{Level, Source},
};

use crate::{
    Result,
    store::{Db, Flag, Int, OrEmpty, Row, Tx, args},
};

const COLUMNS: usize = 11;
/// What a request's ID shares with those of the requests that it makes to its own site.
const ENDING: usize = 8;

/// Statements that insert so many rows. Each is a round trip, and each text is prepared once.
static INSERTS: LazyLock<[(usize, String); 3]> = LazyLock::new(|| {
    [64, 8, 1].map(|rows| {
        let row = |row| {
            let marks = (1..=COLUMNS).map(|column| format!("${}", row * COLUMNS + column));
            format!("({})", marks.collect::<Vec<_>>().join(", "))
        };
        let sql = format!(
            "INSERT INTO log_lines (site, id, first_byte, at, level, from_platform, function_name,
                                    request, deploy, message, dropped) VALUES {}",
            (0..rows).map(row).collect::<Vec<_>>().join(", ")
        );
        (rows, sql)
    })
});

/// Which of a site's lines to read. An empty text matches any.
pub(super) struct Filter {
    pub(super) site: String,
    pub(super) since: u64,
    /// The least severe.
    pub(super) level: Level,
    pub(super) function: String,
    /// A request's ID, or its last [`ENDING`] characters.
    pub(super) request: String,
    pub(super) deploy: Option<DeployId>,
}

/// The statement for a [`Filter`]. The one for a request has to be another, so as to use its index.
macro_rules! matching {
    ($filter:expr, $columns:literal, $order:literal) => {
        if $filter.request.is_empty() {
            matching!(@ $columns, "$8 = ''", $order)
        } else {
            matching!(@ $columns, "substr(request, 19) = $8", $order)
        }
    };
    (@ $columns:literal, $request:literal, $order:literal) => {
        concat!(
            "SELECT ", $columns, " FROM log_lines
             WHERE site = $1 AND id > $2 AND id <= $3 AND at >= $4 AND (dropped > 0 OR
                 level >= $5 AND ($6 = '' OR function_name = $6) AND ($7 = '' OR deploy = $7))
             AND ", $request, " ORDER BY ", $order
        )
    };
}

impl Db {
    /// The ID of the site's newest line, or 0.
    pub(super) async fn log_head(&mut self, site: &str) -> Result<u64> {
        self.number("SELECT head FROM log_sites WHERE site = $1", args![site]).await
    }

    /// The first `limit` matches with IDs past `after`, up to `head`.
    pub(super) async fn log_lines(
        &mut self,
        filter: &Filter,
        (after, head): (u64, u64),
        limit: u64,
    ) -> Result<Vec<LogEntry>> {
        let sql = matching!(
            filter,
            "id, at, level, from_platform, function_name, request, deploy, message, dropped",
            "id LIMIT $9"
        );
        Ok(self.matches(sql, filter, (after, head), limit).await?.into_iter().map(entry).collect())
    }

    /// The ID after which the last `count` matches up to `head` come.
    pub(super) async fn log_tail(&mut self, filter: &Filter, head: u64, count: u64) -> Result<u64> {
        let sql = matching!(filter, "id", "id DESC LIMIT $9");
        let ids = self.matches(sql, filter, (0, head), count).await?;
        Ok(ids.last().map_or(head, |(Int(first),)| first - 1))
    }

    /// The first ID past `after` of a line that is not older than `oldest`.
    pub(super) async fn next_kept(
        &mut self,
        site: &str,
        after: u64,
        oldest: u64,
    ) -> Result<Option<u64>> {
        let sql =
            "SELECT id FROM log_lines WHERE site = $1 AND id > $2 AND at >= $3 ORDER BY id LIMIT 1";
        Ok(self.first(sql, args![site, after, oldest]).await?.map(|(Int(id),)| id))
    }

    async fn matches<T: Row>(
        &mut self,
        sql: &'static str,
        filter: &Filter,
        (after, head): (u64, u64),
        limit: u64,
    ) -> Result<Vec<T>> {
        let Filter { site, since, level, function, request, deploy } = filter;
        let (level, deploy) = (*level as u64, deploy_text(*deploy));
        let request = request[request.ceil_char_boundary(request.len().saturating_sub(ENDING))..]
            .to_ascii_uppercase();
        let args = args![site, after, head, since, level, function, deploy, request, limit];
        self.all(sql, args).await
    }
}

impl Tx {
    /// Locks the site, adds the lines, and drops its oldest that no longer fit in `limit` bytes.
    pub(super) async fn append_lines(
        &mut self,
        site: &str,
        mut lines: &[Line],
        limit: u64,
    ) -> Result<()> {
        let count = lines.len() as u64;
        let bytes = lines.iter().map(Line::bytes).sum::<usize>() as u64;
        let sql = "INSERT INTO log_sites (site, head, bytes) VALUES ($1, $2, $3)
                   ON CONFLICT (site) DO UPDATE
                   SET head = log_sites.head + $2, bytes = log_sites.bytes + $3
                   RETURNING head, bytes";
        let ends = self.first(sql, args![site, count, bytes]).await?;
        let (Int(head), Int(total)) = ends.unwrap_or((Int(count), Int(bytes)));

        let (mut id, mut first_byte) = (head - count, total - bytes);
        for (rows, sql) in &*INSERTS {
            while let Some((chunk, rest)) = lines.split_at_checked(*rows) {
                let mut values = Vec::with_capacity(rows * COLUMNS);
                for line in chunk {
                    id += 1;
                    values.extend(args![
                        site,
                        id,
                        first_byte,
                        line.at,
                        line.level as u64,
                        line.source == Source::Platform,
                        line.function.as_deref().unwrap_or_default(),
                        line.request.as_deref().unwrap_or_default(),
                        deploy_text(line.deploy),
                        line.message,
                        line.dropped,
                    ]);
                    first_byte += line.bytes() as u64;
                }
                self.execute(sql, values).await?;
                lines = rest;
            }
        }
        if count > 0 && total > limit {
            self.trim_lines(site, total - limit, 0).await?;
        }
        Ok(())
    }

    /// Drops the site's lines up to the first that is as far on as `first_byte` and as new as `oldest`.
    pub(super) async fn trim_lines(
        &mut self,
        site: &str,
        first_byte: u64,
        oldest: u64,
    ) -> Result<()> {
        let sql = "DELETE FROM log_lines WHERE site = $1 AND id < COALESCE(
                       (SELECT id FROM log_lines WHERE site = $1 AND first_byte >= $2 AND at >= $3
                        ORDER BY id LIMIT 1),
                       (SELECT head + 1 FROM log_sites WHERE site = $1))";
        self.execute(sql, args![site, first_byte, oldest]).await.map(drop)
    }
}

fn deploy_text(deploy: Option<DeployId>) -> String {
    deploy.map(|id| id.to_string()).unwrap_or_default()
}

#[derive(sqlx::FromRow)]
struct LineRow {
    id: Int,
    at: Int,
    level: Int,
    from_platform: Flag,
    function_name: OrEmpty<String>,
    request: OrEmpty<String>,
    deploy: OrEmpty<DeployId>,
    message: String,
    dropped: Int,
}

fn entry(row: LineRow) -> LogEntry {
    LogEntry {
        id: row.id.0,
        at: row.at.0,
        level: Level::ALL
            .into_iter()
            .find(|known| *known as u64 == row.level.0)
            .unwrap_or_default(),
        source: if row.from_platform.0 { Source::Platform } else { Source::Function },
        function: row.function_name.0,
        request: row.request.0,
        deploy: row.deploy.0,
        message: row.message,
        dropped: row.dropped.0,
    }
}
