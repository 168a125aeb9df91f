//! `tindra build`, `deploy --build`, aliases and skew protection.

use std::{fs, process::Command};

use serde_json::Value;

use crate::harness::{Cluster, Site};

fn building(command: &str, more: &str) -> Site {
    Site::new().file(
        "netlify.toml",
        format!("[build]\npublish = 'public'\ncommand = '''{command}'''\n{more}"),
    )
}

#[test]
fn a_build_gets_its_contexts_variables_and_a_failed_one_publishes_nothing() {
    let cluster = Cluster::start(0);
    let command = r#"echo noise; echo "$NETLIFY $CONTEXT $DEPLOY_ID $URL $KEY $MODE $BRANCH [$TINDRA_TOKEN]" > public/index.html"#;
    let site = building(
        command,
        "environment = { MODE = 'a' }\n[context.deploy-preview.environment]\nMODE = 'b'",
    );
    for words in [
        "init -q -b topic",
        "-c user.name=a -c user.email=a@example.com commit -q --allow-empty -m a",
    ] {
        assert!(
            Command::new("git")
                .args(words.split(' '))
                .current_dir(site.path())
                .status()
                .unwrap()
                .success()
        );
    }
    cluster.run(&["sites", "create", "shop"]);
    cluster.run(&["env", "set", "KEY=live", "--site", "shop"]);
    let id = |deploy: &Value| deploy["id"].as_str().unwrap().to_owned();

    let live = cluster.deploy_with(&site, "shop", &["--build", "--prod"]);
    let page = format!(
        "true production {} {} live a topic []\n",
        id(&live),
        live["url"].as_str().unwrap()
    );
    assert_eq!(cluster.get("shop", "/").ok(), page);
    assert!(live["branch"] == "topic" && live["commit"].as_str().unwrap().len() >= 40, "{live}");
    for _ in 0..2 {
        let preview = cluster.deploy_with(&site, "shop", &["--build", "--alias", "next"]);
        assert!(preview["url"].as_str().unwrap().contains("//next--shop."));
        let page = cluster.get("next--shop", "/").ok();
        assert!(
            page.contains(&format!("deploy-preview {}", id(&preview))) && page.contains("  b "),
            "{page}"
        );
    }
    cluster.run(&["build", site.path().to_str().unwrap(), "--site", "shop"]);
    assert!(
        fs::read_to_string(site.path().join("public/index.html")).unwrap().contains(" live a ")
    );

    let broken = building("echo half > public/index.html; exit 3", "");
    let said = cluster.refuse(&[
        "deploy",
        broken.path().to_str().unwrap(),
        "--site",
        "shop",
        "--build",
        "--prod",
    ]);
    assert!(said.contains("exit status: 3"), "{said}");
    assert_eq!(cluster.get("shop", "/").ok(), page);
}

const PLUGIN: &str = "
    const { appendFileSync, rmSync } = require('node:fs');
    const note = (text) => appendFileSync('hooks.txt', text + ' ');
    module.exports = {
        onPreBuild({ inputs, netlifyConfig }) { netlifyConfig.build.environment.WORD = inputs.word + inputs.mark; },
        async onBuild({ netlifyConfig, utils }) {
            netlifyConfig.redirects.push({ from: '/old', to: '/', status: 301 });
            await utils.run.command('touch public/passing.txt');
        },
        onPostBuild({ utils }) { if (process.env.FAIL) utils.build.failBuild('no good'); },
        onSuccess: () => note('success'),
        onError: () => note('error'),
        onEnd() { rmSync('public/passing.txt'); note('end'); },
    };";

#[test]
fn plugins_run_around_the_command_and_the_deploy() {
    let plugins = "[[plugins]]\npackage = './plugin'\ninputs = { word = 'hej' }";
    let site = building("echo $WORD > public/index.html", plugins).file("plugin/index.js", PLUGIN);
    site.write("plugin/manifest.yml", "name: test\ninputs:\n  - name: mark\n    default: '!'");
    let cluster = Cluster::start(0);
    cluster.deploy_with(&site, "shop", &["--build", "--prod"]);
    assert_eq!(cluster.get("shop", "/").ok(), "hej!\n");
    assert_eq!(
        (cluster.get("shop", "/old").status, cluster.get("shop", "/passing.txt").status),
        (301, 200)
    );

    cluster.run(&["env", "set", "FAIL=1", "--site", "shop"]);
    let said = cluster.refuse(&[
        "deploy",
        site.path().to_str().unwrap(),
        "--site",
        "shop",
        "--build",
        "--prod",
    ]);
    assert!(said.contains("./plugin failed in onPostBuild: no good"), "{said}");
    assert_eq!(
        fs::read_to_string(site.path().join("hooks.txt")).unwrap(),
        "success end error end "
    );
}

#[test]
fn skew_protection_alone_reaches_a_superseded_deploy() {
    let skew = r#"{ "patterns": ["^/assets/"], "sources": [{ "type": "query", "name": "dpl" }, { "type": "cookie", "name": "d" }] }"#;
    let cluster = Cluster::start(0);
    let deploy = |text: &str| {
        let site = Site::new().file(".netlify/v1/skew-protection.json", skew);
        let site = ["assets/a.js", "assets/paid.js", "page.txt"]
            .iter()
            .fold(site, |site, path| site.file(&format!("public/{path}"), text));
        if text != "one" {
            site.write("public/_headers", "/assets/paid.js\n  Basic-Auth: ann:one");
        }
        cluster.deploy(&site, "shop")
    };
    let (one, two) = (deploy("one"), deploy("two"));
    let get = |path: &str, deploy: &Value| {
        cluster.request(0, "GET", "shop", &format!("{path}?dpl={}", deploy["id"].as_str().unwrap()))
    };
    assert_eq!(get("/assets/a.js", &one).send().ok(), "one");
    let cookie = format!("d={}", one["id"].as_str().unwrap());
    assert_eq!(
        cluster.request(0, "GET", "shop", "/assets/a.js").header("cookie", &cookie).send().ok(),
        "one"
    );
    assert_eq!(get("/page.txt", &one).send().ok(), "two");
    assert_eq!(get("/assets/a.js", &one).header("sec-fetch-mode", "navigate").send().ok(), "two");
    assert_eq!(get("/assets/paid.js", &one).send().status, 401);
    assert_eq!(cluster.preview(&one, "/assets/a.js").error(), Some("deploy_closed"));

    let preview =
        cluster.deploy_with(&Site::new().file("public/assets/a.js", "draft"), "shop", &[]);
    assert_eq!(get("/assets/a.js", &preview).send().ok(), "two");
    cluster.run(&["rollback", "--site", "shop"]);
    assert_eq!(get("/assets/a.js", &two).send().ok(), "one");
}
