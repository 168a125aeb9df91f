//! The faults in `docs/reliability.md` that no other module tries, and a check of that page.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use nix::{time::ClockId, unistd::Pid};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::harness::{Dev, Load, METRICS, Plan, Request, Site, Streaming, deadline, wait_until};

const FUNCTION: &str = r#"
    const bytes = (text) => new TextEncoder().encode(text);
    async function* dying(request) {
        yield bytes("begun");
        await request.text();
        Deno.kill(Deno.pid, "SIGKILL");
    }
    async function* endless() {
        try {
            for (;;) yield bytes("x".repeat(65536));
        } finally {
            console.log("stream ended");
        }
    }
    export default async (request, { params }) => {
        if (params.way == "die") return new Response(ReadableStream.from(dying(request)));
        if (params.way == "endless") return new Response(ReadableStream.from(endless()));
        if (params.way == "hold") await new Promise((done) => request.signal.onabort = done);
        if (params.way == "mark") console.log(`mark ${await request.text()}.`);
        return new Response(Deno.hostname());
    };"#;

fn site() -> Site {
    Site::new().function("f", "/run/:way", FUNCTION)
}

#[test]
fn posts_that_race_their_instances_end_run_once_and_a_death_mid_reply_is_a_break() {
    let dev = site().serve(&["--max-requests", "3", "--idle-timeout", "5ms"]);
    let address = dev.address();
    let load = Load::start(3, Duration::from_millis(4), move |number| {
        Request::new(address, "POST", "/run/mark").body(number.to_string())
    });
    let instances = || {
        let replies = load.so_far().replies;
        HashSet::<_>::from_iter(replies.iter().map(|sample| sample.reply.body.clone())).len()
    };
    wait_until("several instances to come and go", || instances() >= 5);
    let posts = load.finish();
    posts.assert_clean();

    let (reader, writer) = io::pipe().unwrap();
    let mut stream = dev.request("POST", "/run/die").body_from(reader).stream();
    stream.read_until("begun");
    drop(writer);
    assert!(stream.finish().is_err(), "a body that was cut looked whole");
    wait_until("another instance", || dev.get("/run/name").status == 200);

    for number in posts.replies.iter().map(|sample| sample.number) {
        dev.wait_for_log(&format!("mark {number}."));
    }
    assert_eq!(dev.log().matches("mark ").count(), posts.replies.len());
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens HTTP/2 streams and cancels each at once. Returns when the edge has hung up.
fn reset_streams(address: SocketAddr, streams: u32) {
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const WHOLE_REQUEST: u8 = 5;
    const CANCEL: u32 = 8;
    // In HPACK: GET, http, a path and an authority.
    let request = b"\x82\x86\x04\x09/run/hold\x01\x09localhost";
    let mut bytes =
        [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(SETTINGS, 0, 0, &[])].concat();
    for stream in (0..streams).map(|number| 2 * number + 1) {
        bytes.extend(frame(HEADERS, WHOLE_REQUEST, stream, request));
        bytes.extend(frame(RESET, 0, stream, &CANCEL.to_be_bytes()));
    }
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(deadline())).unwrap();
    _ = socket.write_all(&bytes).and_then(|()| socket.shutdown(std::net::Shutdown::Write));
    let ended = io::copy(&mut socket, &mut io::sink());
    assert!(!ended.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock), "it was kept");
}

/// Asks for an endless response, reads a little, and closes TLS with the rest unread. The socket stays open.
fn close_tls_early(dev: &Dev) -> TcpStream {
    let authority = fs::read_dir(dev.site.data_dir().join("tls")).unwrap().flatten();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        authority.filter_map(|file| CertificateDer::from_pem_file(file.path()).ok()),
    );
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = rustls::ClientConnection::new(config.into(), "localhost".try_into().unwrap());
    let socket = TcpStream::connect(dev.tls_address()).unwrap();
    let mut stream = rustls::StreamOwned::new(tls.unwrap(), socket);
    stream.write_all(b"GET /run/endless HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    stream.read_exact(&mut [0; 100_000]).unwrap();
    stream.conn.send_close_notify();
    stream.flush().unwrap();
    stream.sock
}

#[test]
fn rapid_resets_and_an_early_tls_close_leave_nothing_running_or_spinning() {
    let flags = ["--tls-listen", "127.0.0.1:0", "--stall-timeout", "5s"];
    let dev = site().serve(&[&METRICS[..], &flags].concat());
    dev.get("/run/name").ok();
    let server = dev.process();
    let before = server.status("RssAnon");

    (0..10).for_each(|_| reset_streams(dev.address(), 5000));
    let _still_open = close_tls_early(&dev);
    dev.wait_for_log("stream ended");
    for level in ["running_requests", "waiting_requests"] {
        dev.wait_for_metric(&format!(r#"now{{of="{level}"}}"#), 0.0);
    }
    let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(server.pid.cast_signed())).unwrap();
    let cpu = || Duration::from(clock.now().unwrap());
    wait_until("the server to use next to no CPU", || {
        let earlier = cpu();
        thread::sleep(Duration::from_millis(300));
        cpu() - earlier < Duration::from_millis(10)
    });
    let grown = server.status("RssAnon").saturating_sub(before);
    assert!(grown < 32 << 10, "50,000 cancelled requests took {grown} KiB");
    dev.get("/run/name").ok();
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn an_edge_never_serves_a_corrupt_file_and_gets_each_one_again() {
    let plan = Plan { edge: "hot_file_size = '256KiB'".into(), ..Plan::default() };
    let mut cluster = plan.start();
    let (small, large) = ("small ".repeat(10), "large ".repeat(50_000));
    let site = site().file("public/small.txt", &small).file("public/large.txt", &large);
    cluster.deploy(&site, "shop");
    assert_eq!(cluster.get("shop", "/large.txt").ok(), large);

    // All but the release's runtime image, which would only take longer.
    let mut objects = files_in(&cluster.edges[0].data_dir().join("blobs"));
    objects.retain(|path| path.is_file() && path.metadata().unwrap().len() < 16 << 20);
    let corrupt = |path: &PathBuf| {
        fs::File::options().write(true).open(path).unwrap().write_all_at(b"#", 20).unwrap();
    };
    objects.iter().for_each(corrupt);
    let all_is_served = |cluster: &crate::harness::Cluster| {
        for (path, text) in [("/small.txt", &small), ("/large.txt", &large)] {
            wait_until(path, || {
                let request = cluster.request(0, "GET", "shop", path);
                let reply = request.try_stream().and_then(Streaming::finish).unwrap();
                assert!(reply.text() == **text || reply.error() == Some("file_unavailable"));
                reply.status == 200
            });
        }
        wait_until("the function", || cluster.get("shop", "/run/name").status == 200);
    };
    all_is_served(&cluster);

    // The manifest is read only now, and an agent that has no images gets them only from this edge.
    cluster.edges[0].restart();
    cluster.agents[0].stop();
    fs::remove_dir_all(cluster.agents[0].data_dir().join("agent/store")).unwrap();
    cluster.agents[0].restart();
    cluster.settle();
    all_is_served(&cluster);
}

/// The functions in Rust files under `dir` that are marked as tests.
fn tests_in(dir: &Path, found: &mut HashSet<String>) {
    for path in files_in(dir) {
        let name = path.file_name().unwrap().to_string_lossy();
        if name.ends_with(".rs") {
            let text = fs::read_to_string(&path).unwrap().replace("#[tokio::test", "#[test");
            let name = |after: &str| Some(after.split_once("fn ")?.1.split_once('(')?.0.into());
            found.extend(text.split("#[test").skip(1).filter_map(name));
        } else if path.is_dir()
            && !name.starts_with('.')
            && !["target", "node_modules"].contains(&&*name)
        {
            tests_in(&path, found);
        }
    }
}

#[test]
fn every_test_that_the_reliability_page_names_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut tests = HashSet::new();
    tests_in(root, &mut tests);

    let page = fs::read_to_string(root.join("docs/reliability.md")).unwrap();
    let tables = page.split("\n\n").filter(|block| block.contains("| Tests |\n"));
    let rows: Vec<_> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(rows.len() >= 20, "only {} promises were found", rows.len());
    for row in rows {
        let named: Vec<_> = row.rsplit('|').nth(1).unwrap().split('`').skip(1).step_by(2).collect();
        assert!(!named.is_empty(), "this promise has no test: {row}");
        for name in named {
            assert!(tests.contains(name), "docs/reliability.md names `{name}`, which is no test");
        }
    }
}
