//! Services are woken ahead of their requests.

use std::{io::Write, net::TcpStream};

use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::harness::{Dev, METRICS, Site, scaled_flag};

const INSTANCES: &str = r#"now{of="instances"}"#;

fn speculation(dev: &Dev, outcome: &str) -> f64 {
    dev.metric(&format!(r#"speculative_starts_total{{outcome="{outcome}"}}"#))
}

/// An edge function in front of a serverless one. With `?hold` the first never passes the request on.
fn serve() -> Dev {
    let guard = "export default (request) => request.url.endsWith('?hold') ? new Promise(() => {}) : undefined;";
    let page = "export default () => new Response('page'); export const config = { path: '/' };";
    let site = Site::new().function("guard", "/*", guard).file("netlify/functions/page.mjs", page);
    let flags =
        ["--tls-listen", "127.0.0.1:0", "--idle-timeout", &scaled_flag(4000), "--shed-cpu", "1001"];
    site.serve(&[&METRICS[..], &flags].concat())
}

/// Sends the first message of a TLS handshake, and no other.
fn say_hello(dev: &Dev) -> TcpStream {
    let config = ClientConfig::builder_with_provider(tindra_net::provider());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut session =
        ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(dev.tls_address()).unwrap();
    session.write_tls(&mut socket).unwrap();
    socket
}

#[test]
fn a_client_hello_wakes_both_kinds_of_function_and_hits_and_waste_are_counted() {
    let dev = serve();
    dev.wait_for_zero_instances();
    let _scanner = say_hello(&dev);
    dev.wait_for_metric(INSTANCES, 2.0);
    dev.wait_for_metric(r#"speculative_starts_total{outcome="wasted"}"#, 2.0);

    let _visitor = say_hello(&dev);
    dev.wait_for_metric(INSTANCES, 2.0);
    let reply = dev.get("/");
    assert_eq!(reply.ok(), "page");
    assert!(["warm", "thawed"].contains(&reply.start_kind()), "{:?}", reply.headers);
    assert_eq!((speculation(&dev, "used"), speculation(&dev, "wasted")), (2.0, 2.0));
}

#[test]
fn the_function_behind_a_sleeping_edge_function_wakes_with_it() {
    let dev = serve();
    dev.wait_for_zero_instances();
    let mut visitor = TcpStream::connect(dev.address()).unwrap();
    visitor.write_all(b"GET /?hold HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    dev.wait_for_metric(INSTANCES, 2.0);
}
