//! Instances start, scale out, freeze, retire and stop, and no request notices.

use std::{collections::HashSet, fs, thread, time::Duration};

use nix::{sys::signal::Signal, unistd::geteuid};

use crate::harness::{
    Dev, METRICS, Process, Reply, Site, in_microvm, scaled, scaled_flag, skip, wait_for, wait_until,
};

/// Every answer begins with the instance's name.
const FUNCTION: &str = r#"
    const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
    export default async (request, context) => {
        const query = new URL(request.url).searchParams, name = Deno.hostname();
        if (query.has("later")) context.waitUntil(sleep(+query.get("later")).then(() => console.log("done later")));
        if (query.has("self")) await (await fetch(new URL("/", request.url))).text();
        if (query.has("sleep")) await sleep(+query.get("sleep"));
        if (!query.has("stream")) return new Response(name);
        // Open for as long as the request's own body is.
        return new Response(ReadableStream.from((async function* () {
            yield new TextEncoder().encode(`${name} open `);
            yield* request.body;
        })()));
    };"#;

fn serve(flags: &[&str]) -> Dev {
    Site::new().function("f", "/*", FUNCTION).serve(&[&METRICS, flags].concat())
}

/// A response that stays open until the returned pipe is dropped.
fn hold_open(dev: &Dev) -> (crate::harness::Streaming, std::io::PipeWriter) {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut stream = dev.request("POST", "/?stream").body_from(reader).stream();
    stream.read_until(" open ");
    (stream, writer)
}

fn in_parallel(clients: usize, each: usize, request: impl Fn() -> Reply + Sync) -> Vec<Reply> {
    thread::scope(|scope| {
        let clients: Vec<_> = (0..clients)
            .map(|_| scope.spawn(|| Vec::from_iter((0..each).map(|_| request()))))
            .collect();
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn a_service_starts_from_the_pool_freezes_and_goes_to_zero() {
    let dev = serve(&["--idle-timeout", &scaled_flag(4000), "--freeze-after", "20ms"]);
    assert_eq!(dev.metric(r#"now{of="instances"}"#), 0.0);
    let first = dev.get("/");
    assert_eq!(first.start_kind(), "pooled");

    if dev.log().contains("not frozen") {
        skip("freezing: this user has no cgroup v2");
    } else {
        let thawed = wait_for("a thaw", || {
            thread::sleep(scaled(Duration::from_millis(100)));
            Some(dev.get("/")).filter(|reply| reply.start_kind() == "thawed")
        });
        assert_eq!(thawed.ok(), first.ok());
    }

    dev.wait_for_zero_instances();
    let again = dev.get("/");
    assert!(["pooled", "restored"].contains(&again.start_kind()));
    assert_ne!(again.ok(), first.ok());
    for times in ["boot", "first_port", "first_user_code", "queue"] {
        assert!(in_microvm() || dev.metric(&format!("{times}_seconds_count")) > 0.0, "{times}");
    }
}

#[test]
fn a_stampede_shares_one_boot() {
    let dev = serve(&["--pool-size", "0", "--concurrency", "200"]);
    let replies = in_parallel(200, 1, || dev.get("/"));
    assert_eq!(replies.iter().map(Reply::ok).collect::<HashSet<_>>().len(), 1);
    assert!(replies.iter().any(|reply| reply.start_kind() == "booted"));
    assert_eq!(dev.metric(r#"starts_total{kind="booted"}"#), 1.0);
}

#[test]
fn load_scales_out_and_past_the_limits_is_shed() {
    let limits = ["--concurrency", "1", "--max-instances", "2", "--queue-timeout", "300ms"];
    let dev = serve(&limits);
    // At a concurrency of one, a function still reaches its own site.
    dev.get("/?self").ok();

    let (first, second) = (hold_open(&dev), hold_open(&dev));
    assert_ne!(first.0.reply.text(), second.0.reply.text());
    let shed = dev.get("/");
    assert_eq!((shed.status, shed.error()), (503, Some("overloaded")));
    assert!(shed.header("retry-after").is_some());

    // The instance that was used last takes the next request.
    for ((stream, body), left) in [(first, 1.0), (second, 0.0)] {
        drop(body);
        let name = stream.finish().unwrap().ok();
        dev.wait_for_metric(r#"now{of="running_requests"}"#, left);
        assert!(name.starts_with(&dev.get("/").ok()));
    }
}

#[test]
fn requests_that_race_the_idle_deadline_all_succeed() {
    let dev = serve(&["--idle-timeout", "20ms", "--freeze-after", "10ms"]);
    let mut names = HashSet::new();
    for pause in (0..60).map(|step| Duration::from_micros(step * 700)) {
        thread::sleep(pause);
        names.insert(dev.get("/").ok());
    }
    assert!(names.len() > 1, "the service never went to zero");
}

#[test]
fn streams_and_background_work_outlast_the_idle_timeout_and_retirement() {
    let dev = serve(&["--idle-timeout", "50ms", "--max-requests", "2"]);
    let (stream, body) = hold_open(&dev);
    let name = stream.reply.text().into_owned();
    wait_until("its instance to retire", || !name.starts_with(&dev.get("/").ok()));
    dev.get(&format!("/?later={}", scaled(Duration::from_millis(700)).as_millis())).ok();
    dev.wait_for_log("done later");

    drop(body);
    assert_eq!(stream.finish().unwrap().ok(), name);
    dev.wait_for_zero_instances();
}

#[test]
fn recycling_under_load_fails_no_request_and_makes_none_wait() {
    let dev = serve(&["--max-requests", "100"]);
    dev.get("/").ok();
    let replies = in_parallel(8, if in_microvm() { 40 } else { 250 }, || dev.get("/"));
    assert!(
        replies.iter().map(Reply::ok).collect::<HashSet<_>>().len() > 1,
        "nothing was recycled"
    );
    assert!(replies.iter().all(|reply| ["warm", "thawed"].contains(&reply.start_kind())));
}

#[test]
fn clients_that_leave_at_any_point_leak_nothing() {
    let dev = serve(&["--idle-timeout", "5ms", "--concurrency", "2", "--max-instances", "2"]);
    let settle = || {
        dev.get("/").ok();
        dev.wait_for_zero_instances();
    };
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", dev.process().pid)).unwrap().count();
    settle();
    let folders =
        || fs::read_dir(dev.site.data_dir().join("agent/run/firecracker")).unwrap().count();
    wait_until("a full pool", || folders() == 2);
    let before = descriptors();

    for step in 0..300 {
        let mut socket = std::net::TcpStream::connect(dev.address()).unwrap();
        std::io::Write::write_all(&mut socket, b"GET /?sleep=5 HTTP/1.1\r\nhost: x\r\n\r\n")
            .unwrap();
        thread::sleep(Duration::from_micros(step % 30 * 500));
    }
    settle();
    for level in ["running_requests", "waiting_requests", "reserved_mib"] {
        dev.wait_for_metric(&format!(r#"now{{of="{level}"}}"#), 0.0);
    }
    // A few connections between edge and agent stay open for reuse.
    wait_until("only the pool to be left", || folders() == 2 && descriptors() <= before + 30);
}

#[test]
fn sigterm_lets_requests_and_background_work_finish() {
    let dev = serve(&["--shutdown-grace", &scaled_flag(60_000)]);
    dev.get(&format!("/?later={}", scaled(Duration::from_secs(1)).as_millis())).ok();
    let (stream, body) = hold_open(&dev);
    let address = dev.address();
    let stopping = thread::spawn(|| dev.stop_with(Signal::SIGTERM));
    wait_until("the port to close", || std::net::TcpStream::connect(address).is_err());

    drop(body);
    stream.finish().unwrap().ok();
    let ended = stopping.join().unwrap();
    assert!(ended.status.success() && ended.log.contains("done later"), "{}", ended.log);
}

#[test]
fn a_data_folder_deeper_than_a_socket_path_may_be_works() {
    let site = Site::new().function("f", "/*", FUNCTION);
    let deep = site.root().join("d".repeat(150));
    let mut command = site.dev_command();
    command.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(deep);
    site.run(command).get("/").ok();
}

#[test]
fn each_instance_has_its_own_user_and_cgroup_limits() {
    if !geteuid().is_root() {
        return skip("only root can give each instance a user");
    }
    let dev = serve(&["--cpu-millis", "500", "--max-tasks", "64"]);
    dev.get("/").ok();
    let program = if in_microvm() { "firecracker" } else { "deno" };
    let running =
        || Vec::from_iter(dev.descendants().into_iter().filter(|process| process.name == program));
    let all =
        wait_for("the pool beside the instance", || Some(running()).filter(|all| all.len() > 1));
    let users: HashSet<_> = all.iter().map(|process| process.status("Uid")).collect();
    assert!(users.len() == all.len() && !users.contains(&0), "{users:?}");

    let limit = |process: &Process| {
        let groups = process.read("cgroup");
        let read = |line: &str| {
            let (kinds, path) = line.split_once(':')?.1.split_once(':')?;
            let file = if kinds.is_empty() { "cpu.max" } else { "cpu.cfs_quota_us" };
            fs::read_to_string(format!("/sys/fs/cgroup/{kinds}{path}/{file}")).ok()
        };
        groups.lines().find_map(read)
    };
    if dev.log().contains("CPU time is not limited") {
        return skip("the CPU limit: there is no cpu cgroup");
    }
    assert!(all.iter().filter_map(limit).any(|limit| limit.starts_with("50000")));
}

#[test]
fn a_host_out_of_memory_would_kill_an_instance_before_the_agent() {
    let dev = serve(&["--pool-size", "0"]);
    dev.get("/").ok();
    let score = |process: &Process| process.read("oom_score_adj").trim().parse::<i32>().ok();
    let program = if in_microvm() { "firecracker" } else { "deno" };
    let highest = dev.descendants().iter().filter(|it| it.name == program).filter_map(score).max();
    assert!(highest.unwrap() > score(&dev.process()).unwrap(), "{highest:?}");
}
