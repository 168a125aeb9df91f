//! Logs and stats, from a shipment to their owner.

use futures_util::future::{join_all, select_all};
use serde_json::json;
use tindra_protocol::{
    api::{LogPage, Stats},
    fleet::{Counted, Line, MAX_SHIPMENT_BYTES, Role, Shipment, SiteCounts, SiteLog},
    guest::{Level, Source},
};

use super::{
    DEADLINE, eventually,
    rig::{Backend, Caller, Rig, id},
};
use crate::{
    clock,
    store::args,
    telemetry::{MAX_FOLLOWERS, expire},
};

const SHIP: &str = "POST /shipments";
const MINUTE: u64 = 60_000;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

fn line(message: impl ToString) -> Line {
    Line {
        at: clock::now(),
        level: Level::Info,
        source: Source::Function,
        function: None,
        request: None,
        deploy: None,
        message: message.to_string(),
        dropped: 0,
    }
}

/// Each is a run of its own, so none is taken for a repeat.
fn shipment(logs: Vec<SiteLog>, counts: Vec<Counted>) -> Shipment {
    Shipment { run: fastrand::u64(..), number: 1, logs, counts }
}

impl Rig {
    async fn site_id(&self, name: &str) -> String {
        self.control.known_site(&name.parse().unwrap(), None).await.unwrap().unwrap().id
    }

    async fn lines(&self, site: &str, lines: impl IntoIterator<Item = Line>) -> Shipment {
        let (site_id, lines) = (Some(self.site_id(site).await), lines.into_iter().collect());
        shipment(vec![SiteLog { site: site.parse().unwrap(), site_id, lines }], Vec::new())
    }

    /// Of so many successes, which each took a millisecond.
    async fn counts(&self, site: &str, at: u64, requests: u64) -> Shipment {
        let mut counts = SiteCounts { statuses: [0, requests, 0, 0, 0], ..SiteCounts::default() };
        counts.latency[SiteCounts::latency_bucket(std::time::Duration::from_millis(1))] = requests;
        let (site_id, site) = (self.site_id(site).await, site.parse().unwrap());
        shipment(Vec::new(), vec![Counted { is_preview: false, site, site_id, at, counts }])
    }

    /// How many lines, and how many rows of counts, all sites have.
    async fn stored(&self) -> [u64; 2] {
        let mut db = self.control.telemetry.store.db().await.unwrap();
        let lines = db.number("SELECT COUNT(*) FROM log_lines", args![]).await.unwrap();
        [lines, db.number("SELECT COUNT(*) FROM log_counts", args![]).await.unwrap()]
    }
}

impl Caller {
    async fn page(&self, site: &str, query: &str) -> LogPage {
        self.get(&format!("GET /v1/sites/{site}/logs?{query}")).await.json()
    }

    async fn stats(&self, site: &str, query: &str) -> Stats {
        self.get(&format!("GET /v1/sites/{site}/stats?{query}")).await.json()
    }
}

fn messages(page: &LogPage) -> String {
    page.entries.iter().map(|entry| entry.message.as_str()).collect::<Vec<_>>().join(" ")
}

pub(super) async fn lines_are_found_by_each_filter_and_only_by_their_owner(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.add_site("blog").await;
    let (agent, edge) = (rig.member(Role::Agent, "a").await, rig.member(Role::Edge, "e").await);
    let now = clock::now();
    let lines = [
        Line { at: now - 8 * DAY, ..line("expired") },
        Line { at: now - HOUR, level: Level::Debug, ..line("old") },
        Line { function: Some("it's 100%".into()), deploy: Some(id(1)), ..line("named") },
        Line {
            level: Level::Error,
            request: Some("01JF3V8Q2M7XK4T9RZ5B6N0CDE".into()),
            ..line("thrown")
        },
        Line { level: Level::Warn, source: Source::Platform, dropped: 7, ..line("gap") },
    ];
    agent.call(SHIP, rig.lines("shop", lines).await).await.ok();
    let secret = Line {
        request: Some("01JF3V8Q2M7XK4T9RZ5B6N0CDE".into()),
        at: u64::MAX,
        ..line("\0\u{1b}[1m")
    };
    agent.call(SHIP, rig.lines("blog", [secret]).await).await.ok();
    edge.call(SHIP, rig.counts("shop", now, 3).await).await.ok();
    agent.call(SHIP, rig.counts("shop", now, 3).await).await.refused(403, "only an edge");

    // All is read after a restart.
    rig.control.shutdown().await;
    let rig = backend.start().await;
    let (owner, _) = rig.token(json!({ "site": "shop" })).await;
    for (query, expected) in [
        ("", "old named thrown gap"),
        ("limit=2", "thrown gap"),
        ("after=start&limit=2", "old named"),
        ("level=warn", "thrown gap"),
        ("function=it%27s+100%25", "named gap"),
        ("function=it%25", "gap"),
        ("request=+01JF3V8Q2M7XK4T9RZ5B6N0CDE", "thrown"),
        ("request=01jf3v8q2m7xk4t9rz5b6n0cde", "thrown"),
        ("request=%E2%80%A65B6N0CDE", "thrown"),
        ("request=01JF3V8Q2M7XK4T9RZ5B6N0CDF", ""),
        ("request=%E6%97%A5%E6%9C%AC%E8%AA%9E", ""),
        (&format!("deploy={}", id(1)), "named gap"),
        (&format!("since={}", now - MINUTE), "named thrown gap"),
    ] {
        assert_eq!(messages(&owner.page("shop", query).await), expected, "{query}");
    }
    let gap = owner.page("shop", "limit=1").await;
    assert_eq!((gap.entries[0].source, gap.entries[0].dropped), (Source::Platform, 7));
    for query in ["limit=0", "limit=1001", "level=loud", "after=7", "deploy=x", "since=-1"] {
        let refusal = owner.get(&format!("GET /v1/sites/shop/logs?{query}")).await;
        refusal.refused(400, query.split('=').next().unwrap());
    }

    let (other, _) = rig.token(json!({ "site": "blog" })).await;
    for path in ["logs", "stats"] {
        other.get(&format!("GET /v1/sites/shop/{path}")).await.refused(403, "blog alone");
    }
    let own = other.page("blog", &format!("request=5B6N0CDE&after={}", gap.cursor)).await;
    assert_eq!(messages(&own), "\u{fffd}\u{1b}[1m");
    assert!(own.entries[0].at <= clock::now());
    assert_eq!(other.stats("blog", "").await.total.requests, 0);
    assert_eq!(owner.stats("shop", "").await.total.requests, 3);

    for (now, left) in [(now, 5), (now + 7 * DAY - MINUTE, 4), (now + 8 * DAY, 0)] {
        expire(&rig.control, now).await.unwrap();
        assert_eq!(rig.stored().await[0], left);
    }
}

pub(super) async fn a_follower_hears_each_line_once_whichever_replica_stores_it(
    mut backend: Backend,
) {
    // No follower looks for itself before its wait is over, so each has to be woken.
    backend.config.timing.tick = 10 * DEADLINE;
    let first = backend.start().await;
    let second = if backend.config.database.is_some() { Some(backend.start().await) } else { None };
    let rigs = [&first, second.as_ref().unwrap_or(&first)];
    first.add_site("shop").await;
    let credentials = first.join(Role::Agent, "a").await;
    let agents = rigs.map(|rig| rig.holder_of(&credentials));

    let start = first.admin.page("shop", "").await.cursor;
    let query = format!("GET /v1/sites/shop/logs?after={start}&wait=30000&level=error");
    let followers = (0..=MAX_FOLLOWERS).map(|_| Box::pin(first.admin.get(&query)));
    let (one_too_many, _, followers) = select_all(followers).await;
    one_too_many.refused(503, "already follow");
    let began = std::time::Instant::now();
    for line in [line("unwanted"), Line { level: Level::Error, ..line("wanted") }] {
        agents[1].call(SHIP, first.lines("shop", [line]).await).await.ok();
    }
    for reply in join_all(followers).await {
        assert_eq!(messages(&reply.json()), "wanted");
    }
    assert!(began.elapsed().as_secs() < 25, "the followers were not woken");

    // Four senders at once, and each sends everything to both replicas.
    let mut cursor = first.admin.page("shop", "").await.cursor;
    let send = async |run: u64| {
        for number in 1..=5 {
            let lines = (0..5).map(|line_number| line(run * 100 + number * 10 + line_number));
            let shipment = Shipment { run, number, ..first.lines("shop", lines).await };
            let replies = join_all(agents.iter().map(|agent| agent.call(SHIP, &shipment))).await;
            replies.into_iter().for_each(|reply| drop(reply.ok()));
        }
    };
    let follow = async {
        let mut heard = Vec::new();
        for rig in rigs.iter().cycle() {
            let page = rig.admin.page("shop", &format!("after={cursor}&wait=30000&limit=7")).await;
            assert!(!page.entries.is_empty(), "{heard:?}");
            heard.extend(page.entries.iter().map(|entry| entry.message.parse::<u64>().unwrap()));
            cursor = page.cursor;
            if heard.len() >= 100 {
                break;
            }
        }
        heard
    };
    let (_, mut heard) = tokio::join!(join_all((1..=4).map(send)), follow);
    heard.sort_by_key(|number| number / 100);
    assert!(heard.len() == 100 && heard.is_sorted_by(|a, b| a < b), "{heard:?}");
    let end = first.admin.page("shop", &format!("after={cursor}&wait=1")).await;
    assert_eq!((end.entries.len(), end.cursor), (0, cursor));
}

pub(super) async fn a_flood_evicts_only_its_own_sites_lines(mut backend: Backend) {
    const KEPT: usize = 75;
    let long = |number: usize| line(format!("{number:<32768}"));
    backend.config.logs.site_bytes = (KEPT * long(0).bytes()) as u64;
    let rig = backend.start().await;
    rig.add_site("loud").await;
    rig.add_site("quiet").await;
    let agent = rig.member(Role::Agent, "a").await;
    let cursor = rig.admin.page("loud", "").await.cursor;

    // Neither waits for the other's lock.
    let held = rig.control.store.write().await.unwrap();
    agent.call(SHIP, rig.lines("quiet", [line("whisper")]).await).await.ok();
    drop(held);
    let mut held = rig.control.telemetry.store.begin().await.unwrap();
    held.execute("UPDATE log_sites SET head = head", args![]).await.unwrap();
    rig.add_site("third").await;
    drop(held);

    agent.call(SHIP, rig.lines("loud", (0..KEPT).map(long)).await).await.ok();
    assert_eq!(rig.stored().await[0], KEPT as u64 + 1);
    agent.call(SHIP, rig.lines("loud", (KEPT..KEPT + 3).map(long)).await).await.ok();
    assert_eq!(rig.stored().await[0], KEPT as u64 + 1);
    assert_eq!(messages(&rig.admin.page("quiet", "").await), "whisper");

    let page = rig.admin.page("loud", &format!("after={cursor}&limit=1000")).await;
    let rest = rig.admin.page("loud", &format!("after={}&limit=1000", page.cursor)).await;
    assert_eq!((page.missed, page.entries.len(), page.more), (3, 64, true));
    assert_eq!((rest.missed, rest.more), (0, false));
    let entries = page.entries.iter().chain(&rest.entries);
    assert!(entries.map(|entry| entry.message.trim().parse::<usize>().unwrap()).eq(3..KEPT + 3));

    let empty = serde_json::to_string(&shipment(Vec::new(), Vec::new())).unwrap();
    let full = " ".repeat(MAX_SHIPMENT_BYTES - empty.len()) + &empty;
    agent.send(SHIP, full.clone()).await.ok();
    agent.send(SHIP, full + " ").await.refused(413, "is over");
}

pub(super) async fn a_deleted_site_takes_its_lines_and_counts_with_it(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.add_site("blog").await;
    let edge = rig.member(Role::Edge, "e").await;
    for site in ["shop", "blog"] {
        edge.call(SHIP, rig.lines(site, [line("a"), line("b")]).await).await.ok();
        edge.call(SHIP, rig.counts(site, clock::now(), 1).await).await.ok();
    }
    let cursor = rig.admin.page("shop", "").await.cursor;
    let unnamed = |line| {
        let log = SiteLog { site: "shop".parse().unwrap(), site_id: None, lines: vec![line] };
        shipment(vec![log], Vec::new())
    };
    let late = [
        rig.lines("shop", [Line { at: u64::MAX, ..line("late") }]).await,
        rig.counts("shop", u64::MAX, 1).await,
        unnamed(Line { at: clock::now() - 1, ..line("late") }),
    ];

    rig.admin.get("DELETE /v1/sites/shop").await.ok();
    rig.admin.get("GET /v1/sites/shop/logs").await.refused(404, "no site");
    rig.add_site("shop").await;
    for shipment in late {
        edge.call(SHIP, shipment).await.ok();
    }
    assert_eq!(messages(&rig.admin.page("shop", "").await), "");
    assert_eq!(rig.admin.stats("shop", "").await.total.requests, 0);
    eventually("only the other site's rows", async || rig.stored().await == [2, 2]).await;

    edge.call(SHIP, unnamed(line("new"))).await.ok();
    assert_eq!(messages(&rig.admin.page("shop", &format!("after={cursor}")).await), "new");
}

pub(super) async fn counts_add_up_by_minute_and_hour_and_expire(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let edge = rig.member(Role::Edge, "e").await;
    let start = (clock::now() / HOUR - 2) * HOUR;
    for (after, requests) in [(0, 1), (MINUTE - 1, 2), (2 * MINUTE, 4), (HOUR, 8)] {
        let shipment = rig.counts("shop", start + after, requests).await;
        edge.call(SHIP, &shipment).await.ok();
        edge.call(SHIP, &shipment).await.ok();
    }
    for (step, expected) in [(MINUTE, [3, 0, 4]), (30 * MINUTE, [7, 0, 8]), (HOUR, [7, 8, 0])] {
        let stats = rig.admin.stats("shop", &format!("since={}&step={step}", start + 1)).await;
        let points = [0, 1, 2].map(|index| &stats.points[index]);
        assert_eq!(points.map(|point| point.requests), expected);
        assert_eq!(points.map(|point| point.at), [start, start + step, start + 2 * step]);
        assert_eq!(points.map(|point| point.latency.is_some()), expected.map(|count| count > 0));
        assert_eq!((stats.total.statuses.success, stats.total.latency.unwrap().p50_ms), (15, 0.85));
    }
    assert_eq!(rig.admin.stats("shop", "").await.points.len(), 61);
    rig.admin.get("GET /v1/sites/shop/stats?step=1000").await.refused(400, "minutes");

    for (after, rows) in [(2 * DAY, 5), (3 * DAY, 2), (90 * DAY, 2), (91 * DAY, 0)] {
        expire(&rig.control, start + after).await.unwrap();
        assert_eq!(rig.stored().await[1], rows);
    }
}
