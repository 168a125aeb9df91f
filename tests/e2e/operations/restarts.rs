//! An edge that restarts while visitors keep coming.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    os::{
        fd::OwnedFd,
        unix::{
            fs::{PermissionsExt, symlink},
            net::UnixDatagram,
        },
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::readiness;
use crate::harness::{
    Cluster, Dev, Load, Plan, Process, Request, Site, deadline, tindra, wait_for, wait_until,
};

/// `/hold` waits for `/release`, and each path then needs its edge for `next()`.
const FUNCTION: &str = r#"
    const released = Promise.withResolvers();
    export default async (request, context) => {
        const path = new URL(request.url).pathname;
        if (path === "/release") released.resolve();
        if (path === "/hold") {
            console.log("holding");
            await released.promise;
        }
        const page = await context.next(new Request(new URL("/page.txt", request.url)));
        return new Response(`${await page.text()}!`);
    };"#;

fn site(page: &str) -> Site {
    Site::new().file("public/page.txt", page).function("all", "/*", FUNCTION)
}

fn visit(edge: SocketAddr, path: &str) -> Request {
    Request::new(edge, "GET", path).header("host", "shop.localhost")
}

/// New connections with no pause, one in eight of them for the function.
fn crowd(edge: SocketAddr) -> Load {
    let request = move |number| match number % 8 {
        0 => visit(edge, "/"),
        _ => Request::new(edge, "GET", "/page.txt").header("host", "plain.localhost"),
    };
    let load = Load::start(3, Duration::ZERO, request);
    load.wait_for_more(8);
    load
}

#[test]
fn an_edge_restarts_and_upgrades_without_failing_a_request() {
    // One data folder for every process, as a new edge would fetch the images again.
    let (cluster, home) = (Plan { edges: 0, ..Plan::default() }.start(), Site::bare());
    by_socket_activation(&cluster, &home);
    by_handover(&cluster, &home);
}

fn write_settings(cluster: &Cluster, home: &Site, more: &str) -> PathBuf {
    let (control, token) = (&cluster.controls[0].settings["listen"], cluster.join_token("edge"));
    let file = home.root().join("edge.toml");
    let own = format!("data_dir = 'data'\ncontrol = {control}\njoin_token = '{token}'");
    fs::write(&file, format!("{own}\nlog_format = 'json'\n{more}\n")).unwrap();
    file
}

/// The test holds the socket, as systemd would.
fn by_socket_activation(cluster: &Cluster, home: &Site) {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let file = write_settings(cluster, home, &format!("listen = '{address}'"));
    let start = || {
        let mut command = Command::new("sh");
        command.args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" edge "$1" 3<&0 </dev/null"#]);
        command.arg(tindra().get_program()).arg(&file);
        command.stdin(OwnedFd::from(socket.try_clone().unwrap()));
        home.run(command)
    };
    let mut edge = start();
    assert_eq!(served(&edge, 0, "edge"), address);
    cluster.deploy(&site("one"), "shop");
    cluster.deploy(&Site::new().file("public/page.txt", "plain"), "plain");
    let load = crowd(address);
    for _ in 0..2 {
        assert!(edge.stop_with(Signal::SIGTERM).status.success());
        edge = start();
        load.wait_for_more(20);
    }
    load.finish().assert_clean();
}

fn by_handover(cluster: &Cluster, home: &Site) {
    // An address of its own, on which the next port is free too.
    let ports = "listen = '0'\nmetrics_listen = '0'\nshutdown_grace = '10m'\ninternal_listen = '127.0.6.4:0'";
    let file = write_settings(cluster, home, ports);
    let (program, notices) = (home.root().join("tindra"), home.root().join("notify"));
    symlink(tindra().get_program(), &program).unwrap();
    let systemd = Systemd::listen(&notices);
    let mut command = Command::new(&program);
    command.arg("edge").arg(&file).env("NOTIFY_SOCKET", &notices);
    let edge = home.run(command);
    assert_eq!(systemd.next(), "READY=1");
    let (address, monitor) = (served(&edge, 0, "edge"), served(&edge, 0, "metrics"));
    let (first, internal) = (edge.process(), served(&edge, 0, "internal"));
    let fixed = fs::read_to_string(&file).unwrap().replace("127.0.6.4:0", &internal.to_string());
    fs::write(&file, fixed).unwrap();

    let load = crowd(address);
    let probes =
        Load::start(1, Duration::from_millis(5), move |_| Request::new(monitor, "GET", "/readyz"));
    let held = thread::spawn(move || visit(address, "/hold").send());
    crate::harness::wait_until("the request to be held", || {
        cluster.site_log("shop").contains("holding")
    });

    install(&program, "exit 1");
    first.signal(Signal::SIGUSR2);
    edge.wait_for_log("cannot restart, and will go on");
    load.wait_for_more(8);

    let real = tindra().get_program().to_owned();
    install(&program, &format!(r#"echo the next release; exec -a "$0" {real:?} "$@""#));
    first.signal(Signal::SIGUSR2);
    let second = systemd.successor();
    edge.wait_for_log("the next release");
    assert_eq!(served(&edge, 1, "internal").port(), internal.port() + 1);

    // The old process stays for its request, whose callback must find it and not its successor.
    assert!(first.is_alive());
    assert_eq!(visit(address, "/release").send().ok(), "one!");
    assert_eq!(held.join().unwrap().ok(), "one!");
    wait_until("the first process to end", || !first.is_alive());
    cluster.deploy(&site("two"), "shop");
    assert_eq!(visit(address, "/").send().ok(), "two!");

    second.0.signal(Signal::SIGUSR2);
    let third = systemd.successor();
    assert_eq!(served(&edge, 2, "internal"), internal);
    wait_until("the second process to end", || !second.0.is_alive());
    load.wait_for_more(20);
    load.finish().assert_clean();
    probes.finish().assert_clean();

    third.0.signal(Signal::SIGTERM);
    assert_eq!(systemd.next(), "STOPPING=1");
    assert!(edge.wait().status.success());
}

#[test]
fn a_stopping_edge_answers_those_it_has_accepted_and_says_that_it_leaves() {
    let edge = "shutdown_grace = '1m'".into();
    let mut cluster = Plan { agents: 0, edge, ..Plan::default() }.start();
    let address = cluster.edge_address(0);
    let mut early = TcpStream::connect(address).unwrap();
    // Connections are accepted in order.
    assert_eq!(visit(address, "/").send().error(), Some("unknown_site"));

    cluster.edges[0].process().signal(Signal::SIGTERM);
    wait_until("the port to close", || TcpStream::connect(address).is_err());
    early.write_all(b"GET / HTTP/1.1\r\nhost: shop.localhost\r\n\r\n").unwrap();
    let mut answer = String::new();
    early.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 404") && answer.contains("connection: close"), "{answer}");

    // It has said goodbye, so nothing waits for it.
    assert!(cluster.edges[0].wait().status.success());
    assert_eq!(cluster.status()["edges"], serde_json::json!([]));

    // With a delay, a load balancer hears of it first.
    let monitor = cluster
        .add_edge("balanced", "metrics_listen = '0'\nleave_delay = '1h'")
        .address_of("metrics");
    cluster.edges[1].process().signal(Signal::SIGTERM);
    wait_until("the edge to drain", || readiness(monitor) == "not ready: draining");
    assert_eq!(visit(cluster.edge_address(1), "/").send().error(), Some("unknown_site"));
}

/// An address in the line that the process of this `generation` printed once it served.
fn served(edge: &Dev, generation: usize, field: &str) -> SocketAddr {
    let line = wait_for("a process to serve", || {
        edge.log()
            .lines()
            .filter(|line| line.contains("\"Serving\""))
            .nth(generation)
            .map(str::to_owned)
    });
    let line: Value = serde_json::from_str(&line).unwrap();
    let address = line[field].as_str().unwrap().trim_start_matches("http://");
    address.trim_end_matches("/metrics").parse().unwrap()
}

/// Replaces the program as a package manager does.
fn install(program: &Path, script: &str) {
    let draft = program.with_extension("new");
    // Another test's child could inherit a file that is open here, which would then be too busy to run.
    let mut write = Command::new("sh");
    write.args(["-c", r##"printf '#!/bin/bash\n%s\n' "$0" > "$1""##, script]).arg(&draft);
    assert!(write.status().unwrap().success());
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    fs::rename(draft, program).unwrap();
}

/// The socket on which a service manager hears from its service.
struct Systemd(UnixDatagram);

impl Systemd {
    fn listen(path: &Path) -> Self {
        let socket = UnixDatagram::bind(path).unwrap();
        socket.set_read_timeout(Some(deadline())).unwrap();
        Self(socket)
    }

    fn next(&self) -> String {
        let mut buffer = [0; 256];
        let length = self.0.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into()
    }

    fn successor(&self) -> Successor {
        let pid = self.next().strip_prefix("MAINPID=").unwrap().parse().unwrap();
        Successor(Process::find(pid).unwrap())
    }
}

/// It is no child of the test's, so a failing test ends it here.
struct Successor(Process);

impl Drop for Successor {
    fn drop(&mut self) {
        if self.0.is_alive() {
            self.0.signal(Signal::SIGKILL);
        }
    }
}
