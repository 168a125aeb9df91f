//! No spelling of a path gets around the function that guards it.

use serde_json::json;
use tindra_edge::{Question, explain};
use tindra_protocol::manifest::Route;

use crate::rig::{Invocation, Rig, onward, pattern, respond, route, rule, server};

async fn guard(_: Invocation) -> http::Response<tindra_net::Body> {
    respond(401, &[], "stopped")
}

#[tokio::test]
async fn every_path_to_a_file_runs_its_guard() {
    let rig = Rig::new(guard).await;
    for (guarded, file, spellings) in [
        ("/secret.html", "/secret.html", "/secret /secret/ /%73ecret //secret /x/../secret"),
        ("/secret", "/secret.html", "/secret.html /secret%2Ehtml"),
        ("/dir/index.html", "/dir/index.html", "/dir/ /dir /dir/index /dir/index/ /dir/. /dir\\"),
        ("/dir", "/dir/index.htm", "/dir/index.htm /dir/index"),
        ("/@me/*", "/@me/a+b.html", "/%40me/a+b.html /%40me/a%2bb"),
        ("/%40me/*", "/@me/a.txt", "/@me/a.txt"),
        ("/a+b.txt", "/a+b.txt", "/a%2Bb.txt /a+b.txt/"),
        ("/%C3%A5/*", "/å/x", "/%c3%a5/x /å/x"),
    ] {
        for pretty_urls in [true, false] {
            let mut site = rig.site(vec![route("guard", guarded)], &[file]);
            site.manifest.pretty_urls = pretty_urls;
            rig.publish(site);
            for spelling in spellings.split(' ') {
                let mut reply = rig.get(spelling).await;
                if reply.status == 301 {
                    reply = rig.get(reply.header("location")).await;
                }
                assert_eq!(reply.brief(), (401, "stopped"), "{spelling} under {guarded}");
            }
        }
    }
}

#[tokio::test]
async fn an_escaped_separator_names_no_file() {
    let rig = Rig::new(guard).await;
    rig.publish(rig.site(vec![route("guard", "/admin/*")], &["/admin/x"]));
    for spelling in ["/admin%2Fx", "/admin%5Cx", "/admin%252Fx", "/y/..%2Fadmin/x"] {
        assert_eq!(rig.get(spelling).await.status, 404, "{spelling}");
    }
}

#[tokio::test]
async fn a_page_that_its_owner_excluded_stays_excluded() {
    let rig = Rig::new(guard).await;
    let all = Route { excluded: vec![pattern("/about")], ..route("render", "/*") };
    rig.publish(rig.site(vec![all], &["/about.html"]));
    assert_eq!(rig.get("/about").await.brief(), (200, "/about.html"));
}

#[tokio::test]
async fn a_function_can_rewrite_to_the_file_that_it_guards() {
    let rig = Rig::new(|_| async { onward(json!({ "to": "rewrite", "url": "/page.html" })) }).await;
    rig.publish(rig.site(vec![route("page", "/page")], &["/page.html"]));
    assert_eq!(rig.get("/page").await.brief(), (200, "/page.html"));
    assert_eq!(rig.invocations(), 1);
}

#[tokio::test]
async fn a_guard_for_get_also_stops_head() {
    let rig = Rig::new(guard).await;
    rig.publish(
        rig.site(vec![Route { methods: vec!["GET".into()], ..route("guard", "/x") }], &["/x"]),
    );
    assert_eq!(rig.send("HEAD", "/x", &[], "").await.status, 401);
}

#[tokio::test]
async fn what_another_server_may_decode_is_guarded_or_refused() {
    let rig = Rig::new(guard).await;
    let other = server(|request| async move { respond(200, &[], request.uri().to_string()) }).await;
    let admin = Route { excluded: vec![pattern(r"^.*\.css$")], ..route("guard", "/admin/*") };
    let mut site = rig.site(vec![admin], &[]);
    site.manifest.redirects = vec![rule("/api/*", &format!("{other}/v1/:splat"), 200)];
    site.upstream = Some(other);
    rig.publish(site);
    for (path, status) in [
        ("/admin%2Fx", 401),
        ("/%2Fadmin%5Cx", 401),
        ("/admin;a=1/x", 401),
        ("/admin/x;.css", 401),
        ("/y/..%2Fadmin/x", 401),
        ("/y/..;/x", 400),
        ("/api/..%2Fv2", 400),
    ] {
        assert_eq!(rig.get(path).await.status, status, "{path}");
    }
    assert_eq!(rig.get("/admin/a.css").await.text, "/admin/a.css");
    assert_eq!(rig.get("/api//%61/@s%2fb?q=%2f").await.text, "/v1/a/@s%2Fb?q=%2f");
}

#[tokio::test]
async fn a_pattern_that_runs_out_of_steps_fails_closed() {
    let rig = Rig::new(guard).await;
    let file = format!("/{}", "a".repeat(60));
    rig.publish(rig.site(vec![route("guard", r"^/(?:(?=a)a+)+\d$")], &[&file]));
    assert_eq!(rig.get(&file).await.error(), "pattern_limit");
}

#[tokio::test]
async fn many_patterns_that_each_stay_under_the_step_limit_share_a_budget() {
    let rig = Rig::new(guard).await;
    let (file, slow) = (format!("/{}", "a".repeat(13)), route("guard", r"^/(?:(?=a)a+)+\d$"));
    rig.publish(rig.site(vec![slow.clone()], &[&file]));
    assert_eq!(rig.get(&file).await.status, 200);
    rig.publish(rig.site(vec![slow; 2000], &[&file]));
    assert_eq!(rig.get(&file).await.error(), "pattern_limit");
}

#[tokio::test]
async fn explain_names_the_chain_that_really_runs_among_a_thousand_routes() {
    let rig = Rig::new(|asked: Invocation| async move { respond(200, &[], asked.chain()) }).await;
    let mut routes: Vec<_> =
        (0..1000).map(|n| route(&format!("f{n}"), &format!("/p/{n}.html"))).collect();
    routes.insert(0, Route { methods: vec!["POST".into()], ..route("posts", "/*") });
    routes.extend([route("last", "/p/*"), route("last", "/*")]);
    let site = rig.site(routes, &["/p/417.html"]);
    let question = Question { url: "/p//%3417".into(), ..Question::default() };
    let report = explain(&site.manifest, &question).unwrap();
    rig.publish(site);

    assert_eq!(rig.get(&question.url).await.text, "f417 last");
    let (text, json) = (report.to_string(), serde_json::to_value(&report).unwrap());
    let names: Vec<_> =
        json["functions"].as_array().unwrap().iter().map(|run| &run["function"]).collect();
    assert_eq!(names, ["f417", "last"]);
    assert_eq!(json["origin"]["file"], "/p/417.html");
    for line in
        ["as /p/417.html names the same", "the method is not POST", "an earlier route already"]
    {
        assert!(text.contains(line), "{line}");
    }
}
