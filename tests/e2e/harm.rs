//! One site's damage, greed or traffic harms no other.

use std::thread;

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use rusqlite::Connection;

use crate::harness::{Cluster, Daemon, Plan, Request, Site, Streaming, tindra, wait_until};

const FUNCTION: &str = r#"
    export default async (request) => {
        const way = new URL(request.url).pathname;
        if (way == "/socket") return Deno.upgradeWebSocket(request).response;
        if (way == "/events") {
            const start = (stream) => stream.enqueue(new TextEncoder().encode("data: open\n\n"));
            return new Response(new ReadableStream({ start }), { headers: { "content-type": "text/event-stream" } });
        }
        if (way == "/sleep") await new Promise((resolve) => setTimeout(resolve, 1000));
        if (way == "/purge") return await fetch("https://api.netlify.com/api/v1/purge", { method: "POST", body: "{}" });
        return new Response(Netlify.env.get("WORD") ?? "none");
    };"#;
const CACHED: &str = r#"
    export default () => new Response(crypto.randomUUID(), { headers: { "cache-control": "s-maxage=3600" } });
    export const config = { path: "/cached", cache: "manual" };"#;

fn site() -> Site {
    Site::new().function("f", "/:way", FUNCTION)
}

fn page(text: &str) -> Site {
    Site::new().file("public/index.html", text)
}

/// On each of several threads, with the results in one list.
fn at_once<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let all: Vec<_> = (0..threads).map(|_| scope.spawn(&work)).collect();
        all.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn raise_descriptor_limit() {
    let (_, most) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, most, most).unwrap();
}

/// On the same ports, so that the nodes find it again.
fn restart_control(cluster: &mut Cluster, change: impl FnOnce(&mut Daemon)) {
    cluster.controls[0].stop();
    change(&mut cluster.controls[0]);
    cluster.controls[0].restart();
}

#[test]
fn a_site_whose_variables_are_damaged_fails_alone_by_name_and_can_be_mended() {
    let mut cluster = Cluster::start(1);
    cluster.deploy(&site(), "shop");
    let data = cluster.controls[0].data_dir();
    restart_control(&mut cluster, |_| {
        let sql = "UPDATE sites SET variables = variables || '00' WHERE name = 'shop'";
        Connection::open(data.join("tindra.db")).unwrap().execute(sql, []).unwrap();
    });
    let damaged = "the site shop's variables are damaged";
    cluster.controls[0].wait_for_log(damaged);
    cluster.deploy(&page("fine"), "blog");
    cluster.add_edge("late", "");
    assert_eq!(cluster.request(1, "GET", "blog", "/").send().ok(), "fine");
    assert_eq!(cluster.request(1, "GET", "shop", "/word").send().status, 404);
    assert!(cluster.refuse(&["env", "set", "A=1", "--site", "shop"]).contains(damaged));

    let home = Site::bare()
        .file("new.env", "WORD=mended")
        .file("control.toml", format!("data_dir = {data:?}"));
    let (backup, file) = (home.root().join("backup.tar"), home.path().join("new.env"));
    let mut save = tindra();
    let said = save
        .arg("backup")
        .arg(backup)
        .arg("--config")
        .arg(home.path().join("control.toml"))
        .output()
        .unwrap();
    assert!(
        said.status.success() && String::from_utf8_lossy(&said.stderr).contains(damaged),
        "{said:?}"
    );

    cluster.run(&["env", "import", file.to_str().unwrap(), "--replace", "--site", "shop"]);
    for edge in [0, 1] {
        assert_eq!(cluster.request(edge, "GET", "shop", "/word").send().ok(), "mended");
    }
}

#[test]
fn a_domain_keeps_its_host_when_a_new_parent_domain_gives_that_to_another_site() {
    let mut cluster = Cluster::start(0);
    for name in ["shop", "www", "blog"] {
        cluster.deploy(&page(name), name);
    }
    assert_eq!(cluster.api("PUT", "/v1/sites/shop/domains/www.example.com").send().status, 204);
    restart_control(&mut cluster, |control| {
        control.settings.insert("sites".into(), toml::toml! { domain = "example.com" }.into());
    });
    cluster.controls[0].wait_for_log("www.example.com is a domain of the site shop");
    cluster.deploy(&page("new"), "blog");
    let get = |host| Request::new(cluster.edge_address(0), "GET", "/").header("host", host).send();
    assert_eq!([get("www.example.com").ok(), get("blog.example.com").ok()], ["shop", "new"]);
    assert_eq!(get("blog.localhost").status, 404);
}

#[test]
fn a_thousand_streams_and_sockets_open_and_leave_room_for_a_sleeping_site() {
    raise_descriptor_limit();
    let agent = "node_memory_mib = 1024\nidle_timeout = '1s'".into();
    let cluster = Plan { agent, ..Plan::default() }.start();
    for name in ["live", "asleep"] {
        cluster.deploy(&site(), name);
    }
    let open_socket = || {
        let request = cluster.request(0, "GET", "live", "/socket");
        let request = request.header("connection", "Upgrade").header("upgrade", "websocket");
        request
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
            .stream()
    };
    let sockets: Vec<Streaming> = at_once(1000, open_socket);
    assert_eq!(sockets.iter().filter(|socket| socket.reply.status == 101).count(), 1000);
    let streams = at_once(900, || cluster.request(0, "GET", "live", "/events").stream());
    assert!(streams.iter().all(|stream| stream.reply.status == 200));
    assert_eq!(cluster.get("asleep", "/word").ok(), "none");
}

#[test]
fn requests_that_only_wait_are_not_shed_on_a_busy_host() {
    raise_descriptor_limit();
    // Any use of the CPU at all counts as busy.
    let cluster = Plan { agent: "shed_cpu = 1".into(), ..Plan::default() }.start();
    cluster.deploy(&site(), "shop");
    at_once(4, || (0..200).for_each(|_| _ = cluster.get("shop", "/word").ok()));
    let statuses = at_once(500, || [(); 4].map(|()| cluster.get("shop", "/sleep").status));
    assert_eq!(statuses.iter().flatten().filter(|&&status| status != 200).count(), 0);
}

#[test]
fn a_purge_that_was_acknowledged_reaches_the_other_edge_though_its_own_is_killed() {
    let mut cluster = Plan { edges: 2, ..Plan::default() }.start();
    let site = Site::new()
        .function("f", "/purge", FUNCTION)
        .file("netlify/edge-functions/cached.ts", CACHED);
    cluster.deploy(&site, "shop");
    let cached = |cluster: &Cluster| cluster.request(1, "GET", "shop", "/cached").send().ok();
    for control_is_away in [false, true] {
        let before = cached(&cluster);
        assert_eq!(cached(&cluster), before);
        if control_is_away {
            cluster.controls[0].kill();
        }
        assert_eq!(cluster.get("shop", "/purge").status, 202);
        cluster.edges[0].kill();
        if control_is_away {
            cluster.controls[0].restart();
            cluster.edges[0].restart();
        }
        wait_until("the purge", || cached(&cluster) != before);
        if !control_is_away {
            cluster.edges[0].restart();
        }
    }
}

#[test]
fn a_site_that_has_used_its_quota_is_refused_before_it_uploads() {
    let cluster =
        Plan { agents: 0, control: "[limits]\nstored_bytes = 1500".into(), ..Plan::default() }
            .start();
    let large = |letter: &str| page(&letter.repeat(1000));
    cluster.deploy(&large("a"), "shop");
    let second = large("b");
    let said = cluster.refuse(&["deploy", second.path().to_str().unwrap(), "--site", "shop"]);
    assert!(said.contains("hold 1000 bytes, this one adds 1000, and the quota is 1500"), "{said}");
    cluster.deploy(&second, "blog");
    cluster.deploy(&large("a"), "shop");
}
