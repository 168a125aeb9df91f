//! Awkward clients, limits and shutdown.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tindra_edge::Config;
use tindra_net::{Body, body};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::mpsc,
};

use crate::rig::{Invocation, Reply, Rig, pipe, respond, route};

pub(crate) const SHORT: Duration = Duration::from_millis(200);

async fn reads_the_body(asked: Invocation) -> http::Response<Body> {
    match body::collect(asked.caller.open("/call/body", &[], "").await.into_body(), usize::MAX)
        .await
    {
        Ok(read) => respond(200, &[], read.len().to_string()),
        Err(_) => respond(200, &[("tindra-outcome", r#"{"kind":"error"}"#)], ""),
    }
}

pub(crate) async fn rig(configure: impl FnOnce(&mut Config)) -> Rig {
    let rig = Rig::with(configure, reads_the_body).await;
    rig.publish(rig.site(vec![route("f", "/read")], &["/file"]));
    rig
}

/// All that the edge says to `text` until it hangs up.
pub(crate) async fn raw(rig: &Rig, text: &str) -> String {
    let mut socket = TcpStream::connect(rig.address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).await.unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[tokio::test]
async fn malformed_requests_reach_no_function() {
    let rig = rig(|config| config.sizes.header_bytes = 16 * 1024).await;
    let padded = |bytes| format!("GET /file HTTP/1.1\r\nhost: a\r\nx: {}", "x".repeat(bytes));
    for (head, status) in [
        ("GET /read HTTP/1.1", 400),
        ("GET /read HTTP/1.1\r\nhost: a\r\nhost: b", 400),
        ("GET /read HTTP/1.1\r\nhost: a/b", 400),
        ("OPTIONS * HTTP/1.1\r\nhost: a", 400),
        ("CONNECT a:1 HTTP/1.1\r\nhost: a", 400),
        ("POST /read HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\ncontent-length: 2", 400),
        (&padded(15 * 1024), 200),
        (&padded(64 * 1024), 431),
    ] {
        let answer = raw(&rig, &format!("{head}\r\nconnection: close\r\n\r\n")).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{head:.60}: {answer}");
    }
    assert_eq!(rig.invocations(), 0);
}

#[tokio::test]
async fn a_body_may_be_as_long_as_the_limit() {
    let rig = rig(|config| config.sizes.body_bytes = 10).await;
    assert_eq!(rig.send("POST", "/read", &[], "0123456789").await.text, "10");
    assert_eq!(rig.send("POST", "/read", &[], "0123456789a").await.error(), "body_too_large");
    let (writer, chunked) = pipe();
    writer.send(Ok("0123456789a".into())).unwrap();
    assert_eq!(
        Reply::of(rig.open("POST", "/read", &[], chunked).await).await.error(),
        "body_too_large"
    );
}

#[tokio::test]
async fn a_client_that_stops_sending_is_let_go_and_frees_its_place() {
    let rig = rig(|config| {
        (config.timeouts.idle, config.timeouts.stall, config.sizes.connections) = (SHORT, SHORT, 1);
    })
    .await;
    assert_eq!(raw(&rig, "").await, "");
    assert!(raw(&rig, "GET /file HTTP/1.1\r\nhost: ").await.starts_with("HTTP/1.1 408"));
    assert!(raw(&rig, "GET /file HTTP/1.1\r\nhost: a\r\n\r\n").await.ends_with("/file"));
    let stalled = raw(&rig, "POST /read HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\n1").await;
    assert!(stalled.starts_with("HTTP/1.1 408"), "{stalled}");
    assert_eq!(rig.invocations(), 0);
}

#[tokio::test]
async fn an_answer_reaches_a_client_that_first_sends_all_of_a_body_nobody_wants() {
    let rig = rig(|_| {}).await;
    let upload = "x".repeat(16 << 20);
    let request = format!(
        "POST /file HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{upload}",
        upload.len()
    );
    assert!(raw(&rig, &request).await.starts_with("HTTP/1.1 405"));
}

#[tokio::test]
async fn a_client_that_stops_reading_lets_go_of_its_function() {
    let (alive, mut streams) = mpsc::unbounded_channel();
    let rig = Rig::with(
        |config| config.timeouts.stall = SHORT,
        move |_| {
            let (guard, dropped) = tokio::sync::oneshot::channel::<()>();
            alive.send(dropped).unwrap();
            let chunk = || Ok::<_, body::BoxError>(http_body::Frame::data(vec![0; 65536].into()));
            let endless = http_body_util::StreamBody::new(futures_util::stream::repeat_with(chunk));
            async { http::Response::new(body::holding(endless, guard)) }
        },
    )
    .await;
    rig.publish(rig.site(vec![route("f", "/*")], &[]));
    let _unread = rig.open("GET", "/", &[], body::empty()).await;
    assert!(streams.recv().await.unwrap().await.is_err());

    let mut sender = http2(&rig).await;
    let request = http::Request::get("http://site.test/").body(body::empty()).unwrap();
    let _unread = sender.send_request(request).await.unwrap();
    assert!(streams.recv().await.unwrap().await.is_err());
}

pub(crate) async fn http2(rig: &Rig) -> hyper::client::conn::http2::SendRequest<Body> {
    let socket = TokioIo::new(TcpStream::connect(rig.address).await.unwrap());
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    sender
}

#[tokio::test]
async fn http2_needs_no_tls_and_has_bodies_and_head() {
    let rig = rig(|_| {}).await;
    let mut sender = http2(&rig).await;
    let request =
        http::Request::post("http://site.test/read").body(body::full(vec![0; 2 << 20])).unwrap();
    assert_eq!(
        Reply::of(sender.send_request(request).await.unwrap().map(body::boxed)).await.text,
        "2097152"
    );
    for (path, length) in [("file", "5"), ("missing", "10")] {
        let request =
            http::Request::head(format!("http://site.test/{path}")).body(body::empty()).unwrap();
        let reply = Reply::of(sender.send_request(request).await.unwrap().map(body::boxed)).await;
        assert_eq!((reply.header("content-length"), &*reply.text), (length, ""));
    }
}

#[tokio::test]
async fn shutdown_lets_a_quiet_stream_end_and_cuts_it_only_after_the_grace() {
    for ends in [true, false] {
        let (writers, mut made) = mpsc::unbounded_channel();
        let agent = move |asked: Invocation| {
            let (writer, open) = pipe();
            writers.send((writer, asked.caller)).unwrap();
            async { http::Response::new(open) }
        };
        let rig = Rig::with(
            |config| (config.timeouts.idle, config.timeouts.stall) = (SHORT, SHORT),
            agent,
        )
        .await;
        rig.publish(rig.site(vec![route("f", "/*")], &["/file"]));
        let mut stream = rig.open("GET", "/file", &[], body::empty()).await.into_body();
        let (writer, caller) = made.recv().await.unwrap();
        // Neither timeout is for a function that has nothing to say.
        tokio::time::sleep(3 * SHORT).await;

        let grace = if ends { Duration::from_secs(600) } else { Duration::ZERO };
        let finish = async {
            while TcpStream::connect(rig.address).await.is_ok() {
                tokio::task::yield_now().await;
            }
            if ends {
                writer.send(Ok(caller.call("/call/next", &[], "").await.text)).unwrap();
                assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "/file");
                drop(writer);
            }
            assert_eq!(body::collect(stream, 100).await.is_ok(), ends);
        };
        tokio::join!(rig.edge.shutdown(grace), finish);
    }
}
