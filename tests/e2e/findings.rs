//! What would leak a secret, drop a guard or leave a site dead does not go live unless it is accepted by name.

use std::{fs, os::unix::fs::symlink};

use rcgen::KeyPair;
use serde_json::{Value, json};

use crate::harness::{Cluster, Plan, Site};

const GUARD: &str = r#"export default () => new Response("no", { status: 401 });"#;
const PUBLISH: &str = "[build]\npublish = 'public'\n";

fn site() -> Site {
    Site::new().file("public/index.html", "new").file("public/admin/x.html", "secret")
}

fn with_toml(more: &str) -> Site {
    site().file("netlify.toml", format!("{PUBLISH}{more}"))
}

fn with_link(link: &str, target: &str) -> Site {
    let site = site().file(".env", "SECRET=1").file("lib/a.txt", "a");
    symlink(target, site.path().join(link)).unwrap();
    site
}

/// The findings of a deploy that must be refused, and what it said.
#[track_caller]
fn refused(cluster: &Cluster, site: &Site, more: &[&str]) -> (Vec<String>, String) {
    let path = site.path();
    let words = [&["deploy", path.to_str().unwrap(), "--site", "shop", "--json"], more].concat();
    let output = cluster.tindra(&words).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(1), "{said}");
    let json: Value = serde_json::from_slice(&output.stdout).expect(&said);
    assert!(json["warnings"].is_array());
    let names = json["findings"].as_array().unwrap().iter();
    (names.map(|finding| finding["name"].as_str().unwrap().into()).collect(), said)
}

#[test]
fn each_finding_names_its_file_stops_the_deploy_and_can_be_accepted_alone() {
    let cluster = Plan { agents: 0, ..Plan::default() }.start();
    cluster.deploy(&Site::new().file("public/index.html", "live"), "shop");
    let key = KeyPair::generate().unwrap().serialize_pem();
    let account = json!({ "private_key": key }).to_string();
    let declared = "[[edge_functions]]\nfunction = 'auht'\npath = '/admin/*'";
    let next = site().file("netlify.toml", "[build]\npublish = '.next'");
    let outside = site().file("netlify.toml", "[build]\npublish = '../other'");
    outside.write("../other/index.html", "theirs");
    let large = [vec![b' '; 2 << 20], key.clone().into_bytes()].concat();
    let cases = [
        (Site::bare().file("index.html", "new"), "no-publish-folder", "netlify.toml"),
        (site().file("netlify.toml", "[build]\npublsh = 'public'"), "no-publish-folder", "--dir"),
        (outside, "publish-outside:../other", "netlify.toml:2"),
        (next.file(".next/prerender-manifest.json", "{}"), "server-build:.next", ".next/prerender"),
        (site().file("public/key.pem", &key), "private-key:public/key.pem", "Move it"),
        (site().file("public/a.json", account), "private-key:public/a.json", "a.json"),
        (site().file("public/dump", large), "private-key:public/dump", "dump"),
        (with_link("public/e.txt", "../.env"), "private-link:public/e.txt", "links to .env"),
        (with_link("public/up", ".."), "private-link:public/up", "Remove the link"),
        (with_toml(declared), "missing-function:auht", "netlify.toml:3"),
        (with_toml("edge_functions = 'edge'"), "missing-folder:edge", "netlify.toml:3"),
        (
            site().file(".netlify/edge-functions/manifest.json", r#"{"version":1,}"#),
            "unreadable:.netlify/edge-functions/manifest.json",
            "manifest.json:1",
        ),
        (
            with_toml(&declared.replace("edge_functions", "edge_function")),
            "dropped-guard:netlify.toml:4",
            "`edge_function`",
        ),
        (
            site().file(
                "netlify/edge-functions/auth.js",
                format!("{GUARD}\nexport const config = {{ pth: '/*' }};"),
            ),
            "no-route:auth",
            "auth.js:2",
        ),
        (
            site().file("public/_headers", "admin/*\n  Basic-Auth: ann:hunter2"),
            "dropped-guard:public/_headers:2",
            "no valid path",
        ),
        (
            site().file("public/_headers", "/admin/*\n  Basic-Auth ann hunter2"),
            "dropped-guard:public/_headers:2",
            "user:password",
        ),
        (
            with_toml("[[headers]]\nvalues = { Basic-Auth = 'ann:hunter2' }"),
            "dropped-guard:netlify.toml:4",
            "Basic-Auth",
        ),
        (
            site().file("_headers", "/admin/*\n  Basic-Auth: ann:hunter2"),
            "dropped-guard:_headers:2",
            "public/_headers",
        ),
        (
            site().file("_redirects", "/admin/* 200! Role=admin"),
            "dropped-guard:_redirects:1",
            "public/_redirects",
        ),
        (
            site().file("public/_redirects", "admin/* 200! Role=admin"),
            "dropped-guard:public/_redirects:1",
            "must start with",
        ),
        (
            with_toml(
                "[[redirects]]\nfrom = '/admin/*'\nstatus = 200\ncondition = { Role = ['a'] }",
            ),
            "dropped-guard:netlify.toml:6",
            "conditions",
        ),
        (
            site().file("public/_redirects", "/admin/* 200! Role=admin\n/en/* /:splat 200"),
            "unguarded-rewrite:/en/*",
            "/en/admin/x",
        ),
        (Site::new(), "no-files", "public"),
        (Site::new().file("public/_redirects", "/a /b"), "no-files", "live site"),
        (site().file("netlify/functions/api.go", ""), "unsupported:functions", "netlify/functions"),
        (
            site().file("public/f.html", "\n<form netlify data-netlify-recaptcha>"),
            "unsupported:recaptcha",
            "public/f.html:2",
        ),
        (
            site().file("public/_redirects", "/ /sv 302! Country=se"),
            "no-geo-database",
            "_redirects:1",
        ),
    ];
    for (site, name, words) in &cases {
        let (names, said) = refused(&cluster, site, &["--prod", "--accept", "all"]);
        assert_eq!(names, [*name], "{said}");
        assert!(
            said.contains(words) && said.contains("--accept") && !said.contains("hunter2"),
            "{said}"
        );
        assert_eq!(cluster.get("shop", "/").ok(), "live");
        let accepted = cluster.deploy_with(site, "other", &["--accept", name]);
        assert!(
            accepted["findings"].as_array().unwrap().iter().all(|found| found["name"] == *name)
        );
    }
    assert_eq!(
        cluster.api("GET", "/v1/sites/shop/deploys").send().json().as_array().unwrap().len(),
        1
    );

    let source = with_toml("[functions]\ndirectory = 'public/api'").file("public/api/a.js", "key");
    let (names, _) = refused(&cluster, &source, &["--accept", "unsupported:functions"]);
    assert_eq!(names, ["functions-source:public/api"]);
}

#[test]
fn what_is_meant_deploys_with_no_flag() {
    let cluster =
        Plan { agents: 0, edge: "geo = { country = { code = 'SE' } }".into(), ..Plan::default() }
            .start();
    let site = with_link("public/a.txt", "../lib/a.txt")
        .file("public/jose.js", "pem.indexOf('-----BEGIN PRIVATE KEY-----')")
        .file("netlify/functions/.gitkeep", "")
        .file("public/_redirects", "/go /sv 302 Country=se\n/team role=:r /team/:r\nbroken");
    let deployed = cluster.deploy(&site, "shop");
    assert!(deployed["warnings"][0].as_str().unwrap().contains("_redirects:3"), "{deployed}");
    assert_eq!(cluster.get("shop", "/a.txt").ok(), "a");
    assert_eq!(cluster.get("shop", "/go").status, 302);

    let plain = Site::bare().file("dist/index.html", "given").file("notes.txt", "private");
    cluster.deploy_with(&plain, "shop", &["--prod", "--dir", "dist"]);
    assert_eq!(cluster.get("shop", "/").ok(), "given");
    assert_eq!(cluster.get("shop", "/notes.txt").status, 404);

    let monorepo = Site::bare()
        .file("apps/web/netlify.toml", "[build]\npublish = 'apps/web/dist'")
        .file("apps/web/dist/index.html", "package");
    cluster.run(&[
        "deploy",
        monorepo.path().join("apps/web").to_str().unwrap(),
        "--site",
        "shop",
        "--prod",
    ]);
    assert_eq!(cluster.get("shop", "/").ok(), "package");
}

#[test]
fn a_guard_is_not_lost_to_a_rewrite_a_missing_folder_or_another_context() {
    let cluster = Cluster::start(1);
    let guarded = site().function("auth", "/admin/*", GUARD);
    cluster.deploy(&guarded, "shop");

    guarded.write("public/_redirects", "/en/* /:splat 200");
    let (names, said) = refused(&cluster, &guarded, &["--prod"]);
    assert!(names == ["unguarded-rewrite:/en/*"] && said.contains("`auth`"), "{said}");
    guarded.write("public/_redirects", "/en/admin/* /admin/:splat 302\n/en/* /:splat 200");
    cluster.deploy(&guarded, "shop");
    assert_eq!(cluster.get("shop", "/en/ADMIN/x").status, 404);

    assert_eq!(refused(&cluster, &site(), &["--prod"]).0, ["no-functions"]);
    let bare = cluster.deploy_with(&site(), "shop", &[]);
    let said =
        cluster.refuse(&["deploys", "publish", bare["id"].as_str().unwrap(), "--site", "shop"]);
    assert!(said.contains("--accept no-functions"), "{said}");

    let contexts = "[[context.production.edge_functions]]\nfunction = 'auth'\npath = '/admin/*'";
    let draft = with_toml(contexts)
        .file("netlify/edge-functions/auth.js", GUARD)
        .function("hi", "/hi", GUARD);
    let preview = cluster.deploy_with(&draft, "shop", &[]);
    let id = preview["id"].as_str().unwrap();
    let said = cluster.refuse(&["deploys", "publish", id, "--site", "shop"]);
    assert!(said.contains("netlify.toml:3: edge_functions"), "{said}");
    let by_api = cluster.api("POST", &format!("/v1/sites/shop/deploys/{id}/publish")).send();
    assert!(by_api.status == 422 && by_api.text().contains("other-context:deploy-preview"));
    assert_eq!(cluster.get("shop", "/admin/x").status, 401);
    cluster.run(&[
        "deploys",
        "publish",
        id,
        "--site",
        "shop",
        "--accept",
        "other-context:deploy-preview",
    ]);
    assert_eq!(cluster.get("shop", "/admin/x").ok(), "secret");
}

#[test]
fn dev_prints_the_findings_and_serves_all_but_the_secrets() {
    let site =
        with_link("public/e.txt", "../.env").file("public/_redirects", "/ /sv 302! Country=se");
    fs::write(site.path().join("public/key.pem"), KeyPair::generate().unwrap().serialize_pem())
        .unwrap();
    let dev = site.serve(&[]);
    for name in ["private-link:public/e.txt", "private-key:public/key.pem", "no-geo-database"] {
        dev.wait_for_log(name);
    }
    assert_eq!(dev.get("/").ok(), "new");
    assert_eq!([dev.get("/e.txt").status, dev.get("/key.pem").status], [404, 404]);
}
