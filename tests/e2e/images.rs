//! The image service.

use std::thread;

use crate::{
    harness::{Cluster, Reply, Site},
    passwords::as_user,
};

fn picture(width: u32, height: u32) -> String {
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"><circle r="50"/></svg>"#
    )
}

/// Of a PNG.
#[track_caller]
pub(crate) fn size_of(reply: &Reply) -> (u32, u32) {
    assert_eq!(
        reply.header("content-type"),
        Some("image/png"),
        "{}: {}",
        reply.status,
        reply.text()
    );
    let side = |at: usize| u32::from_be_bytes(reply.body[at..at + 4].try_into().unwrap());
    (side(16), side(20))
}

#[test]
fn every_parameter_is_followed_and_every_limit_refuses() {
    let site = Site::new().file("public/a.svg", picture(200, 100)).file("public/text.png", "text");
    let site = site
        .file("public/vast.svg", picture(9000, 9000))
        .file("public/_headers", "/a.svg\n  X-Own: 1");
    let dev = site.serve(&[]);
    let get = |query: &str| dev.request("GET", &format!("/.netlify/images?{query}"));
    for (query, size) in [
        ("", (200, 100)),
        ("w=64", (64, 32)),
        ("h=20", (40, 20)),
        ("w=50&h=50", (50, 25)),
        ("w=50&h=50&fit=cover&position=left", (50, 50)),
        ("w=10&h=300&fit=fill", (10, 300)),
    ] {
        assert_eq!(size_of(&get(&format!("url=/a.svg&{query}")).send()), size, "{query}");
    }
    for (format, accept, kind) in [
        ("", "image/avif,image/webp", "image/webp"),
        ("", "image/avif,image/webp;q=0", "image/avif"),
        ("jpg", "image/webp", "image/jpeg"),
        ("gif", "", "image/gif"),
        ("blurhash", "", "text/plain"),
    ] {
        let reply =
            get(&format!("url=a.svg&w=16&q=50&fm={format}")).header("accept", accept).send();
        assert_eq!(reply.header("content-type"), Some(kind), "{}", reply.text());
        assert_eq!(
            (reply.header("vary").is_some(), reply.header("x-own")),
            (format.is_empty(), Some("1"))
        );
    }
    let first = get("url=/a.svg").send();
    assert_eq!(
        get("url=/a.svg").header("if-none-match", first.header("etag").unwrap()).send().status,
        304
    );
    site.write("public/a.svg", picture(20, 20));
    assert_eq!(size_of(&get("url=/a.svg").send()), (20, 20));

    for (query, status) in [
        ("w=1", 400),
        ("url=/a.svg&w=0", 400),
        ("url=/a.svg&fit=tight", 400),
        ("url=/.netlify/images%3Furl%3D/a.svg", 400),
        ("url=file:///etc/passwd", 400),
        ("url=http://127.0.0.1:1/a.png", 403),
        ("url=/missing.png", 404),
        ("url=/vast.svg", 413),
        ("url=/a.svg&w=8000&h=8000&fit=fill", 413),
        ("url=/text.png", 422),
    ] {
        assert_eq!(get(query).send().status, status, "{query}");
    }
}

#[test]
fn a_source_is_guarded_on_a_hit_too_and_misses_are_coalesced() {
    let guard = "export default (_, { cookies }) => cookies.get('member') ? undefined : Response.redirect('/')";
    let site = Site::new().function("guard", "/members/*", guard);
    let site = ["a.svg", "members/a.svg", "staff/a.svg"]
        .iter()
        .fold(site, |site, path| site.file(&format!("public/{path}"), picture(100, 100)))
        .file("public/_headers", "/staff/*\n  Basic-Auth: ann:one");
    let cluster = Cluster::start(1);
    cluster.deploy(&site, "shop");
    let get =
        |url: &str| cluster.request(0, "GET", "shop", &format!("/.netlify/images?w=10&url={url}"));

    let misses = thread::scope(|scope| {
        let all: Vec<_> =
            (0..12).map(|_| get("/a.svg")).map(|it| scope.spawn(|| it.send())).collect();
        let all = all.into_iter().map(|reply| reply.join().unwrap());
        all.filter(|reply| reply.header("cache-status").unwrap().contains("miss")).count()
    });
    assert_eq!(misses, 1);
    assert_eq!(size_of(&get("/members/a.svg").header("cookie", "member=1").send()), (10, 10));
    assert_eq!(size_of(&as_user(get("/staff/a.svg"), "ann:one")), (10, 10));
    assert_eq!(get("/members/a.svg").send().status, 403);
    assert_eq!(get("http://shop.localhost/x/../staff/a.svg").send().status, 401);
}

#[test]
fn a_remote_source_must_be_listed_and_pass_the_egress_policy() {
    let seen =
        "export default (request) => { console.log(`cookie ${request.headers.get('cookie')}`); }";
    let remote = Site::new().file("public/ok/a.svg", picture(40, 40)).function("seen", "/*", seen);
    let remote = remote.file("public/_redirects", "/ok/moved /ok/a.svg 302").serve(&[]);
    let toml = format!(
        "[build]\npublish = 'public'\n[images]\nremote_images = ['{}.*']",
        remote.url("/ok/")
    );
    let site = || Site::new().file("netlify.toml", &toml).file("public/index.html", "");
    let path = |rest: &str| format!("/.netlify/images?w=4&url={}", remote.url(rest));

    let dev = site().serve(&[]);
    assert_eq!(
        size_of(&dev.request("GET", &path("/ok/moved")).header("cookie", "a=b").send()),
        (4, 4)
    );
    remote.wait_for_log("cookie null");
    assert!(!remote.log().contains("a=b"));
    for rest in ["/ok/../other.svg".into(), format!("/other.svg?{}", remote.url("/ok/"))] {
        assert_eq!(dev.get(&path(&rest)).status, 403, "{rest}");
    }
    assert_eq!(
        site().serve(&["--deny-loopback"]).get(&path("/ok/a.svg")).error(),
        Some("egress_denied")
    );
}
