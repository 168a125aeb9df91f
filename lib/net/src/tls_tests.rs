//! Mutual TLS, over real sockets.

use std::{io, net::SocketAddr, time::Duration};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use tindra_protocol::fleet::{
    Identity, Removed,
    Role::{self, Agent, Control, Edge},
    Trust,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{Connect, Credentials, Endpoint, Listener, listener::MAX_HANDSHAKES};

struct Cluster(CertifiedIssuer<'static, KeyPair>);

impl Cluster {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, role: Role, until_year: i32) -> (String, String) {
        let names = Identity { role, name: "n1".into() }.dns_names();
        let (mut params, key) =
            (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.not_after = date_time_ymd(until_year, 1, 1);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn member(&self, role: Role) -> Credentials {
        let (certificate, key) = self.issue(role, 4000);
        Credentials::from_pem(&self.0.pem(), &certificate, &key, &Trust::default()).unwrap()
    }
}

async fn bind() -> (TcpListener, SocketAddr) {
    let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = tcp.local_addr().unwrap();
    (tcp, address)
}

/// Tells each caller `name` and who it was taken for.
fn greet(listener: Listener, name: &'static str) {
    tokio::spawn(async move {
        loop {
            let mut stream = listener.accept().await;
            let greeting = format!(
                "{name}: {:?}",
                stream.peer().map(|peer| (peer.identity.role, &peer.identity.name))
            );
            _ = stream.write_all(greeting.as_bytes()).await;
            _ = stream.shutdown().await;
        }
    });
}

async fn serve(credentials: &Credentials, callers: &'static [Role]) -> SocketAddr {
    let (tcp, address) = bind().await;
    let [listener] = Listener::mutual_tls(tcp, credentials, [callers]);
    greet(listener, "hello");
    address
}

async fn hear(endpoint: Endpoint) -> io::Result<String> {
    let mut stream = endpoint.with_connect_timeout(Duration::from_secs(60)).connect().await?;
    let mut greeting = String::new();
    stream.read_to_string(&mut greeting).await?;
    Ok(greeting)
}

async fn call(address: SocketAddr, from: &Credentials, expected: Role) -> io::Result<String> {
    hear(Endpoint::from(address).secured(from, expected)).await
}

#[tokio::test]
async fn each_role_reaches_only_its_own_listener() {
    let cluster = Cluster::new();
    let (tcp, address) = bind().await;
    let [callbacks, admin] =
        Listener::mutual_tls(tcp, &cluster.member(Edge), [&[Agent], &[Control]]);
    greet(callbacks, "callbacks");
    greet(admin, "admin");
    let heard = async |role| call(address, &cluster.member(role), Edge).await;
    assert_eq!(heard(Agent).await.unwrap(), r#"callbacks: Some((Agent, "n1"))"#);
    assert_eq!(heard(Control).await.unwrap(), r#"admin: Some((Control, "n1"))"#);
    assert!(heard(Edge).await.is_err());
}

#[tokio::test]
async fn a_caller_hangs_up_on_a_server_with_another_role() {
    let cluster = Cluster::new();
    let address = serve(&cluster.member(Agent), &[Edge]).await;
    call(address, &cluster.member(Edge), Agent).await.unwrap();
    let error = call(address, &cluster.member(Edge), Control).await.unwrap_err();
    assert!(error.to_string().contains("control.tindra.internal"), "{error}");
}

#[tokio::test]
async fn another_clusters_certificate_is_refused_in_both_directions() {
    let (ours, theirs) = (Cluster::new(), Cluster::new());
    let trusting_us = |role| {
        let (certificate, key) = theirs.issue(role, 4000);
        Credentials::from_pem(&ours.0.pem(), &certificate, &key, &Trust::default()).unwrap()
    };
    let address = serve(&ours.member(Agent), &[Edge]).await;
    assert!(call(address, &trusting_us(Edge), Agent).await.is_err());

    let address = serve(&trusting_us(Control), &[Edge]).await;
    assert!(call(address, &ours.member(Edge), Control).await.is_err());
}

#[tokio::test]
async fn a_pin_admits_only_the_control_plane_under_that_ca() {
    let (ours, theirs) = (Cluster::new(), Cluster::new());
    let pin = ours.member(Control).ca_digest();
    let join = async |server: Credentials| {
        let (tcp, address) = bind().await;
        greet(Listener::open_tls(tcp, &server), "hello");
        hear(Endpoint::from(address).pinned(pin)).await
    };
    assert_eq!(join(ours.member(Control)).await.unwrap(), "hello: None");
    assert!(join(ours.member(Agent)).await.is_err());
    assert!(join(theirs.member(Control)).await.is_err());

    let (certificate, key) = theirs.issue(Control, 4000);
    let sends_our_ca =
        Credentials::from_pem(&ours.0.pem(), &certificate, &key, &Trust::default()).unwrap();
    assert!(join(sends_our_ca).await.is_err());

    let mutual = serve(&ours.member(Control), &[Edge, Agent]).await;
    assert!(hear(Endpoint::from(mutual).pinned(pin)).await.is_err());
}

#[tokio::test]
async fn a_replaced_certificate_is_used_from_the_next_handshake() {
    let cluster = Cluster::new();
    let (agent, edge) = (cluster.member(Agent), cluster.member(Edge));
    let address = serve(&agent, &[Edge]).await;
    for credentials in [&agent, &edge] {
        for (until_year, works) in [(2001, false), (4000, true)] {
            let (certificate, key) = cluster.issue(credentials.identity().role, until_year);
            credentials
                .clone()
                .replace(&cluster.0.pem(), &certificate, &key, &Trust::default())
                .unwrap();
            assert_eq!(call(address, &edge, Agent).await.is_ok(), works);
        }
    }
    let (certificate, key) = cluster.issue(Control, 4000);
    for certificate in [certificate, cluster.issue(Agent, 4000).0] {
        assert!(agent.replace(&cluster.0.pem(), &certificate, &key, &Trust::default()).is_err());
    }
}

#[tokio::test]
async fn a_removed_node_loses_its_connections_and_gets_no_new_one_either_way() {
    let cluster = Cluster::new();
    let (agent, edge) = (cluster.member(Agent), cluster.member(Edge));
    let (tcp, address) = bind().await;
    let [listener] = Listener::mutual_tls(tcp, &agent, [&[Edge]]);
    let mut open = Endpoint::from(address).secured(&edge, Agent).connect().await.unwrap();
    let mut accepted = listener.accept().await;
    accepted.adopt().unwrap();
    greet(listener, "hello");

    let removed = vec![Removed { identity: edge.identity().clone(), version: 1 }];
    let (certificate, key) = cluster.issue(Agent, 4000);
    agent
        .replace(&cluster.0.pem(), &certificate, &key, &Trust { removed, ..Trust::default() })
        .unwrap();
    assert!(open.read_u8().await.is_err() && accepted.read_u8().await.is_err());
    assert!(call(address, &edge, Agent).await.is_err());
    let error = call(serve(&edge, &[Agent]).await, &agent, Edge).await.unwrap_err();
    assert_eq!(error.to_string(), "the cluster no longer trusts the edge n1");
}

#[tokio::test]
async fn a_ca_is_accepted_only_while_it_is_listed() {
    let (old, new) = (Cluster::new(), Cluster::new());
    let (agent, (certificate, key)) = (old.member(Agent), new.issue(Agent, 4000));
    let both = Trust { other_ca: Some(old.0.pem()), ..Trust::default() };
    agent.replace(&new.0.pem(), &certificate, &key, &both).unwrap();
    let (edge_certificate, edge_key) = old.issue(Edge, 4000);
    let both = Trust { other_ca: Some(new.0.pem()), ..Trust::default() };
    let edge = Credentials::from_pem(&old.0.pem(), &edge_certificate, &edge_key, &both).unwrap();
    let (tcp, address) = bind().await;
    let [listener] = Listener::mutual_tls(tcp, &agent, [&[Edge]]);
    let _open = Endpoint::from(address).secured(&edge, Agent).connect().await.unwrap();
    let accepted = listener.accept().await;
    greet(listener, "hello");
    assert!(accepted.peer().unwrap().is_trusted());

    agent.replace(&new.0.pem(), &certificate, &key, &Trust::default()).unwrap();
    assert!(!accepted.peer().unwrap().is_trusted());
    assert!(call(address, &edge, Agent).await.is_err());
}

#[tokio::test]
async fn silent_callers_hold_up_nobody() {
    let cluster = Cluster::new();
    let address = serve(&cluster.member(Agent), &[Edge]).await;
    let mut silent = Vec::new();
    for _ in 0..=MAX_HANDSHAKES {
        silent.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(silent[0].read(&mut [0]).await.unwrap(), 0, "the oldest makes room");
    call(address, &cluster.member(Edge), Agent).await.unwrap();
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let (_tcp, address) = bind().await;
    let endpoint = Endpoint::from(address).secured(&Cluster::new().member(Edge), Agent);
    let result = endpoint.with_connect_timeout(Duration::from_millis(20)).connect().await;
    assert_eq!(result.unwrap_err().kind(), io::ErrorKind::TimedOut);
}

#[tokio::test]
async fn tcp_is_never_dialled_in_the_clear() {
    let (_tcp, address) = bind().await;
    let error = Endpoint::from(address).connect().await.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
}

#[test]
fn addresses_read_back_as_written() {
    for text in ["unix:/run/a.sock", "192.0.2.1:7000", "[::1]:7000", "control.example:7000"] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
    }
    for text in ["", "host", ":7000", "host:70000", "http://host:1", "user@host:1", "host:1/x"] {
        assert!(text.parse::<Endpoint>().is_err(), "{text}");
    }
}
