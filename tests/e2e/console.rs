//! The web console in Chromium, against `tindra up`. All of it is done by keyboard.

mod browser;
mod outages;
mod owners;
mod rig;
mod traffic;

use nix::sys::signal::Signal;
use serde_json::json;

use self::{
    browser::{Browser, find_chromium},
    rig::{MARKUP, Rig},
};
use crate::harness::{Dev, Request, skip};

#[test]
fn an_owner_and_an_operator_do_their_work_by_keyboard() {
    let Some(chromium) = find_chromium() else { return skip("chromium is not on PATH") };
    let mut rig = Rig::start(Browser::start(&chromium));
    let first = rig.deploy("shop", "one");
    rig.deploy("shop", "two");
    rig.api("POST", "/v1/sites", json!({ "name": "blog" })).ok();
    let owner = json!({ "name": "owner", "scope": { "site": "shop" } });
    let owner = rig.api("POST", "/v1/tokens", owner).json();
    let secret = owner["secret"].as_str().unwrap();

    the_page_cannot_be_framed_or_made_to_parse_text(&mut rig);
    only_a_valid_token_signs_in(&mut rig, secret);
    a_sites_token_sees_only_its_site(&mut rig);
    a_thrown_error_is_found_by_its_request_id_and_markup_stays_text(&mut rig);
    a_rollback_and_a_publish_change_what_visitors_get(&mut rig, &first);
    the_charts_count_what_visitors_did(&mut rig);
    a_revoked_token_is_signed_out(&mut rig, owner["token"]["id"].as_str().unwrap());

    let green = an_operator_follows_a_rollout_and_aborts_it(&mut rig);
    the_cluster_shows_where_services_sit_and_a_node_that_is_ejected(&mut rig, &green);
    every_page_fits_a_phone_and_follows_the_systems_theme(&mut rig);

    rig.browser.activate("Sign out");
    rig.browser.wait_for("h1", "Sign in");
    let kept = "sessionStorage.length + localStorage.length + document.cookie.length";
    assert_eq!(rig.browser.evaluate(kept), 0);
    rig.assert_complaints(&[]);
    assert!(rig.browser.addresses.iter().any(|address| address.contains("/v1/placement")));
    for address in &rig.browser.addresses {
        assert!(address.starts_with(&rig.url("")), "{address} is another origin's");
        assert!(!address.contains(secret) && !address.contains(&rig.admin), "{address}");
    }
}

fn the_page_cannot_be_framed_or_made_to_parse_text(rig: &mut Rig) {
    let page = Request::new(rig.api, "GET", "/").send();
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.contains("default-src 'none'") && policy.contains("frame-ancestors 'none'"));
    assert!(!policy.contains("unsafe"), "{policy}");
    assert_eq!(Request::new(rig.api, "GET", "/console/deno.json").send().status, 404);

    rig.open("");
    rig.browser.wait_for("h1", "Sign in");
    let parse = "try { document.body.innerHTML = '<b>' } catch (error) { error.name }";
    assert_eq!(rig.browser.evaluate(parse), "TypeError");
    rig.assert_complaints(&["TrustedHTML"]);
}

fn only_a_valid_token_signs_in(rig: &mut Rig, secret: &str) {
    rig.sign_in("tindra_wrong");
    rig.browser.wait_for("[role=alert]", "unknown, expired or revoked");
    assert_eq!(rig.browser.evaluate("sessionStorage.length"), 0);
    rig.assert_complaints(&["401"]);

    rig.sign_in(&format!(" {secret} "));
    rig.browser.wait_for("h1", "shop");
    rig.browser.evaluate("document.querySelector('h1').remove()");
    rig.browser.command("Page.reload", json!({}));
    rig.browser.wait_for("h1", "shop");
    rig.browser.wait_for(".figures", "no requests");
}

fn a_sites_token_sees_only_its_site(rig: &mut Rig) {
    assert_eq!(rig.browser.text("header nav a"), "Sites");
    rig.browser.activate("Sites");
    rig.browser.wait_for("tbody", "shop");
    assert_eq!(rig.browser.text("tbody .name"), "shop");

    rig.open("#/sites/blog/logs");
    rig.browser.wait_for("[role=alert]", "for the site shop alone");
    rig.assert_complaints(&["403", "403"]);
    rig.open("#/cluster");
    rig.browser.wait_for("main", "needs an admin's token");
}

fn a_thrown_error_is_found_by_its_request_id_and_markup_stays_text(rig: &mut Rig) {
    rig.open("#/sites/shop/logs");
    rig.browser.wait_for("main", "Live");
    rig.visit("/hello").ok();
    let failed = rig.visit("/boom?first");
    rig.browser.wait_for(".log", "no stock ?first");
    rig.browser.activate("Pause");
    rig.browser.wait_for("main", "Paused");
    rig.visit("/boom?second");
    let browser = &mut rig.browser;
    browser.activate("Resume");
    for line in [&format!("{MARKUP}\\u{{1b}}[31m"), "no stock ?first", "no stock ?second"] {
        browser.wait_for(".log", line);
        assert_eq!(browser.text(".log").matches(line).count(), 1);
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('.log img, .log b').length"), 0);

    let mut shows_only = |act: &dyn Fn(&mut Browser), wanted: &str, unwanted: &str| {
        act(browser);
        browser.wait_until(&format!("{wanted:?} without {unwanted:?}"), |browser| {
            let log = browser.text(".log");
            log.contains(wanted) && !log.contains(unwanted)
        });
    };
    shows_only(&|browser| browser.fill("Function", "hello"), MARKUP, "no stock");
    shows_only(&|browser| browser.fill("Function", " "), "no stock", "No lines");
    let only_errors = |browser: &mut Browser| {
        browser.tab_to("Level");
        browser.press("End");
    };
    shows_only(&only_errors, "no stock ?second", MARKUP);
    let id = failed.header("x-nf-request-id").unwrap();
    shows_only(&|browser| browser.fill("Function", "hello"), "", "no stock");
    let ending = id[id.len() - 8..].to_lowercase();
    shows_only(&|browser| browser.fill("Request ID", &ending), "Error: no stock ?first", "?second");
    let address = format!("#/sites/shop/logs?function=hello&level=error&request={ending}");
    assert_eq!(browser.evaluate("location.hash"), address);
}

fn a_rollback_and_a_publish_change_what_visitors_get(rig: &mut Rig, first: &str) {
    let roll_back = format!("Roll back to {first}");
    rig.browser.activate("Deploys");
    rig.browser.wait_for("tbody", "Previous");
    rig.browser.activate(&roll_back);
    rig.browser.wait_for("dialog", &roll_back);
    rig.browser.press("Escape");
    rig.browser.wait_until("the dialog to go", |browser| browser.text("dialog").is_empty());
    assert_eq!(rig.visit("/hello").ok(), "two");

    for (ask, confirm, version) in
        [(&*roll_back, "Roll back", "one"), ("Publish ", "Publish", "two")]
    {
        rig.browser.activate(ask);
        rig.browser.activate(confirm);
        rig.browser.wait_until("the change", |browser| browser.text("dialog").is_empty());
        assert_eq!(rig.visit("/hello").ok(), version);
    }
}

/// There have been four visits that worked, and two that threw.
fn the_charts_count_what_visitors_did(rig: &mut Rig) {
    let browser = &mut rig.browser;
    browser.activate("Overview");
    browser.wait_for(".figures", "33.3%");
    let chart = "document.querySelector('[role=img][aria-label^=Requests]')";
    let summary = browser.evaluate(&format!("{chart}.ariaLabel")).to_string();
    assert!(summary.contains("2xx 4,") && summary.contains("5xx 2."), "{summary}");
    let bars = format!("{chart}.querySelector('.bars.red').getBBox().height");
    assert!(browser.evaluate(&bars).as_f64().unwrap() > 10.0);

    browser.tab_to("Errors:");
    browser.press("End");
    browser.wait_for(".chart [role=status]", "Platform 0");
    browser.activate("Show as a table");
    browser.wait_for(".chart thead", "Platform");
    let errors = browser.text(".chart td[data-name=Site]");
    assert_eq!(errors.lines().map(|count| count.parse::<u32>().unwrap()).sum::<u32>(), 2);

    browser.tab_to("Time range");
    browser.press("End");
    browser.wait_for(".chart header", "each 12 hours");
    assert!(browser.text(".figures").contains("33.3%"));
    rig.assert_complaints(&[]);
}

fn a_revoked_token_is_signed_out(rig: &mut Rig, id: &str) {
    rig.open("#/sites/shop;id/logs");
    rig.browser.wait_for("main", "no such page");
    assert_eq!(rig.api("DELETE", &format!("/v1/tokens/{id}"), json!({})).status, 204);
    rig.open("#/sites");
    rig.browser.wait_for("main", "expired or was revoked");
    rig.assert_complaints(&["401"]);
    rig.sign_in(&rig.admin.clone());
    rig.browser.wait_for("tbody .name", "blog\nshop");
}

fn an_operator_follows_a_rollout_and_aborts_it(rig: &mut Rig) -> Dev {
    rig.browser.activate("Rollout");
    rig.browser.wait_for("main", "No rollouts yet");
    let rollout = json!({ "to": "green", "steps": [40, 100], "hold_ms": 3_600_000 });
    rig.api("POST", "/v1/rollouts", rollout).ok();
    rig.browser.wait_for("[aria-current=step]", "Join");
    let green = rig.add_green_agent();
    rig.browser.wait_for("h2", "Watching");
    rig.browser.wait_for(".share", "40%");

    rig.browser.activate("Abort rollout 1");
    rig.browser.activate("Abort");
    rig.browser.wait_for("h2", "Rolled back");
    let fleets = rig.api("GET", "/v1/fleets", json!({})).json();
    assert_eq!(fleets["shares"]["default"], 100, "{fleets}");
    assert!(fleets["rollout"]["failure"].as_str().unwrap().starts_with("aborted by first admin"));
    green
}

fn the_cluster_shows_where_services_sit_and_a_node_that_is_ejected(rig: &mut Rig, green: &Dev) {
    rig.visit("/hello").ok();
    rig.browser.activate("Cluster");
    rig.browser.wait_for("td[data-name=Nodes]", "local");
    rig.browser.wait_for("td[data-name=Breakers]", "None tripped");
    assert_eq!(rig.api("DELETE", "/v1/nodes/green-1/drain", json!({})).status, 204);
    green.process().signal(Signal::SIGSTOP);
    rig.browser.wait_for("td[data-name=Breakers]", "Ejected: silent");
    green.process().signal(Signal::SIGCONT);
}

fn every_page_fits_a_phone_and_follows_the_systems_theme(rig: &mut Rig) {
    let pages = [
        ("sites/shop", "Cold starts"),
        ("sites/shop/deploys", "Published"),
        ("sites/shop/logs", "no stock"),
        ("cluster", "Up to date"),
        ("rollout", "Events"),
        ("sites", "Not published"),
        ("sites/shop/variables", "No variables"),
        ("sites/shop/domains", "only at"),
        ("tokens", "first admin"),
    ];
    for (page, text) in pages {
        rig.open(&format!("#/{page}"));
        rig.browser.wait_for("main", text);
        for width in [1024, 768, 360] {
            rig.browser.resize(width);
            rig.browser.assert_fits();
        }
    }

    let browser = &mut rig.browser;
    let colour = "getComputedStyle(document.body).color";
    let [light, dark] = ["light", "dark"].map(|value| {
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": value }] });
        browser.command("Emulation.setEmulatedMedia", media);
        browser.evaluate(colour)
    });
    assert_ne!(light, dark);
    for expected in [light, dark] {
        browser.activate("Switch between light and dark");
        assert_eq!(browser.evaluate(colour), expected);
    }
}
