//! `tindra logs` and `tindra stats`, against `tindra up`.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Dev, Reply, Site, isolation, scaled_flag, tindra, wait_for};

const TALK: &str = r#"export default (request: Request) => {
    const query = new URL(request.url).searchParams;
    for (let n = 0; n < Number(query.get("times") ?? 1); n++) console.log(query.get("say"));
    return new Response("said");
};"#;
const FAIL: &str = r#"function checkStock() { throw new Error("out of stock"); }
export default () => { console.warn("low on stock"); checkStock(); };"#;
const CRASH: &str = r#"export default () => Deno.kill(Deno.pid, "SIGABRT");"#;

fn up(home: &Site, api: &str) -> Dev {
    let mut command = tindra();
    command.args(["up", "--isolation", &isolation(), "--pool-size", "0"]);
    command.args(["--load-timeout", &scaled_flag(60_000)]);
    command.args(["--busy-timeout", &scaled_flag(30_000)]);
    command.args(["--listen", "0", "--api-listen", api, "--data-dir"]).arg(home.data_dir());
    let server = home.run(command);
    server.wait_for_log("Ready in");
    server
}

fn api(server: &Dev) -> String {
    server.wait_for_log("API on ").replace("API on http://", "")
}

fn client(server: &Dev, words: &[&str]) -> Command {
    let api = format!("http://{}", api(server));
    let token = fs::read_to_string(server.site.data_dir().join("admin.token")).unwrap();
    let mut command = tindra();
    command.args(words).env("TINDRA_API", api).env("TINDRA_TOKEN", token);
    command.env("TINDRA_SITE", "shop");
    command
}

#[track_caller]
fn run(server: &Dev, words: &[&str]) -> String {
    let output = client(server, words).output().unwrap();
    assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What `tindra logs --json` prints, once it is something.
#[track_caller]
fn entries(server: &Dev, filters: &[&str]) -> Vec<Value> {
    wait_for(&format!("entries for {filters:?}"), || {
        let lines = run(server, &[&["logs", "--json"], filters].concat());
        let entries = lines.lines().map(|line| serde_json::from_str(line).unwrap());
        (!lines.is_empty()).then(|| entries.collect())
    })
}

fn visit(server: &Dev, path: &str) -> (Reply, String) {
    let reply = server.request("GET", path).header("host", "shop.localhost").send();
    let id = reply.header("x-nf-request-id").unwrap().to_owned();
    (reply, id)
}

#[test]
fn an_owner_follows_the_log_across_a_restart_and_finds_each_failure_by_its_request() {
    let site = Site::new()
        .function("talk", "/talk", TALK)
        .function("fail", "/fail", FAIL)
        .function("crash", "/crash", CRASH);
    let (home, terminal, path) = (Site::bare(), Site::bare(), site.path());
    let server = up(&home, "0");
    let deploy = |server: &Dev| -> String {
        let said = run(server, &["deploy", path.to_str().unwrap(), "--prod", "--json"]);
        serde_json::from_str::<Value>(&said).unwrap()["id"].as_str().unwrap().into()
    };
    let first_deploy = deploy(&server);
    let follower = terminal.run(client(&server, &["logs", "--follow", "--function", "talk"]));
    follower.wait_for_log("Following");

    let (_, id) = visit(&server, "/talk?say=%1B%5B2Jfirst");
    let line = follower.wait_for_log("first");
    assert!(line.ends_with(&format!("Z info  [talk] {id} \\u{{1b}}[2Jfirst")), "{line:?}");

    let (reply, id) = visit(&server, "/fail");
    assert_eq!(reply.status, 500);
    let thrown = &entries(&server, &["--request", &id, "--level", "error"])[0];
    assert_eq!([&thrown["function"], &thrown["deploy"]], ["fail", &*first_deploy]);
    let shown = run(&server, &["logs", "--request", &id]);
    for text in ["low on stock", "Error: out of stock", "at checkStock"] {
        assert!(shown.contains(text) && !shown.contains("first"), "{shown}");
    }

    // The two deploys have the same functions, and so share an instance.
    let second_deploy = deploy(&server);
    visit(&server, "/talk?say=second&times=1500");
    wait_for("a log of several pages", || {
        let found = entries(&server, &["--deploy", &second_deploy, "--since", "1h"]);
        (found.len() == 1500).then_some(())
    });
    assert_eq!(entries(&server, &["-n", "3"]).len(), 3);

    // As with `| head -1`, and though nothing more is logged.
    let mut piped = client(&server, &["logs", "-f", "-n", "1"]);
    let mut piped = piped.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let last = BufReader::new(piped.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(last.ends_with("second"), "{last}");
    assert!(wait_for("it to end with its reader", || piped.try_wait().unwrap()).success());

    // What is logged just before a shutdown is not lost, and nor are the counts.
    visit(&server, "/talk?say=third");
    let address = api(&server);
    drop(server);
    let server = up(&home, &address);
    visit(&server, "/talk?say=fourth");
    follower.wait_for_log("fourth");
    let heard = follower.stop_with(Signal::SIGTERM).log;
    let times = |word| heard.lines().filter(|line| line.ends_with(word)).count();
    assert_eq!(["first", "second", "third", "fourth", "on stock"].map(times), [1, 1500, 1, 1, 0]);

    let (reply, id) = visit(&server, "/crash");
    assert_eq!(reply.error(), Some("instance_crashed"));
    wait_for("the platform's word on the request", || {
        let found = entries(&server, &["--request", &id, "--level", "error"]);
        let says_why = |entry: &Value| entry["message"].as_str().unwrap().contains("crashed");
        found.into_iter().find(|entry| entry["source"] == "platform" && says_why(entry))
    });

    let total = wait_for("every request to be counted", || {
        let stats: Value = serde_json::from_str(&run(&server, &["stats", "--json"])).unwrap();
        (stats["total"]["requests"].as_u64() >= Some(6)).then(|| stats["total"].clone())
    });
    let counts = [&total["statuses"]["2xx"], &total["statuses"]["5xx"], &total["site_errors"]];
    assert_eq!(counts, [4, 2, 2], "{total}");
    assert!(total["starts"]["booted"].as_u64() > Some(0), "{total}");
    let table = run(&server, &["stats"]);
    let last_row = table.lines().find(|line| line.starts_with("total")).unwrap();
    assert!(last_row.split_whitespace().take(7).eq("total 6 4 0 0 2 2".split(' ')), "{table}");
}
