//! Finding functions, and merging their declarations into routes.

use tindra_protocol::manifest::{HeaderCondition, OnError, RateLimit};

use crate::support::{HANDLER, Site, routes};

#[test]
fn functions_are_found_and_listed_as_on_netlify() {
    let site = Site::new();
    for file in [
        "a.js",
        "a.ts",
        "a-b.ts",
        "B.tsx",
        "_u.mts",
        "10.js",
        "9.js",
        "[page].js",
        "__proto__.js",
        "x.cjs",
        "d/index.js",
        "d/d.ts",
        "e/e.ts",
        "e.js",
        "i.ts",
        "lib/shared.ts",
    ] {
        site.declared(file, &format!("{{ path: '/{file}' }}"));
    }
    let manifest =
        site.function("i.json", "{}").warns(&["a.ts: another file", "e.js: another file"]);
    assert_eq!(
        routes(&manifest),
        [
            "9 /9.js",
            "10 /10.js",
            "B /B.tsx",
            "[page] /[page].js",
            "__proto__ /__proto__.js",
            "_u /_u.mts",
            "a-b /a-b.ts",
            "a /a.js",
            "d /d/index.js",
            "e /e/e.ts",
            "i /i.ts",
        ]
    );
}

#[test]
fn four_sources_merge_in_order_with_cached_routes_last() {
    let site = Site::new();
    let with = |path: &str| format!("{HANDLER} export const config = {{ path: '{path}' }}");
    site.file(
        ".netlify/edge-functions/manifest.json",
        r#"{ "version": 1, "functions": [
            { "function": "listed", "path": "/cached", "cache": "manual", "generator": "kit" },
            { "function": "listed", "pattern": "/1" }] }"#,
    );
    site.file(".netlify/edge-functions/listed.js", HANDLER)
        .file(".netlify/v1/edge-functions/made.js", with("/2"));
    site.file(".netlify/edge-functions/a.js", "throw 'replaced by the own function'");
    site.file(
        "netlify.toml",
        "edge_functions = [{ function = 'z', path = '/3' }, { function = 'no', path = '/' }]",
    );
    site.file(
        ".netlify/v1/config.json",
        r#"{ "edge_functions": [{ "function": "z", "path": "/4" }] }"#,
    );
    site.function("z.js", HANDLER).function("a.js", &with("/5")).function("idle.js", HANDLER);
    site.finds("missing-function:no", &["no function named `no`"]);
    let manifest = site.warns(&["idle.js: this function has no `path`"]);
    assert_eq!(
        routes(&manifest),
        ["listed /1", "made /2", "z /3", "z /4", "a /5", "listed /cached"]
    );
    assert_eq!(manifest.routes[0].path.regex, "^/1$");
}

#[test]
fn inline_config_is_laid_over_the_entry() {
    let site = Site::new();
    site.file(
        "netlify.toml",
        r#"edge_functions = [
            { function = "routed", path = "/toml", cache = "manual", method = "get", header.A = true, excludedPath = "/x" },
            { function = "unrouted", path = "/kept", cache = "manual", method = "get" },
        ]"#,
    );
    site.declared("routed.js", "{ path: ['/a', '/b/:id'], method: 'post', excludedPattern: '/y' }");
    site.declared("unrouted.js", "{ header: { B: '^c' } }");
    let manifest = site.warns(&["netlify.toml:2: the route in the function's own config"]);
    assert_eq!(routes(&manifest), ["routed /a", "routed /b/:id", "unrouted /kept"]);
    let [_, routed, unrouted] = &manifest.routes[..] else { panic!() };
    assert_eq!(
        (routed.cached, &routed.methods[..], &routed.params[..]),
        (false, &["POST".into()][..], &["id".into()][..])
    );
    assert_eq!(routed.headers["a"], HeaderCondition::Present);
    assert_eq!(routed.excluded.iter().map(|it| &it.source).collect::<Vec<_>>(), ["/x", "/y"]);
    assert_eq!((unrouted.cached, &unrouted.methods[..]), (true, &["GET".into()][..]));
    assert_eq!(unrouted.headers["b"], HeaderCondition::Matches("^c".into()));
}

#[test]
fn settings_come_from_a_named_export_or_the_default_object() {
    let site = Site::new();
    site.function(
        "a.js",
        "export default { fetch() {}, config: { path: '/a', onError: '/sorry', pth: 1 } }",
    );
    site.function(
        "b.js",
        "export default { fetch() {}, config: { path: '/lost' } };
         export const config = { path: '/lost', pattern: ['^/b'], rateLimit:
             { windowLimit: 5, windowSize: 10, aggregateBy: 'ip', action: 'rewrite', to: '/slow' } };",
    );
    let manifest = site.warns(&["`pth` is not a setting", "`path` has no effect"]);
    assert_eq!(routes(&manifest), ["a /a", "b ^/b"]);
    assert_eq!(manifest.functions["a"].on_error, OnError::Page("/sorry".into()));
    let limit = RateLimit {
        limit: 5,
        window_seconds: 10,
        by_ip: true,
        by_domain: false,
        rewrite_to: Some("/slow".into()),
    };
    assert_eq!(manifest.functions["b"].rate_limit, Some(limit));
}

#[test]
fn bad_entry_is_refused_at_its_line() {
    for (line, cause) in [
        ("paht = '/'", "`paht` is not a key"),
        ("path = 'a'", "must be a path starting with `/`"),
        ("path = ['/a']", "one string"),
        ("path = '/a?b'", "a query cannot be matched"),
        ("path = '/(*)'", "nothing to repeat"),
        ("pattern = '/('", "never closed"),
        ("method = 'HEAD'", "one of GET"),
        ("method = []", "one method or more"),
        ("header = { a = 1 }", "true, false or a regular expression"),
        ("header = { 'a b' = true }", "not a header name"),
        ("cache = 'on'", "\"manual\" or \"off\""),
        ("onError = 'bypass'", "belongs in the function's `config`"),
        ("pattern = '/'\npath = '/'", "not both"),
    ] {
        let toml = format!("[[edge_functions]]\nfunction = 'f'\n{line}");
        Site::new().file("netlify.toml", toml).fails(&[
            "netlify.toml:3: ",
            cause,
            line.lines().next().unwrap(),
        ]);
    }
    Site::new()
        .file("netlify.toml", "\n[[edge_functions]]\npath = '/'")
        .fails(&[":2: `function` is missing"]);
    Site::new()
        .file("netlify.toml", "\n[[edge_functions]]\nfunction = 'f'")
        .fails(&[":2: ", "needs a `path`"]);
}

#[test]
fn bad_inline_config_is_refused_at_its_line() {
    for (field, cause) in [
        ("onError: 'ignore'", "`onError` must be"),
        ("onError: '/'.padEnd(2049)", "of up to 2,048 bytes"),
        ("rateLimit: { windowLimit: 1, action: 'rewrite', to: '/'.padEnd(2049) }", "`to` must be"),
        ("excludedPath: ['/ok', 'nope']", "not \"nope\""),
        ("rateLimit: { windowLimit: 0 }", "`windowLimit` must be a whole number"),
    ] {
        Site::new()
            .declared("f.ts", &format!("{{\n  path: '/',\n  {field},\n}}"))
            .fails(&["f.ts:4: ", cause, field]);
    }
}

#[test]
fn a_broken_manifest_is_a_finding() {
    for text in ["{", r#"{ "version": 2, "functions": [{}] }"#] {
        Site::new()
            .file(".netlify/edge-functions/manifest.json", text)
            .finds("unreadable:.netlify/edge-functions/manifest.json", &["manifest.json:1: "]);
    }
}

#[test]
fn site_with_no_route_has_no_image() {
    assert_eq!(Site::new().function("f.js", HANDLER).manifest().image, None);
}

#[test]
fn functions_and_routes_are_bounded() {
    let mut site = Site::new();
    (site.options.limits.functions, site.options.limits.routes) = (1, 2);
    site.declared("a.js", "{ path: ['/1', '/2'] }").build();
    site.declared("a.js", "{ path: ['/1', '/2', '/3'] }").fails(&["a.js:2: ", "limit of 2 routes"]);
    site.function("b.js", HANDLER).fails(&["b.js: ", "limit of 1 functions"]);
}

#[test]
fn exclusions_are_bounded_over_all_routes() {
    let config = |routes| {
        format!("{{ path: Array({routes}).fill('/'), excludedPath: Array(400).fill('/a') }}")
    };
    Site::new().declared("f.js", &config(250)).build();
    Site::new().declared("f.js", &config(251)).fails(&["f.js:2: ", "limit of 100000 exclusions"]);
}
