//! Two deploys of one site share no instance, and only the published one is production.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, PermissionsExt},
    process::Stdio,
    thread,
    time::Duration,
};

use serde_json::Value;
use tindra_protocol::guest::FUNCTION_ENTRY;

use crate::harness::{Cluster, METRICS, Site, scaled, wait_until};

const PRICE: &str = r#"let price;
    export default async (request) => {
        price ??= await (await fetch(new URL("/prices.txt", request.url))).text();
        return new Response(price);
    };"#;

fn id(deploy: &Value) -> &str {
    deploy["id"].as_str().unwrap()
}

#[test]
fn what_a_module_keeps_stays_with_its_deploy_and_a_superseded_deploy_is_closed() {
    let cluster = Cluster::start(1);
    let site = Site::new().function("price", "/price", PRICE).file("public/prices.txt", "10");
    let first = cluster.deploy(&site, "shop");
    site.write("public/prices.txt", "draft");
    let preview = cluster.deploy_with(&site, "shop", &[]);
    assert_eq!(preview["uploaded"], 1, "the image is shared");
    assert_eq!(cluster.preview(&preview, "/price").ok(), "draft");
    assert_eq!(cluster.get("shop", "/price").ok(), "10");
    for path in ["/price", "/prices.txt"] {
        assert_eq!(cluster.preview(&preview, path).header("x-robots-tag"), Some("noindex"));
        assert_eq!(cluster.get("shop", path).header("x-robots-tag"), None);
    }

    site.write("public/prices.txt", "20");
    let second = cluster.deploy(&site, "shop");
    assert_eq!(cluster.get("shop", "/price").ok(), "20");
    assert_eq!(cluster.preview(&first, "/prices.txt").error(), Some("deploy_closed"));
    let explained = cluster.run(&["explain", "/price", "--site", "shop", "--deploy", id(&first)]);
    assert!(explained.contains("price on /price"), "{explained}");

    cluster.run(&["rollback", "--site", "shop"]);
    assert_eq!(cluster.get("shop", "/price").ok(), "10");
    assert_eq!(cluster.preview(&first, "/price").ok(), "10");
    assert_eq!(cluster.preview(&second, "/price").error(), Some("deploy_closed"));

    cluster.run(&["deploys", "publish", id(&preview), "--site", "shop"]);
    let published = cluster.get("shop", "/price");
    assert_eq!((&*published.ok(), published.header("x-robots-tag")), ("draft", None));
    cluster.run(&["deploys", "publish", id(&second), "--site", "shop"]);
    assert_eq!(cluster.preview(&second, "/price").ok(), "20");
    assert_eq!(cluster.preview(&preview, "/price").error(), Some("deploy_closed"));
}

#[test]
fn a_rollback_wins_over_a_publish_that_began_before_it() {
    let cluster = Cluster::start(1);
    let site = Site::new();
    for version in ["one", "two"] {
        site.write_function(
            "page",
            "/",
            &format!("export default () => new Response('{version}');"),
        );
        cluster.deploy(&site, "shop");
    }
    // It is slow only where it is to run.
    let slow = format!(
        r#"if (Netlify.env.get("DENO_REGION")) {{
               console.log("loading");
               await new Promise((resolve) => setTimeout(resolve, {}));
           }}
           export default () => new Response("three");"#,
        scaled(Duration::from_secs(8)).as_millis()
    );
    site.write_function("page", "/", &slow);
    let preview = cluster.deploy_with(&site, "shop", &[]);
    let mut publish = cluster.tindra(&["deploys", "publish", id(&preview), "--site", "shop"]);
    let publish = publish.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let publish = thread::spawn(|| publish.wait_with_output().unwrap());
    wait_until("the publish to be loading", || {
        cluster.run(&["logs", "--site", "shop"]).contains("loading")
    });
    cluster.run(&["rollback", "--site", "shop"]);

    let output = publish.join().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && said.contains("a later publish or rollback"),
        "{said}"
    );
    assert_eq!(cluster.get("shop", "/").ok(), "one");
}

#[test]
fn a_deploy_says_which_line_keeps_it_from_having_a_snapshot() {
    let cluster = Cluster::start(1);
    let source = "import { randomBytes } from 'node:crypto';\nconst key = randomBytes(8);\n\
                  export default () => new Response(key.toHex());";
    let deployed = cluster.deploy(&Site::new().function("key", "/", source), "shop");
    let warning = deployed["warnings"][0].as_str().unwrap();
    assert!(warning.contains("key.ts:2") && warning.contains("`pooled`"), "{warning}");
}

#[test]
fn an_image_that_was_changed_on_the_nodes_disk_is_not_run() {
    let site =
        Site::new().function("page", "/", r#"export default () => new Response("genuine");"#);
    let dev = site.serve(&[&["--idle-timeout", "100ms"], &METRICS[..]].concat());
    assert_eq!(dev.get("/").ok(), "genuine");
    dev.wait_for_zero_instances();
    let mut changed = 0;
    for entry in fs::read_dir(site.data_dir().join("agent/store")).unwrap().flatten() {
        let is_device = entry.path().extension().is_some_and(|it| it == "padded");
        let file = if is_device { entry.path() } else { entry.path().join(FUNCTION_ENTRY) };
        let Ok(bytes) = fs::read(&file) else { continue };
        let Some(at) = bytes.windows(7).position(|window| window == b"genuine") else { continue };
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
        File::options()
            .write(true)
            .open(&file)
            .unwrap()
            .write_all_at(b"altered", at as u64)
            .unwrap();
        changed += 1;
    }
    assert_eq!(changed, 1);
    assert_eq!(dev.get("/").ok(), "genuine");
}
