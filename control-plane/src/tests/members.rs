//! Edges and agents: joining, heartbeats and the view.

use std::time::Duration;

use rcgen::CertificateParams;
use serde_json::json;
use tindra_net::Credentials;
use tindra_protocol::{
    Digest,
    api::{Cluster, NodeState},
    fleet::{
        self, Heartbeat, HeartbeatReply, Identity, Issued, JoinToken, NodeLoad, Poll, Position,
        Role, SiteChange, Update, WholeView,
    },
};

use super::{
    DEADLINE, eventually,
    rig::{Backend, Caller, Rig, heartbeat, key_and_request, poll},
};

fn nodes(rig: &Rig) -> Vec<String> {
    rig.view().nodes.into_iter().map(|node| node.id).collect()
}

pub(super) async fn a_certificate_says_what_the_token_allows_and_can_be_renewed(backend: Backend) {
    let rig = backend.start().await;
    let greedy = Identity { role: Role::Control, name: "boss".into() };
    let (key, csr) = key_and_request(CertificateParams::new(greedy.dns_names()).unwrap());
    let join = async |token: &JoinToken, name: &str, csr: &str| {
        rig.stranger().call("POST /join", json!({ "token": token, "name": name, "csr": csr })).await
    };
    let token = rig.control.join_token(Role::Agent, DEADLINE).await.unwrap();
    let expired = rig.control.join_token(Role::Agent, Duration::from_nanos(1)).await.unwrap();
    join(&expired, "a", &csr).await.refused(401, "expired");
    join(&JoinToken { role: Role::Edge, ..token.clone() }, "a", &csr).await.refused(401, "unknown");
    join(&token, "a.control", &csr).await.refused(400, "cannot name");
    join(&token, "a", "nonsense").await.refused(400, "CSR");
    rig.admin
        .call("POST /v1/join-tokens", json!({ "role": "control" }))
        .await
        .refused(400, "replica");

    let issued: Issued = join(&token, "a", &csr).await.json();
    assert!(issued.cluster_key.is_none() && issued.renew_at < issued.expires_at);
    let credentials =
        Credentials::from_pem(&issued.ca, &issued.certificate, &key, &issued.trust).unwrap();
    assert_eq!(credentials.identity(), &Identity { role: Role::Agent, name: "a".into() });
    assert_eq!(credentials.ca_digest(), token.ca);

    let (key, csr) = key_and_request(CertificateParams::default());
    let agent = rig.holder_of(&credentials);
    let renewed: Issued = agent.call("POST /renew", json!({ "csr": csr })).await.json();
    credentials.replace(&renewed.ca, &renewed.certificate, &key, &renewed.trust).unwrap();
    agent.call("POST /heartbeat", heartbeat("a")).await.ok();
    agent.call("POST /heartbeat", heartbeat("b")).await.refused(403, "is for a");

    let edge = rig.member(Role::Edge, "e").await;
    let renewed: Issued = edge.call("POST /renew", json!({ "csr": csr })).await.json();
    assert_eq!(renewed.service_key, Some(rig.control.authority.service_key));
    assert!(renewed.cluster_key.is_some() && renewed.cluster_key != renewed.service_key);
    join(&token, "a", &csr).await.ok();
    rig.node("b").await;
    join(&token, "b", &csr).await.refused(409, "a running agent is named b");
    edge.call("POST /view", poll("f", 0, 0)).await.refused(403, "is for e");
}

pub(super) async fn a_node_enters_the_view_with_its_images_and_leaves_it_when_silent(
    mut backend: Backend,
) {
    let rig = backend.start().await;
    let a = rig.member(Role::Agent, "a").await;
    let reply: HeartbeatReply = a.call("POST /heartbeat", heartbeat("a")).await.json();
    assert_eq!(reply.missing_images, ["runtime", "platform"].map(Digest::of));
    assert!(nodes(&rig).is_empty());
    let weightless = Heartbeat { weight: 0, ..heartbeat("a") };
    a.call("POST /heartbeat", weightless).await.refused(400, "weight");

    for name in ["a", "b", "c"] {
        rig.node(name).await;
    }
    for (line, draining) in [("PUT /v1/nodes/a/drain", true), ("DELETE /v1/nodes/a/drain", false)] {
        rig.admin.get(line).await.ok();
        a.call("POST /heartbeat", heartbeat("a")).await.ok();
        assert_eq!(rig.view().nodes[0].draining, draining);
    }
    for (started_at, left) in [(0, 3), (1, 2)] {
        a.call("POST /heartbeat", Heartbeat { leaving: true, started_at, ..heartbeat("a") })
            .await
            .ok();
        assert_eq!(nodes(&rig).len(), left);
    }
    rig.control.shutdown().await;

    // Both are silent across the restart, and then one speaks.
    backend.config.timing.node_timeout = Duration::from_millis(500);
    let rig = backend.start().await;
    let status = async || rig.admin.get("GET /v1/cluster").await.json::<Cluster>();
    eventually("protection", async || status().await.protecting).await;
    assert_eq!(nodes(&rig), ["b", "c"]);
    let b = rig.member(Role::Agent, "b").await;
    eventually("eviction", async || {
        b.call("POST /heartbeat", heartbeat("b")).await.ok();
        nodes(&rig) == ["b"]
    })
    .await;
}

pub(super) async fn a_node_that_keeps_failing_stays_out_until_it_is_admitted(backend: Backend) {
    let rig = backend.start().await;
    let (a, _, _) = (rig.node("a").await, rig.node("b").await, rig.node("c").await);
    let edge = rig.member(Role::Edge, "e").await;
    let accuse = async |failing: &[&str]| {
        let mut poll = poll("e", u64::MAX, 0);
        poll.report.failing = failing.iter().map(ToString::to_string).collect();
        edge.call("POST /view", poll).await.ok();
    };
    eventually("decommissioning", async || {
        accuse(&["a"]).await;
        nodes(&rig) == ["b", "c"]
    })
    .await;
    accuse(&[]).await;

    a.call("POST /heartbeat", Heartbeat { leaving: true, ..heartbeat("a") }).await.ok();
    let restarted = Heartbeat { started_at: 2, ..heartbeat("a") };
    assert!(a.call("POST /heartbeat", restarted).await.json::<HeartbeatReply>().decommissioned);
    a.call("POST /renew", json!({ "csr": "" })).await.refused(403, "decommissioned");
    let status: Cluster = rig.admin.get("GET /v1/cluster").await.json();
    assert_eq!((status.nodes[0].state, nodes(&rig).len()), (NodeState::Decommissioned, 2));

    rig.admin.get("DELETE /v1/nodes/a/decommission").await.ok();
    rig.admin.get("PUT /v1/nodes/b/decommission").await.ok();
    assert_eq!(nodes(&rig), ["a", "c"]);
}

pub(super) async fn polls_and_heartbeats_read_nothing_from_the_database(mut backend: Backend) {
    // No tick comes, so every read is a caller's.
    backend.config.timing.tick = 10 * DEADLINE;
    backend.config.timing.lease = 10 * DEADLINE;
    backend.config.timing.edge_timeout = 10 * DEADLINE;
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.deploy("shop", 1, &["a"]).await;
    let agent = rig.node("a").await;
    let mut edges = Vec::new();
    for name in (0..12).map(|number| format!("e{number}")) {
        edges.push((rig.member(Role::Edge, &name).await, name));
    }

    let ask = async |(edge, name): &(Caller, String), seen, position, wait_ms| {
        edge.call("POST /view", Poll { position: Some(position), ..poll(name, seen, wait_ms) })
            .await
    };
    // Only the first edge to ask for an update costs anything.
    let Update { version, position, .. } = ask(&edges[0], 0, Position::default(), 0).await.json();
    let before = rig.control.store.reads();
    for (requests, edge) in (0..).zip(&edges) {
        let mut update: Update = ask(edge, 0, Position::default(), 0).await.json();
        assert_eq!(ask(edge, version, update.position, 1).await.status, 204);
        let site = update.changes.remove(0).record.unwrap().site;
        let manifest = fleet::manifest_path(&site.id, site.deploys[0].id, site.deploys[0].manifest);
        for path in [manifest, fleet::object_path(&site.id, Digest::of("a"))] {
            edge.0.get(&format!("GET {path}")).await.ok();
        }
        let load = NodeLoad { requests, instances: 1 };
        agent.call("POST /heartbeat", Heartbeat { load, ..heartbeat("a") }).await.ok();
    }
    assert_eq!(rig.control.store.reads(), before);
    rig.control.catch_up().await.unwrap();
    assert_eq!(rig.control.store.reads(), before + 2, "a tick");

    let waiting = ask(&edges[0], version, position, u64::MAX);
    let update: Update = tokio::join!(waiting, rig.add_site("blog")).0.json();
    assert!(update.version > version && update.view.is_none() && !update.from_start);
    let [SiteChange { record: Some(only), .. }] = &update.changes[..] else {
        panic!("not one site")
    };
    assert_eq!(only.site.name.as_str(), "blog");

    let whole: WholeView = edges[1].0.call("POST /view", poll("e1", 0, 0)).await.json();
    assert_eq!(
        (whole.view.version, whole.view.nodes.len(), whole.sites.len()),
        (update.version, 1, 2)
    );

    // A version from while the control plane was down can only be one that a restore has undone.
    rig.control.shutdown().await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let rig = backend.start().await;
    let edge = (rig.member(Role::Edge, "e").await, "e".into());
    for (seen, from_start) in
        [(update.version, false), (update.version + 1, true), (u64::MAX, true)]
    {
        assert_eq!(
            ask(&edge, seen, update.position, 0).await.json::<Update>().from_start,
            from_start
        );
    }
}

pub(super) async fn a_shift_needs_a_region_with_a_node(backend: Backend) {
    let rig = backend.start().await;
    let shift = async |percent: u32| {
        let new = json!({ "to": "local", "percent": percent });
        rig.admin.call("PUT /v1/regions/north/shift", new).await
    };
    shift(30).await.refused(409, "has no node");
    rig.node("a").await;
    shift(101).await.refused(400, "1 to 100");
    shift(30).await.ok();
    shift(100).await.ok();
    assert_eq!(
        json!(rig.view().shifts),
        json!([{ "from": "north", "to": "local", "percent": 100 }])
    );
    rig.admin.get("DELETE /v1/regions/north/shift").await.ok();
    assert!(rig.view().shifts.is_empty());
}
