//! Variables belong to a deploy context, and a change of them is either served or refused.

use std::fs;

use serde_json::json;

use crate::{
    harness::{Cluster, Plan, Site},
    origin_server::OriginServer,
};

const SHOW: &str = r#"export default (_, context) =>
    new Response(`${Netlify.env.get("KEY")} ${context.deploy.context}`);"#;

fn env<'a>(words: &[&'a str]) -> Vec<&'a str> {
    [&["env", "--site", "shop"], words].concat()
}

#[test]
fn a_preview_gets_the_variables_of_its_own_context_and_none_of_productions() {
    let cluster = Cluster::start(1);
    let site = Site::new().function("show", "/", SHOW);
    cluster.deploy(&site, "shop");
    cluster.run(&env(&["set", "KEY=live"]));
    let preview = cluster.deploy_with(&site, "shop", &[]);
    let branch = cluster.deploy_with(&site, "shop", &["--context", "staging"]);
    let seen = || {
        [cluster.get("shop", "/"), cluster.preview(&preview, "/"), cluster.preview(&branch, "/")]
            .map(|it| it.ok())
    };
    assert_eq!(seen(), ["live production", "undefined deploy-preview", "undefined staging"]);

    cluster.run(&env(&["set", "KEY=test", "--context", "deploy-preview,branch-deploy"]));
    assert_eq!(seen(), ["live production", "test deploy-preview", "test staging"]);
    cluster.run(&env(&["set", "KEY=own", "--context", "staging"]));
    assert_eq!(seen(), ["live production", "test deploy-preview", "own staging"]);
    assert_eq!(cluster.run(&env(&["get", "KEY", "--context", "staging"])), "own\n");

    cluster.run(&["deploys", "publish", preview["id"].as_str().unwrap(), "--site", "shop"]);
    assert_eq!(cluster.get("shop", "/").ok(), "live production");
    cluster.run(&env(&["unset", "KEY", "--context", "all"]));
    assert_eq!(seen(), ["undefined production", "undefined production", "undefined staging"]);
}

#[test]
fn a_change_that_would_take_the_site_down_is_refused() {
    let edge = "allow_egress = ['127.0.0.1/32']".into();
    let (mut cluster, origin) = (Plan { edge, ..Plan::default() }.start(), OriginServer::start());
    cluster.run(&["sites", "create", "shop"]);
    cluster.run(&env(&["set", "API_BASE=https://api.test", "SIGN=secret"]));
    let source = r#"const base = new URL(Netlify.env.get("API_BASE"));
                    export default () => new Response(base.host);"#;
    let site = Site::new().function("base", "/", source);
    site.write("public/_redirects", format!("/api/* {}/:splat 200 Sign=SIGN", origin.url));
    cluster.deploy(&site, "shop");

    assert!(cluster.refuse(&env(&["unset", "SIGN"])).contains("_redirects:1: `signed` names"));
    assert!(cluster.refuse(&env(&["set", "API_BASE=oops"])).contains("Invalid URL"));
    assert_eq!(cluster.run(&env(&["get", "API_BASE"])), "https://api.test\n");
    cluster.run(&env(&["set", "API_BASE=https://new.test"]));
    cluster.add_edge("late", "");
    cluster.settle();
    for edge in 0..2 {
        assert_eq!(cluster.request(edge, "GET", "shop", "/").send().ok(), "new.test");
    }

    // Nor does a rollback go to a deploy that today's variables would break.
    cluster.deploy(&Site::new().function("plain", "/", SHOW), "shop");
    cluster.run(&env(&["set", "API_BASE=oops"]));
    assert!(cluster.refuse(&["rollback", "--site", "shop"]).contains("Invalid URL"));
    assert_eq!(cluster.get("shop", "/").ok(), "undefined production");
}

#[test]
fn an_edge_does_not_confirm_a_deploy_that_it_cannot_serve() {
    let cluster = Plan { agents: 0, ..Plan::default() }.start();
    cluster.run(&["sites", "create", "shop"]);
    let rule = json!({
        "origin": "no URL", "from": "/a", "to": "/b", "status": 301, "force": false, "query": {},
        "countries": [], "languages": [], "cookies": [], "headers": {}, "declared_at": "_redirects:1",
    });
    let manifest = json!({
        "format": 1, "functions": {}, "routes": [], "files": {}, "redirects": [rule], "headers": [],
        "pretty_urls": true, "spa_fallback": false,
    });
    let path = "/v1/sites/shop/deploys/0123456789ab";
    let new = json!({ "manifest": manifest, "context": "deploy-preview" });
    cluster.api("PUT", path).body(new.to_string()).send().ok();
    let finished = cluster.api("POST", &format!("{path}/finish")).send();
    assert!(
        finished.status == 409 && finished.text().contains("edge-0 cannot serve"),
        "{}",
        finished.text()
    );
    let published = cluster
        .api("POST", &format!("{path}/publish"))
        .body(r#"{"accept":["other-context:deploy-preview"]}"#);
    assert_eq!(published.send().status, 422);
    assert_eq!(cluster.api("GET", "/v1/sites/shop").send().json()["published"], json!(null));
}

#[test]
fn netlifys_json_is_imported_whole_and_a_masked_value_is_refused() {
    let cluster = Plan { edges: 0, agents: 0, ..Plan::default() }.start();
    cluster.run(&["sites", "create", "shop"]);
    let home = Site::bare();
    let file = home.path().join("variables.json");
    let import = env(&["import", file.to_str().unwrap()]);
    let values = json!({ "A": "abc #def", "B": "two\nlines \"quoted\" ", "C": "" });

    fs::write(&file, json!({ "A": "fine", "TOKEN": "****************wxyz" }).to_string()).unwrap();
    let said = cluster.refuse(&import);
    assert!(said.contains("masked") && said.contains("TOKEN") && !said.contains("wxyz"), "{said}");
    fs::write(&file, "{\n\"A\": \"hunter2\",,\n}").unwrap();
    let said = cluster.refuse(&import);
    assert!(said.contains("variables.json:2") && !said.contains("hunter2"), "{said}");
    assert_eq!(cluster.run(&env(&["--json"])), "{}\n");

    fs::write(&file, format!("\u{feff}{values:#}\r\n")).unwrap();
    let piped =
        cluster.tindra(&env(&["import", "-"])).stdin(fs::File::open(&file).unwrap()).output();
    assert!(piped.unwrap().status.success());
    assert_eq!(cluster.run(&env(&["--json"])), format!("{values}\n"));
}
