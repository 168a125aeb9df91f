//! The cluster's pages while things fail, over HTTPS and with PostgreSQL.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use super::browser::{Browser, find_chromium};
use crate::harness::{Plan, Postgres, Site, scaled_flag, skip};

#[test]
fn the_console_says_what_is_down_behind_or_out_of_date() {
    let Some(chromium) = find_chromium() else { return skip("chromium is not on PATH") };
    let Some(postgres) = Postgres::start() else { return };
    let control = format!(
        "database = '{}'\n[timing]\nnode_timeout = '{}'\nconfirm = '200ms'\nedge_timeout = '1h'\n[rollout]\nprovider = ['true']",
        postgres.url(),
        scaled_flag(4000)
    );
    let edge = "poll_wait = '200ms'".into();
    let mut cluster = Plan { edges: 3, agents: 2, control, edge, ..Plan::default() }.start();
    let release = "longname".repeat(30);
    cluster.run(&[
        "fleet",
        "roll",
        "--to",
        "green",
        "--nodes",
        "1",
        "--hold",
        "1h",
        "--release",
        &release,
    ]);

    cluster.add_agent("green-1", "fleet = 'green'", &[]);

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let files = Site::bare()
        .file("api.pem", made.cert.pem())
        .file("api.key", made.signing_key.serialize_pem());
    let (certificate, key) = (files.path().join("api.pem"), files.path().join("api.key"));
    let tls = json!({ "certificate": certificate, "key": key });
    cluster.controls[0].settings.insert("api_tls".into(), toml::Value::try_from(tls).unwrap());
    cluster.controls[0].restart();
    let url = format!("https://{}", cluster.api_address());
    let with_tls = |mut command: Command| {
        assert!(
            command
                .env("TINDRA_API", &url)
                .arg("--api-ca")
                .arg(&certificate)
                .status()
                .unwrap()
                .success()
        );
    };

    let mut browser = Browser::start(&chromium);
    browser.command("Security.setIgnoreCertificateErrors", json!({ "ignore": true }));
    browser.open(&format!("{url}/#/rollout"));
    browser.wait_for("h1", "Sign in");
    browser.fill("Token", &cluster.token);
    browser.press("Enter");
    browser.wait_for("h2", "Watching");
    browser.resize(768);
    browser.assert_fits();

    cluster.agents[0].kill();
    cluster.agents[1].stop();
    browser.wait_for("tbody", "0 of");
    browser.activate("Abort rollout 1, although default is down");
    browser.wait_for("dialog", "green keeps the traffic");
    browser.activate("Abort");
    browser.wait_for("main", "default has no node that serves. Start one.");
    browser.wait_for(".share", "100%");
    assert!(!browser.text("body").contains("All traffic goes to"));

    cluster.edges[1].stop();
    cluster.edges[2].process().signal(Signal::SIGSTOP);
    with_tls(cluster.tindra(&["sites", "create", "shop"]));
    browser.activate("Cluster");
    let states = |browser: &mut Browser| browser.text("td[data-name=State]");
    browser.wait_until("three machines to be down, and one behind", |browser| {
        states(browser).matches("Last heard").count() == 3 && states(browser).contains("Behind for")
    });
    assert_eq!(states(&mut browser).matches("Down: stopped").count(), 2);
    browser.assert_fits();
    cluster.edges[2].process().signal(Signal::SIGCONT);
    browser.wait_for(".figures", "2 up to date");

    cluster.controls[0].process().signal(Signal::SIGSTOP);
    browser.wait_for("[role=alert]", "What follows is from");
    cluster.controls[0].process().signal(Signal::SIGCONT);
    browser.wait_until("the notice to go", |browser| browser.text(".stale").is_empty());
}
