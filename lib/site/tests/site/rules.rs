//! Redirect and header rules.

use std::fmt::Write;

use proptest::prelude::*;
use tindra_protocol::manifest::Redirect;

use crate::support::{Site, seeded};

fn redirects(file: &str, text: &str) -> Vec<Redirect> {
    let build = Site::new().file(file, text).build();
    assert_eq!(build.warnings, []);
    build
        .manifest
        .redirects
        .into_iter()
        .map(|rule| Redirect { declared_at: String::new(), ..rule })
        .collect()
}

#[test]
fn line_and_table_spell_the_same_rule() {
    let expected = [Redirect {
        origin: Some("https://old.example".into()),
        from: "/a/*".into(),
        query: [("id".into(), ":id".into())].into(),
        to: "https://new.example/:splat?x=1#top".into(),
        status: 200,
        force: true,
        countries: vec!["se".into(), "no".into()],
        languages: vec!["sv".into()],
        cookies: vec!["Beta".into()],
        signed: Some("SECRET".into()),
        ..Redirect::default()
    }];
    let line = "https://OLD.example/a/* id=:id https://new.example/:splat?x=1#top 200! \
                Country=SE, no language=sv Cookie=Beta Sign=SECRET # why";
    let table = r#"[[redirects]]
        from = "https://old.example/a/*"
        to = "https://new.example/:splat?x=1#top"
        status = 200
        force = true
        signed = "SECRET"
        query = { id = ":id" }
        conditions = { Country = ["SE", "no"], Language = "sv", Cookie = ["Beta"] }"#;
    assert_eq!(redirects("_redirects", line), expected);
    assert_eq!(redirects("netlify.toml", table), expected);
}

#[test]
fn short_forms_are_completed() {
    let rules = redirects(
        "_redirects",
        "/a b.html\nhttp://a.example https://:x.example\n/c/* 200\n* mailto:a@b 302",
    );
    let rules: Vec<_> =
        rules.iter().map(|rule| format!("{} {} {}", rule.from, rule.to, rule.status)).collect();
    assert_eq!(
        rules,
        ["/a /b.html 301", "/ https://:x.example 301", "/c/* /c/:splat 200", "/* mailto:a@b 302"]
    );
}

#[test]
fn unreadable_redirect_is_named_and_the_rest_kept() {
    for (line, cause) in [
        ("/a", "no target"),
        ("/a 302", "no target"),
        ("a /b", "must start with `/`"),
        ("/my page /b", "`/b` is not a status"),
        ("/a /b 99", "`99` is not a status"),
        ("/a /b 301 Planet=mars", "`Planet` is not one of the conditions"),
        ("/a /b 301 Country=", "has no value"),
        ("/a?b=c /d", "cannot hold a query"),
        ("/.netlify/a /b", "may not start with"),
        ("/a http://", "not a valid URL"),
    ] {
        let manifest = Site::new().file("_redirects", format!("/x /y\n{line}\n/z /y")).warns(&[
            "_redirects:2: ",
            cause,
            line,
        ]);
        assert_eq!(manifest.redirects.len(), 2, "{line}");
    }
}

#[test]
fn role_rule_never_leaves_its_files_open() {
    let text =
        "/a/* 200! Role=admin\n/a/* /login 401!\n/b/* 200! Role=admin\n/ /home 302 Role=user";
    let manifest = Site::new().file("_redirects", text).warns(&[
        "_redirects:1: Role",
        "_redirects:3: Role",
        ":4: Role",
    ]);
    let rules: Vec<_> =
        manifest.redirects.iter().map(|rule| (&*rule.from, rule.status, rule.force)).collect();
    assert_eq!(rules, [("/a/*", 401, true), ("/a/*", 404, true), ("/b/*", 404, true)]);
}

#[test]
fn header_rules_join_repeats_and_keep_their_order() {
    let site = Site::new();
    site.file("_headers", "/a # note\n  X-A: 1\n  # note\n  x-a: 2\n  Link: <http://b/#c>\n/empty");
    site.file(
        "netlify.toml",
        "[[headers]]\nfor = '/*'\nvalues = { A = 1, B = ['x', 'y'], C = '''\n  a;\n  b''' }",
    );
    let rules: Vec<_> = site
        .manifest()
        .headers
        .iter()
        .map(|rule| format!("{} {:?}", rule.path, rule.values))
        .collect();
    assert_eq!(
        rules,
        [
            r#"/a {"link": "<http://b/#c>", "x-a": "1, 2"}"#,
            r#"/* {"a": "1", "b": "x, y", "c": "a; b"}"#
        ]
    );
}

#[test]
fn unreadable_header_is_named_and_goes_to_no_other_path() {
    let text = "A: 1\n/a\n B: 2\n bad name: 3\n Content-Length: 4\n C: \x07\nb/*\n D: 5\nhttps://a.example/\n E: 6";
    let lines = [":1: ", ":4: ", ":5: ", ":6: ", ":7: ", ":8: ", ":9: ", ":10: "];
    let manifest = Site::new().file("_headers", text).warns(&lines);
    assert_eq!(
        manifest.headers.iter().flat_map(|rule| rule.values.keys()).collect::<Vec<_>>(),
        ["b"]
    );
}

#[test]
fn password_protection_stops_the_deploy() {
    let message = Site::new()
        .file("_headers", "/*\n Basic-Auth: hunter2")
        .finds("dropped-guard:_headers:2", &["_headers:2: this must be like"]);
    assert!(!message.contains("hunter2"));
}

#[test]
fn rules_are_bounded() {
    let mut site = Site::new();
    (site.options.limits.redirects, site.options.limits.header_rules) = (2, 2);
    site.file("_redirects", "/a /b\n".repeat(2)).file("_headers", "/a\nA: b\n".repeat(2)).build();
    site.file("_headers", "/a\nA: b\n".repeat(3))
        .fails(&["_headers:5: ", "limit of 2 header rules"]);
    site.file("_headers", format!("/a\nA: {}", "b".repeat(65_536)))
        .fails(&["_headers:2: ", "limit of 65536 bytes"]);
    site.file("_redirects", "/a /b\n".repeat(3))
        .fails(&["_redirects:3: ", "limit of 2 redirect rules"]);
}

#[test]
fn flood_of_warnings_is_counted() {
    let warnings = Site::new().file("_redirects", "/a\n".repeat(150)).build().warnings;
    assert_eq!((warnings.len(), warnings[100].to_string()), (101, "and 50 more warnings".into()));
}

proptest! {
    #![proptest_config(seeded(64))]
    #[test]
    fn redirects_survive_any_spacing(
        rules in prop::collection::vec(("/[a-zå/:*]{0,9}", "/[a-zå/:?=#]{0,9}", 200..600u16, any::<bool>(), "[ \t]{1,3}"), 0..8),
        end in "( |\t| # a b)?(\n|\r\n)(\n|# c\n)?",
    ) {
        let mut text = String::new();
        for (from, to, status, force, gap) in &rules {
            write!(text, "{gap}{from}{gap}{to}{gap}{status}{}{end}", if *force { "!" } else { "" }).unwrap();
        }
        let read: Vec<_> = redirects("_redirects", &text).into_iter().map(|it| (it.from, it.to, it.status, it.force)).collect();
        prop_assert_eq!(read, rules.into_iter().map(|it| (it.0, it.1, it.2, it.3)).collect::<Vec<_>>());
    }

    #[test]
    fn each_line_of_any_text_is_a_rule_or_a_warning(
        lines in prop::collection::vec("(/a|é|http://|h)(/|a|é|=|:|!|,|\\*| | |301|https://|Country=|\x07){0,8}", 0..20),
    ) {
        let build = Site::new().file("_redirects", lines.join("\n")).build();
        prop_assert_eq!(build.manifest.redirects.len() + build.warnings.len(), lines.len());
    }

    #[test]
    fn any_text_gives_only_headers_fit_to_send(text in "(/a|\n|\n|:|:|A|é| |#|\x01|\x7f|\r){0,60}") {
        for rule in Site::new().file("_headers", text).manifest().headers {
            prop_assert!(rule.path.starts_with('/'));
            for (name, value) in rule.values {
                prop_assert!(http::Response::builder().header(name, value).body(()).is_ok());
            }
        }
    }
}
