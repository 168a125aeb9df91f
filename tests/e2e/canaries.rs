//! `deploy --prod --canary`.

use std::{process::Stdio, time::Duration};

use serde_json::Value;

use crate::harness::{Cluster, Load, Plan, Reply, Request, Site, wait_for, wait_until};

/// `/` fails each time that its count of calls is a multiple of `failing`, and `/cached` is kept for an hour,
/// even across deploys.
fn site(version: &str, failing: u32) -> Site {
    let counted = format!(
        "let calls = 0;
        export default () => new Response({version:?}, {{ status: ++calls % {failing} === 0 ? 500 : 200 }});"
    );
    let cached = format!(
        "export default () => new Response({version:?}, {{ headers: {{ 'cache-control': 's-maxage=3600', 'netlify-cache-id': 'kept' }} }});
        export const config = {{ path: '/cached', cache: 'manual' }};"
    );
    let site = Site::new().function("home", "/", &counted).file("public/file.txt", version);
    site.file("netlify/edge-functions/cached.ts", cached)
}

const NEVER: u32 = u32::MAX;

fn serving() -> Cluster {
    // The edges report often, and a loaded machine must not look like a slow deploy.
    let (edge, control) = ("poll_wait = '200ms'".into(), "[rollout]\nslow_above = '1m'".into());
    let cluster = Plan { edges: 2, edge, control, ..Plan::default() }.start();
    cluster.deploy(&site("old", NEVER), "shop");
    cluster
}

/// The exit code, the JSON and the messages.
fn deploy(cluster: &Cluster, site: &Site, hold: &str) -> (Option<i32>, Value, String) {
    let words = "deploy --site shop --json --prod --canary 5,25,100 --canary-hold".split(' ');
    let output = cluster.tindra(&[]).args(words).arg(hold).arg(site.path()).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).expect(&said), said)
}

#[test]
fn a_deploy_that_fails_one_request_in_five_is_withdrawn_at_the_first_step_and_a_good_one_is_not() {
    let cluster = serving();
    let edges = [0, 1].map(|edge| cluster.edge_address(edge));
    let visit =
        move |number| Request::new(edges[number % 2], "GET", "/").header("host", "shop.localhost");
    let load = Load::start(2, Duration::from_millis(2), visit);

    let (code, result, said) = deploy(&cluster, &site("bad", 5), "2s");
    assert!(code == Some(1) && said.contains("requests failed on the new deploy"), "{said}");
    assert!(result["state"] == "withdrawn" && result["canary"]["share"] == 5, "{result}");
    cluster.settle();
    let replies = load.finish().replies;
    let on_bad = replies.iter().filter(|sample| sample.reply.text() == "bad").count();
    assert!(on_bad > 0 && on_bad * 8 < replies.len(), "{on_bad} of {}", replies.len());
    assert!((0..100).all(|number| visit(number).send().ok() == "old"));
    assert!(cluster.run(&["deploys", "--site", "shop"]).contains("withdrawn"));

    let load = Load::start(2, Duration::from_millis(2), visit);
    let (code, result, said) = deploy(&cluster, &site("good", NEVER), "500ms");
    assert!(code == Some(0) && result["state"] == "published", "{said}");
    assert!(
        ["5%", "25%", "100%"].iter().all(|step| said.contains(&format!("Sending {step}"))),
        "{said}"
    );
    load.finish().assert_clean();
    let reply = cluster.get("shop", "/");
    assert!(reply.ok() == "good" && reply.header("set-cookie").is_none());

    // With a few requests a second, and then with none.
    let load = Load::start(1, Duration::from_millis(300), visit);
    assert_eq!(deploy(&cluster, &site("quiet", NEVER), "100ms").0, Some(0));
    load.finish().assert_clean();
    assert_eq!(deploy(&cluster, &site("silent", NEVER), "100ms").0, Some(0));
    cluster.run(&["rollback", "--site", "shop"]);
    assert_eq!(cluster.get("shop", "/").ok(), "quiet");
}

#[test]
fn each_visitor_keeps_one_side_on_every_edge_and_in_the_cache_until_a_rollback() {
    let mut cluster = serving();
    let new = site("new", NEVER);
    let wrong = cluster.tindra(&["deploy", "--prod", "--canary", "50,20"]).output().unwrap();
    assert_eq!(wrong.status.code(), Some(2));
    let mut command = cluster.tindra(&["deploy", "--site", "shop", "--prod", "--canary", "50,100"]);
    command.args(["--canary-hold", "1h", "--retry-for", "10m"]).arg(new.path());
    let mut watcher = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();

    let cookie_of = |reply: &Reply| Some(reply.header("set-cookie")?.split(';').next()?.to_owned());
    let visitors = ["new", "old"].map(|version| {
        let cookie = wait_for("a visitor for that side", || {
            let reply = cluster.get("shop", "/cached");
            cookie_of(&reply).filter(|_| reply.ok() == version)
        });
        (version, cookie)
    });
    cluster.controls[0].kill();
    cluster.controls[0].restart();
    cluster.settle();
    let get = |edge, path, cookie| {
        cluster.request(edge, "GET", "shop", path).header("cookie", cookie).send()
    };
    for round in 0..6 {
        for (version, cookie) in &visitors {
            for path in ["/", "/file.txt", "/cached"] {
                let reply = get(round % 2, path, cookie);
                assert_eq!((&*reply.ok(), cookie_of(&reply)), (*version, None), "{path}");
                assert!(reply.header_lines("vary").contains(&"Cookie"));
                let is_hit =
                    reply.header("cache-status").is_some_and(|status| status.contains("hit"));
                assert!(path != "/cached" || round < 2 || is_hit, "{:?}", reply.headers);
            }
        }
    }

    cluster.run(&["rollback", "--site", "shop"]);
    assert_eq!(watcher.wait().unwrap().code(), Some(1));
    assert!((0..2).all(|edge| get(edge, "/cached", &visitors[0].1).ok() == "old"));
    wait_until("its entry", || cluster.run(&["audit"]).contains("canary.withdraw"));
}
