//! What a function can reach, and how its names are resolved. Every peer is on loopback, and is the test's.

mod name_server;

use std::{
    io::{self, BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use serde_json::json;

use self::name_server::NameServer;
use crate::harness::{Dev, METRICS, Site, wait_until};

const FUNCTION: &str = r#"
    const text = (stream) => new Response(stream).text();
    const ways = {
        fetch: async (url) => (await fetch(url)).text(),
        resolve: (name) => Deno.resolveDns(name, "A"),
        crowd: (name) => Promise.all(Array.from({ length: 20 }, () => Deno.resolveDns(name, "A"))),
        // The peer answers only once this side has finished.
        tcp: async (port) => {
            const socket = await Deno.connect({ hostname: "127.0.0.1", port: +port });
            await socket.write(new TextEncoder().encode("ping"));
            await socket.closeWrite();
            return text(socket.readable);
        },
        many: async (port) => {
            const sockets = [], open = () => Deno.connect({ hostname: "127.0.0.1", port: +port });
            const greeted = async (socket) => await socket.read(new Uint8Array(1)).catch(() => 0);
            for (let socket; await greeted(socket = await open()) && sockets.length < 50;) sockets.push(socket);
            sockets.forEach((socket) => socket.close());
            return sockets.length;
        },
        socket: (url) => new Promise((resolve, reject) => {
            const socket = new WebSocket(url);
            socket.onopen = () => socket.send("over a WebSocket");
            socket.onmessage = ({ data }) => (socket.close(), resolve(data));
            socket.onerror = reject;
        }),
    };
    export default async (request, { params }) => {
        if (params.way == "echo") {
            const { socket, response } = Deno.upgradeWebSocket(request);
            socket.onmessage = ({ data }) => socket.send(data);
            return response;
        }
        return Response.json(await ways[params.way](new URL(request.url).search.slice(1)).catch((e) => e.name));
    };"#;

fn serve(flags: &[&str]) -> Dev {
    Site::new().function("out", "/:way", FUNCTION).serve(&[&METRICS, flags].concat())
}

/// Gives the port. Each connection has a thread.
fn listen(host: &str, handle: fn(std::net::TcpStream) -> io::Result<()>) -> u16 {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| _ = thread::spawn(move || handle(socket)))
    });
    port
}

fn answer_http(mut socket: std::net::TcpStream) -> io::Result<()> {
    BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
    socket.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\nfrom outside")
}

#[test]
fn fetch_websocket_and_tcp_reach_what_the_policy_allows_and_nothing_else() {
    let names = NameServer::start();
    let policy = ["--deny-loopback", "--allow-egress", "127.0.0.1/32", "--connections", "5"];
    let dev = serve(&[&policy[..], &["--name-server", &names.address]].concat());

    let web = listen("127.0.0.1", answer_http);
    for host in ["127.0.0.1", "localhost", "kept.test"] {
        assert_eq!(
            dev.get(&format!("/fetch?http://{host}:{web}/")).json(),
            "from outside",
            "{host}"
        );
    }
    assert_eq!(dev.get(&format!("/socket?ws://{}/echo", dev.address())).json(), "over a WebSocket");
    let answer_last = listen("127.0.0.1", |mut socket| {
        let heard = io::read_to_string(&socket)?;
        write!(socket, "heard {heard}")
    });
    assert_eq!(dev.get(&format!("/tcp?{answer_last}")).json(), "heard ping");

    // The address that is dialled is judged, whatever name led to it.
    let forbidden = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = forbidden.local_addr().unwrap().port();
    for host in ["127.0.0.2", "forbidden.test"] {
        assert_eq!(dev.get(&format!("/fetch?http://{host}:{port}/")).json(), "TypeError", "{host}");
    }
    dev.wait_for_log("the egress policy does not allow 127.0.0.2");
    forbidden.set_nonblocking(true).unwrap();
    assert_eq!(forbidden.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);

    let greeter = listen("127.0.0.1", |mut socket| {
        socket.write_all(b"!")?;
        io::read_to_string(&socket).map(drop)
    });
    // Earlier connections may take a moment to close.
    wait_until("exactly the limit to be open", || dev.get(&format!("/many?{greeter}")).json() == 5);
    dev.wait_for_log("5 are open, the limit");
}

#[test]
fn the_resolver_caches_merges_falls_back_and_outlasts_its_upstream() {
    let names = NameServer::start();
    let dev = serve(&["--name-server", &names.address]);
    let resolve = |name: &str| dev.get(&format!("/resolve?{name}.test.")).json();
    let loopback = json!(["127.0.0.1"]);

    for _ in 0..3 {
        assert_eq!((resolve("kept"), resolve("absent")), (loopback.clone(), json!("NotFound")));
    }
    assert_eq!((names.asked("kept"), names.asked("absent")), (1, 1));

    assert_eq!(dev.get("/crowd?slow.test.").json(), json!(vec![&loopback; 20]));
    assert_eq!(names.asked("slow"), 1);
    assert_eq!(resolve("truncated"), loopback);
    assert_eq!(resolve("large").as_array().map(Vec::len), Some(56), "an answer of 900 bytes");

    wait_until("a short TTL to run out", || {
        resolve("brief") == loopback && names.asked("brief") > 1
    });
    names.fall_silent();
    wait_until("a stale answer", || {
        assert_eq!(resolve("brief"), loopback);
        dev.metric(r#"dns_queries_total{outcome="stale"}"#) > 0.0
    });
}

#[test]
fn a_service_has_a_quota_of_lookups() {
    let names = NameServer::start();
    let dev = serve(&["--name-server", &names.address, "--dns-queries-per-second", "1"]);
    assert!(dev.get("/crowd?kept.test.").json().is_string());
    assert!(dev.metric(r#"dns_queries_total{outcome="over_quota"}"#) > 0.0);
}
