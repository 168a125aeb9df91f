//! Netlify Blobs, through the stock client.

use std::thread;

use serde_json::{Value, json};

use crate::{
    frameworks::installed,
    harness::{Cluster, Plan, Request},
};

/// Has the fixture's function run `script`, where `blobs` is the client and `store` is a site store.
#[track_caller]
fn run(request: Request, script: &str) -> Value {
    request.body(script).send().json()
}

fn run_on(cluster: &Cluster, site: &str, script: &str) -> Value {
    run(cluster.request(0, "POST", site, "/edge"), script)
}

const EVERYTHING: &str = "
    await store.deleteAll();
    const { etag } = await store.set('a/b c/å?', 'one', { metadata: { size: 'é' } });
    await store.setJSON('top', [1]);
    const large = new Uint8Array(300_000).fill(7);
    await store.set('a/large', new Blob([large]).stream());
    await store.set('empty', '');
    const read = await store.getWithMetadata('a/b c/å?');
    const streamed = await new Response(await store.get('a/large', { type: 'stream' })).bytes();
    const deploy = blobs.getDeployStore();
    return {
        read: [read.data, read.metadata, read.etag === etag, await store.get('empty'), await store.get('a')],
        unchanged: (await store.getWithMetadata('a/b c/å?', { etag })).data,
        head: (await store.getMetadata('a/b c/å?')).metadata,
        streamed: [streamed.length, streamed.at(-1)],
        conditions: [
            await store.set('top', 'x', { onlyIfNew: true }),
            await store.set('top', 'x', { onlyIfMatch: etag }),
            await store.set('a/b c/å?', 'two', { onlyIfMatch: etag }),
        ].map((it) => it.modified),
        keys: (await store.list({ prefix: 'a/' })).blobs.map((it) => it.key),
        directories: (await store.list({ directories: true })).directories,
        stores: (await blobs.listStores()).stores,
        built: [await deploy.get('from/build'), (await deploy.getMetadata('from/build')).metadata],
        deleted: (await store.delete('top'), await store.get('top')),
    };";

#[test]
fn every_call_works_from_both_kinds_of_function_under_dev_and_in_a_cluster() {
    let Some(site) = installed("blobs") else { return };
    site.write(".netlify/v1/blobs/deploy/from/build/blob", "seed");
    site.write(".netlify/v1/blobs/deploy/from/build/blob.meta.json", r#"{ "by": "build" }"#);
    let expected = json!({
        "read": ["one", { "size": "é" }, true, "", null],
        "unchanged": null,
        "head": { "size": "é" },
        "streamed": [300_000, 7],
        "conditions": [false, false, true],
        "keys": ["a/b c/å?", "a/large"],
        "directories": ["a"],
        "stores": ["notes"],
        "built": ["seed", { "by": "build" }],
        "deleted": null,
    });
    let (dev, cluster) = (site.serve(&[]), Cluster::start(1));
    cluster.deploy(&site, "shop");
    for path in ["/edge", "/serverless"] {
        assert_eq!(run(dev.request("POST", path), EVERYTHING), expected, "{path}");
        assert_eq!(run(cluster.request(0, "POST", "shop", path), EVERYTHING), expected, "{path}");
    }
    drop(dev);
    let again = site.serve(&[]);
    assert_eq!(run(again.request("POST", "/edge"), "return store.get('a/b c/å?')"), "two");

    let blobs = |words: &[&str]| cluster.run(&[&["blobs", "--site", "shop"], words].concat());
    blobs(&["set", "notes", "from/cli 100%", "hej"]);
    assert_eq!(blobs(&["get", "notes", "from/cli 100%"]), "hej");
    assert_eq!(blobs(&["list", "notes", "--prefix", "from"]).trim(), "from/cli 100%");
    blobs(&["delete", "notes", "empty"]);
    assert!(
        cluster
            .refuse(&["blobs", "get", "notes", "empty", "--site", "shop"])
            .contains("no such key")
    );
}

#[test]
fn a_write_is_durable_atomic_and_confined_to_its_site_and_quota() {
    let Some(site) = installed("blobs") else { return };
    let mut cluster = Plan { edges: 2, ..Plan::default() }.start();
    let published = cluster.deploy(&site, "shop");
    cluster.deploy(&site, "other");

    let etag = run_on(&cluster, "shop", "return (await store.set('count', '0')).etag");
    // Even writes of the same content exclude each other.
    let race =
        format!("return (await store.set('count', '0', {{ onlyIfMatch: {etag} }})).modified");
    let won = thread::scope(|scope| {
        let request = |number: usize| cluster.request(number % 2, "POST", "shop", "/edge");
        let racers: Vec<_> =
            (0..16).map(request).map(|it| scope.spawn(|| run(it, &race))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).filter(|it| *it == true).count()
    });
    assert_eq!(won, 1);

    assert_eq!(run_on(&cluster, "other", "return store.get('count')"), Value::Null);
    let id = run_on(&cluster, "shop", "return Netlify.context.site.id");
    let steal = format!(
        "return (await fetch('http://blobs.tindra.invalid/' + {id} + '/site:notes/count')).status"
    );
    assert_eq!(
        (run_on(&cluster, "shop", &steal), run_on(&cluster, "other", &steal)),
        (json!(200), json!(403))
    );
    let preview = cluster.deploy_with(&site, "shop", &[]);
    let poison =
        format!("await blobs.getDeployStore({{ deployID: {} }}).set('page', 'x')", published["id"]);
    let refused = run(
        cluster.request(0, "POST", &format!("{}--shop", preview["id"].as_str().unwrap()), "/edge"),
        &poison,
    );
    assert!(refused["error"].as_str().unwrap().contains("another deploy's store"), "{refused}");

    cluster.run(&["sites", "settings", "other", "--storage", "100KiB"]);
    let fill = "await store.set('a', 'x'.repeat(80_000)); await store.set('a', 'y'.repeat(80_000));
                await store.set('b', 'x'.repeat(80_000))";
    assert!(run_on(&cluster, "other", fill)["error"].as_str().unwrap().contains("quota"));
    let vast = run_on(&cluster, "other", "await store.set('a', new Uint8Array(20 << 20))");
    assert!(vast["error"].as_str().unwrap().contains("413"), "{vast}");
    assert_eq!(run_on(&cluster, "other", "return (await store.get('a'))[0]"), "y");

    run_on(&cluster, "shop", "await store.set('last', 'x'.repeat(100_000))");
    cluster.controls[0].kill();
    assert_eq!(run_on(&cluster, "shop", &steal), 503);
    assert_eq!(run_on(&cluster, "shop", "return 'still serving'"), "still serving");
    cluster.controls[0].launch();
    assert_eq!(run_on(&cluster, "shop", "return (await store.get('last')).length"), 100_000);
}
