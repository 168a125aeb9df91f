//! Files, rules and other servers.

use std::{io::Read, time::Duration};

use tindra_edge::Config;
use tindra_net::body;
use tindra_protocol::{
    EgressPolicy,
    manifest::{HeaderRule, RateLimit, Redirect},
};

use crate::rig::{Invocation, Rig, respond, route, rule, server};

/// Its one function answers with what `next()` gave.
async fn rig(configure: impl FnOnce(&mut Config)) -> Rig {
    Rig::with(configure, |asked: Invocation| async move {
        respond(200, &[], asked.caller.call("/call/next", &[], "").await.text)
    })
    .await
}

#[tokio::test]
async fn pretty_urls_find_pages_and_settle_the_final_slash() {
    let rig = rig(|_| {}).await;
    let files = [
        "/index.html",
        "/page.html",
        "/dir/index.html",
        "/both.html",
        "/both/index.html",
        "/404.html",
    ];
    rig.publish(rig.site(vec![], &files));
    for (path, file) in
        [("/", files[0]), ("/page", files[1]), ("/both", files[3]), ("/both/", files[4])]
    {
        assert_eq!(rig.get(path).await.brief(), (200, file));
    }
    assert_eq!(rig.get("/page/?a=1").await.header("location"), "/page?a=1");
    assert_eq!(rig.get("//dir").await.header("location"), "/dir/");
    assert_eq!(rig.send("POST", "/nothing", &[], "").await.brief(), (404, "/404.html"));
    assert_eq!(rig.send("POST", "/page", &[], "").await.header("allow"), "GET, HEAD");

    let mut site = rig.site(vec![], &files);
    site.manifest.spa_fallback = true;
    rig.publish(site);
    assert_eq!(rig.get("/app/route").await.brief(), (200, "/index.html"));
}

#[tokio::test]
async fn a_file_is_the_same_from_memory_and_from_disk() {
    let text: String = (0..150_000).map(|number| format!("{number} ")).collect();
    for hot_file_bytes in [64 << 20, 0] {
        let rig = rig(|config| config.sizes.hot_file_bytes = hot_file_bytes).await;
        let mut site = rig.site(vec![], &[]);
        site.manifest.files.insert("/long.txt".into(), rig.store(&text));
        rig.publish(site);
        assert_eq!(rig.get("/long.txt").await.text, text);

        let gzip = ("accept-encoding", "gzip");
        let part = rig.send("GET", "/long.txt", &[gzip, ("range", "bytes=5-599999")], "").await;
        assert_eq!(part.brief(), (206, &text[5..600_000]));
        let (head, packed) =
            rig.open("GET", "/long.txt", &[gzip], body::empty()).await.into_parts();
        let (packed, mut unpacked) =
            (body::collect(packed, text.len() / 2).await.unwrap(), String::new());
        flate2::read::GzDecoder::new(&*packed).read_to_string(&mut unpacked).unwrap();
        assert_eq!(
            (unpacked == text, head.headers["vary"].as_bytes()),
            (true, &b"Accept-Encoding"[..])
        );
        let unchanged = [gzip, ("if-none-match", head.headers["etag"].to_str().unwrap())];
        assert_eq!(rig.send("GET", "/long.txt", &unchanged, "").await.brief(), (304, ""));
    }
}

#[tokio::test]
async fn a_damaged_or_missing_object_is_an_error() {
    let rig = rig(|_| {}).await;
    let site = rig.site(vec![], &["/damaged", "/missing"]);
    let object = |name| rig.folder.path().join(site.manifest.files[name].digest.to_string());
    std::fs::write(object("/damaged"), "/DAMAGED").unwrap();
    std::fs::remove_file(object("/missing")).unwrap();
    rig.publish(site);
    assert_eq!(rig.get("/damaged").await.error(), "file_unavailable");
    assert_eq!(rig.get("/missing").await.error(), "file_unavailable");
}

#[tokio::test]
async fn rules_obey_their_conditions_among_ten_thousand() {
    let rig = rig(|_| {}).await;
    let mut site = rig.site(vec![], &["/gone.html", "/Docs/a.txt"]);
    site.manifest.redirects =
        (0..10_000).map(|n| rule(&format!("/old/{n}"), &format!("/new/{n}"), 301)).collect();
    site.manifest.redirects.extend([
        Redirect {
            query: [("id".into(), ":id".into())].into(),
            ..rule("/item", "/items/:id?", 302)
        },
        Redirect {
            origin: Some("http://www.test".into()),
            ..rule("/*", "https://site.test/:splat", 301)
        },
        Redirect { countries: vec!["se".into()], ..rule("/", "/sverige", 302) },
        Redirect { languages: vec!["de".into()], ..rule("/", "/de", 302) },
        Redirect { cookies: vec!["beta".into()], ..rule("/", "/beta", 302) },
        rule("/folder", "/folder/", 301),
        rule("/shop/*", "/gone.html", 410),
    ]);
    let header_rule = |path: &str, value: &str| HeaderRule {
        path: path.into(),
        values: [
            ("cache-control".into(), value.into()),
            ("content-length".into(), "1".into()),
            ("x-by".into(), "Åsa".into()),
        ]
        .into(),
        ..HeaderRule::default()
    };
    site.manifest.headers =
        vec![header_rule("/*", "no-cache"), header_rule("/docs/*.txt", "max-age=9")];
    rig.publish(site);

    for (path, line, location) in [
        ("/old/9999/?a=1", ("x", ""), "/new/9999?a=1"),
        ("/item?id=a+%26b", ("x", ""), "/items/a%20%26b?"),
        ("/item?id=1&more=2", ("x", ""), ""),
        ("/item?id=../admin", ("x", ""), "/items/..%2Fadmin?"),
        ("/item?id=..", ("x", ""), ""),
        ("/a/b", ("host", "www.test"), "https://site.test/a/b"),
        ("/", ("cookie", "nf_country=SE"), "/sverige"),
        ("/", ("accept-language", "de-AT, en;q=0.5"), "/de"),
        ("/", ("accept-language", "en, de;q=0.5"), ""),
        ("/", ("cookie", "beta="), "/beta"),
        ("/folder", ("x", ""), "/folder/"),
        ("/folder/", ("x", ""), ""),
    ] {
        assert_eq!(
            rig.send("GET", path, &[line], "").await.header("location"),
            location,
            "{path} {line:?}"
        );
    }
    assert_eq!(rig.get("/shop/hat").await.brief(), (410, "/gone.html"));
    let ruled = rig.get("/Docs/a.txt").await;
    assert_eq!(ruled.headers["x-by"].as_bytes(), "Åsa".as_bytes());
    assert_eq!((ruled.header("cache-control"), &*ruled.text), ("max-age=9", "/Docs/a.txt"));
}

#[tokio::test]
async fn a_rule_has_a_rate_limit_of_its_own() {
    let rig = rig(|_| {}).await;
    let limit =
        RateLimit { limit: 1, window_seconds: 180, by_ip: true, by_domain: true, rewrite_to: None };
    let paged = RateLimit { rewrite_to: Some("/busy".into()), ..limit.clone() };
    let mut site = rig.site(vec![], &["/page", "/busy"]);
    site.manifest.redirects = vec![
        Redirect { rate_limit: Some(limit), ..rule("/a", "/page", 200) },
        Redirect { rate_limit: Some(paged), ..rule("/b", "/page", 200) },
    ];
    rig.publish(site);
    assert_eq!([rig.get("/a").await.text, rig.get("/b").await.text], ["/page", "/page"]);
    assert_eq!(rig.get("/a").await.error(), "rate_limited");
    assert_eq!(rig.send("POST", "/b", &[], "x").await.brief(), (200, "/busy"));
}

#[tokio::test]
async fn a_proxy_rule_that_gets_no_answer_says_why() {
    let silent = server(|_| std::future::pending()).await;
    let unbound = tokio::net::TcpSocket::new_v4().unwrap();
    unbound.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("http://{}", unbound.local_addr().unwrap());
    let configs: [fn(&mut Config); 4] = [
        |config| config.egress = EgressPolicy::default(),
        |config| config.timeouts.origin = Duration::from_millis(100),
        |_| {},
        |_| {},
    ];
    let cases = [
        (Some(&silent), "egress_denied"),
        (Some(&silent), "origin_timeout"),
        (Some(&closed), "origin_unreachable"),
        (None, "loop_detected"),
    ];
    for (configure, (target, code)) in configs.into_iter().zip(cases) {
        let rig = rig(configure).await;
        let mut site = rig.site(vec![], &[]);
        let own = format!("http://{}", rig.address);
        site.manifest.redirects = vec![rule("/*", target.unwrap_or(&own), 200)];
        rig.publish(site);
        let reply = rig.get("/").await;
        assert!(reply.text.contains(code), "{code}: {}", reply.text);
    }
}

#[tokio::test]
async fn a_function_reads_plain_bytes_from_a_server_that_always_compresses() {
    let rig = rig(|_| {}).await;
    let mut site = rig.site(vec![route("f", "/*")], &[]);
    let stubborn = |_| async {
        let mut packed = Vec::new();
        flate2::read::GzEncoder::new(&b"plain"[..], Default::default())
            .read_to_end(&mut packed)
            .unwrap();
        respond(200, &[("content-encoding", "gzip"), ("tindra-failed", "1")], "")
            .map(|_| body::full(packed))
    };
    site.upstream = Some(server(stubborn).await);
    rig.publish(site);
    assert_eq!(rig.get("/").await.text, "plain");
}

#[tokio::test]
async fn a_deploy_that_cannot_be_served_names_the_place() {
    let rig = rig(|_| {}).await;
    let mut unsigned = rig.site(vec![], &[]);
    unsigned.manifest.redirects =
        vec![Redirect { signed: Some("KEY".into()), ..rule("/", "http://a", 200) }];
    let mut no_url = rig.site(vec![], &[]);
    no_url.upstream = Some("localhost:3000".into());
    for (site, message) in [
        (unsigned, "_redirects:1: `signed` names the variable KEY"),
        (no_url, "the upstream origin: \"localhost:3000\""),
        (rig.site(vec![route("f", "^/(")], &[]), "test:1: ^/("),
    ] {
        let error = rig.edge.compile(site).err().unwrap().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
