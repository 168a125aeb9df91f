//! Instances restored from one snapshot draw different random values, and know the time.

use std::{
    collections::HashSet,
    io::{self, BufRead, BufReader, Read},
    net::{TcpListener, TcpStream},
    sync::mpsc::{self, Receiver},
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::Value;

use crate::harness::{Dev, Reply, Site, scaled_flag};

/// Keeps nothing secret from its load. Node draws a WebSocket's key in JavaScript, where that is
/// noticed. At deploy there is no listener.
const MARK_AT_LOAD: &str = r#"
    await greet(Deno.env.get("LISTENER"), "deno" in process.versions).catch(() => {});
    const atLoad = { mark: Math.random() };"#;
/// At deploy nothing may be written.
const DRAW_AT_LOAD: &str = "const atLoad = await draw().catch(String);";

/// Draws for each request. It follows one of the two above.
const FUNCTION: &str = r#"
    import { draw, greet } from "../../draw.js";
    export default async () => {
        const clocks = [Date.now(), performance.timeOrigin + performance.now()];
        return Response.json({ atLoad, clocks, drawn: await draw() });
    };"#;

/// A handshake's time is this stale at most, even in the lab. Snapshots here are far older.
const CLOCK_SLACK_MS: f64 = 1000.0;

#[test]
#[ignore = "needs a microVM"]
fn twenty_restored_clones_draw_no_value_twice_and_know_the_time() {
    restored_clones_differ("deno", 20);
}

#[test]
#[ignore = "needs a microVM"]
fn nor_do_clones_of_node() {
    restored_clones_differ("node", 8);
}

fn restored_clones_differ(runtime: &str, count: usize) {
    let mut clones = Clones::serve(&[MARK_AT_LOAD, FUNCTION].concat(), runtime);
    // The lab's first data folder has a generic snapshot, of Deno alone.
    let snapshots =
        if clones.wake().start_kind() == "booted" || runtime == "node" { 2.0 } else { 1.0 };
    clones.dev.wait_for_snapshots(snapshots);

    let mut at_load = None;
    for _ in 0..count {
        let reply = clones.wake();
        assert_eq!(reply.start_kind(), "restored");
        let this = reply.json()["atLoad"].take();
        let first = at_load.get_or_insert_with(|| {
            clones.record(&this);
            this.clone()
        });
        assert_eq!(this, *first, "not a clone of the same snapshot");
    }
}

#[test]
#[ignore = "needs a microVM"]
fn a_service_that_draws_as_it_loads_is_told_and_its_pooled_clones_differ() {
    let mut clones = Clones::serve(&[DRAW_AT_LOAD, FUNCTION].concat(), "deno");
    clones.wake();
    clones.dev.wait_for_log("no snapshot, because it draws from crypto.getRandomValues()");
    for _ in 0..2 {
        let reply = clones.wake();
        assert_eq!(reply.start_kind(), "pooled");
        clones.record(&reply.json()["atLoad"]);
    }

    let worker = r#"new Worker("data:text/javascript,onmessage = () => {}", { type: "module" });
        export default () => new Response("working");"#;
    clones.dev.site.write_function("draw", "/draw", worker);
    assert_eq!(clones.dev.get("/draw").ok(), "working");
    clones.dev.wait_for_log("no snapshot, because it starts a worker");
}

/// A server whose every value is checked against all that came before.
struct Clones {
    dev: Dev,
    greetings: Receiver<(&'static str, String)>,
    seen: HashSet<String>,
}

impl Clones {
    fn serve(function: &str, runtime: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let variable = format!("LISTENER={}", listener.local_addr().unwrap());
        let (sender, greetings) = mpsc::channel();
        thread::spawn(move || {
            for socket in listener.incoming() {
                // The function waits for the hang-up, so it answers only after the send.
                let mut socket = BufReader::new(socket.unwrap());
                if let Ok(greeting) = read_greeting(&mut socket) {
                    _ = sender.send(greeting);
                }
            }
        });

        let site = Site::new()
            .file("draw.js", include_str!("../fixtures/clones/draw.js"))
            .function("draw", "/draw", function);
        let idle = scaled_flag(20);
        let metrics = ["--metrics-listen", "127.0.0.1:0"];
        let dev = site.serve(
            &[
                ["--env", &variable],
                ["--idle-timeout", &idle],
                ["--edge-runtime", runtime],
                metrics,
            ]
            .concat(),
        );
        Self { dev, greetings, seen: HashSet::new() }
    }

    /// Asks a new instance to draw.
    fn wake(&mut self) -> Reply {
        self.dev.wait_for_zero_instances();
        let before = now_ms();
        let reply = self.dev.get("/draw");
        let allowed = before - CLOCK_SLACK_MS..now_ms() + CLOCK_SLACK_MS;

        let answer = reply.json();
        for clock in answer["clocks"].as_array().unwrap() {
            assert!(allowed.contains(&clock.as_f64().unwrap()), "{clock} is not in {allowed:?}");
        }
        self.record(&answer["drawn"]);
        let mut kinds = HashSet::new();
        for (kind, value) in self.greetings.try_iter() {
            assert!(self.seen.insert(value.clone()), "{kind} repeated {value}");
            kinds.insert(kind);
        }
        assert_eq!(kinds.len(), 2, "the function greeted the listener only by {kinds:?}");
        reply
    }

    fn record(&mut self, values: &Value) {
        let Some(values) = values.as_object() else { panic!("the draw failed: {values}") };
        for (source, value) in values {
            assert!(self.seen.insert(value.to_string()), "{source} repeated {value}");
        }
    }
}

/// The random part of a TLS ClientHello or of a WebSocket request.
fn read_greeting(socket: &mut BufReader<TcpStream>) -> io::Result<(&'static str, String)> {
    const TLS_HANDSHAKE: u8 = 22;
    if socket.fill_buf()?.first() == Some(&TLS_HANDSHAKE) {
        // The record's header, the message's header and a version come before the 32 bytes.
        let mut start = [0; 5 + 4 + 2 + 32];
        socket.read_exact(&mut start)?;
        return Ok(("TLS", format!("{:?}", &start[11..])));
    }
    for line in socket.lines() {
        let line = line?;
        if line.to_ascii_lowercase().starts_with("sec-websocket-key:") {
            return Ok(("WebSocket", line));
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() * 1000.0
}
