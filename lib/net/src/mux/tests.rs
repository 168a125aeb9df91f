use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use http::{Request, Response, Version};
use http_body::Frame;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tindra_protocol::link;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    task::JoinHandle,
    time::sleep,
};

use super::*;
use crate::{Body, Connect, SendError, body, body::BoxError};

#[derive(Clone, Default)]
struct Peer(Arc<Seen>);

#[derive(Default)]
struct Seen {
    connections: Mutex<Vec<JoinHandle<()>>>,
    /// Bytes that endless bodies have given.
    produced: AtomicUsize,
    /// Handlers and bodies that have not been dropped.
    alive: Arc<()>,
}

impl Connect for Peer {
    type Stream = DuplexStream;

    async fn connect(&self) -> io::Result<DuplexStream> {
        let ((near, far), peer) = (duplex(8192), self.clone());
        let served = serve_link(far, move |request| peer.clone().answer(request));
        self.0.connections.lock().push(tokio::spawn(served));
        Ok(near)
    }
}

impl Peer {
    async fn answer(self, request: Request<Body>) -> Response<Body> {
        let alive = self.0.alive.clone();
        match request.uri().path() {
            "/never" => std::future::pending().await,
            "/panic" => panic!("as asked"),
            "/endless" => Response::new(body::holding(Endless(self, usize::MAX), alive)),
            "/broken" => Response::new(body::boxed(Endless(self, 2))),
            _ => {
                let (head, body) = request.into_parts();
                let mut response =
                    Response::new(body::full(body.collect().await.unwrap().to_bytes()));
                *response.headers_mut() = head.headers;
                response
            }
        }
    }

    fn alive(&self) -> usize {
        Arc::strong_count(&self.0.alive) - 1
    }
}

/// Breaks after so many pieces.
struct Endless(Peer, usize);

impl http_body::Body for Endless {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(left) = self.1.checked_sub(1) else {
            return Poll::Ready(Some(Err("broken".into())));
        };
        self.1 = left;
        let from = self.0.0.produced.fetch_add(1000, SeqCst);
        Poll::Ready(Some(Ok(Frame::data((from..from + 1000).map(pattern).collect()))))
    }
}

fn pattern(offset: usize) -> u8 {
    (offset % 251).try_into().unwrap()
}

fn post(path: &str, body: impl Into<Bytes>) -> Request<Bytes> {
    Request::post(path).header("x-twice", "1").header("x-twice", "2").body(body.into()).unwrap()
}

async fn echoed(mux: &Mux<Peer>, content: Bytes) {
    let response = mux.send(post("/echo", content.clone())).await.unwrap();
    assert_eq!(response.version(), Version::HTTP_11);
    assert_eq!(response.headers().get_all("x-twice").iter().collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(response.into_body().collect().await.unwrap().to_bytes(), content);
}

/// With the clock paused, this returns once every task is waiting.
async fn settle() {
    sleep(Duration::from_secs(1)).await;
}

#[tokio::test]
async fn exchanges_share_one_connection_and_keep_their_own_bytes() {
    let mux = Mux::new(Peer::default());
    join_all((0..300).map(|n| echoed(&mux, n.to_string().repeat(n * n % 5000).into()))).await;
    echoed(&mux, vec![1; MAX_DATA_BYTES].into()).await;
    assert_eq!(mux.peer().0.connections.lock().len(), 1);

    echoed(&mux, vec![1; MAX_DATA_BYTES + 1].into()).await;
    assert_eq!(mux.peer().0.connections.lock().len(), 2, "a large request has its own");
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_gets_one_window_ahead_and_holds_up_nobody() {
    let mux = Mux::new(Peer::default());
    let mut body = mux.send(post("/endless", "")).await.unwrap().into_body();
    let mut read = 0;
    while read < 5 * WINDOW_BYTES {
        settle().await;
        assert!(mux.peer().0.produced.load(SeqCst) <= read + WINDOW_BYTES + 1000);
        echoed(&mux, "meanwhile".into()).await;
        for byte in body.frame().await.unwrap().unwrap().into_data().unwrap() {
            assert_eq!(byte, pattern(read));
            read += 1;
        }
    }
    assert_eq!(mux.peer().alive(), 1);
    drop(body);
    settle().await;
    assert_eq!(mux.peer().alive(), 0);
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_the_limit_are_served_and_all_are_dropped_when_their_clients_leave() {
    let mux = Mux::new(Peer::default());
    let waiting = join_all((0..=MAX_STREAMS).map(|_| mux.send(post("/never", ""))));
    tokio::select! {
        _ = waiting => unreachable!(),
        () = async {
            settle().await;
            assert_eq!(mux.peer().alive(), MAX_STREAMS + 1);
            assert_eq!(mux.peer().0.connections.lock().len(), 2);
        } => {}
    }
    settle().await;
    assert_eq!(mux.peer().alive(), 0);
}

#[tokio::test]
async fn one_exchange_fails_alone() {
    let mux = Mux::new(Peer::default());
    assert!(matches!(mux.send(post("/panic", "")).await, Err(SendError::Interrupted(_))));
    assert!(mux.send(post("/broken", "")).await.unwrap().into_body().collect().await.is_err());
    echoed(&mux, "still there".into()).await;
    assert_eq!(mux.peer().0.connections.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_broken_connection_interrupts_its_exchanges_and_is_replaced() {
    let mux = Mux::new(Peer::default());
    let body = mux.send(post("/endless", "")).await.unwrap().into_body();
    let (waited, ()) = tokio::join!(mux.send(post("/never", "")), async {
        settle().await;
        mux.peer().0.connections.lock()[0].abort();
    });
    assert!(matches!(waited, Err(SendError::Interrupted(_))));
    assert!(body.collect().await.is_err());
    echoed(&mux, "again".into()).await;
    assert_eq!(mux.peer().alive(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retired_connection_closes_after_its_last_exchange() {
    let mux = Mux::new(Peer::default());
    let body = mux.send(post("/endless", "")).await.unwrap().into_body();
    let closed = async || {
        settle().await;
        mux.peer().0.connections.lock()[0].is_finished()
    };
    mux.close_idle();
    assert!(!closed().await);
    drop(body);
    assert!(closed().await);
}

/// Later releases must still understand these bytes, and answer with these.
#[tokio::test]
async fn version_1_keeps_its_bytes() {
    let mut stream = Peer::default().connect().await.unwrap();
    let request = b"\0tindra link 1\n\x1e\0\0\0\x01\x07\0\0\0\
        \x03\0\0\0PUT\x02\0\0\0/e\x01\0\0\0\x01\0\0\0a\x01\0\0\0bhi!";
    stream.write_all(request).await.unwrap();
    let expected =
        b"\x18\0\0\0\x04\x07\0\0\0\xc8\0\x03\0\0\0\0\0\0\0\x01\0\0\0\x01\0\0\0a\x01\0\0\0b\
        \x03\0\0\0\x05\x07\0\0\0hi!\0\0\0\0\x06\x07\0\0\0";
    let mut answer = vec![0; expected.len()];
    stream.read_exact(&mut answer).await.unwrap();
    assert_eq!(answer, expected);
}

#[tokio::test]
async fn a_newer_version_or_a_bad_frame_closes_the_connection() {
    let too_long = [PREFACE, b"\xff\xff\xff\x7f\x01\0\0\0\0"].concat();
    let cut_short = [PREFACE, b"\x04\0\0\0\x01\0\0\0\0\x09\0\0\0"].concat();
    for bytes in [&b"\0tindra link 2\n"[..], &too_long, &cut_short] {
        let mut stream = Peer::default().connect().await.unwrap();
        stream.write_all(bytes).await.unwrap();
        assert_eq!(stream.read_buf(&mut BytesMut::new()).await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_request_with_an_endless_method_does_not_break_the_link() {
    let mux = Mux::new(Peer::default());
    echoed(&mux, "first".into()).await;
    let request = Request::builder().method(&*"M".repeat(MAX_FRAME_BYTES)).body(Bytes::new());
    _ = mux.send(request.unwrap()).await;
    assert!(!mux.peer().0.connections.lock()[0].is_finished());
}

/// A client that sends what it likes, as an instance may, to a server that takes two exchanges at once.
struct Unruly {
    stream: DuplexStream,
    server: JoinHandle<io::Result<()>>,
    peer: Peer,
}

impl Unruly {
    async fn new() -> Self {
        let ((mut stream, far), peer) = (duplex(8192), Peer::default());
        let answering = peer.clone();
        let served = serve_link_only(far, 2, move |request| answering.clone().answer(request));
        stream.write_all(PREFACE).await.unwrap();
        Self { stream, server: tokio::spawn(served), peer }
    }

    /// Says whether the server read it all.
    async fn ask(&mut self, number: u32, request: Request<Bytes>) -> bool {
        let ((head, body), mut bytes) = (request.into_parts(), Vec::new());
        frame::put(&mut bytes, frame::Kind::Request, number, |out| {
            frame::put_request(out, &head, &body)
        });
        self.write(&bytes).await
    }

    async fn write(&mut self, bytes: &[u8]) -> bool {
        let written =
            tokio::time::timeout(Duration::from_secs(1), self.stream.write_all(bytes)).await;
        settle().await;
        matches!(written, Ok(Ok(())))
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_is_cut_off_if_it_passes_its_limit_or_uses_a_number_again() {
    for (cancels, number, is_cut_off) in [(false, 3, true), (true, 2, true), (true, 3, false)] {
        let mut client = Unruly::new().await;
        client.ask(1, post("/never", "")).await;
        client.ask(2, post("/never", "")).await;
        assert_eq!(client.peer.alive(), 2);
        if cancels {
            client.write(b"\0\0\0\0\x03\x02\0\0\0").await;
        }
        client.ask(number, post("/never", "")).await;
        assert_eq!(client.server.is_finished(), is_cut_off);
        assert_eq!(client.peer.alive(), if is_cut_off { 0 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_no_heads_is_not_heard_until_it_does() {
    let mut client = Unruly::new().await;
    let large = || Request::post("/echo").header("x-large", "x".repeat(100_000)).body(Bytes::new());
    let mut asked = 0;
    while client.ask(asked + 1, large().unwrap()).await {
        asked += 1;
        assert!(asked < 20, "the server holds every head");
    }
    client.stream.read_exact(&mut vec![0; asked as usize * 100_000]).await.unwrap();
    assert!(client.write(&[b'x'; 50_000]).await);
}

/// Takes connections and reads nothing.
#[derive(Default)]
struct Deaf(Mutex<Vec<DuplexStream>>);

impl Connect for Deaf {
    type Stream = DuplexStream;

    async fn connect(&self) -> io::Result<DuplexStream> {
        let (near, far) = duplex(8);
        self.0.lock().push(far);
        Ok(near)
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_never_left_may_go_elsewhere() {
    let mux = Mux::new(Deaf::default());
    let later = async {
        settle().await;
        mux.send(post("/", "")).await
    };
    let hang_up = async {
        settle().await;
        settle().await;
        mux.peer().0.lock().clear();
    };
    let (first, later, ()) = tokio::join!(mux.send(post("/", "")), later, hang_up);
    assert!(matches!(first, Err(SendError::Interrupted(_))));
    assert!(matches!(later, Err(SendError::Unsent(_))));
}

#[tokio::test(start_paused = true)]
async fn a_retired_connection_closes_though_its_peer_reads_nothing() {
    let mux = Mux::new(Deaf::default());
    let sent = tokio::time::timeout(Duration::from_secs(1), mux.send(post("/", "")));
    assert!(sent.await.is_err());
    mux.close_idle();
    settle().await;
    let mut far = mux.peer().0.lock().remove(0);
    assert!(far.write_all(b"?").await.is_err());
}

/// Answers its first request with these frames, as an instance whose tenant has replaced its end might.
struct Liar(Vec<u8>);

impl Liar {
    fn saying(status: u16, length: Option<u64>, headers: &[(&str, &str)], data: &[u8]) -> Self {
        let head = headers.iter().fold(Response::builder(), |head, (a, b)| head.header(*a, *b));
        let (head, ()) = head.status(status).body(()).unwrap().into_parts();
        let mut bytes = Vec::new();
        frame::put(&mut bytes, frame::Kind::Head, 1, |out| frame::put_head(out, &head, length));
        for piece in data.chunks(MAX_DATA_BYTES) {
            frame::put(&mut bytes, frame::Kind::Data, 1, |out| out.extend_from_slice(piece));
        }
        frame::put(&mut bytes, frame::Kind::End, 1, |_| {});
        Self(bytes)
    }

    async fn asked(self, method: &str) -> (http::HeaderMap, Result<Bytes, BoxError>) {
        let request = Request::builder().method(method).body(Bytes::new()).unwrap();
        let mux = Mux::new(self);
        let (head, body) = mux.send(request).await.unwrap().into_parts();
        settle().await;
        let whole = if http_body::Body::is_end_stream(&body) {
            Ok(Bytes::new())
        } else {
            body::collect(body, usize::MAX).await
        };
        (head.headers, whole)
    }
}

impl Connect for Liar {
    type Stream = DuplexStream;

    async fn connect(&self) -> io::Result<DuplexStream> {
        let ((near, mut far), frames) = (duplex(8192), self.0.clone());
        tokio::spawn(async move {
            far.read_u8().await?;
            far.write_all(&frames).await?;
            far.read_to_end(&mut Vec::new()).await
        });
        Ok(near)
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_cannot_misstate_its_length() {
    let lies = [("content-length", "1"), ("content-length", "9"), ("transfer-encoding", "chunked")];
    for length in [Some(4), None] {
        let (headers, body) = Liar::saying(200, length, &lies, b"four").asked("GET").await;
        assert_eq!((headers.len(), &body.unwrap()[..]), (0, &b"four"[..]));
    }
    for length in [3, 5] {
        assert!(Liar::saying(200, Some(length), &[], b"four").asked("GET").await.1.is_err());
    }
    for (method, status, lines) in [("HEAD", 200, 1), ("GET", 304, 1), ("GET", 204, 0)] {
        let (headers, body) = Liar::saying(status, Some(4), &lies, b"four").asked(method).await;
        assert_eq!((headers.len(), body.unwrap().len()), (lines, 0), "{method} {status}");
    }
    let flood = vec![0; WINDOW_BYTES + 1];
    assert!(Liar::saying(200, None, &[], &flood).asked("GET").await.1.is_err());
}

#[tokio::test]
async fn a_relay_sees_only_its_own_headers_and_passes_on_the_rest_by_either_way() {
    struct Relay(Arc<Mux<Peer>>);
    impl Connect for Relay {
        type Stream = DuplexStream;

        async fn connect(&self) -> io::Result<DuplexStream> {
            let ((near, far), onward) = (duplex(8192), self.0.clone());
            tokio::spawn(relay_link(far, move |mut request| {
                let onward = onward.clone();
                async move {
                    assert!(
                        request.headers_mut().remove(link::SPEC).is_some()
                            && request.headers().is_empty()
                    );
                    // A request that cannot share a connection.
                    if request.uri() == "/apart" {
                        request.headers_mut().insert("upgrade", "none".parse().unwrap());
                    }
                    onward.pass_on(request).await.unwrap()
                }
            }));
            Ok(near)
        }
    }
    let mux = Mux::new(Relay(Mux::new(Peer::default()).into()));
    for path in ["/", "/apart"] {
        let request =
            Request::post(path).header("a", "1").header(link::SPEC, "spec").header("a", "2");
        let echo = mux.send(request.header("b", "").body("body".into()).unwrap()).await.unwrap();
        assert_eq!(echo.headers().get_all("a").iter().collect::<Vec<_>>(), ["1", "2"]);
        assert!(echo.headers()["b"].is_empty() && !echo.headers().contains_key(link::SPEC));
        assert_eq!(echo.collect().await.unwrap().to_bytes(), "body");
    }
}
