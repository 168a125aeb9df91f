//! What the edge tells an agent, and how far it believes an instance.

use std::{sync::Arc, time::Duration};

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tindra_edge::Hosts;
use tindra_net::body;
use tokio::sync::{Notify, mpsc};

use crate::rig::{Invocation, Reply, Rig, onward, pipe, respond, route, server};

#[tokio::test]
async fn internal_headers_cross_the_edge_in_neither_direction() {
    let rig = Rig::new(|asked: Invocation| async move {
        let mut names: Vec<_> = asked.headers.keys().map(|name| name.as_str()).collect();
        names.sort();
        let about: Value = serde_json::from_slice(asked.headers["tindra-about"].as_bytes()).unwrap();
        let seen = json!({ "names": names, "call": asked.call, "about": about, "cookie": asked.headers["cookie"].to_str().ok() });
        respond(200, &[("tindra-token", "leak"), ("x-own", "1")], seen.to_string())
    })
    .await;
    let mut site = rig.site(vec![route("fünf", "/*")], &[]);
    site.about.site_name = "😀\u{7f}".into();
    rig.publish(site);
    let forged = "x-tindra-nested tindra-call tindra-length x-nf-geo x-nf-request-id x-forwarded-host x-forwarded-for";
    let mut lines: Vec<_> = forged.split(' ').map(|name| (name, "forged")).collect();
    lines.extend([("cookie", "a=1"), ("cookie", "b=2"), ("host", "Site.Test:81")]);
    let reply = rig.send("GET", "/%61//b?c", &lines, "").await;

    let seen: Value = serde_json::from_str(&reply.text).unwrap();
    let names = "cookie host tindra-about tindra-call x-nf-request-id x-tindra-edge x-tindra-spec";
    let names: Vec<_> = names.split(' ').collect();
    assert_eq!((&seen["names"], &seen["cookie"]), (&json!(names), &json!("a=1; b=2")));
    assert_eq!(seen["call"]["url"], "http://site.test:81/a/b?c");
    assert_eq!(seen["about"]["siteName"], "😀\u{7f}");
    assert_eq!(seen["call"]["id"], reply.header("x-nf-request-id"));
    assert_eq!((reply.header("tindra-token"), reply.header("x-own")), ("", "1"));
}

#[tokio::test]
async fn failures_show_their_code_and_hide_their_cause() {
    let rig = Rig::new(|asked: Invocation| async move {
        match asked.path() {
            "/agent" => respond(500, &[("x-tindra-error", "load_failed")], "private detail"),
            "/threw" => respond(200, &[("tindra-outcome", r#"{"kind":"error"}"#)], ""),
            "/garbled" => respond(200, &[("tindra-outcome", "private detail")], ""),
            "/elsewhere" => onward(json!({ "url": "http://private.test/" })),
            "/split" => onward(json!({ "headers": [["a", "private\r\nb: c"]] })),
            _ => onward(json!({ "to": "rewrite", "url": format!("/{}", asked.number) })),
        }
    })
    .await;
    rig.publish(rig.site(vec![route("f", "/*")], &[]));
    for (path, code) in [
        ("/agent", "load_failed"),
        ("/threw", "function_error"),
        ("/garbled", "bad_outcome"),
        ("/elsewhere", "bad_outcome"),
        ("/split", "bad_outcome"),
        ("/endless", "loop_detected"),
    ] {
        let reply = rig.get(path).await;
        assert_eq!(reply.error(), code);
        assert!(
            reply.text.contains(reply.header("x-nf-request-id")) && !reply.text.contains("private")
        );
    }
    assert_eq!(rig.invocations(), 5 + 17);
}

#[tokio::test]
async fn a_token_serves_its_own_service_and_next_only_while_in_flight() {
    let (callers, mut made) = mpsc::unbounded_channel();
    let rig = Rig::new(move |asked: Invocation| {
        let (writer, open) = pipe();
        callers.send((asked.caller, writer)).unwrap();
        async { http::Response::new(open) }
    })
    .await;
    rig.publish(rig.site(vec![route("f", "/page")], &["/page", "/other"]));
    let response = rig.open("GET", "/page", &[], body::empty()).await;
    let (caller, writer) = made.recv().await.unwrap();

    assert_eq!(caller.call("/call/next", &[], "").await.brief(), (200, "/page"));
    let head = caller.call("/call/next", &[("tindra-onward", r#"{"method":"HEAD"}"#)], "").await;
    assert_eq!(head.brief(), (200, ""));
    let mut stranger = caller.clone();
    stranger.service = tindra_protocol::Digest::of("another service").to_string();
    for path in ["/call/next", "/call/body", "/call/purge"] {
        assert!(
            stranger.call(path, &[], "{}").await.headers.contains_key("tindra-failed"),
            "{path}"
        );
    }

    drop(writer);
    Reply::of(response).await;
    assert!(caller.call("/call/next", &[], "").await.headers.contains_key("tindra-failed"));
    let fetch = [("tindra-onward", r#"{"url":"/other"}"#)];
    assert_eq!(caller.call("/call/fetch", &fetch, "").await.brief(), (200, "/other"));

    let mut successor = rig.site(vec![], &["/other"]);
    successor.site = "successor".parse().unwrap();
    rig.publish(successor);
    assert!(caller.call("/call/fetch", &fetch, "").await.headers.contains_key("tindra-failed"));
}

#[tokio::test]
async fn a_token_ends_with_its_request_when_there_is_no_background_time() {
    let (callers, mut made) = mpsc::unbounded_channel();
    let agent = move |asked: Invocation| {
        callers.send(asked.caller).unwrap();
        async { onward(json!({})) }
    };
    let rig = Rig::with(|config| config.timeouts.background = Duration::ZERO, agent).await;
    rig.publish(rig.site(vec![route("f", "/*")], &[]));
    rig.get("/").await;
    let late = made.recv().await.unwrap().call("/call/purge", &[], "{}").await;
    assert!(late.headers.contains_key("tindra-failed"));
}

#[tokio::test]
async fn a_site_that_fetches_itself_is_stopped_at_a_depth() {
    let rig = Rig::new(|asked: Invocation| async move {
        assert_eq!(asked.headers.contains_key("x-tindra-nested"), asked.number > 0);
        respond(
            200,
            &[],
            asked.caller.call("/call/fetch", &[("tindra-onward", r#"{"url":"/"}"#)], "").await.text,
        )
    })
    .await;
    rig.publish(rig.site(vec![route("f", "/*")], &[]));
    assert!(rig.get("/").await.text.starts_with("loop_detected"));
    assert_eq!(rig.invocations(), 9);
}

#[tokio::test]
async fn a_body_that_a_function_read_is_sent_on_up_to_the_replay_limit() {
    let configure = |config: &mut tindra_edge::Config| {
        (config.sizes.inline_body_bytes, config.sizes.replay_bytes) = (4, 8);
    };
    let rig = Rig::with(configure, |asked: Invocation| async move {
        let (mode, reads) = (asked.call["body"].clone(), asked.path() == "/read");
        let inline = body::collect(asked.body, 100).await.unwrap();
        assert_eq!(inline.is_empty(), mode == "pull");
        if reads && mode == "pull" {
            asked.caller.call("/call/body", &[], "").await;
        }
        onward(json!({ "headers": [["x-mode", mode]] }))
    })
    .await;
    let mut site = rig.site(vec![route("f", "/*")], &[]);
    let echo = |request: http::Request<tindra_net::Body>| async move {
        let mode = request.headers()["x-mode"].to_str().unwrap().to_owned();
        let body = body::collect(request.into_body(), 100).await.unwrap();
        respond(200, &[], format!("{mode} {}", str::from_utf8(&body).unwrap()))
    };
    site.upstream = Some(server(echo).await);
    rig.publish(site);

    assert_eq!(rig.send("POST", "/read", &[], "1234").await.text, "inline 1234");
    assert_eq!(rig.send("POST", "/read", &[], "12345").await.text, "pull 12345");
    assert_eq!(rig.send("POST", "/unread", &[], "123456789").await.text, "pull 123456789");
    for (text, error) in [("12345678", ""), ("123456789", "body_consumed")] {
        let (writer, chunked) = pipe();
        writer.send(Ok(text.into())).unwrap();
        drop(writer);
        assert_eq!(Reply::of(rig.open("POST", "/read", &[], chunked).await).await.error(), error);
    }
}

#[tokio::test]
async fn a_response_streams_while_its_request_does_and_a_cut_one_is_not_finished() {
    let rig =
        Rig::new(|asked: Invocation| async move { asked.caller.open("/call/body", &[], "").await })
            .await;
    rig.publish(rig.site(vec![route("echo", "/*")], &[]));
    let (writer, upload) = pipe();
    let mut echo = rig.open("POST", "/", &[], upload).await.into_body();
    for word in ["one", "two"] {
        writer.send(Ok(word.into())).unwrap();
        assert_eq!(echo.frame().await.unwrap().unwrap().into_data().unwrap(), word);
    }

    let (writers, mut made) = mpsc::unbounded_channel();
    let rig = Rig::new(move |_| {
        let (writer, open) = pipe();
        writers.send(writer).unwrap();
        async { respond(200, &[("content-type", "text/plain")], "").map(|_| open) }
    })
    .await;
    rig.publish(rig.site(vec![route("dies", "/*")], &[]));
    for coding in ["identity", "gzip"] {
        let response = rig.open("GET", "/", &[("accept-encoding", coding)], body::empty()).await;
        made.recv().await.unwrap().send(Err("the instance died".into())).unwrap();
        assert!(body::collect(response.into_body(), 100).await.is_err());
    }
}

#[tokio::test]
async fn a_request_ends_on_the_deploy_that_it_began_with() {
    let (arrived, go) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (arrived.clone(), go.clone());
    let rig = Rig::new(move |_| {
        let (arrived, go) = signals.clone();
        async move {
            arrived.notify_one();
            go.notified().await;
            onward(json!({}))
        }
    })
    .await;
    rig.publish(rig.site(vec![route("f", "/*")], &["/old"]));
    let swap = async {
        arrived.notified().await;
        rig.publish(rig.site(vec![], &[]));
        go.notify_one();
    };
    assert_eq!(tokio::join!(rig.get("/old"), swap).0.status, 200);
    assert_eq!(rig.get("/old").await.status, 404);
}

#[tokio::test]
async fn a_host_gets_its_own_site_once_the_gate_opens() {
    let rig = Rig::new(|_| async { unreachable!() }).await;
    assert_eq!(rig.get("/").await.error(), "unknown_site");
    rig.edge.publish_build_failure(&Hosts::Any, "netlify.toml:3: <b>");
    let failed = rig.get("/").await;
    assert_eq!(
        (failed.error(), failed.header("content-type")),
        ("build_failed", "text/plain; charset=utf-8")
    );
    assert!(failed.text.contains("netlify.toml:3: <b>"));

    let (edge, deploy) = (rig.edge.clone(), rig.edge.compile(rig.site(vec![], &["/a"])).unwrap());
    rig.edge.set_gate(Box::new(move || {
        let (edge, deploy) = (edge.clone(), deploy.clone());
        Some(Box::pin(
            async move { edge.publish(&Hosts::Named(vec!["Blog.Test".into()]), &deploy) },
        ))
    }));
    assert_eq!(rig.send("GET", "/a", &[("host", "blog.test.:80")], "").await.status, 200);
    assert_eq!(rig.get("/a").await.error(), "build_failed");
}
