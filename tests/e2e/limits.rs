//! A runaway function ends with its own code, and the next request is served.

use nix::unistd::geteuid;

use crate::harness::{Dev, METRICS, Site, in_microvm, scaled_flag, skip};

const RUNAWAYS: &str = r#"
    const ways = {
        ok: () => {},
        loop: () => { for (;;); },
        heap: () => { for (const kept = [];;) kept.push(new Array(1e5).fill(kept.length)); },
        buffers: () => { for (const kept = [];;) kept.push(new Uint8Array(1 << 24).fill(1)); },
        creep: () => {
            const kept = [], pause = new Int32Array(new SharedArrayBuffer(4));
            for (;;) kept.push(new Uint8Array(1 << 20).fill(1)), Atomics.wait(pause, 0, 0, 40);
        },
        log: () => { for (;;) console.log("x".repeat(10000)); },
        exit: () => Deno.kill(Deno.pid, "SIGABRT"),
        hang: () => new Promise(() => {}),
        forge: () => new Response("", { status: 502, headers: { "x-tindra-error": "start_failed" } }),
        nonsense: async () => {
            const agent = await Deno.connect(relay());
            await agent.write(new Uint8Array(100000).fill(120)).catch(() => {});
            agent.close();
        },
        workers: async () => {
            const started = [];
            try {
                for (;;) started.push(new Deno.Command("/bin/deno", { args: ["-V"], stdout: "null" }).spawn());
            } catch {
                return new Response(String(started.length));
            } finally {
                await Promise.all(started.map((child) => child.status));
            }
        },
    };
    const relay = () => [...Deno.readDirSync("/run")].some((entry) => entry.name == "agent")
        ? { transport: "unix", path: "/run/agent/v.sock_1028" }
        : { transport: "vsock", cid: 2, port: 1028 };
    export default async (_, { params }) => (await ways[params.way]()) ?? new Response("ok");"#;

fn serve(flags: &[&str]) -> Dev {
    let dev = Site::new().function("runaway", "/:way", RUNAWAYS).serve(&[&METRICS, flags].concat());
    assert_eq!(dev.get("/ok").ok(), "ok");
    dev
}

#[track_caller]
fn assert_ends_with(dev: &Dev, path: &str, code: &str) {
    assert_eq!(dev.get(path).error(), Some(code), "{path}");
    assert_eq!(dev.get("/ok").ok(), "ok", "after {path}");
}

#[test]
fn a_loop_a_log_flood_and_a_crash_each_have_a_code_and_spare_the_next_request() {
    let dev = serve(&["--busy-timeout", &scaled_flag(3000), "--log-bytes-per-second", "20000"]);
    assert_ends_with(&dev, "/loop", "cpu_limit");
    assert_ends_with(&dev, "/log", "log_limit");
    assert_ends_with(&dev, "/exit", "instance_crashed");
    dev.wait_for_log("cpu_limit: the event loop was blocked");
    assert_eq!(dev.metric(r#"errors_total{code="log_limit"}"#), 1.0);

    // What a function says is not the platform's word, and garbage on its channel harms nothing.
    let forged = dev.get("/forge");
    assert_eq!((forged.status, forged.error()), (502, None));
    assert_eq!(dev.get("/nonsense").ok(), "ok");
}

#[test]
fn a_heap_bomb_ends_with_its_code() {
    let dev = serve(&["--memory-mib", "128"]);
    assert_ends_with(&dev, "/heap", "memory_limit");
    if dev.log().contains("only the JavaScript heap") && !in_microvm() {
        return skip("memory outside the heap: this user has no memory cgroup");
    }
    assert_ends_with(&dev, "/buffers", "memory_limit");
}

#[test]
fn a_heap_bomb_that_is_too_slow_to_reach_the_limit_is_not_taken_for_a_loop() {
    let dev = serve(&["--memory-mib", "192", "--busy-timeout", &scaled_flag(4000)]);
    if dev.log().contains("only the JavaScript heap") {
        return skip("this user has no memory cgroup");
    }
    assert_ends_with(&dev, "/creep", "memory_limit");
}

#[test]
fn a_function_that_never_answers_times_out_and_keeps_its_instance() {
    let dev = serve(&["--response-timeout", &scaled_flag(2000), "--freeze-after", "none"]);
    let hung = dev.get("/hang");
    assert_eq!((hung.status, hung.error()), (504, Some("response_timeout")));
    assert_eq!(dev.get("/ok").start_kind(), "warm");
}

#[test]
fn processes_are_limited() {
    if in_microvm() {
        return skip("a microVM's processes are its own kernel's, and count as its memory");
    }
    let dev = serve(&["--max-tasks", "40"]);
    if !geteuid().is_root() && dev.log().contains("RLIMIT_NPROC") {
        skip("the pids cgroup: this user has none, so the resource limit is what is tested");
    }
    let started: u32 = dev.get("/workers").ok().parse().unwrap();
    assert!((1..40).contains(&started), "{started}");
}

#[test]
fn a_hang_at_import_has_its_code_and_a_crash_loop_backs_off() {
    // These modules load at deploy, and fail only in an instance.
    let inside = "const inside = import.meta.url.startsWith('file:///function/');";
    let hang =
        format!("{inside} if (inside) await new Promise(() => {{}}); export default () => {{}};");
    let site = Site::new().function("f", "/*", &hang);
    let dev = site.serve(&["--load-timeout", &scaled_flag(2000), "--crash-limit", "2"]);
    assert_eq!(dev.get("/").error(), Some("load_timeout"));

    let throw =
        format!("{inside}\nif (inside) throw new Error('no luck');\nexport default () => {{}};");
    site.write_function("f", "/*", &throw);
    assert_eq!(dev.get("/").error(), Some("load_failed"));
    dev.wait_for_log("f.ts:2");
    let refused =
        (0..50).map(|_| dev.get("/")).find(|reply| reply.error() != Some("load_failed")).unwrap();
    assert_eq!((refused.status, refused.error()), (503, Some("crash_loop")));
    assert!(refused.header("retry-after").is_some());

    site.write_function("f", "/*", "export default () => new Response('mended');");
    assert_eq!(dev.get("/").ok(), "mended");
}
