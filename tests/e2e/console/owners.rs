//! The pages on which an owner changes variables, domains and tokens, and watches a publish.

use serde_json::json;

use super::{
    browser::{Browser, find_chromium},
    rig::Rig,
};
use crate::harness::{Request, skip};

#[test]
fn an_owner_needs_no_cli_and_every_change_is_checked_and_audited() {
    let Some(chromium) = find_chromium() else { return skip("chromium is not on PATH") };
    let mut rig = Rig::start(Browser::start(&chromium));
    let first = rig.deploy("shop", "one");
    let scope = json!({ "sites": { "names": ["shop"], "scopes": ["admin"] } });
    let owner = rig.api("POST", "/v1/tokens", json!({ "name": "owner", "scope": scope })).json();
    rig.open("");
    rig.browser.wait_for("h1", "Sign in");
    rig.sign_in(owner["secret"].as_str().unwrap());
    rig.browser.wait_for("h1", "shop");

    a_variable_is_set_shown_and_refused(&mut rig);
    a_domain_is_added_and_removed(&mut rig);
    a_publish_that_fails_after_its_page_is_left_says_so_on_its_row(&mut rig, &first);
    a_canary_is_shown_and_withdrawn(&mut rig, &first);
    let reader = a_token_is_made(&mut rig);
    let audit = rig.api("GET", "/v1/audit", json!({})).json();
    for action in ["variables.", "domain.add", "domain.remove", "canary.withdraw", "token.create"] {
        let is_it = |entry: &serde_json::Value| {
            entry["action"].as_str().unwrap().starts_with(action)
                && entry["actor"].as_str().unwrap().starts_with("owner")
        };
        assert!(audit.as_array().unwrap().iter().any(is_it), "no {action} in {audit}");
    }

    rig.browser.activate("Sign out");
    rig.browser.wait_for("h1", "Sign in");
    rig.sign_in(&reader);
    rig.browser.wait_for("header nav", "Sites");
    rig.open("#/sites/shop/variables");
    rig.browser.wait_for("tbody", "GREETING");
    assert_eq!(rig.browser.text("main button"), "");
}

fn a_variable_is_set_shown_and_refused(rig: &mut Rig) {
    let browser = &mut rig.browser;
    browser.activate("Variables");
    browser.wait_for("main", "No variables in production");
    let set = |browser: &mut Browser, name, value| {
        browser.fill("Name", name);
        browser.fill("Value", value);
        browser.activate("Set");
    };
    set(browser, "GREETING", "<b>two\nlines");
    browser.wait_for("tbody", "GREETING");
    assert!(!browser.text("main").contains("lines"));
    browser.activate("Show GREETING");
    browser.wait_for(".secret", "<b>two\nlines");

    set(browser, "BROKEN", "one");
    browser.wait_for("form [role=alert]", "it is broken");
    assert_eq!(browser.text("tbody code"), "GREETING");
    rig.assert_complaints(&["422"]);
}

fn a_domain_is_added_and_removed(rig: &mut Rig) {
    let visit = |rig: &Rig| rig.server.request("GET", "/hello").header("host", "shop.test").send();
    rig.browser.activate("Domains");
    rig.browser.wait_for("main", "The site is only at");
    rig.browser.fill("New domain", " shop.test ");
    rig.browser.press("Enter");
    rig.browser.wait_for("tbody", "Primary");
    assert_eq!(visit(rig).ok(), "one");
    rig.browser.activate("Remove shop.test");
    rig.browser.activate("Remove");
    rig.browser.wait_for("main", "The site is only at");
    assert_eq!(visit(rig).status, 404);
}

fn a_publish_that_fails_after_its_page_is_left_says_so_on_its_row(rig: &mut Rig, first: &str) {
    rig.deploy("shop", "two");
    rig.deploy("shop", "three");
    assert_eq!(
        rig.api("PATCH", "/v1/sites/shop/variables", json!({ "BROKEN": "one" })).status / 100,
        2
    );
    rig.browser.activate("Deploys");
    rig.browser.wait_for("tbody", "Previous");
    rig.browser.activate(&format!("Publish {first}"));
    rig.browser.activate("Publish");
    rig.browser.evaluate("history.back()");
    rig.browser.wait_for("main", "The site is only at");
    rig.browser.activate("Deploys");
    rig.browser.wait_for("tbody", "Publish failed");
    assert!(rig.browser.text("tbody").contains("it is broken"));
    rig.assert_complaints(&["422"]);
    assert_eq!(
        rig.api("PATCH", "/v1/sites/shop/variables", json!({ "BROKEN": null })).status / 100,
        2
    );
}

fn a_canary_is_shown_and_withdrawn(rig: &mut Rig, first: &str) {
    let canary = json!({ "canary": [30, 100], "hold_ms": 3_600_000 });
    rig.api("POST", &format!("/v1/sites/shop/deploys/{first}/publish"), canary).ok();
    rig.browser.wait_for(".share", "30%");
    while rig.visit("/hello").ok() != "one" {}
    rig.browser.wait_for("main", "0 of 1 (0%) on the new deploy");
    rig.browser.activate(&format!("Withdraw {first}"));
    rig.browser.activate("Withdraw");
    rig.browser.wait_for("tbody", "Withdrawn");
    rig.browser.wait_until("the dialog to go", |browser| browser.text("dialog").is_empty());
    assert!((0..20).all(|_| rig.visit("/hello").ok() == "three"));
}

/// It may publish, but not read secrets.
fn a_token_is_made(rig: &mut Rig) -> String {
    rig.browser.activate("Tokens");
    rig.browser.wait_for("tbody", "owner");
    assert!(!rig.browser.text("tbody").contains("first admin"));
    rig.browser.fill("Name", "ci");
    rig.browser.press("Enter");
    rig.browser.wait_for(".secret", "tindra_");
    let secret = rig.browser.text(".secret");
    let status = |path| {
        Request::new(rig.api, "GET", path)
            .header("authorization", &format!("Bearer {secret}"))
            .send()
            .status
    };
    assert_eq!([status("/v1/sites/shop"), status("/v1/sites/shop/variables")], [200, 403]);
    secret
}
