//! Rules that real sites rely on, and the cache's own.

use crate::{harness::Site, origin_server::OriginServer};

#[test]
fn redirects_behave_as_on_netlify() {
    let rules = "/docs/* /docs/v2/:splat 301!\n\
                 /dl/:os/:arch /files/tool_:os_:arch.tgz 302\n\
                 /hello /bonjour 302 Language=fr";
    let dev =
        Site::new().file("public/_redirects", rules).file("public/docs/v2/a.html", "a").serve(&[]);
    assert_eq!(dev.get("/docs/a").header("location"), Some("/docs/v2/a"));
    assert_eq!(dev.get("/docs/v2/a").ok(), "a");
    assert_eq!(dev.get("/dl/linux/amd64").header("location"), Some("/files/tool_linux_amd64.tgz"));
    let greet =
        |languages| dev.request("GET", "/hello").header("accept-language", languages).send().status;
    assert_eq!([greet("fr;q=0.5,en"), greet("en;q=0.5,fr")], [302, 404]);
}

#[test]
fn a_role_closes_every_spelling_of_its_file() {
    let rules = "/admin/x 200! Role=admin\n/team/ 200! Role=staff\n/team/ /login 302!";
    let site = Site::new().file("public/_redirects", rules);
    let dev = site
        .file("public/admin/x.html", "secret")
        .file("public/team/index.html", "secret")
        .serve(&[]);
    for path in ["/admin/x", "/admin/x.html", "/admin/x/", "/admin/%78.html", "/team/index.html"] {
        assert_eq!(dev.get(path).status, 404, "{path}");
    }
    assert_eq!(dev.get("/ADMIN/X.html").header("location"), Some("/admin/x.html"));
    assert_eq!(dev.get("/team/").header("location"), Some("/login"));
}

#[test]
fn a_link_in_another_case_reaches_the_page_through_its_guards() {
    let guard = r#"export default (request) => request.headers.has("key") ? undefined : new Response("no", { status: 401 });"#;
    let site = Site::new()
        .file("public/Docs/HomePage/index.html", "home")
        .file("public/Team/Åsa.html", "secret")
        .file("public/index.html", "app")
        .file("public/_redirects", "/* /index.html 200")
        .function("guard", "/team/*", guard);
    let dev = site.serve(&[]);
    assert_eq!(dev.get("/docs/homepage/?a=1").header("location"), Some("/Docs/HomePage/?a=1"));
    assert_eq!(dev.get("/Docs/HomePage/").ok(), "home");
    assert_eq!(dev.get("/docs/other").ok(), "app");
    for path in ["/team/%C3%A5sa", "/Team/%C3%85sa", "/Team/%C3%85sa.html"] {
        assert_eq!(dev.get(path).status, 401, "{path}");
    }
    let with_key = |path| dev.request("GET", path).header("key", "1").send();
    assert_eq!(with_key(with_key("/team/%C3%A5sa").header("location").unwrap()).ok(), "secret");
}

#[test]
fn a_proxy_rule_keeps_doubled_slashes_and_caches_what_its_target_allows() {
    let origin = OriginServer::start();
    let rules = format!("/f/* {0}/fr/:splat 200 Language=fr\n/f/* {0}/:splat 200", origin.url);
    let dev = Site::new().file("public/_redirects", rules).serve(&[]);
    assert_eq!(dev.get("/f/https://a.test/x").json()["line"], "GET /https://a.test/x");

    let is_kept = |query: &str, authorization: bool| {
        let get = || {
            let request = dev.request("GET", &format!("/f/{authorization}?{query}"));
            if authorization { request.header("authorization", "Bearer a") } else { request }.send()
        };
        let (first, second) = (get(), get());
        let is_hit = second.header("cache-status").unwrap().ends_with("hit");
        assert_eq!(is_hit, first.ok() == second.ok(), "{query}");
        is_hit
    };
    assert!(is_kept("cache-control=s-maxage%3D600", false));
    assert!(is_kept("cache-control=public,max-age%3D600", true));
    assert!(is_kept("cdn-cache-control=max-age%3D600", false));
    assert!(!is_kept("cdn-cache-control=max-age%3D600", true));
    assert!(!is_kept("cache-control=max-age%3D600", false));
    assert!(!is_kept("none", false));
    assert_eq!(dev.get("/f/x").header("cache-control"), None);

    let french =
        dev.request("GET", "/f/false?cache-control=s-maxage%3D600").header("accept-language", "fr");
    assert!(french.send().json()["line"].as_str().unwrap().starts_with("GET /fr/"));
}

#[test]
fn a_cdn_header_neither_shares_an_authorised_answer_nor_leaves_room_for_expires() {
    let source = r#"export default (request) => new Response(crypto.randomUUID(), { headers: {
        "netlify-cdn-cache-control": new URL(request.url).searchParams.get("cdn"),
        expires: new Date(Date.now() + 600_000).toUTCString(),
    } });
    export const config = { path: "/", cache: "manual" };"#;
    let dev = Site::new().file("netlify/edge-functions/page.js", source).serve(&[]);
    let is_shared = |cdn: &str| {
        let path = format!("/?cdn={cdn}");
        dev.request("GET", &path).header("authorization", "Bearer a").send().ok()
            == dev.get(&path).ok()
    };
    assert_eq!(["max-age=600", "s-maxage=600", "public"].map(is_shared), [false, true, false]);
}
