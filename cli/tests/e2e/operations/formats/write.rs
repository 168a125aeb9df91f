//! Uses a fresh server, and packs up what it has stored.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
};

use serde_json::json;

use super::{ANSWER, BACKUP, DOMAIN, LOGGED, client, start};
use crate::{
    harness::{Site, wait_until},
    operations::up::succeed,
};

pub(super) fn fixture(archive: &Path) {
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

    // A release's own images are large, and the next release brings its own.
    let images = fs::read_dir(home.data_dir().join("control/objects/images")).unwrap();
    let mut tar = Command::new("tar");
    tar.args(images.map(|image| format!("--exclude={}*", image.unwrap().file_name().display())));
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(archive);
    tar.args(
        ["admin.token", "blobs", "control", "keys", "state"].map(|name| format!("data/{name}")),
    );
    succeed(tar.args([BACKUP, "config", "site/.tindra/site"]).current_dir(home.root()));
}

fn fill(home: &Site) {
    let up = start(home, "tls_listen = '127.0.0.1:0'");
    let (api, token) = (format!("http://{}", up.printed("API on")), up.token());
    let token_file = File::open(home.data_dir().join("admin.token")).unwrap();
    succeed(client(home).args(["login", &api]).stdin(token_file));
    succeed(client(home).args(["init", "--site", "shop"]));
    succeed(client(home).args(["deploy", "--prod"]));
    let variables = json!({ "WHAT": "a variable" }).to_string();
    assert!(
        up.api(&token, "PATCH", "/v1/sites/shop/variables").body(variables).send().status < 300
    );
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
