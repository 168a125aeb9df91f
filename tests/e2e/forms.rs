//! Netlify Forms.

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Request, Site, wait_until},
    serverless::with_function,
};

const PAGE: &str = r#"<form name="contact" action="thanks" data-netlify="true" netlify-honeypot="bot">
    <input name="name"><input name="bot"><input name="topic"><input type="file" name="cv"></form>
    <form name="plain" netlify><input name="email"></form>"#;

fn site() -> Site {
    let site =
        Site::new().file("public/en/index.html", PAGE).file("public/en/thanks.html", "thanks");
    let log = "async (request) => console.log(`event ${JSON.stringify((await request.json()).payload.data.topic)}`)";
    let site = with_function(site, "submission-created", log, "");
    with_function(
        site,
        "render",
        "(request) => new Response(request.body)",
        "path: '/*', preferStatic: true",
    )
}

fn encoded(request: Request, fields: &str) -> crate::harness::Reply {
    request.header("content-type", "application/x-www-form-urlencoded").body(fields).send()
}

fn with_file(request: Request, content: &str) -> crate::harness::Reply {
    let part = |head: &str, value: &str| {
        format!("--x\r\ncontent-disposition: form-data; {head}\r\n\r\n{value}\r\n")
    };
    let body = part(r#"name="form-name""#, "contact")
        + &part(r#"name="cv"; filename="../cv.txt""#, content);
    request
        .header("content-type", "multipart/form-data; boundary=x")
        .body(body + "--x--\r\n")
        .send()
}

#[test]
fn a_submission_is_stored_before_it_is_answered_and_its_owner_can_read_it() {
    let mut cluster = Cluster::start(1);
    cluster.deploy(&site(), "shop");
    let page = cluster.get("shop", "/en/").ok();
    assert!(
        page.contains(r#"name="form-name" value="contact""#) && !page.contains("netlify"),
        "{page}"
    );

    let post = |path| cluster.request(0, "POST", "shop", path);
    let sent = encoded(
        post("/en/thanks"),
        "form-name=contact&name=%3D1%2B1%0A%C3%85&topic=a&topic=b&extra=x",
    );
    assert_eq!((sent.status, sent.header("location")), (303, Some("/en/thanks")));
    assert_eq!(encoded(post("/en/"), "form-name=contact&name=robot&bot=x").status, 303);
    assert!(encoded(post("/en/"), "form-name=plain&email=a").ok().contains("Thank you"));
    let content = "x".repeat(200_000);
    assert_eq!(with_file(post("/en/"), &content).status, 303);
    // What is no submission reaches the function whole.
    assert_eq!(encoded(post("/en/"), "form-name=other").ok(), "form-name=other");
    assert_eq!(encoded(post("/rendered"), "form-name=contact").ok(), "form-name=contact");
    assert_eq!(cluster.get("shop", "/.netlify/functions/submission-created").ok(), "");
    wait_until("the event, and the warning", || {
        let log = cluster.site_log("shop");
        log.contains(r#"event ["a","b"]"#) && log.contains(r#"left out: ["extra"]"#)
    });

    cluster.controls[0].kill();
    let away = encoded(cluster.request(0, "POST", "shop", "/en/"), "form-name=plain&email=b");
    assert_eq!(away.error(), Some("store_unavailable"));
    cluster.controls[0].launch();

    let forms = |words: &[&str]| cluster.run(&[&["forms", "--site", "shop"], words].concat());
    let listed = |words: &[&str]| serde_json::from_str::<Value>(&forms(words)).unwrap();
    let counts =
        json!([{ "name": "contact", "submissions": 2 }, { "name": "plain", "submissions": 1 }]);
    assert_eq!(listed(&["list", "--json"]), counts);
    let newest = &listed(&["list", "contact", "--json"])[0];
    let id = newest["id"].as_str().unwrap();
    assert_eq!(forms(&["file", id]), content);
    let csv = forms(&["export", "contact"]);
    assert!(csv.starts_with("\u{feff}\"cv\",\"name\",\"topic\",\"id\""), "{csv}");
    assert!(csv.contains("\"\",\"'=1+1\nÅ\",\"a, b\""), "{csv}");
    forms(&["delete", "contact", id]);
    assert!(cluster.refuse(&["forms", "file", id, "--site", "shop"]).contains("no such file"));
    assert_eq!(listed(&["list", "contact", "--json"]).as_array().unwrap().len(), 1);
}

#[test]
fn dev_takes_submissions_up_to_the_limit() {
    let dev = Site::new().file("public/index.html", PAGE).serve(&[]);
    assert_eq!(encoded(dev.request("POST", "/"), "form-name=plain&email=ada").status, 200);
    dev.wait_for_log(r#""value":"ada""#);
    assert_eq!(
        with_file(dev.request("POST", "/"), &"x".repeat(8 << 20)).error(),
        Some("body_too_large")
    );
    assert_eq!(encoded(dev.request("POST", "/"), "form-name=other").status, 405);
}
