//! Services are woken ahead of their requests.

use std::{io::Write, net::TcpStream};

use rustls::{ClientConfig, ClientConnection, RootCertStore};

use crate::harness::{Cluster, Plan, Request, Site, scaled_flag, wait_until};

const INSTANCES: &str = r#"now{of="instances"}"#;
const USED: &str = r#"speculative_starts_total{outcome="used"}"#;
const WASTED: &str = r#"speculative_starts_total{outcome="wasted"}"#;

fn metric(cluster: &Cluster, series: &str) -> f64 {
    let text = Request::new(cluster.agents[0].address_of("metrics"), "GET", "/metrics").send().ok();
    let prefix = format!("tindra_agent_{series} ");
    text.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0.0, |n| n.parse().unwrap())
}

fn wait_for(cluster: &Cluster, series: &str, value: f64) {
    wait_until(series, || (metric(cluster, series) - value).abs() < 0.5);
}

/// An edge function in front of a serverless one. With `?hold` the first never passes the request on.
fn serve() -> Cluster {
    let guard = "export default (request) => request.url.endsWith('?hold') ? new Promise(() => {}) : undefined;";
    let page = "export default () => new Response('page'); export const config = { path: '/' };";
    let site = Site::new().function("guard", "/*", guard).file("netlify/functions/page.mjs", page);
    // A node whose CPU is saturated starts nothing on a guess, and other tests run beside this one.
    let idle = scaled_flag(4000);
    let agent =
        format!("metrics_listen = '127.0.0.1:0'\nno_shedding = true\nidle_timeout = '{idle}'");
    let edge = "tls_listen = '127.0.0.1:0'\ntrusted_proxy = ['127.0.0.1/32']".into();
    let cluster = Plan { agent, edge, ..Plan::default() }.start();
    cluster.deploy(&site, "shop");
    wait_for(&cluster, INSTANCES, 0.0);
    cluster
}

/// Sends the first message of a TLS handshake, and no other.
fn say_hello(cluster: &Cluster) -> TcpStream {
    let config = ClientConfig::builder_with_provider(tindra_net::provider());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let mut session =
        ClientConnection::new(config.into(), "shop.localhost".try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(cluster.edges[0].address_of("https")).unwrap();
    session.write_tls(&mut socket).unwrap();
    socket
}

#[test]
fn a_client_hello_wakes_both_kinds_of_function_and_hits_and_waste_are_counted() {
    let cluster = serve();
    let _scanner = say_hello(&cluster);
    wait_for(&cluster, WASTED, 2.0);
    wait_for(&cluster, INSTANCES, 0.0);

    let _visitor = say_hello(&cluster);
    wait_for(&cluster, INSTANCES, 2.0);
    let reply = cluster.get("shop", "/");
    assert_eq!(reply.ok(), "page");
    assert_eq!([USED, WASTED].map(|series| metric(&cluster, series)), [2.0, 2.0]);
}

#[test]
fn the_function_behind_a_sleeping_edge_function_wakes_with_it() {
    let cluster = serve();
    let mut visitor = TcpStream::connect(cluster.edge_address(0)).unwrap();
    visitor.write_all(b"GET /?hold HTTP/1.1\r\nhost: shop.localhost\r\n\r\n").unwrap();
    wait_for(&cluster, INSTANCES, 2.0);
}
