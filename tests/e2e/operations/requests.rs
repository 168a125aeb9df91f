//! The access log, and traces.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use super::up::Up;
use crate::harness::Site;

/// Its URL, and the request line and body of each export so far.
fn collector() -> (String, Arc<Mutex<Vec<u8>>>) {
    let (listener, received) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<u8>>>::default());
    let (url, sink) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut export = head[0].clone().into_bytes();
            reader.take(length.unwrap()).read_to_end(&mut export).unwrap();
            sink.lock().unwrap().extend(export);
            (&stream)
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
        }
    });
    (url, received)
}

#[test]
fn a_request_is_logged_and_traced_only_when_asked_and_never_with_its_query() {
    let (home, (url, received)) = (Site::bare(), collector());
    let visit = |up: &Up| {
        let reply =
            up.visit("shop.localhost", "/hello?key=hunter2").header("user-agent", "a\" b=c").send();
        assert_eq!(reply.ok(), "one shop");
        reply.header("x-nf-request-id").unwrap().to_owned()
    };
    let up = Up::start(&home);
    up.deploy(&crate::cluster::site("one"), &up.token());
    let id = visit(&up);
    assert!(!up.0.stop_with(nix::sys::signal::Signal::SIGTERM).log.contains(&id));

    let up = Up::start_with(&home, &format!("access_log = true\notlp_endpoint = '{url}'"));
    let id = visit(&up);
    let line: Value = serde_json::from_str(&up.wait_for_log(&id)).unwrap();
    let fields =
        ["client", "method", "host", "path", "status", "user_agent"].map(|name| &line[name]);
    assert_eq!(
        json!(fields),
        json!(["127.0.0.1", "GET", "shop.localhost", "/hello", 200, "a\" b=c"])
    );
    assert!(line["millis"].as_f64().unwrap() > 0.0 && !up.log().contains("hunter2"));

    // Stopping sends what is waiting. Protobuf keeps text as it is.
    drop(up);
    let exported = String::from_utf8_lossy(&received.lock().unwrap()).into_owned();
    for text in ["POST /v1/traces ", &id, "tindra.site", "route", "invoke", "tindra.node_timings"] {
        assert!(exported.contains(text), "no {text:?} in {exported:?}");
    }
    assert!(!exported.contains("hunter2"));
}
