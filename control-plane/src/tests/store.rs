//! Several replicas on one store.

use std::{fs, future::pending, sync::Arc, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use tindra_protocol::fleet::Role;
use tokio::sync::Semaphore;

use super::{
    eventually,
    rig::{Backend, poll},
};
use crate::{Control, store::args};

pub(super) async fn replicas_that_start_together_share_one_cluster(backend: Backend) {
    // SQLite is not meant for replicas, and cannot be created by two at once.
    if backend.config.database.is_none() {
        backend.start().await;
    }
    let rigs = join_all((0..3).map(|_| backend.start())).await;
    let create = rigs.iter().map(|rig| rig.admin.call("POST /v1/sites", json!({ "name": "shop" })));
    let mut statuses: Vec<_> = join_all(create).await.iter().map(|reply| reply.status).collect();
    statuses.sort();
    assert_eq!(statuses, [200, 409, 409]);

    let names = ["A", "B", "C"].map(|name| json!({ name: "1" }));
    let change = rigs.iter().zip(names);
    let change = change.map(|(rig, name)| rig.admin.call("PATCH /v1/sites/shop/variables", name));
    assert!(join_all(change).await.iter().all(|reply| reply.status == 204));
    let variables = rigs[0].admin.get("GET /v1/sites/shop/variables").await.ok();
    assert_eq!(variables, r#"{"A":"1","B":"1","C":"1"}"#);

    eventually("one view", async || rigs.iter().all(|rig| rig.view() == rigs[0].view())).await;
    let edge = rigs[1].holder_of(&rigs[0].join(Role::Edge, "e").await);
    edge.call("POST /view", poll("e", 0, 0)).await.ok();
}

pub(super) async fn one_replica_leads_until_it_stops(mut backend: Backend) {
    backend.config.timing.lease = Duration::from_secs(1);
    let rigs = [backend.start().await, backend.start().await];
    let mut db = rigs[0].control.store.db().await.unwrap();
    for (holder, now, taken) in [("a", 0, true), ("b", 9, false), ("a", 9, true), ("b", 18, false)]
    {
        assert_eq!(db.take_lease("manual", holder, now, now + 10).await.unwrap(), taken);
    }
    assert!(db.take_lease("manual", "b", 19, 29).await.unwrap());
    drop(db);

    let (seat, leader) = (Arc::new(Semaphore::new(1)), Arc::new(parking_lot::Mutex::new(None)));
    for (index, rig) in rigs.iter().enumerate() {
        let (seat, leader) = (seat.clone(), leader.clone());
        rig.control.lead("test", move |_| {
            let (seat, leader) = (seat.clone().try_acquire_owned(), leader.clone());
            async move {
                // A second leader would find the seat taken, and never count as one.
                let _seat = seat.expect("two lead at once");
                *leader.lock() = Some(index);
                pending().await
            }
        });
    }
    eventually("a leader", async || leader.lock().is_some()).await;
    let first = leader.lock().unwrap();
    // It loses the database, as in a partition.
    rigs[first].control.store.close().await;
    eventually("the other to lead", async || *leader.lock() == Some(1 - first)).await;
}

pub(super) async fn a_wrong_key_or_a_newer_schema_stops_the_start(backend: Backend) {
    let rig = backend.start().await;
    let refusal = async |config| Control::open(config).await.err().unwrap().to_string();
    let mut config = backend.config.clone();
    let other = config.data_dir.join("other.key");
    config.key_file = Some(other.clone());
    assert!(refusal(config.clone()).await.contains("copy the master.key"));
    fs::write(&other, format!("{}\r\n", "ab".repeat(32))).unwrap();
    assert!(refusal(config).await.contains("sealed with key"));

    let sql = "INSERT INTO migrations (version, applied_at) VALUES (9999, 0)";
    rig.control.store.db().await.unwrap().execute(sql, args![]).await.unwrap();
    assert!(refusal(backend.config.clone()).await.contains("upgrade Tindra"));
}
