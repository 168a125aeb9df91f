//! Sites, variables, domains and the audit log.

use serde_json::{Value, json};
use tindra_protocol::{
    Digest,
    api::{AuditEntry, DeployPlan},
    fleet::Role,
};

use super::rig::{Backend, manifest};
use crate::{clock, deploys::collect, objects, store::args};

const CHANGE: &str = "PATCH /v1/sites/shop/variables";

pub(super) async fn variables_are_sealed_and_a_change_renames_them(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let edge = rig.member(Role::Edge, "e").await;
    rig.admin.call(CHANGE, json!({ "KEY": "hunter2", "GONE": "å\n" })).await.ok();
    let before = rig.sites().await.remove(0);
    let sent: Value = edge.get(&format!("GET /variables/{}", before.variables)).await.json();
    assert_eq!((&sent["GONE"], &sent["URL"]), (&json!("å\n"), &json!("http://shop.localhost")));

    let mut db = rig.control.store.db().await.unwrap();
    let stored = db.all::<(String,)>("SELECT variables FROM sites", args![]).await.unwrap();
    for text in [stored[0].0.clone(), format!("{:?}", rig.sites().await)] {
        assert!(!text.contains("hunter2") && !text.contains(&hex::encode("hunter2")));
    }

    rig.admin.call(CHANGE, json!({ "KEY": "hunter2" })).await.ok();
    assert_eq!(rig.sites().await[0].variables, before.variables);
    rig.admin.call(CHANGE, json!({ "GONE": null })).await.ok();
    assert_ne!(rig.sites().await[0].variables, before.variables);
    assert_eq!(edge.get(&format!("GET /variables/{}", before.variables)).await.status, 404);

    rig.admin.call(CHANGE, json!({ "A": "1", "B=": "2" })).await.refused(400, "variable's name");
    rig.admin.call(CHANGE, json!({ "A": "\0" })).await.refused(400, "NUL");
    assert_eq!(rig.admin.get("GET /v1/sites/shop/variables").await.ok(), r#"{"KEY":"hunter2"}"#);
    let most = "x".repeat(256 * 1024 - r#"{"KEY":""}"#.len());
    rig.admin.call(CHANGE, json!({ "KEY": most })).await.ok();
    rig.admin.call(CHANGE, json!({ "KEY": most + "x" })).await.refused(413, "262144 bytes");
    rig.admin.send(CHANGE, " ".repeat((1 << 20) + 1)).await.refused(413, "1048576 bytes");
}

pub(super) async fn a_domain_has_one_owner_and_one_spelling(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("blog").await;
    rig.add_site("shop").await;
    let domain = async |method: &str, site: &str, host: &str| {
        rig.admin.get(&format!("{method} /v1/sites/{site}/domains/{host}")).await
    };
    domain("PUT", "blog", "WWW.Example.test.").await.ok();
    domain("PUT", "blog", "b%C3%BCcher.test").await.ok();
    assert_eq!(
        rig.sites().await[0].hosts,
        ["blog.localhost", "www.example.test", "xn--bcher-kva.test"]
    );
    domain("PUT", "shop", "www.example.test").await.refused(409, "belongs to the site blog");
    domain("DELETE", "shop", "www.example.test").await.refused(404, "has no domain");
    domain("PUT", "shop", "blog.localhost").await.refused(400, "belong to sites by name");
    for host in ["a..b", "*.test", "127.0.0.1", "a.test:80"] {
        domain("PUT", "shop", host).await.refused(400, "not a host name");
    }
    domain("DELETE", "blog", "www.example.test").await.ok();
    domain("PUT", "shop", "www.example.test").await.ok();

    let (shop, mut tx) = (rig.sites().await.remove(1), rig.control.store.write().await.unwrap());
    for number in 2..100 {
        tx.add_domain(&format!("d{number}.test"), &shop.id).await.unwrap();
    }
    tx.commit().await.unwrap();
    domain("PUT", "shop", "last.test").await.ok();
    domain("PUT", "shop", "more.test").await.refused(409, "100 domains");

    // No name can spell another site's preview host, or make one that is too long.
    rig.add_site(&"n".repeat(49)).await;
    for name in ["010101010101--blog", &"n".repeat(50)] {
        rig.admin.call("POST /v1/sites", json!({ "name": name })).await.refused(400, "site's name");
    }
}

pub(super) async fn a_deleted_site_leaves_nothing_to_its_namesake(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.admin.call("POST /v1/sites", json!({ "name": "shop" })).await.refused(409, "already");
    rig.deploy("shop", 1, &["old"]).await;
    rig.admin.call(CHANGE, json!({ "KEY": "old" })).await.ok();
    rig.admin.get("PUT /v1/sites/shop/domains/a.test").await.ok();
    let settings = |memory_mib| json!({ "limits": { "memory_mib": memory_mib } });
    rig.admin.call("PUT /v1/sites/shop/settings", settings(1)).await.refused(400, "from 64");
    rig.admin.call("PUT /v1/sites/shop/settings", settings(128)).await.ok();
    let (owner, _) = rig.token(json!({ "site": "shop" })).await;
    let old = rig.sites().await.remove(0);
    assert_eq!(old.limits.memory_mib, 128);

    rig.admin.get("DELETE /v1/sites/shop").await.ok();
    rig.add_site("shop").await;
    assert_eq!(owner.get("GET /v1/sites/shop").await.status, 401);
    assert_eq!(rig.admin.get("GET /v1/sites/shop/variables").await.ok(), "{}");
    let new = rig.sites().await.remove(0);
    assert!(new.deploys.is_empty() && new.hosts.len() == 1 && new.limits != old.limits);
    let plan: DeployPlan = rig.create("shop", 1, &manifest(&["old"])).await.json();
    assert_eq!(plan.missing.len(), 1);

    let file = objects::content(&old.id, Digest::of("old"));
    assert!(rig.control.objects.has(&file).await.unwrap());
    collect(&rig.control, 0, clock::now()).await.unwrap();
    assert!(!rig.control.objects.has(&file).await.unwrap());
}

pub(super) async fn the_audit_log_has_each_change_and_no_secret(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    rig.add_site("blog").await;
    let (owner, token) = rig.token(json!({ "site": "shop" })).await;
    owner.call(CHANGE, json!({ "KEY": "hunter2" })).await.ok();
    owner.call(CHANGE, json!({ "": "refused" })).await.refused(400, "name");
    rig.deploy("shop", 1, &[]).await;
    rig.step("shop", 1, "publish").await.ok();

    let page = async |query: &str| {
        rig.admin.get(&format!("GET /v1/audit?{query}")).await.json::<Vec<AuditEntry>>()
    };
    let entries = page("site=shop").await;
    let actions: Vec<_> = entries.iter().rev().map(|entry| entry.action.as_str()).collect();
    assert_eq!(
        actions.join(" "),
        "site.create token.create variables.change deploy.create deploy.finish deploy.publish"
    );
    assert_eq!(
        (&*entries[3].actor, &*entries[3].detail),
        (&*format!("test ({token})"), "+KEY in production")
    );
    assert_eq!(page(&format!("limit=2&before={}", entries[0].id)).await, entries[1..3]);
    rig.admin.get("GET /v1/audit?limit=1001").await.refused(400, "1 to 1000");

    collect(&rig.control, 0, clock::now() + 401 * 24 * 3_600_000).await.unwrap();
    assert_eq!(page("limit=1000").await, entries[..1]);
}
