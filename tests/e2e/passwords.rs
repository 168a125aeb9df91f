//! `Basic-Auth` rules, and the password of previews.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    harness::{Cluster, Reply, Request, Site},
    serverless::with_function,
};

pub(crate) fn as_user(request: Request, credentials: &str) -> Reply {
    request
        .header("authorization", &format!("Basic {}", BASE64_STANDARD.encode(credentials)))
        .send()
}

fn site() -> Site {
    let cached = "(request) => new Response(`saw ${request.headers.get('authorization')} ${request.headers.get('cookie')}`,
        { headers: { 'cache-control': 'public, s-maxage=60', 'netlify-cache-tag': 'a' } })";
    with_function(Site::new(), "report", cached, "path: ['/staff/report', '/open']")
        .function("edge", "/staff/edge", "export default () => new Response('edge')")
        .file("public/staff/index.html", "staff")
        .file("public/pay.html", "pay")
        .file("public/_redirects", "/en/* /:splat 200")
        .file(
            "public/_headers",
            "/staff/*\n  Basic-Auth: ann:one bo:t:wo\n/pay.html\n  Basic-Auth: cy:three",
        )
}

#[test]
fn a_rule_covers_files_functions_the_cache_and_every_way_round() {
    let dev = site().serve(&[]);
    for (path, credentials) in [
        ("/staff/", "ann:one"),
        ("/staff/edge", "bo:t:wo"),
        ("/staff/report", "ann:one"),
        ("/en/staff/report", "ann:one"),
        ("/en/staff/", "ann:one"),
        ("/%73taff//index.html", "ann:one"),
        ("/pay", "cy:three"),
    ] {
        let admitted = as_user(dev.request("GET", path), credentials);
        assert!(
            !admitted.ok().contains("Basic") && admitted.header("basic-auth").is_none(),
            "{path}"
        );
        let stranger = dev.get(path);
        assert!(stranger.status == 401 && stranger.header("www-authenticate").is_some(), "{path}");
        assert_eq!(as_user(dev.request("GET", path), "ann:two").status, 401, "{path}");
    }
    let hit = as_user(dev.request("GET", "/staff/report"), "bo:t:wo");
    assert!(hit.header("cache-status").unwrap().contains("hit"));
    assert_eq!(dev.get("/STAFF/").status, 401);

    (0..60).for_each(|guess| drop(as_user(dev.request("GET", "/pay"), &format!("cy:{guess}"))));
    assert_eq!(as_user(dev.request("GET", "/pay"), "cy:three").error(), Some("rate_limited"));
    assert_eq!(dev.get("/open").status, 200);
}

#[test]
fn one_password_covers_every_preview_and_alias_but_not_production() {
    let (cluster, site) = (Cluster::start(1), site());
    cluster.deploy(&site, "shop");
    let preview = cluster.deploy_with(&site, "shop", &["--alias", "next"]);
    assert_eq!(cluster.preview(&preview, "/open").status, 200);
    let debug = |site| {
        let reply =
            cluster.request(0, "GET", site, "/open").header("x-nf-debug-logging", "1").send();
        reply.header("debug-netlify-cache-tag").is_some()
    };
    assert_eq!((debug("next--shop"), debug("shop")), (true, false));
    let set = |password: &str| {
        let request = cluster.api("PUT", "/v1/sites/shop/preview-password");
        assert_eq!(request.body(json!({ "password": password }).to_string()).send().status, 204);
    };
    set("sésame");

    assert_eq!(cluster.get("shop", "/open").status, 200);
    assert_eq!(cluster.preview(&preview, "/open").status, 401);
    let get = |path| cluster.request(0, "GET", "next--shop", path);
    assert_eq!(as_user(get("/staff/"), "ann:one").status, 401);
    let admitted = as_user(get("/open?a"), "anyone:sésame");
    assert_eq!(admitted.ok(), "saw null null");
    let cookie = admitted.header("set-cookie").unwrap().split(';').next().unwrap();
    assert_eq!(
        get("/open?b").header("cookie", &format!("{cookie}; a=b")).send().ok(),
        "saw null a=b"
    );
    assert_eq!(as_user(get("/staff/").header("cookie", cookie), "ann:one").ok(), "staff");

    set("changed");
    assert_eq!(get("/open?a").header("cookie", cookie).send().status, 401);
    cluster.run(&["preview-password", "unset", "--site", "shop"]);
    assert_eq!(get("/open").send().status, 200);
}
