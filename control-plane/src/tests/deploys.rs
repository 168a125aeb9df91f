//! From a manifest to a published deploy, and to the bin.

use std::time::Duration;

use http::Response;
use serde_json::json;
use tindra_net::{Listener, body, serve_http1};
use tindra_protocol::{
    Digest,
    api::{Deploy, DeployPlan, DeployState, Served},
    fleet::{self, Load, Role},
    link,
    manifest::{Function, Manifest},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    DEADLINE, eventually,
    rig::{Backend, Rig, at, bind, id, manifest, poll},
};
use crate::{clock, deploys::collect, objects};

async fn with_shop(backend: &Backend) -> Rig {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig
}

pub(super) async fn a_deploy_uploads_only_what_is_missing_and_never_changes(mut backend: Backend) {
    backend.config.limits.deploys = 2;
    let rig = with_shop(&backend).await;
    // Several parts long.
    let large = "0123456789abcdef".repeat(1 << 20) + "end";
    let served = rig.deploy("shop", 1, &["a", "", &large]).await;
    assert_eq!(served.url, "http://010101010101--shop.localhost");

    let second = manifest(&["a", "b", "b", &large]);
    for _ in 0..2 {
        let plan: DeployPlan = rig.create("shop", 2, &second).await.json();
        assert_eq!(plan.missing, [Digest::of("b")]);
    }
    rig.create("shop", 2, &manifest(&["c"])).await.refused(409, "cannot change");
    rig.create("shop", 3, &second).await.refused(409, "which is the limit");
    rig.step("shop", 2, "finish").await.refused(409, "not uploaded");
    rig.step("shop", 2, "publish").await.refused(409, "not finished");

    let site = rig.sites().await.remove(0);
    assert!(site.deploys.len() == 1 && site.published.is_none(), "{site:?}");
    let edge = rig.member(Role::Edge, "e").await;
    let text = edge
        .get(&format!(
            "GET {}",
            fleet::manifest_path(&site.id, site.deploys[0].id, site.deploys[0].manifest)
        ))
        .await
        .ok();
    assert_eq!(Digest::of(text), site.deploys[0].manifest);
    for text in ["", &large] {
        assert!(
            edge.get(&format!("GET {}", fleet::object_path(&site.id, Digest::of(text)))).await.ok()
                == text
        );
    }
}

pub(super) async fn the_server_checks_each_digest_and_size_itself(mut backend: Backend) {
    backend.config.limits.image_bytes = 4;
    let rig = with_shop(&backend).await;
    let with_image = Manifest { image: Some(Digest::of("image")), ..manifest(&["true"]) };
    rig.create("shop", 1, &with_image).await.ok();
    let line = at("PUT", "shop", 1, &format!("/blobs/{}", Digest::of("true")));
    rig.admin.send(&line, "fake").await.refused(400, "digest is");
    rig.admin.send(&line, "true!").await.refused(413, "over 4 bytes");
    rig.upload("shop", 1, "image").await.refused(413, "over 4 bytes");
    rig.upload("shop", 1, "stray").await.refused(400, "the manifest has no");
    let key = objects::content(&rig.sites().await[0].id, Digest::of("true"));
    assert!(!rig.control.objects.has(&key).await.unwrap());

    let mut lying = manifest(&["true"]);
    lying.files.get_mut("/0").unwrap().size = 9;
    rig.create("shop", 2, &lying).await.ok();
    rig.upload("shop", 2, "true").await.ok();
    rig.step("shop", 2, "finish").await.refused(400, "is 4 bytes, not 9");

    let future = Manifest { format: 99, ..Manifest::default() };
    rig.create("shop", 3, &future).await.refused(400, "format 99");
    rig.admin.send(&at("PUT", "shop", 3, ""), "{\n nope").await.refused(400, "line 2");
}

pub(super) async fn a_site_cannot_claim_anothers_file_by_its_digest(backend: Backend) {
    let rig = with_shop(&backend).await;
    rig.add_site("thief").await;
    rig.deploy("shop", 1, &["private"]).await;
    let as_image = Manifest { image: Some(Digest::of("private")), ..Manifest::default() };
    for (number, claim) in [(1, manifest(&["private"])), (2, as_image)] {
        let plan: DeployPlan = rig.create("thief", number, &claim).await.json();
        assert_eq!(plan.missing, [Digest::of("private")]);
        let line = at("PUT", "thief", number, &format!("/blobs/{}", plan.missing[0]));
        rig.admin.send(&line, "guessed").await.refused(400, "digest is");
        rig.step("thief", number, "finish").await.refused(409, "not uploaded");
    }
}

pub(super) async fn each_rollback_goes_one_publication_further_back(backend: Backend) {
    let rig = with_shop(&backend).await;
    let roll_back = async |to: Option<u8>| {
        rig.admin.call("POST /v1/sites/shop/rollback", json!({ "to": to.map(id) })).await
    };
    for number in 1..=5 {
        rig.deploy("shop", number, &[]).await;
    }
    for number in [1, 2, 3, 3, 5] {
        let served: Served = rig.step("shop", number, "publish").await.json();
        assert_eq!(served.url, "http://shop.localhost");
    }
    roll_back(Some(4)).await.refused(409, "never published");
    for (to, expected) in [(None, 3), (Some(2), 2), (Some(2), 2), (None, 1)] {
        let Deploy { id: found, state, .. } = roll_back(to).await.json::<Served>().deploy;
        assert_eq!((found, state), (id(expected), DeployState::Published));
        assert_eq!(rig.sites().await[0].published, Some(found));
    }
    roll_back(None).await.refused(409, "no earlier");
    rig.admin.get(&at("DELETE", "shop", 1, "")).await.refused(409, "is published");
}

/// An edge's admin port, at which the test answers each call with an error code or none.
async fn edge_port(
    rig: &Rig,
) -> (String, mpsc::Receiver<(Load, oneshot::Sender<Option<&'static str>>)>) {
    let ((tcp, address), (calls, received)) = (bind().await, mpsc::channel(1));
    let [listener] =
        Listener::mutual_tls(tcp, &rig.join(Role::Edge, "e").await, [&[Role::Control]]);
    tokio::spawn(async move {
        loop {
            let calls = &calls;
            let answer = |request: http::Request<_>| async move {
                let json = body::collect(request.into_body(), usize::MAX).await.unwrap();
                let load = serde_json::from_slice(&json).unwrap();
                let (answer, answered) = oneshot::channel();
                calls.send((load, answer)).await.unwrap();
                let response = match answered.await.unwrap() {
                    Some(code) => Response::builder().status(500).header(link::ERROR, code),
                    None => Response::builder(),
                };
                response.header("connection", "close").body(body::full("boom")).unwrap()
            };
            serve_http1(listener.accept().await, answer).await;
        }
    });
    (address.to_string(), received)
}

pub(super) async fn publishing_waits_for_the_functions_to_load_and_the_edge_to_confirm(
    mut backend: Backend,
) {
    (backend.config.timing.edge_timeout, backend.config.timing.confirm) = (DEADLINE, DEADLINE);
    let rig = with_shop(&backend).await;
    let functions = [("f".into(), Function::default())].into();
    let manifest = Manifest { image: Some(Digest::of("image")), functions, ..Manifest::default() };
    rig.create("shop", 1, &manifest).await.ok();
    rig.upload("shop", 1, "image").await.ok();
    rig.step("shop", 1, "finish").await.ok();
    rig.step("shop", 1, "publish").await.refused(503, "no edge");

    // The edge talks to another replica.
    let (endpoint, mut calls) = edge_port(&rig).await;
    let edge = backend.start().await.member(Role::Edge, "e").await;
    let report = async |version| {
        let mut poll = poll("e", version, 0);
        poll.report.endpoint = endpoint.clone();
        edge.call("POST /view", poll).await.ok();
    };
    report(0).await;
    eventually("the edge", async || !rig.control.live_edges().is_empty()).await;
    let published = async || rig.sites().await[0].published;
    let mut answer = async |code| {
        let (load, answer) = calls.recv().await.unwrap();
        assert_eq!((load.deploy, published().await), (id(1), None));
        answer.send(code).unwrap();
    };
    for (code, status) in [("load_failed", 422), ("no_node", 503)] {
        tokio::join!(rig.step("shop", 1, "publish"), answer(Some(code))).0.refused(status, "boom");
    }
    let confirm = async {
        answer(None).await;
        eventually("publication", async || published().await.is_some()).await;
        report(rig.control.snapshot().version).await;
    };
    let served: Served = tokio::join!(rig.step("shop", 1, "publish"), confirm).0.json();
    assert_eq!((served.edges, served.lagging.len()), (1, 0));

    backend.config.timing.confirm = Duration::from_millis(1);
    assert_eq!(backend.start().await.deploy("shop", 2, &[]).await.lagging, ["e"]);
}

pub(super) async fn retention_collects_old_deploys_and_only_their_own_files(mut backend: Backend) {
    backend.config.retention.deploys = 1;
    let rig = with_shop(&backend).await;
    let texts = ["one", "two", "three", "four", "five"];
    for (number, text) in (1..).zip(texts) {
        rig.deploy("shop", number, &["shared", text]).await;
    }
    for number in 1..=3 {
        rig.step("shop", number, "publish").await.ok();
    }
    rig.create("shop", 6, &manifest(&["abandoned", "never sent"])).await.ok();
    rig.upload("shop", 6, "abandoned").await.ok();
    let kept = async || {
        let deploys: Vec<Deploy> = rig.admin.get("GET /v1/sites/shop/deploys").await.json();
        deploys.iter().map(|deploy| deploy.id.0[0]).collect::<Vec<_>>()
    };
    collect(&rig.control, 0, clock::now()).await.unwrap();
    assert_eq!(kept().await, [6, 5, 4, 3, 2, 1]);

    let site = rig.sites().await.remove(0);
    collect(&rig.control, 0, clock::now() + 25 * 3_600_000).await.unwrap();
    assert_eq!(kept().await, [5, 3, 2]);
    assert_eq!(rig.sites().await[0].deploys.len(), 3);
    let has = async |key| rig.control.objects.has(&key).await.unwrap();
    for text in texts.into_iter().chain(["shared", "abandoned"]) {
        let expected = ["shared", "two", "three", "five"].contains(&text);
        assert_eq!(has(objects::content(&site.id, Digest::of(text))).await, expected, "{text}");
    }
    assert!(!has(objects::manifest(&site.id, id(1), site.deploys[4].manifest)).await);

    // A file that is wanted again while it is being deleted has to wait, and is then stored afresh.
    rig.admin.get(&at("DELETE", "shop", 5, "")).await.ok();
    let mut tx = rig.control.store.write().await.unwrap();
    tx.mark_object_deleting(&site.id, Digest::of("five")).await.unwrap();
    tx.commit().await.unwrap();
    let plan: DeployPlan = rig.create("shop", 7, &manifest(&["five"])).await.json();
    assert_eq!(plan.missing, [Digest::of("five")]);
    rig.upload("shop", 7, "five").await.refused(503, "being deleted");
    collect(&rig.control, 0, clock::now()).await.unwrap();
    rig.deploy("shop", 7, &["five"]).await;
    assert!(has(objects::content(&site.id, Digest::of("five"))).await);
}
