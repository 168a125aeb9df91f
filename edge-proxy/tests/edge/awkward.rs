//! Clients that keep a connection busy without getting anywhere, and those that bend HTTP's framing.

use std::time::Duration;

use tindra_net::{Body, body};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, tcp::OwnedWriteHalf},
    time::{sleep, timeout},
};

use crate::{
    connections::{SHORT, http2, raw, rig},
    rig::{Invocation, Reply, Rig, pipe, respond, route},
};

const DEADLINE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// Ends a page, and the wait for more.
const THE_END: &[u8] = b"the end.";

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

/// Sends `start`, then `again` after every pause, and gives all that the edge says until it hangs up.
async fn drip(rig: &Rig, start: &[u8], again: Vec<u8>) -> Vec<u8> {
    async fn repeat(mut writer: OwnedWriteHalf, again: Vec<u8>) {
        while writer.write_all(&again).await.is_ok() {
            sleep(PAUSE).await;
        }
    }
    let (mut reader, mut writer) = TcpStream::connect(rig.address).await.unwrap().into_split();
    writer.write_all(start).await.unwrap();
    let (writing, mut said) = (tokio::spawn(repeat(writer, again)), Vec::new());
    // A reset is a way of hanging up too.
    let listen = async {
        while !said.ends_with(THE_END) && matches!(reader.read_buf(&mut said).await, Ok(1..)) {}
    };
    timeout(DEADLINE, listen).await.expect("the edge holds on");
    writing.abort();
    said
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The start of an HTTP/2 connection whose streams may each be sent `window` bytes.
fn preface(window: u8) -> Vec<u8> {
    let settings = frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, window]);
    [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &settings].concat()
}

/// `GET http://a/` on stream 1.
fn get() -> Vec<u8> {
    frame(HEADERS, 5, 1, &[0x82, 0x86, 0x84, 0x01, 1, b'a'])
}

/// The payloads of the frames of one kind.
fn payloads(mut said: &[u8], kind: u8) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some((head, rest)) = said.split_at_checked(9) {
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        found.extend((head[3] == kind).then_some(&rest[..length]));
        said = &rest[length..];
    }
    found
}

#[tokio::test]
async fn a_head_that_comes_too_slowly_gets_408_however_steadily_it_comes() {
    let rig = rig(|config| config.timeouts.idle = Duration::from_secs(1)).await;
    let statuses = async |before: &str| {
        let start = format!("{before}GET /read HTTP/1.1\r\nhost: a\r\nx: ");
        let said = String::from_utf8(drip(&rig, start.as_bytes(), b"x".into()).await).unwrap();
        assert!(said.ends_with("x-tindra-error: request_timeout\r\n\r\n"), "{said}");
        said.split("HTTP/1.1 ").skip(1).map(|rest| &rest[..3]).collect::<Vec<_>>().join(" ")
    };
    let both = tokio::join!(statuses(""), statuses("GET /file HTTP/1.1\r\nhost: a\r\n\r\n"));
    assert_eq!(both, ("408".into(), "200 408".into()));
    assert_eq!(rig.invocations(), 0);
}

#[tokio::test]
async fn pings_keep_neither_an_idle_nor_a_stalled_http2_connection() {
    let ping = || frame(PING, 0, 0, b"still on");
    let idle = rig(|config| config.timeouts.idle = Duration::from_secs(1)).await;
    let said = drip(&idle, &preface(0), ping()).await;
    assert!(payloads(&said, PING).contains(&&b"still on"[..]));
    assert!(!payloads(&said, GOAWAY).is_empty());

    let agent = |_| async { respond(200, &[], "never taken") };
    let stalled = Rig::with(|config| config.timeouts.stall = SHORT, agent).await;
    stalled.publish(stalled.site(vec![route("f", "/*")], &[]));
    let said = drip(&stalled, &[preface(0), get()].concat(), ping()).await;
    assert_eq!([HEADERS, DATA].map(|kind| payloads(&said, kind).len()), [1, 0]);
}

#[tokio::test]
async fn a_slow_http2_reader_that_keeps_reading_gets_everything() {
    let rig = rig(|config| config.timeouts.idle = Duration::from_secs(1)).await;
    let (mut site, page) = (rig.site(vec![], &[]), [&[b'x'; 5992], THE_END].concat());
    site.manifest.files.insert("/index.html".into(), rig.store(&page));
    rig.publish(site);
    // The page is one piece, which takes three times the timeout to leave.
    let more = frame(WINDOW_UPDATE, 0, 1, &100_u32.to_be_bytes());
    let said = drip(&rig, &[preface(0), get()].concat(), more).await;
    assert_eq!(payloads(&said, DATA).concat().len(), page.len());
}

#[tokio::test]
async fn a_body_with_two_framings_hides_no_second_request() {
    let rig = rig(|_| {}).await;
    let hidden = "GET /file HTTP/1.1\r\nhost: a\r\n\r\n";
    let chunks = format!("{:x}\r\n{hidden}\r\n0\r\n\r\n", hidden.len());
    for (framing, status) in [
        ("content-length: 4\r\ntransfer-encoding: chunked", "200"),
        ("transfer-encoding: chunked\r\ncontent-length: 4", "200"),
        ("content-length: 4\r\ntransfer-encoding: chunked, identity", "400"),
        ("content-length: 4\r\ntransfer-encoding : chunked", "400"),
        ("content-length: 4, 5", "400"),
        ("content-length: +4", "400"),
    ] {
        let request =
            format!("POST /read HTTP/1.1\r\nhost: a\r\n{framing}\r\n\r\n{chunks}{hidden}");
        let said = timeout(DEADLINE, raw(&rig, &request)).await.expect(framing);
        let statuses: Vec<_> = said.split("HTTP/1.1 ").skip(1).map(|rest| &rest[..3]).collect();
        assert_eq!(statuses, [status], "{framing}: {said}");
        assert!(status != "200" || said.ends_with(&hidden.len().to_string()), "{said}");
    }
}

#[tokio::test]
async fn http2_has_the_same_limits_and_drops_the_same_headers() {
    let agent = |asked: Invocation| async move {
        let forged = asked.headers.iter().filter(|(_, value)| *value == "forged");
        respond(200, &[], forged.map(|(name, _)| name.as_str()).collect::<String>())
    };
    let rig = Rig::with(
        |config| (config.sizes.header_bytes, config.sizes.body_bytes) = (16 * 1024, 10),
        agent,
    )
    .await;
    rig.publish(rig.site(vec![route("f", "/*")], &[]));
    let sender = http2(&rig).await;
    let send = async |lines: &[(&str, &str)], body: Body| {
        let start = http::Request::post("http://site.test/");
        let request = lines.iter().fold(start, |request, line| request.header(line.0, line.1));
        let response = sender.clone().send_request(request.body(body).unwrap()).await?;
        Ok::<_, hyper::Error>(Reply::of(response.map(body::boxed)).await)
    };
    let status = async |lines: &[(&str, &str)], text: &'static str| {
        send(lines, body::full(text)).await.unwrap().status
    };
    assert_eq!(status(&[("x", "1"); 101], "").await, 400);
    assert_eq!(status(&[("x", &"x".repeat(20 * 1024))], "").await, 431);
    assert_eq!(status(&[], "0123456789a").await, 413);
    let (writer, longer) = pipe();
    writer.send(Ok("12345".into())).unwrap();
    assert!(send(&[("content-length", "2")], longer).await.is_err());
    assert_eq!(rig.invocations(), 0);

    // The connection has outlived all of that.
    assert_eq!(status(&[("x", "1"); 100], "0123456789").await, 200);
    let names = ["x-own", "tindra-call", "tindra-token", "x-tindra-spec", "x-nf-geo", "x-real-ip"];
    let seen = send(&names.map(|name| (name, "forged")), body::empty()).await.unwrap();
    assert_eq!(seen.brief(), (200, "x-own"));
}
