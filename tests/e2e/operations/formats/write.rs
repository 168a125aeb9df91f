//! Uses a fresh server, and packs up what it has stored.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::{Value, json};
use tindra_protocol::api::Rollout;

use super::{
    ANSWER, BACKUP, DOMAIN, LINK, LOGGED, MARKER, OWNER_TOKEN, TLS, client, shared, start, up,
};
use crate::{
    harness::{Postgres, Site, wait_until},
    operations::up::succeed,
};

pub(super) fn fixtures(archive: &Path) {
    assert!(!archive.exists(), "{archive:?} exists, and a fixture never changes");
    let source = format!(
        r#"export default async (_, context) => {{
            console.log({LOGGED:?});
            const page = await context.next(new Request(new URL("/page.txt", context.url)));
            return new Response(`${{await page.text()}}, and ${{Netlify.env.get("WHAT")}}`);
        }};"#
    );
    let home = Site::new()
        .file("public/page.txt", "a page")
        .file("public/_redirects", "/old /hello 301\n")
        .file("public/_headers", "/*\n  X-Frame-Options: DENY\n")
        .function("hello", "/hello", &source);
    fill(&home);
    fs::write(shared::dump_of(archive), dump(&home)).unwrap();

    // A release's own images are large, and the next release brings its own.
    let images = fs::read_dir(home.data_dir().join("control/objects/images")).unwrap();
    let mut tar = Command::new("tar");
    tar.args(images.map(|image| format!("--exclude={}*", image.unwrap().file_name().display())));
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(archive);
    tar.args(
        ["admin.token", "blobs", "control", "keys", "state", "tls"]
            .map(|name| format!("data/{name}")),
    );
    succeed(tar.args([BACKUP, LINK, MARKER, OWNER_TOKEN, "config"]).current_dir(home.root()));
}

fn fill(home: &Site) {
    let up = start(home, up(home, TLS));
    let (api, token) = (format!("http://{}", up.printed("API on")), up.token());
    let token_file = File::open(home.data_dir().join("admin.token")).unwrap();
    succeed(client(home).args(["login", &api]).stdin(token_file));
    succeed(client(home).args(["init", "--site", "shop"]));
    succeed(client(home).args(["deploy", "--prod"]));
    let call = |method, path, body: Value| {
        let reply = up.api(&token, method, path).body(body.to_string()).send();
        assert!(reply.status < 300, "{path}: {}", reply.text());
        serde_json::from_slice::<Value>(&reply.body).unwrap_or_default()
    };
    call("PATCH", "/v1/sites/shop/variables", json!({ "WHAT": "a variable" }));
    let limits = json!({ "cpu_millis": 1000, "memory_mib": 512, "connections": 7 });
    call("PUT", "/v1/sites/shop/settings", json!({ "limits": limits, "server_timing": true }));
    call("POST", "/v1/sites/shop/purge", json!({ "tags": ["old"] }));
    call("PUT", "/v1/regions/west/shift", json!({ "to": "local", "percent": 10 }));
    let owner = call("POST", "/v1/tokens", json!({ "name": "owner", "scope": { "site": "shop" } }));
    fs::write(home.root().join(OWNER_TOKEN), owner["secret"].as_str().unwrap()).unwrap();
    call("POST", "/v1/rollouts", json!({ "to": "green" }));
    call("POST", "/v1/rollouts/1/abort", json!({}));
    wait_until("the rollout to be undone", || {
        let rollout = up.api(&token, "GET", "/v1/rollouts/1").send().json();
        serde_json::from_value::<Rollout>(rollout).unwrap().phase.is_over()
    });
    assert!(up.api(&token, "PUT", &format!("/v1/sites/shop/domains/{DOMAIN}")).send().status < 300);

    let made = rcgen::generate_simple_self_signed([DOMAIN.into()]).unwrap();
    let pair = home.root().join("pair.pem");
    fs::write(&pair, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    succeed(client(home).args(["cert", "add"]).arg(&pair));
    let size = |path: &Path| fs::metadata(path).map_or(0, |found| found.len());
    let saved = home.data_dir().join("state/certificates");
    wait_until("the edge to save the certificate", || size(&saved) > size(&pair));

    assert_eq!(up.visit(DOMAIN, "/hello").send().ok(), ANSWER);
    wait_until("the log", || succeed(client(home).arg("logs")).contains(LOGGED));
    let mut backup = client(home);
    backup.args(["backup", "--include-key"]).arg(home.root().join(BACKUP));
    succeed(backup.arg("--data-dir").arg(home.data_dir()));
}

/// Of a PostgreSQL that the backup was restored to, while a cluster serves from it.
fn dump(home: &Site) -> String {
    let postgres = Postgres::start().expect("a fixture needs PostgreSQL");
    let settings = shared::settings(home, &postgres.create_database("tindra"));
    let file = home.root().join("control.toml");
    fs::write(&file, &settings).unwrap();
    succeed(
        client(home)
            .args(["restore", "--keep-tokens"])
            .arg(home.root().join(BACKUP))
            .arg("--config")
            .arg(file),
    );
    let cluster = shared::start(home, &settings);
    assert_eq!(cluster.get("shop", "/hello").ok(), ANSWER);
    wait_until("the log", || cluster.run(&["logs", "--site", "shop"]).contains(LOGGED));
    postgres.dump("tindra")
}
