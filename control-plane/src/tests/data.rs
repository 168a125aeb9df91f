//! Sites' Blobs.

use serde_json::{Value, json};
use tindra_protocol::{
    Digest,
    api::DeployPlan,
    manifest::{DeployBlob, File},
};

use super::rig::{Backend, Caller, Rig, id, manifest};
use crate::{clock, deploys::collect, store::args};

const DAY: u64 = 24 * 3600 * 1000;

/// Every page of a listing, as keys and directories.
async fn list(rig: &Rig, path: &str) -> (Vec<String>, Vec<String>) {
    let (mut keys, mut directories, mut cursor) = (Vec::new(), Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let page: Value = rig.admin.get(&format!("GET {path}&cursor={from}")).await.json();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        keys.extend(page["blobs"].as_array().unwrap().iter().filter_map(|it| text(&it["key"])));
        directories.extend(page["directories"].as_array().unwrap().iter().filter_map(text));
        cursor = text(&page["next_cursor"]);
    }
    (keys, directories)
}

pub(super) async fn pages_hold_each_key_once_in_the_order_of_their_bytes(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let mut keys: Vec<_> = (0..1500).flat_map(|it| [format!("a/{it}"), format!("k{it}")]).collect();
    keys.extend(["a", "a-b", "a0", "B/x", "é/x"].map(String::from));
    let file = File { digest: Digest::of("seed"), size: 4 };
    let mut seeded = manifest(&[]);
    seeded.blobs = keys
        .iter()
        .map(|key| (key.clone(), DeployBlob { file, metadata: String::new() }))
        .collect();
    assert_eq!(rig.create("shop", 1, &seeded).await.json::<DeployPlan>().missing, [file.digest]);
    rig.upload("shop", 1, "seed").await.ok();
    rig.step("shop", 1, "finish").await.ok();

    let store = format!("/api/v1/blobs/shop/deploy:{}", id(1));
    keys.sort();
    assert_eq!(list(&rig, &format!("{store}?")).await.0, keys);
    keys.retain(|key| !key.contains('/'));
    assert_eq!(
        list(&rig, &format!("{store}?directories=true")).await,
        (keys, ["B", "a", "é"].map(String::from).into())
    );
    assert_eq!(list(&rig, &format!("{store}?prefix=a/149")).await.0.len(), 11);
    assert_eq!(rig.admin.get(&format!("GET {store}/%C3%A9/x")).await.ok(), "seed");
    rig.admin.get(&format!("DELETE {store}/")).await.refused(400, "key");

    rig.admin.get(&format!("DELETE /v1/sites/shop/deploys/{}", id(1))).await.ok();
    collect(&rig.control, 0, clock::now()).await.unwrap();
    assert_eq!(
        rig.admin.get("GET /api/v1/blobs/shop").await.json::<Value>(),
        json!({ "stores": [] })
    );
}

pub(super) async fn writes_wait_for_no_deploy_and_what_they_replace_is_collected(backend: Backend) {
    let rig = backend.start().await;
    rig.add_site("shop").await;
    let edge: Caller = rig.member(tindra_protocol::fleet::Role::Edge, "e").await;
    let site = rig.sites().await.remove(0).id;
    let (path, large) = (format!("/data/{site}/blobs/site:a/large"), "x".repeat(100_000));

    let deploy_lock = rig.control.store.write().await.unwrap();
    for text in ["y".repeat(100_000), large.clone()] {
        edge.send(&format!("PUT {path}"), text).await.ok();
    }
    drop(deploy_lock);
    let count =
        async |sql| rig.control.data.store.db().await.unwrap().number(sql, args![]).await.unwrap();
    collect(&rig.control, 0, clock::now()).await.unwrap();
    assert_eq!(count("SELECT COUNT(*) FROM data_garbage").await, 1);
    collect(&rig.control, 0, clock::now() + DAY).await.unwrap();
    assert_eq!(count("SELECT COUNT(*) FROM data_garbage").await, 0);
    assert_eq!(edge.get(&format!("GET {path}")).await.ok(), large);
    edge.get(&format!("DELETE {path}")).await.ok();
    assert_eq!(count("SELECT bytes FROM data_usage").await, 0);

    edge.send(&format!("PUT {path}"), large).await.ok();
    rig.admin.get("DELETE /v1/sites/shop").await.ok();
    edge.send(&format!("PUT {path}"), "late").await.refused(409, "deleted");
    collect(&rig.control, 0, clock::now()).await.unwrap();
    assert_eq!(count("SELECT COUNT(*) FROM data_blobs").await, 0);
    assert!(!rig.control.objects.has_any_under("sites").await.unwrap());
}
