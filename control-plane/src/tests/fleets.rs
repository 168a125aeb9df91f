//! Rollouts and certificates, as the store keeps them.

use std::time::Duration;

use serde_json::{Value, json};
use tindra_protocol::{
    api::{Certificate, CertificatePair, Fleets, Phase, Rollout},
    fleet::{EdgeReport, Role},
};

use super::{
    DEADLINE, eventually,
    rig::{Backend, poll},
};
use crate::store::args;

pub(super) async fn a_rollout_needs_every_recent_edge_and_outlives_its_replica(
    mut backend: Backend,
) {
    backend.config.timing.node_timeout = DEADLINE;
    backend.config.timing.edge_timeout = DEADLINE;
    backend.config.timing.confirm = Duration::from_millis(1);
    let rig = backend.start().await;
    let (begin, green) = ("POST /v1/rollouts", json!({ "to": "green" }));
    rig.admin.call(begin, &green).await.refused(409, "no node serves");
    rig.node("a").await;
    rig.admin.call(begin, &green).await.refused(409, "no edge is connected");

    rig.member(Role::Edge, "e").await.call("POST /view", poll("e", 0, 0)).await.ok();
    let silent_since = crate::clock::now() - 2 * crate::clock::millis(DEADLINE);
    rig.control.reports.hear_edge(poll("lost", 0, 0).report, silent_since).unwrap();
    for (name, at) in [("left", silent_since), ("leaving", crate::clock::now())] {
        let last_word = EdgeReport { leaving: true, ..poll(name, 0, 0).report };
        rig.control.reports.hear_edge(last_word, at).unwrap();
    }
    rig.admin.call(begin, &green).await.refused(409, "the old fleet: lost.");
    let begun: Rollout =
        rig.admin.call(begin, json!({ "to": "green", "without_edges": ["lost"] })).await.json();
    assert_eq!(rig.view().shares, [(begun.from.clone(), 100)].into());

    rig.control.shutdown().await;
    let rig = backend.start().await;
    let latest = async || rig.admin.get("GET /v1/fleets").await.json::<Fleets>().rollout.unwrap();
    eventually("the rollout to go on", async || latest().await.phase == Phase::Joining).await;
    rig.admin.call(begin, &green).await.refused(409, "still joining");
    let mut db = rig.control.store.db().await.unwrap();
    let stored = db.json::<Value>("SELECT state FROM rollouts", args![]).await;
    assert_eq!(stored.unwrap().unwrap()["edges"], json!(["e"]), "those that must confirm");
    drop(db);
    for _ in 0..2 {
        let aborted: Rollout = rig.admin.get("POST /v1/rollouts/1/abort").await.json();
        assert!(aborted.failure.unwrap().starts_with("aborted by"));
    }
    rig.admin.get("GET /v1/rollouts/2").await.refused(404, "no rollout 2");
}

pub(super) async fn a_certificate_reaches_edges_by_its_version_and_a_bad_one_changes_nothing(
    backend: Backend,
) {
    let rig = backend.start().await;
    let made = rcgen::generate_simple_self_signed(["shop.test".to_owned()]).unwrap();
    let pair = CertificatePair { chain: made.cert.pem(), key: made.signing_key.serialize_pem() };
    let upload = "PUT /v1/certificates/Shop.test";
    rig.admin.call(upload, &pair).await.ok();
    let long =
        CertificatePair { chain: pair.chain.clone() + &" ".repeat(256 * 1024), ..pair.clone() };
    rig.admin.call(upload, &long).await.refused(413, "over 262144 bytes");
    let keyless = CertificatePair { key: String::new(), ..pair.clone() };
    rig.admin.call(upload, &keyless).await.refused(400, "private key");

    let edge = rig.member(Role::Edge, "e").await;
    let fetch = format!("GET /certificates/{}", rig.view().certificates["shop.test"]);
    assert_eq!(edge.get(&fetch).await.json::<CertificatePair>(), pair);
    let listed: Vec<Certificate> = rig.admin.get("GET /v1/certificates").await.json();
    assert!(matches!(&listed[..], [only] if only.host == "shop.test" && !only.from_acme));
    rig.admin.get("DELETE /v1/certificates/shop.test").await.ok();
    edge.get(&fetch).await.refused(404, "replaced");
    rig.admin.get("DELETE /v1/certificates/%2A.shop.test").await.refused(404, "for *.shop.test");
}
