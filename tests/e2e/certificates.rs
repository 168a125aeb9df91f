//! Certificates by name: from an operator's files, uploaded, and ordered from a real ACME server.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream, UdpSocket},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::Arc,
};

use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Plan, Request, Site, deadline, skip, wait_for, wait_until},
    operations::up::Up,
};

const TLS_EDGE: &str = "tls_listen = '127.0.0.1:0'";

/// Self-signed, so that trusting it shows that it is the one served.
struct Made {
    chain: String,
    key: String,
}

fn make(name: &str, until: i32) -> Made {
    let (mut params, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.not_after = date_time_ymd(until, 1, 1);
    Made { chain: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
}

/// The server's certificate and its whole response, if it proves to be `name` to one who trusts only `root`.
pub(crate) fn get(
    to: SocketAddr,
    name: &str,
    root: &str,
    path: &str,
) -> anyhow::Result<(Vec<u8>, String)> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(root.as_bytes())?)?;
    let config = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()?
    .with_root_certificates(roots)
    .with_no_client_auth();
    let socket = TcpStream::connect(to)?;
    socket.set_read_timeout(Some(deadline()))?;
    let mut stream = StreamOwned::new(
        ClientConnection::new(Arc::new(config), name.to_owned().try_into()?)?,
        socket,
    );
    stream.write_all(
        format!("GET {path} HTTP/1.1\r\nhost: {name}\r\nconnection: close\r\n\r\n").as_bytes(),
    )?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok((stream.conn.peer_certificates().unwrap()[0].to_vec(), response))
}

fn shows(to: SocketAddr, name: &str, made: &Made) -> bool {
    get(to, name, &made.chain, "/").is_ok()
}

/// Whether any file in `folder` has the text.
fn holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().flatten().any(|entry| {
        let bytes = fs::read(entry.path()).unwrap_or_default();
        bytes.windows(text.len()).any(|window| window == text.as_bytes())
    })
}

#[test]
fn files_are_chosen_by_name_and_reloaded_and_a_broken_one_changes_nothing() {
    let site = Site::new().file("public/index.html", "hello");
    let [default, shop, wildcard, renewed] =
        ["default.test", "shop.test", "*.sites.test", "shop.test"].map(|name| make(name, 4000));
    let save = |chain: &str, key: &str, made: &Made| {
        site.write(chain, &made.chain);
        site.write(key, &made.key);
    };
    save("default.crt", "default.key", &default);
    save("certs/shop.crt", "certs/shop.key", &shop);
    site.write("certs/notes.pem", "not a certificate");
    let [chain, key, folder] = ["default.crt", "default.key", "certs"]
        .map(|name| site.path().join(name).display().to_string());
    let dev = site.serve(&[
        "--tls-listen",
        "127.0.0.1:0",
        "--tls-cert",
        &chain,
        "--tls-key",
        &key,
        "--tls-dir",
        &folder,
    ]);
    let at = dev.tls_address();
    assert!(get(at, "shop.test", &shop.chain, "/").unwrap().1.ends_with("hello"));
    assert!(shows(at, "default.test", &default) && !shows(at, "a.sites.test", &wildcard));

    save("certs/sites/fullchain.pem", "certs/sites/privkey.pem", &wildcard);
    wait_until("the new wildcard", || shows(at, "a.sites.test", &wildcard));

    site.write("certs/shop.crt", &renewed.chain);
    dev.wait_for_log("shop.key as the key of that certificate");
    assert!(shows(at, "shop.test", &shop));
    site.write("certs/shop.key", &renewed.key);
    wait_until("the renewed certificate", || shows(at, "shop.test", &renewed));

    save("default.crt", "default.key", &make("default.test", 2001));
    dev.wait_for_log("default.crt as a certificate chain: the certificate has expired");
    assert!(shows(at, "default.test", &default));
}

#[test]
fn an_upload_reaches_every_edge_sealed_and_outlasts_a_restart_without_the_control_plane() {
    let mut cluster =
        Plan { agents: 0, edges: 2, edge: TLS_EDGE.into(), ..Plan::default() }.start();
    let (folder, good) = (Site::new(), make("*.shop.test", 4000));
    folder.write("both.pem", format!("\u{feff}{}{}", good.chain, good.key).replace('\n', "\r\n"));
    let printed = cluster.run(&["cert", "add", folder.path().join("both.pem").to_str().unwrap()]);
    assert_eq!(printed.trim(), "Uploaded for *.shop.test");
    let shown_by = |cluster: &Cluster, edge: usize| {
        shows(cluster.edges[edge].address_of("https"), "www.shop.test", &good)
    };
    wait_until("both edges to show it", || shown_by(&cluster, 0) && shown_by(&cluster, 1));

    let mismatched = Made { key: good.key.clone(), ..make("*.shop.test", 4000) };
    for (bad, problem) in [
        (mismatched, "is not that of"),
        (make("*.shop.test", 2001), "has expired"),
        (make("other.test", 4000), "not *.shop.test"),
    ] {
        let body = json!({ "chain": bad.chain, "key": bad.key }).to_string();
        let reply = cluster.api("PUT", "/v1/certificates/*.shop.test").body(body).send();
        assert!(reply.status == 400 && reply.text().contains(problem), "{}", reply.text());
    }
    assert!(cluster.run(&["cert", "list"]).contains("*.shop.test  upload  4000-01-01T00:00:00Z"));

    let (secret, state) =
        (good.key.lines().nth(2).unwrap(), cluster.edges[0].data_dir().join("state"));
    wait_until("the edge to save it", || {
        fs::metadata(state.join("certificates")).is_ok_and(|file| file.len() > 500)
    });
    assert!(holds(&cluster.controls[0].data_dir(), "*.shop.test"));
    assert!(!holds(&cluster.controls[0].data_dir(), secret) && !holds(&state, secret));
    cluster.controls[0].kill();
    cluster.edges[0].restart();
    assert!(shown_by(&cluster, 0));

    cluster.controls[0].restart();
    cluster.run(&["cert", "remove", "*.shop.test"]);
    wait_until("both edges to drop it", || !shown_by(&cluster, 0) && !shown_by(&cluster, 1));
}

/// Pebble, and the name server that tells it that every host is this machine's loopback.
struct Authority {
    servers: Vec<Child>,
    folder: Site,
    /// Of its own HTTPS.
    own: Made,
    directory: SocketAddr,
    management: SocketAddr,
}

impl Authority {
    /// Short, so that a renewal comes within the test.
    const LIFE_SECONDS: u64 = 30;

    fn is_installed() -> bool {
        Command::new("pebble-challtestsrv").arg("-h").output().is_ok()
    }

    /// It looks for answers to its challenges at `http_port`.
    fn start(http_port: u16) -> Self {
        let reserved = [(); 4].map(|()| {
            loop {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                if UdpSocket::bind(listener.local_addr().unwrap()).is_ok() {
                    break listener;
                }
            }
        });
        let [directory, management, dns, dns_management] =
            reserved.map(|listener| listener.local_addr().unwrap());
        let own = make("127.0.0.1", 4000);
        let config = json!({ "pebble": {
            "listenAddress": directory, "managementListenAddress": management,
            "certificate": "own.pem", "privateKey": "own.key",
            "httpPort": http_port, "tlsPort": http_port, "certificateValidityPeriod": Self::LIFE_SECONDS,
        }});
        let folder = Site::new()
            .file("own.pem", &own.chain)
            .file("own.key", &own.key)
            .file("pebble.json", config.to_string());
        let mut authority = Self { servers: Vec::new(), folder, own, directory, management };
        authority.spawn("pebble-challtestsrv", &format!(
            "-dns01={dns} -management={dns_management} -defaultIPv4=127.0.0.1 -defaultIPv6= -http01= -https01= -tlsalpn01="
        ));
        authority.spawn("pebble", &format!("-config=pebble.json -dnsserver={dns}"));
        wait_until("pebble to listen", || {
            [dns, directory, management].iter().all(|at| TcpStream::connect(at).is_ok())
        });
        authority
    }

    fn spawn(&mut self, program: &str, flags: &str) {
        let mut command = Command::new(program);
        command.args(flags.split(' ')).current_dir(self.folder.path()).stdout(Stdio::null());
        command.envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        self.servers.push(command.spawn().unwrap());
    }

    fn own_file(&self) -> PathBuf {
        self.folder.path().join("own.pem")
    }

    /// What its certificates chain to.
    fn root(&self) -> String {
        get(self.management, "127.0.0.1", &self.own.chain, "/roots/0").unwrap().1
    }
}

impl Drop for Authority {
    fn drop(&mut self) {
        for server in &mut self.servers {
            _ = server.kill();
            _ = server.wait();
        }
    }
}

#[test]
fn acme_orders_retries_and_renews_a_certificate_that_every_edge_shows() {
    if !Authority::is_installed() {
        return skip("it needs Debian's pebble");
    }
    let mut cluster =
        Plan { agents: 0, edges: 2, edge: TLS_EDGE.into(), ..Plan::default() }.start();
    cluster.deploy(
        &Site::new()
            .file("public/index.html", "hello")
            .file("public/.well-known/acme-challenge/own", "mine"),
        "shop",
    );
    assert_eq!(cluster.api("PUT", "/v1/sites/shop/domains/shop.test").send().status / 100, 2);
    let listed = |cluster: &Cluster| -> Value {
        serde_json::from_str(&cluster.run(&["cert", "list", "--json"])).unwrap()
    };
    assert_eq!(listed(&cluster), json!([]), "ACME is off until it has a directory");

    // The authority asks the first edge, which is down at first.
    let port = cluster.edge_address(0);
    let authority = Authority::start(port.port());
    cluster.edges[0].stop();
    let acme = format!(
        "directory = 'https://{}/dir'\nroot = {}\nretry = '500ms'\ncontact = 'ops@shop.test'",
        authority.directory,
        json!(authority.own_file())
    );
    cluster.controls[0].settings.insert("acme".into(), acme.parse::<toml::Table>().unwrap().into());
    cluster.controls[0].restart();
    let failed = wait_for("an order to fail", || {
        Some(listed(&cluster)).filter(|all| all[0]["error"].is_string())
    });
    assert!(
        failed[0]["error"].as_str().unwrap().contains("acme-challenge") && failed[1].is_null(),
        "{failed}"
    );

    cluster.edges[0].restart();
    let root = authority.root();
    let shown =
        |edge: usize| get(cluster.edges[edge].address_of("https"), "shop.test", &root, "/").ok();
    let on_both = || shown(0).zip(shown(1)).filter(|(a, b)| a.0 == b.0).map(|(both, _)| both);
    let (first, response) = wait_for("one certificate on both edges", on_both);
    assert!(response.ends_with("hello"), "{response}");
    wait_until("its renewal", || on_both().is_some_and(|(next, _)| next != first));

    let own =
        Request::new(port, "GET", "/.well-known/acme-challenge/own").header("host", "shop.test");
    assert_eq!(own.send().ok(), "mine");
}

#[test]
fn one_server_orders_certificates_for_a_site_and_its_domain() {
    if !Authority::is_installed() {
        return skip("it needs Debian's pebble");
    }
    // The authority must know the server's port, so the server starts first, and keeps it.
    let home = Site::bare();
    let up = Up::start_with(&home, "domain = 'sites.test'");
    let (port, token) = (up.printed("Listening on").port(), up.token());
    up.deploy(&Site::new().file("public/index.html", "hello"), &token);
    assert_eq!(up.api(&token, "PUT", "/v1/sites/shop/domains/shop.test").send().status / 100, 2);
    let authority = Authority::start(port);
    drop(up);

    let settings = format!(
        "domain = 'sites.test'\nlisten = '127.0.0.1:{port}'\n{TLS_EDGE}\n\
         acme_directory = 'https://{}/dir'\nacme_root = {}",
        authority.directory,
        json!(authority.own_file())
    );
    let (up, root) = (Up::start_with(&home, &settings), authority.root());
    let https = up.printed("Listening on https");
    for host in ["shop.sites.test", "shop.test"] {
        let (_, response) = wait_for("its certificate", || get(https, host, &root, "/").ok());
        assert!(response.ends_with("hello"), "{response}");
    }
    let plain = Request::new(([127, 0, 0, 1], port).into(), "GET", "/").header("host", "shop.test");
    assert!(plain.send().header("location").unwrap().starts_with("https://shop.test"));
}
