//! Next.js, with Netlify's stock plugin.

use crate::{
    frameworks::installed_in_place,
    harness::{METRICS, Plan, scaled_flag, wait_for, wait_until},
    images::size_of,
};

const IMAGE: &str = "/_next/image?url=%2Fdot.svg&w=64&q=75";

#[test]
fn next_renders_guards_and_revalidates_across_two_edges() {
    let Some(site) = installed_in_place("next") else { return };
    let cluster = Plan { edges: 2, ..Plan::default() }.start();
    cluster.deploy(&site, "next");
    assert!(cluster.get("next", "/").ok().contains("Made at build time"));
    assert!(cluster.get("next", "/classic?name=Ada").ok().contains("Pages router, Ada"));
    assert_eq!(size_of(&cluster.get("next", IMAGE)), (64, 32));
    assert_eq!(cluster.get("next", "/prerender-manifest.json").status, 404);

    assert_eq!(cluster.get("next", "/members").status, 307);
    let member =
        |method| cluster.request(0, method, "next", "/members").header("cookie", "member=Ada");
    let page = member("GET").send().ok();
    let action = page.split('"').find(|part| part.starts_with("$ACTION_ID")).unwrap();
    let part = |name: &str| {
        format!("--x\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\nGrace\r\n")
    };
    let post = member("POST").header("content-type", "multipart/form-data; boundary=x");
    let renamed = post.body(part(action) + &part("name") + "--x--\r\n").send();
    assert!(renamed.ok().contains("Welcome, Grace"));

    let stock = |edge| cluster.request(edge, "GET", "next", "/stock").send();
    let cached = |edge| {
        let is_hit = |it: &crate::harness::Reply| {
            it.header_lines("cache-status").contains(&r#""Netlify Edge"; hit"#)
        };
        wait_for("a hit", || Some(stock(edge)).filter(is_hit)).ok()
    };
    for by in ["tag", "path"] {
        let before = [0, 1].map(cached);
        assert_eq!(cluster.request(0, "POST", "next", "/restock").body(by).send().ok(), "done");
        wait_until("both edges to have a new page", || {
            [0, 1].iter().all(|&edge| stock(edge).ok() != before[edge])
        });
    }
}

#[test]
#[ignore = "needs a microVM"]
fn next_answers_from_a_restored_microvm() {
    let Some(site) = installed_in_place("next") else { return };
    let dev = site.serve(&[&METRICS[..], &["--idle-timeout", &scaled_flag(100)]].concat());
    assert!(dev.get("/classic?name=Ada").ok().contains("Pages router, Ada"));
    wait_until("a restored instance", || {
        assert!(!dev.log().contains("site gets no snapshot"), "a snapshot was refused");
        dev.wait_for_zero_instances();
        let woken = dev.get("/classic?name=Grace");
        assert!(woken.ok().contains("Pages router, Grace"));
        woken.start_kind() == "restored"
    });
    // This page comes from the deploy's Blobs.
    assert!(dev.get("/").ok().contains("Made at build time"));
    assert_eq!(dev.get("/members").status, 307);
    assert_eq!(size_of(&dev.get(IMAGE)), (64, 32));
}
