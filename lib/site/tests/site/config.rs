//! `netlify.toml` and the Frameworks API's `config.json`.

use crate::support::{HANDLER, Site, routes};

#[test]
fn context_replaces_folders_and_declarations() {
    let mut site = Site::new();
    site.file("live/a", "").file("draft/b", "").file("edge/f.js", HANDLER).file(
        "netlify.toml",
        r#"
        build = { publish = "/live/", edge_functions = "./edge" }
        edge_functions = [{ function = "f", path = "/live" }]
        [context.preview]
        publish = "draft"
        edge_functions = [{ function = "f", path = "/draft" }]
        "#,
    );
    for (context, file, route) in [("production", "/a", "f /live"), ("preview", "/b", "f /draft")] {
        site.options.context = context.into();
        let manifest = site.manifest();
        assert_eq!(manifest.files.keys().collect::<Vec<_>>(), [file]);
        assert_eq!(routes(&manifest), [route]);
    }
}

#[test]
fn base_moves_everything_and_may_bring_its_own_file() {
    let site = Site::new();
    site.file("netlify.toml", "[build]\nbase = 'web'\npublish = 'one'")
        .file("web/one/1", "")
        .file("web/two/2", "");
    site.file(
        "web/netlify/edge-functions/f.js",
        format!("{HANDLER} export const config = {{ path: '/' }}"),
    );
    let manifest = site.manifest();
    assert!(manifest.files.contains_key("/1"));
    assert_eq!(manifest.routes[0].declared_at, "web/netlify/edge-functions/f.js:1");
    assert!(
        site.file("web/netlify.toml", "[build]\npublish = 'two'")
            .manifest()
            .files
            .contains_key("/2")
    );
}

#[test]
fn frameworks_config_goes_around_the_sites_own() {
    let site = Site::new();
    site.file(
        "netlify.toml",
        "redirects = [{ from = '/toml', to = '/' }]\n[build.processing.html]\npretty_urls = false",
    );
    site.file("out/_redirects", "/file /").file(
        ".netlify/v1/config.json",
        r#"{ "build": { "publish": "out" }, "spa_fallback": true,
             "redirects": [{ "from": "/last", "to": "/" }],
             "redirects!": [{ "from": "/first", "to": "/" }],
             "headers": [{ "for": "/*", "values": { "A": "b" } }] }"#,
    );
    let manifest = site.manifest();
    let sources: Vec<_> = manifest.redirects.iter().map(|rule| &rule.from).collect();
    assert_eq!(sources, ["/first", "/file", "/toml", "/last"]);
    assert_eq!(manifest.headers[0].declared_at, ".netlify/v1/config.json:4");
    assert!(manifest.spa_fallback && !manifest.pretty_urls);
}

#[test]
fn errors_show_file_line_and_text() {
    for (toml, parts) in [
        ("a =\u{a0}1", ["netlify.toml:1: ", "invisible character U+00A0"]),
        ("a = “b”", ["netlify.toml:1: ", "curly quotes"]),
        ("```toml", ["netlify.toml:1: ", "Markdown code fence"]),
        (
            "[build]\npublish = public",
            ["netlify.toml:2: this is not valid TOML", "2 | publish = public"],
        ),
        (
            "[build]\npublish = 5",
            ["netlify.toml:2: `publish` must be a string, not 5", "2 | publish = 5"],
        ),
        (
            "[build]\nbase = 'gone'",
            ["netlify.toml:2: the base folder gone does not exist", "'gone'"],
        ),
        (
            "\n[redirects]\nfrom = '/'",
            ["netlify.toml:2: `redirects` must be a list", "[[redirects]]"],
        ),
        (
            "[build]\ncommand = 'make site'\npublish = 'dist'",
            ["netlify.toml:3: the publish folder dist does not exist", "run `make site` first"],
        ),
    ] {
        Site::new().file("netlify.toml", toml).fails(&parts);
    }
    Site::new()
        .file(".netlify/v1/config.json", "{\n\"a\": 1,\n}")
        .fails(&["config.json:3: this is not valid JSON"]);
}

#[test]
fn every_unsupported_feature_is_named() {
    let site = Site::new();
    site.file(
        "netlify.toml",
        r#"
        colour = "blue"
        build = { command = "make", environment = { A = "b" }, processing = { css = { minify = true } } }
        plugins = [{ package = "plugin-sitemap" }]
        images = { remote_images = [] }
        functions = { node_bundler = "esbuild" }
        redirects = [{ from = "/api/*", to = "/.netlify/functions/:splat", status = 200 }]
        "#,
    );
    site.file("netlify/functions/a.go", "");
    site.file(
        ".netlify/edge-functions/manifest.json",
        r#"{ "version": 1, "layers": [{ "name": "a" }] }"#,
    );
    site.file(
        "a.html",
        "<p>\n<form name=a data-netlify=\"true\" netlify-recaptcha>\n<script src=/netlify-identity-widget.js>",
    );
    site.warns(&[
        "netlify.toml:2: `colour` is not a known setting",
        "build command is not run",
        "functions do not see them",
        "`css` post-processing",
        "`plugin-sitemap` is not run",
    ]);
    for (feature, place) in [
        ("functions", "netlify/functions"),
        ("layers", "manifest.json:1"),
        ("recaptcha", "a.html:2"),
        ("identity", "a.html:3"),
    ] {
        site.finds(&format!("unsupported:{feature}"), &[place]);
    }
}

#[test]
fn warning_about_variables_keeps_their_values() {
    let warnings =
        Site::new().file("netlify.toml", "build.environment = { A = 'hunter2' }").build().warnings;
    assert!(warnings.len() == 1 && !warnings[0].to_string().contains("hunter2"), "{warnings:?}");
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let files = [
        (
            "netlify.toml",
            "[build]\npublish = \"öppen\"\n[[headers]]\nfor = \"/å\"\nvalues.A = \"\"\"\nb;\nc\"\"\"\n",
        ),
        ("öppen/_redirects", "/på /till 302!\n/q a=:a /r/:a 200 Country=se\n"),
        ("öppen/_headers", "/på/*\n A: b\n A: c\n"),
    ];
    let built = |save: &dyn Fn(&str) -> Vec<u8>| {
        let site = Site::new();
        for (path, text) in files {
            site.file(path, save(text));
        }
        let build = site.build();
        assert_eq!(build.warnings, []);
        build.manifest
    };
    let clean = built(&|text| text.into());
    assert_eq!((clean.redirects.len(), clean.headers.len()), (2, 2));
    assert_eq!(built(&|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into()), clean);
    assert_eq!(built(&|text| text.replace(' ', "\t").replace('\n', " \t\n").into()), clean);
    assert_eq!(built(&|text| format!("{text}\n# the end").into()), clean);
    assert_eq!(
        built(&|text| format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()),
        clean
    );
}

#[test]
fn configuration_file_size_is_bounded() {
    let mut site = Site::new();
    site.options.limits.config_bytes = 10;
    site.file("netlify.toml", "#".repeat(10)).build();
    site.file("netlify.toml", "#".repeat(11))
        .fails(&["netlify.toml: is larger than the limit of 10 bytes"]);
}
