//! The log of purges.

use serde_json::json;
use tindra_protocol::{
    api::{Purge, PurgeExchange, PurgeNews, Purged},
    fleet::Role,
};

use super::rig::{Backend, Caller, poll};
use crate::{store::KEPT_PURGES, store::args};

fn purge(tag: &str) -> Purge {
    Purge { site: "shop".parse().unwrap(), tags: Some(vec![tag.into()]) }
}

async fn exchange(edge: &Caller, seen: u64, made: &[Purge]) -> PurgeNews {
    edge.call("POST /purges", PurgeExchange { seen, made: made.into() }).await.json()
}

pub(super) async fn an_edge_reads_what_it_missed_on_any_replica_but_not_its_own(backend: Backend) {
    let (rig, other) = (backend.start().await, backend.start().await);
    rig.add_site("shop").await;
    let (near, far) = (rig.member(Role::Edge, "near").await, other.member(Role::Edge, "far").await);
    // It names no endpoint, so it cannot be told at once.
    near.call("POST /view", poll("near", 0, 1)).await.ok();

    let order =
        async |tags| rig.admin.call("POST /v1/sites/shop/purge", json!({ "tags": tags })).await;
    let purged: Purged = order(json!([" News "])).await.json();
    assert_eq!(purged, Purged { edges: 0, lagging: vec!["near".into()] });
    order(json!([])).await.refused(400, "give none");
    order(json!(vec!["t"; Purge::MAX_TAGS + 1])).await.refused(413, "split the list");

    let own = exchange(&near, 0, &[purge("sport")]).await;
    assert_eq!(own.purges, [purge("news")]);
    let news = exchange(&far, 0, &[]).await;
    assert_eq!((news.purges, news.through), (vec![purge("news"), purge("sport")], own.through));
    let nothing = PurgeNews { through: own.through, ..PurgeNews::default() };
    assert_eq!(exchange(&far, own.through, &[]).await, nothing);
}

pub(super) async fn an_edge_that_is_behind_the_whole_log_purges_everything(backend: Backend) {
    let rig = backend.start().await;
    let edge = rig.member(Role::Edge, "e").await;
    let mut tx = rig.control.store.write().await.unwrap();
    let fill = "WITH RECURSIVE counted (n) AS
                (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM counted WHERE n < $1)
                INSERT INTO purges (number, edge, purge) SELECT n, '', $2 FROM counted";
    tx.execute(fill, args![KEPT_PURGES, crate::store::json(&purge("old"))]).await.unwrap();
    tx.add_purge("", &purge("new")).await.unwrap();
    assert_eq!(tx.number("SELECT COUNT(*) FROM purges", args![]).await.unwrap(), KEPT_PURGES);
    tx.commit().await.unwrap();

    let lost = exchange(&edge, 0, &[]).await;
    assert!(lost.everything && lost.through > KEPT_PURGES, "{lost:?}");
    let (mut news, mut read) = (PurgeNews { through: 2, more: true, ..PurgeNews::default() }, 0);
    while news.more {
        news = exchange(&edge, news.through, &[]).await;
        read += news.purges.len() as u64;
    }
    assert_eq!((read, news.through, news.everything), (KEPT_PURGES - 1, lost.through, false));
}
