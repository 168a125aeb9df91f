//! The commands that sites' owners run.

use std::{
    fs, io,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::{Value, json};

use crate::harness::{Plan, Request, Site, isolation, scaled_flag, tindra, wait_until};

/// Someone with a home of their own and nothing exported, at work in a site's folder.
struct Owner(Site);

impl Owner {
    fn command(&self, line: &str) -> Command {
        let mut command = tindra();
        command.args(line.split(' ')).current_dir(self.0.path());
        command.env("XDG_CONFIG_HOME", self.0.root().join("config"));
        command.env("XDG_STATE_HOME", self.0.root().join("state"));
        command
    }

    fn with_input(&self, line: &str, input: &str) -> Output {
        let file = self.0.root().join("input");
        fs::write(&file, input).unwrap();
        self.command(line).stdin(fs::File::open(file).unwrap()).output().unwrap()
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        printed(self.command(line).output().unwrap())
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, code: i32, advice: &str) -> String {
        failed(self.command(line).output().unwrap(), code, advice)
    }

    fn login_file(&self) -> PathBuf {
        self.0.root().join("config/tindra/login.json")
    }
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn failed(output: Output, code: i32, advice: &str) -> String {
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.code() == Some(code) && errors.contains(advice), "{output:?}");
    errors
}

#[test]
fn a_newcomer_needs_no_login_or_name_beside_a_server_of_their_own() {
    let owner = Owner(Site::bare());
    owner.fails("sites", 2, "tindra up");
    let (load, busy) = (scaled_flag(60_000), scaled_flag(30_000));
    let server = owner.0.run(owner.command(&format!(
        "up --listen 0 --api-listen 0 --pool-size 0 --isolation {} \
         --load-timeout {load} --busy-timeout {busy}",
        isolation()
    )));
    server.wait_for_log("Ready in");
    let visit = |host: &str| server.request("GET", "/hello?name=Åsa").header("host", host).send();
    owner.fails("deploy --prod", 2, "tindra init");

    owner.run("init");
    let url = owner.run("deploy --prod");
    assert_eq!(url, format!("http://site.localhost:{}\n", server.address().port()));
    assert_eq!(visit("site.localhost").ok(), "Hello, Åsa!\n");

    let source = "export default () => new Response(Netlify.env.get('WORD'));";
    owner.0.write_function("hello", "/hello", source);
    owner.run("env set WORD=hej");
    let preview = owner.json("deploy -m second");
    let id = preview["id"].as_str().unwrap();
    assert_eq!(visit("site.localhost").ok(), "Hello, Åsa!\n");
    owner.run(&format!("deploys publish {id}"));
    owner.run("domains add https://WWW.Example.test/");
    assert_eq!(visit("www.example.test").ok(), "hej");
    let listed = owner.run("deploys");
    let newest = listed.lines().nth(1).unwrap();
    assert!(newest.starts_with(&format!("{id}  published")) && newest.ends_with("second"));
    owner.fails(&format!("deploys delete {id}"), 1, "replace it first");

    // Inside the site's folder it is still that site, but only the whole can be deployed.
    let inside = |line| owner.command(line).current_dir(owner.0.path().join("public")).output();
    failed(inside("deploy --prod").unwrap(), 2, "--site");
    printed(inside("rollback").unwrap());
    assert_eq!(visit("www.example.test").ok(), "Hello, Åsa!\n");
    owner.run(&format!("deploys delete {id}"));
    owner.fails(&format!("deploys publish {id}"), 1, "`tindra deploys`");

    a_new_folder_leaves_its_namesake_alone(&owner);

    drop(server);
    owner.fails("sites", 2, "tindra up");
}

fn a_new_folder_leaves_its_namesake_alone(owner: &Owner) {
    let other = Owner(
        Site::bare()
            .file("public/index.html", "other")
            .file("netlify.toml", "[build]\npublish = 'public'"),
    );
    let run = |line| owner.command(line).current_dir(other.0.path()).output().unwrap();
    let (deploys, variables) = (owner.json("deploys"), owner.json("env"));
    printed(run("init"));
    printed(run("deploy --prod --site elsewhere"));
    for line in ["deploy --prod", "env set WORD=other"] {
        failed(run(line), 2, "`tindra init --site site`");
    }
    assert_eq!((owner.json("deploys"), owner.json("env")), (deploys, variables));

    // Once the site has been named, the folder is its own.
    printed(run("deploy --prod --site site --accept no-functions"));
    printed(run("env set WORD=other"));
}

#[test]
fn init_changes_no_file_that_is_there() {
    let owner = Owner(Site::bare().file(".gitignore", "mine\n").file("README.md", ""));
    let read = |path: &str| fs::read_to_string(owner.0.path().join(path)).unwrap();
    assert_eq!(owner.json("init --site shop")["written"].as_array().unwrap().len(), 4);
    owner.0.write("public/index.html", "edited");
    let again = owner.json("init");
    assert_eq!([&again["site"], &again["written"]], [&json!("shop"), &json!([])]);
    assert_eq!([read(".gitignore"), read("public/index.html")], ["mine\n", "edited"]);

    owner.0.write("Old_Blog/index.html", "");
    assert_eq!(owner.json("init Old_Blog")["written"], json!([".tindra/site"]));
    assert_eq!(read("Old_Blog/.tindra/site"), "old-blog\n");
}

#[test]
fn sites_variables_domains_and_tokens_are_managed_after_one_login() {
    let cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    let (owner, api) = (Owner(Site::bare()), format!("http://{}", cluster.api_address()));
    let login = |token: &str| owner.with_input(&format!("login {api}"), token);
    failed(login("wrong"), 1, "nothing was stored");
    failed(login(""), 2, "admin.token");
    assert!(!owner.login_file().exists());
    assert!(printed(login(&format!("\u{feff}{}\r\n", cluster.token))).contains("(admin)"));
    assert_eq!(owner.login_file().metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    other.set_nonblocking(true).unwrap();
    let elsewhere = format!("http://{}", other.local_addr().unwrap());
    let output = owner.command("sites").env("TINDRA_API", elsewhere).output().unwrap();
    failed(output, 2, "no token for");
    assert_eq!(other.accept().unwrap_err().kind(), io::ErrorKind::WouldBlock);
    let output = owner.command("sites").env("TINDRA_TOKEN", "wrong").output().unwrap();
    failed(output, 1, "check TINDRA_TOKEN");

    assert_eq!(owner.json("sites"), json!([]));
    assert_eq!(owner.run("sites create blog"), "http://blog.localhost\n");
    owner.run("sites settings blog --memory 256MiB");
    owner.run("sites settings --site blog --server-timing on");
    let settings = &owner.json("sites show blog")["settings"];
    assert!(settings["limits"]["memory_mib"] == 256 && settings["server_timing"] == true);
    owner.fails("sites settings blog --memory 256", 2, "256MiB");
    owner.fails("sites settings blog --memory 1MiB", 1, "--memory, in MiB, is from 64");
    owner.fails("stats --site blog --step 90s", 1, "--step is a whole number");

    owner.run("init --site shop");
    variables(&owner);
    owner.run("domains add bücher.example");
    assert_eq!(owner.run("domains"), "xn--bcher-kva.example\n");
    owner.fails("domains --site blog add bücher.example", 1, "remove it there first");
    owner.run("domains remove bücher.example");
    owner.fails("domains remove bücher.example", 1, "`tindra domains`");

    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = owner.command("sites").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    for line in ["sites", "join-token agent", "fleet status", "cert list"] {
        let full = fs::File::create("/dev/full").unwrap();
        failed(owner.command(line).stdout(full).output().unwrap(), 1, "cannot write the output");
    }

    for (flag, scope) in [("", json!({ "site": "blog" })), (" --admin", json!("admin"))] {
        let mut create = owner.command(&format!("tokens create laptop --json{flag}"));
        let created = printed(create.env("TINDRA_SITE", "blog").output().unwrap());
        assert_eq!(serde_json::from_str::<Value>(&created).unwrap()["token"]["scope"], scope);
    }

    owner.fails("sites delete blog", 2, "--yes");
    owner.run("sites delete blog --yes");
    owner.fails("sites show blog", 1, "`tindra sites`");

    let ci = owner.run("tokens create ci --ttl 90d");
    owner.run("logout");
    printed(login(&ci));
    let token = &owner.json("whoami")["token"];
    assert!(token["scope"] == json!({ "site": "shop" }) && token["expires_at"].is_u64());
    owner.fails("tokens", 1, "ask an admin");
    cluster.run(&["tokens", "revoke", token["id"].as_str().unwrap()]);
    owner.fails("env", 1, "`tindra login`");
    assert_eq!(owner.json("logout"), json!({ "logged_out": [api] }));
    assert!(!fs::read_to_string(owner.login_file()).unwrap().contains("tindra_"));
}

fn variables(owner: &Owner) {
    owner.fails("env set A=1 --site shpo", 1, "no site named shpo");
    owner.run("env set A=x=1 B=");
    owner.run("env set C hunter2");
    printed(owner.with_input("env set KEY", "one\r\n\u{1b}[2Jtwo\n"));
    assert_eq!(owner.run("env get KEY"), "one\r\n\u{1b}[2Jtwo\n");
    let all = json!({ "A": "x=1", "B": "", "C": "hunter2", "KEY": "one\r\n\u{1b}[2Jtwo" });
    assert_eq!(owner.json("env"), all);
    assert!(!owner.run("env list").contains("hunter2"));
    let shown = owner.run("env list --values");
    assert!(shown.contains("hunter2") && !shown.contains('\u{1b}') && shown.lines().count() == 5);
    assert!(!owner.fails("env set A=1 hunter2", 2, "NAME=VALUE").contains("hunter2"));

    owner.fails("env import", 1, "there is no .env");
    owner.0.write(".env", "A=2\nhunter2\n");
    assert!(!owner.fails("env import", 1, ".env:2").contains("hunter2"));
    assert_eq!(owner.json("env"), all);
    owner.0.write(".env", "\u{feff}export A = \"två ord\" \r\n\r\n# note\r\nD=4\r\n");
    owner.run("env import");
    assert_eq!(owner.json("env unset B NEVER")["removed"], json!(["B"]));
    assert_eq!(owner.json("env import --replace")["removed"], json!(["C", "KEY"]));
    assert_eq!(owner.json("env"), json!({ "A": "två ord", "D": "4" }));
    owner.fails("env get C", 1, "`tindra env`");
}

const CACHED: &str = r#"
export default (request) => new Response(crypto.randomUUID(), { headers: {
  "netlify-cdn-cache-control": "max-age=3600", "cache-tag": request.url.split("/").pop(),
} });
export const config = { path: "/cached/*", cache: "manual" };
"#;

const PURGER: &str = r#"
export default async () => {
  const body = JSON.stringify({ cache_tags: ["sport"] });
  const answer = await fetch("https://api.netlify.com/api/v1/purge", { method: "POST", body });
  return new Response(String(answer.status));
};
"#;

#[test]
fn purges_reach_every_edge_and_explain_names_the_node_that_serves() {
    let mut cluster = Plan { edges: 2, agents: 2, ..Plan::default() }.start();
    let site = Site::new().file("netlify/edge-functions/cached.js", CACHED);
    cluster.deploy(&site.function("purger", "/purge", PURGER), "shop");
    let json = |line: &str| -> Value {
        let words: Vec<_> = line.split(' ').chain(["--json"]).collect();
        serde_json::from_str(&cluster.run(&words)).unwrap()
    };
    let edges = [0, 1].map(|edge| cluster.edge_address(edge));
    let on_both = |tag: &str| {
        let request = |edge| Request::new(edge, "GET", &format!("/cached/{tag}"));
        edges.map(|edge| request(edge).header("host", "shop.localhost").send().ok())
    };
    // A response reaches its visitor a moment before it reaches the cache.
    let settled = |tag: &str| {
        wait_until("both edges to cache it", || on_both(tag) == on_both(tag));
        on_both(tag)
    };
    let all_new = |now: [String; 2], old: &[String; 2]| now[0] != old[0] && now[1] != old[1];

    let (news, sport) = (settled("news"), settled("sport"));
    let purged = json("purge --site shop --tag NEWS,weather");
    assert!(purged["edges"] == 2 && purged["lagging"] == json!([]), "{purged}");
    assert!(all_new(on_both("news"), &news));
    assert_eq!(on_both("sport"), sport);

    let news = settled("news");
    assert_eq!(cluster.get("shop", "/purge").ok(), "202");
    wait_until("the other edge to purge", || all_new(on_both("sport"), &sport));
    assert_eq!(on_both("news"), news);
    json("purge --site shop");
    assert!(all_new(on_both("news"), &news));

    let answer = json("explain http://shop.localhost/purge --edge edge-1");
    assert!(
        answer["edge"] == "edge-1" && answer["routing"]["functions"][0]["function"] == "purger"
    );
    let nodes = answer["nodes"].as_array().unwrap();
    assert!(nodes.len() == 2 && nodes[0]["chosen"] == true && nodes[1]["rank"] == 2, "{answer}");
    let first = cluster.agents.iter().find(|agent| nodes[0]["id"] == *agent.name).unwrap();
    assert!(!first.descendants().is_empty(), "{} has no instance", first.name);

    let service = nodes[0]["service"].as_str().unwrap();
    let explain = || cluster.run(&["explain", "/purge", "--site", "shop"]);
    assert!(explain().contains(&format!("Service ID: {service}\n")));
    json("env set --site shop A=1");
    assert!(!explain().contains(service));
    let output = cluster.tindra(&["explain", "nonsense", "--site", "shop"]).output().unwrap();
    failed(output, 1, "starts with a slash");

    // A purge made while the control plane is away reaches the other edge once it is back.
    let sport = settled("sport");
    cluster.controls[0].stop();
    assert_eq!(cluster.get("shop", "/purge").ok(), "202");
    let cut_off = on_both("sport");
    assert!(cut_off[0] != sport[0] && cut_off[1] == sport[1]);
    cluster.controls[0].restart();
    wait_until("the other edge to catch up", || on_both("sport")[1] != sport[1]);

    // So does one made just before its edge stops.
    let sport = settled("sport");
    wait_until("the limit on purges to allow one", || cluster.get("shop", "/purge").ok() == "202");
    cluster.edges[0].stop();
    let other = || Request::new(edges[1], "GET", "/cached/sport").header("host", "shop.localhost");
    wait_until("the other edge to purge", || other().send().ok() != sport[1]);
}
