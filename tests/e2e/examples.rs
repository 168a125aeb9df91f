//! Each site in `examples/` does what its README says. `platform` has the test of `hello`.

use std::{
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::hmac;
use serde_json::json;

use crate::harness::{Dev, Reply, Site, skip};

fn example(name: &str) -> Site {
    Site::copy_of(format!("../examples/{name}"))
}

fn with_cookie(dev: &Dev, path: &str, cookie: &str) -> Reply {
    dev.request("GET", path).header("cookie", cookie).send()
}

/// The `NAME=VALUE` that a browser would send back.
#[track_caller]
fn cookie(reply: &Reply) -> &str {
    reply.header("set-cookie").unwrap().split(';').next().unwrap()
}

#[test]
fn auth_gate_opens_only_for_a_signed_cookie_that_is_in_date() {
    const SECRET: &str = "a secret of thirty-two characters or more";
    let variables = format!("PASSWORD=open-sesame\nSESSION_SECRET={SECRET}\n");
    let dev = example("auth-gate").file(".env", variables).serve(&[]);
    let log_in = |form: &str| {
        let request = dev.request("POST", "/login");
        request.header("content-type", "application/x-www-form-urlencoded").body(form).send()
    };
    for path in ["/members", "/members/", "/members/index.html"] {
        assert_eq!(dev.get(path).header("location"), Some(&*dev.url("/")), "{path}");
    }
    for form in ["password=open-sesam", ""] {
        let refused = log_in(form);
        assert_eq!((refused.status, refused.header("set-cookie")), (403, None));
    }

    let welcome = log_in("password=open-sesame");
    assert!(welcome.header("set-cookie").unwrap().contains("HttpOnly"));
    let session = cookie(&welcome);
    let page = with_cookie(&dev, "/members/", session);
    assert!(page.ok().contains("Welcome in"));
    assert_eq!(page.header("cache-control"), Some("private, no-store"));

    let signed = |secret: &str, expires: u128| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let tag = hmac::sign(&key, format!("session:{expires}").as_bytes());
        let hex: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        format!("session={expires}.{hex}")
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let status = |cookie: &str| with_cookie(&dev, "/members/", cookie).status;
    assert_eq!(status(&signed(SECRET, now * 2)), 200);
    let prolonged = session.replace("session=", "session=9");
    for bad in [&*signed(SECRET, now / 2), &signed("another", now * 2), &prolonged, "session=1"] {
        assert_eq!(status(bad), 303, "{bad}");
    }
    assert_eq!(cookie(&dev.request("POST", "/logout").send()), "session=");
    assert!((0..25).any(|_| log_in("password=guess").status == 429));
}

#[test]
fn ab_test_assigns_by_its_variable_and_keeps_a_visitor_on_one_variant() {
    let dev = example("ab-test").serve(&["--env", "PERCENT_B=100"]);
    for stranger in [dev.get("/"), with_cookie(&dev, "/", "variant=../b")] {
        assert!(stranger.ok().contains("variant B"));
        assert_eq!(cookie(&stranger), "variant=b");
    }
    let returning = with_cookie(&dev, "/", "variant=a");
    assert!(returning.ok().contains("variant A"));
    assert_eq!(returning.header("set-cookie"), None);
}

#[test]
fn geo_redirect_follows_the_country_unless_the_visitor_has_chosen() {
    let dev = example("geo-redirect").serve(&["--geo", r#"{"country":{"code":"SE"}}"#]);
    let lands_on = |reply: &Reply| dev.get(reply.header("location").unwrap()).ok();
    assert!(lands_on(&dev.get("/")).contains("Välkommen"));
    assert!(lands_on(&dev.get("/?language=xx")).contains("Välkommen"));
    let chosen = dev.get("/?language=de");
    assert!(lands_on(&chosen).contains("Willkommen"));
    assert!(lands_on(&with_cookie(&dev, "/", cookie(&chosen))).contains("Willkommen"));
}

#[test]
fn html_transform_gives_each_response_its_own_nonce_across_chunks() {
    // So long that it comes in many chunks, and so dense that they cut through marks.
    const MARKS: usize = 100_000;
    let site = example("html-transform").file("public/long/index.html", "{{nonce}}å".repeat(MARKS));
    let dev = site.file("public/note.txt", "{{nonce}}").serve(&[]);
    let nonce = |page: &Reply| {
        let policy = page.header("content-security-policy").unwrap();
        policy.split_once("'nonce-").unwrap().1.split('\'').next().unwrap().to_owned()
    };
    let (page, long) = (dev.get("/"), dev.get("/long/"));
    assert!(page.ok().contains(&format!("<script nonce=\"{}\">", nonce(&page))));
    assert_ne!(nonce(&page), nonce(&long));
    assert!(long.ok() == format!("{}å", nonce(&long)).repeat(MARKS));
    assert_eq!(dev.get("/note.txt").ok(), "{{nonce}}");
}

#[test]
fn streaming_sends_before_the_end_and_stops_when_the_visitor_leaves() {
    let dev = example("streaming").serve(&[]);
    dev.request("GET", "/clock").header("last-event-id", "41").stream().read_until("id: 42\n");
    let csv = dev.get("/squares.csv?rows=2001").ok();
    assert_eq!((csv.lines().count(), csv.lines().last()), (2002, Some("2001,4004001")));
    assert_eq!(dev.get("/squares.csv?rows=many").status, 400);
    dev.wait_for_log("the visitor left");
}

#[test]
fn hono_serves_its_page_and_its_api_from_node_modules() {
    let site = example("hono");
    let mut npm = Command::new("npm");
    npm.args(["ci", "--ignore-scripts", "--prefer-offline", "--no-audit"]).current_dir(site.path());
    let Ok(installed) = npm.output() else { return skip("npm is not installed") };
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));

    let dev = site.serve(&[]);
    assert!(dev.get("/").ok().contains(r#"<a href="/api/moons/mars">mars</a>"#));
    let mars = json!({ "planet": "mars", "moons": ["Phobos", "Deimos"] });
    assert_eq!(dev.get("/api/moons/mars").json(), mars);
    assert_eq!(dev.get("/api/moons/pluto").status, 404);
    assert_eq!(dev.get("/style.css").status, 200);
}
