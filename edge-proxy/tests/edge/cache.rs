//! The cache's limits, its separation of sites, and fills that go wrong.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http_body_util::BodyExt;
use tindra_edge::{DeploySpec, Hosts};
use tindra_net::{Body, body};
use tindra_protocol::manifest::Route;
use tokio::sync::{Barrier, mpsc};

use crate::rig::{Invocation, Reply, Rig, pipe, respond, route};

const KEEP: (&str, &str) = ("cache-control", "s-maxage=600");
const HIT: &str = "\"Netlify Edge\"; hit";

fn site(rig: &Rig) -> DeploySpec {
    rig.site(vec![Route { cached: true, ..route("f", "/*") }], &[])
}

/// Answers with its number, padded to `x-size`, and with each `x-set-NAME` header as `NAME`.
async fn counter(asked: Invocation) -> http::Response<Body> {
    let lines = asked.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
    let lines = lines.filter_map(|(name, value)| Some((name.strip_prefix("x-set-")?, value)));
    let size =
        asked.headers.get("x-size").map_or(1, |size| size.to_str().unwrap().parse().unwrap());
    respond(200, &lines.chain([KEEP]).collect::<Vec<_>>(), format!("{:<size$}", asked.number))
}

#[tokio::test]
async fn an_entry_outlives_its_deploy_only_with_a_cache_id_and_never_its_site() {
    let rig = Rig::new(counter).await;
    rig.publish(site(&rig));
    let id = [("x-set-netlify-cache-id", "kept")];
    assert_eq!(
        [rig.get("/plain").await.text, rig.send("GET", "/id", &id, "").await.text],
        ["0", "1"]
    );
    rig.publish(site(&rig));
    let kept = rig.get("/id").await;
    assert_eq!((&*kept.text, kept.header("netlify-cache-id")), ("1", ""));
    assert_eq!(rig.get("/plain").await.text, "2");
    assert_eq!(rig.send("GET", "/id", &[("host", "other.test")], "").await.text, "3");
    rig.publish(DeploySpec { site: "successor".parse().unwrap(), ..site(&rig) });
    assert_eq!(rig.get("/id").await.text, "4");
}

#[tokio::test]
async fn a_hit_answers_head_conditions_ranges_and_codings() {
    let rig = Rig::new(counter).await;
    rig.publish(site(&rig));
    let first = [("x-set-etag", "\"v1\""), ("x-set-content-type", "text/html"), ("x-size", "5000")];
    assert_eq!(
        rig.send("GET", "/", &first, "").await.header("cache-status"),
        "\"Netlify Edge\"; fwd=miss"
    );
    assert_eq!(rig.send("GET", "/", &[("if-none-match", "\"v1\"")], "").await.brief(), (304, ""));
    assert_eq!(rig.send("GET", "/", &[("range", "bytes=0-1")], "").await.brief(), (206, "0 "));
    assert_eq!(rig.send("HEAD", "/", &[], "").await.header("content-length"), "5000");
    let packed = rig.send("GET", "/", &[("accept-encoding", "br")], "").await;
    assert_eq!((packed.header("content-encoding"), packed.header("cache-status")), ("br", HIT));
    assert_eq!((rig.get("/").await.text.len(), rig.invocations()), (5000, 1));
}

#[tokio::test]
async fn a_later_vary_header_is_honoured() {
    let rig = Rig::new(counter).await;
    rig.publish(site(&rig));
    rig.get("/?first").await;
    let team = |name| [("x-set-vary", "x-team"), ("x-team", name)];
    for (name, text) in [("red", "1"), ("blue", "2"), ("red", "1")] {
        assert_eq!(rig.send("GET", "/?second", &team(name), "").await.text, text);
    }
}

#[tokio::test]
async fn the_cache_and_each_entry_stay_within_their_limits() {
    let limits = |config: &mut tindra_edge::Config| {
        (config.sizes.cache_bytes, config.sizes.cache_entry_bytes) = (100_000, 10_000);
    };
    let rig = Rig::with(limits, counter).await;
    rig.publish(site(&rig));
    let is_hit = async |path: &str, size| {
        let reply = rig.send("GET", path, &[("x-size", size)], "").await;
        assert_eq!(reply.text.len().to_string(), size);
        reply.header("cache-status") == HIT
    };
    assert_eq!([is_hit("/fits", "10000").await, is_hit("/fits", "10000").await], [false, true]);
    assert_eq!([is_hit("/over", "10001").await, is_hit("/over", "10001").await], [false, false]);
    for page in 0..40 {
        is_hit(&format!("/{page}"), "10000").await;
    }
    let heads = (0..40).map(async |page| rig.send("HEAD", &format!("/{page}"), &[], "").await);
    let kept =
        join_all(heads).await.iter().filter(|reply| reply.header("cache-status") == HIT).count();
    assert!((1..10).contains(&kept), "{kept}");
}

#[tokio::test]
async fn a_fill_streams_and_is_kept_only_if_it_ends_well_unpurged_and_small() {
    let (writers, mut made) = mpsc::unbounded_channel();
    let agent = move |asked: Invocation| {
        let (writer, open) = pipe();
        let again = asked.headers.contains_key("x-again");
        if !again {
            writers.send((writer, asked.caller)).unwrap();
        }
        async move {
            respond(200, &[KEEP, ("cache-tag", "news")], "again")
                .map(|short| if again { short } else { open })
        }
    };
    let rig = Rig::with(|config| config.sizes.cache_entry_bytes = 1000, agent).await;
    rig.publish(site(&rig));
    for (ending, second) in [
        ("well", "first"),
        ("left", "first"),
        ("cut", "again"),
        ("purged", "again"),
        ("large", "again"),
    ] {
        let path = format!("/{ending}");
        let mut stream = rig.open("GET", &path, &[], body::empty()).await.into_body();
        let (writer, caller) = made.recv().await.unwrap();
        writer.send(Ok("first".into())).unwrap();
        assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "first");
        match ending {
            "left" => stream = body::empty(),
            "cut" => writer.send(Err("the instance died".into())).unwrap(),
            "purged" => assert_eq!(
                caller.call("/call/purge", &[], r#"{"cache_tags":["News"]}"#).await.status,
                202
            ),
            "large" => (0..5).for_each(|_| writer.send(Ok("x".repeat(600))).unwrap()),
            _ => {}
        }
        drop(writer);
        let rest = body::collect(stream, usize::MAX).await.ok().map(|rest| rest.len());
        assert_eq!(rest, (ending != "cut").then_some(if ending == "large" { 3000 } else { 0 }));
        assert_eq!(rig.send("GET", &path, &[("x-again", "1")], "").await.text, second, "{ending}");
    }
}

#[tokio::test]
async fn requests_do_not_queue_for_what_cannot_be_kept() {
    // After the first, no invocation is answered until five are in progress.
    let together = Arc::new(Barrier::new(5));
    let agent = move |asked: Invocation| {
        let together = together.clone();
        async move {
            if asked.number > 0 {
                together.wait().await;
            }
            respond(200, &[KEEP, ("set-cookie", &format!("visitor={}", asked.number))], "")
        }
    };
    let rig =
        Rig::with(|config| config.timeouts.cache_fill = Duration::from_secs(3600), agent).await;
    rig.publish(site(&rig));
    let all =
        tokio::time::timeout(Duration::from_secs(120), join_all((0..6).map(|_| rig.get("/"))))
            .await;
    let cookies: std::collections::HashSet<_> =
        all.iter().flatten().map(|reply| reply.header("set-cookie")).collect();
    assert_eq!(cookies.len(), 6);
}

#[tokio::test]
async fn named_caches_and_purges_belong_to_one_site() {
    let (callers, mut made) = mpsc::unbounded_channel();
    let rig = Rig::new(move |asked: Invocation| {
        callers.send(asked.caller).unwrap();
        async { respond(200, &[], "") }
    })
    .await;
    let mut caller_of = async |name: &str| {
        let deploy =
            rig.edge.compile(DeploySpec { site: name.parse().unwrap(), ..site(&rig) }).unwrap();
        rig.edge.publish(&Hosts::Named(vec![name.into()]), &deploy);
        rig.send("GET", "/", &[("host", name)], "").await;
        made.recv().await.unwrap()
    };
    let (blog, shop) = (caller_of("blog").await, caller_of("shop").await);
    let key = ("tindra-onward", r#"{"url":"https://api.test/a?b"}"#);
    let head = r#"{"status":200,"headers":[["cache-control","max-age=600"],["set-cookie","a=1"]]}"#;
    assert_eq!(
        blog.call("/call/cache/put?cache=c", &[key, ("tindra-stored", head)], "kept").await.status,
        204
    );

    let is_miss = |reply: Reply| reply.headers.contains_key("tindra-miss");
    assert!(is_miss(shop.call("/call/cache/match?cache=c", &[key], "").await));
    assert!(is_miss(blog.call("/call/cache/match?cache=d", &[key], "").await));
    assert_eq!(shop.call("/call/purge", &[], r#"{"site_slug":"blog"}"#).await.status, 202);
    let found = blog.call("/call/cache/match?cache=c", &[key], "").await;
    assert_eq!((&*found.text, found.header("set-cookie")), ("kept", ""));
    assert_eq!(blog.call("/call/purge", &[], "not JSON").await.status, 400);
    let purge = |times| join_all((0..times).map(|_| blog.call("/call/purge", &[], "{}")));
    assert!(purge(10).await.iter().all(|purge| purge.status == 202));
    let mut refused = false;
    for _ in 0..50 {
        refused |= purge(10).await.iter().any(|purge| purge.status == 429);
    }
    assert!(refused);
    assert!(is_miss(blog.call("/call/cache/match?cache=c", &[key], "").await));
}
