//! What the console says of a site's errors, previews, nested requests and pending publishes.

use nix::sys::signal::Signal;
use serde_json::json;

use super::browser::{Browser, find_chromium};
use crate::harness::{Cluster, Plan, Site, skip};

fn site() -> Site {
    let outer = "export default (request: Request) => fetch(new URL('/inner', request.url));";
    let inner = "export default ({ url }: Request) => { \
        console.log('inner of', new URL(url).search || 'outer'); return new Response('in'); };";
    Site::new()
        .function("sorry", "/sorry", "export default () => new Response('', { status: 500 });")
        .function("outer", "/outer", outer)
        .function("inner", "/inner", inner)
}

#[test]
fn the_console_tells_errors_previews_nested_requests_and_pending_publishes_apart() {
    let Some(chromium) = find_chromium() else { return skip("chromium is not on PATH") };
    let cluster = Plan { edge: "poll_wait = '200ms'".into(), ..Plan::default() }.start();
    cluster.deploy(&site(), "shop");
    let preview = cluster.deploy_with(&site(), "shop", &["--alias", "next"]);
    let owner = json!({ "name": "owner", "scope": { "site": "shop" } }).to_string();
    let owner = cluster.api("POST", "/v1/tokens").body(owner).send().json();

    let mut browser = Browser::start(&chromium);
    browser.open(&format!("http://{}", cluster.api_address()));
    browser.wait_for("h1", "Sign in");
    browser.fill("Token", owner["secret"].as_str().unwrap());
    browser.press("Enter");
    browser.wait_for("h1", "shop");

    a_functions_own_500_is_an_error_and_a_previews_is_not_productions(&cluster, &mut browser);
    a_pending_publish_is_shown_as_such(&cluster, &mut browser, preview["id"].as_str().unwrap());
    a_request_is_found_with_its_nested_fetches(&cluster, &mut browser);

    let revoke = format!("/v1/tokens/{}", owner["token"]["id"].as_str().unwrap());
    browser.fill("Request ID", " ");
    browser.wait_for(".log", "inner of ?alone");
    browser.evaluate(
        "new MutationObserver(() => globalThis.leaked ||= document.body.innerText.includes('?late'))
           .observe(document, { subtree: true, childList: true })",
    );
    assert_eq!(cluster.api("DELETE", &revoke).send().status, 204);
    cluster.get("shop", "/inner?late").ok();
    browser.wait_for("main", "expired or was revoked");
    assert_eq!(browser.evaluate("globalThis.leaked"), false);
}

fn a_functions_own_500_is_an_error_and_a_previews_is_not_productions(
    cluster: &Cluster,
    browser: &mut Browser,
) {
    for (host, path) in [("shop", "/sorry"), ("shop", "/none"), ("next--shop", "/sorry")] {
        cluster.get(host, path);
    }
    browser.wait_for(".figures", "50%");
    assert!(browser.text(".figures").contains("estimated"));
    browser.tab_to("Whose traffic");
    browser.press("End");
    browser.wait_for(".figures", "100%");
    assert!(browser.text(".figures").contains("1 failed"));
}

fn a_pending_publish_is_shown_as_such(cluster: &Cluster, browser: &mut Browser, preview: &str) {
    browser.activate("Deploys");
    browser.wait_for("tbody", "Ready");
    cluster.agents[0].process().signal(Signal::SIGSTOP);
    std::thread::scope(|scope| {
        let publish = cluster.api("POST", &format!("/v1/sites/shop/deploys/{preview}/publish"));
        let accept = json!({ "accept": ["other-context:deploy-preview"] }).to_string();
        let publish = scope.spawn(|| publish.body(accept).send().ok());
        browser.wait_for("tbody", "Publishing");
        assert!(!browser.text("tbody").contains("Ready"));
        cluster.agents[0].process().signal(Signal::SIGCONT);
        publish.join().unwrap();
    });
    browser.wait_for("tbody", "Previous");
}

fn a_request_is_found_with_its_nested_fetches(cluster: &Cluster, browser: &mut Browser) {
    cluster.get("shop", "/inner?alone").ok();
    let outer = cluster.get("shop", "/outer");
    browser.activate("Logs");
    browser.wait_for(".log", "inner of ?alone");
    browser.fill("Request ID", outer.header("x-nf-request-id").unwrap());
    browser.wait_until("only the nested fetch's line", |browser| {
        let log = browser.text(".log");
        log.contains("inner of outer") && !log.contains("?alone")
    });
}
