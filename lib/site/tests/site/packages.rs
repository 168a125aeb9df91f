//! npm packages: bundled where they can be, and shipped whole where they cannot.

use std::{fs, process::Command};

use serde_json::json;

use crate::support::{Page, Site, page, serve};

/// Writes a package into `dir`: `package.json` with `fields` added, and `files`.
fn package(site: &Site, dir: &str, fields: &str, files: &[(&str, &str)]) {
    let name = dir.rsplit("node_modules/").next().unwrap();
    site.file(&format!("{dir}/package.json"), format!(r#"{{ "name": "{name}", {fields} }}"#));
    for (file, text) in files {
        site.file(&format!("{dir}/{file}"), text);
    }
}

const READS_ITS_FILE: [(&str, &str); 2] = [
    (
        "index.js",
        "exports.text = require('fs').readFileSync(__dirname + '/data.txt', 'utf8') + require('dep').version",
    ),
    ("data.txt", "data "),
];

#[test]
fn ordinary_packages_are_bundled() {
    let site = Site::new();
    let common = "try { require('optional') } catch {}
                  exports.value = [require('path').sep, process.env.NODE_ENV]";
    package(&site, "node_modules/common", r#""main": "main.js""#, &[("main.js", common)]);
    let modern = "export default { /** @type {import('types').A} __dirname */ value: 'module' }";
    package(
        &site,
        "node_modules/@a/modern",
        r#""version": "1", "main": "gone.js", "module": "m.js""#,
        &[("m.js", modern)],
    );
    let imports = "import { value } from 'common'; import modern from '@a/modern'; import same from 'npm:@a/modern';";
    assert_eq!(
        site.evaluate(imports, "[value, modern.value, same === modern]"),
        "/,production,module,true"
    );
    assert!(!site.unpacked().join("node_modules/.store").exists());
}

#[test]
fn packages_that_need_their_files_are_shipped_with_their_own_versions() {
    let site = Site::new();
    package(&site, "node_modules/reader", r#""dependencies": { "dep": "2" }"#, &READS_ITS_FILE);
    package(
        &site,
        "node_modules/reader/node_modules/dep",
        r#""version": "2""#,
        &[("index.js", "exports.version = 2")],
    );
    package(&site, "node_modules/dep", r#""version": "1""#, &[("index.js", "exports.version = 1")]);
    package(
        &site,
        "node_modules/lazy",
        r#""type": "module", "exports": { "./load": "./load.js" }, "peerDependencies": { "dep": "1" }"#,
        &[
            ("load.js", "export const load = (name) => import(name);"),
            ("sv.js", "export default 'hej'"),
        ],
    );
    let imports =
        "import { text } from 'reader'; import { load } from 'lazy/load'; import dep from 'dep';";
    let values =
        "[text, (await load('./sv.js')).default, dep.version, (await load('dep')).default === dep]";
    assert_eq!(site.evaluate(imports, values), "data 2,hej,1,true");
}

#[test]
fn pnpm_layout_gives_the_same_image_wherever_it_lies() {
    let image = |folder: &str| {
        let site = Site::new();
        package(
            &site,
            "node_modules/.pnpm/reader@1/node_modules/reader",
            r#""dependencies": { "dep": "3" }"#,
            &READS_ITS_FILE,
        );
        package(
            &site,
            "node_modules/.pnpm/dep@3/node_modules/dep",
            r#""version": "3""#,
            &[("index.js", "exports.version = 3")],
        );
        site.link("node_modules/.pnpm/reader@1/node_modules/dep", "../../dep@3/node_modules/dep");
        site.link("node_modules/reader", ".pnpm/reader@1/node_modules/reader");
        assert_eq!(
            site.evaluate("import { text } from 'reader';", "[text, typeof import.meta.url]"),
            "data 3,string"
        );
        let moved = site.root.path().join(folder);
        fs::create_dir_all(&moved).unwrap();
        fs::rename(site.path(""), &moved).unwrap();
        tindra_site::build(moved, &site.options).unwrap().manifest
    };
    assert_eq!(image("a"), image("deep/er/å b#%"));
}

/// A registry's pages for `name`, whose every version exports its own number.
fn published(site: &Site, origin: &str, name: &str, versions: &[&str]) -> Vec<Page> {
    let mut pages = Vec::new();
    let mut listed = json!({});
    for version in versions {
        site.file(
            "../package/package.json",
            json!({ "name": name, "version": version }).to_string(),
        );
        site.file("../package/index.js", format!("module.exports = '{version}'"));
        let tar =
            Command::new("tar").arg("-czC").arg(site.root.path()).arg("package").output().unwrap();
        let path = format!("/{name}/-/{version}.tgz");
        listed[version] = json!({ "name": name, "version": version, "dist": { "tarball": format!("{origin}{path}") } });
        pages.push(page(&path, "application/gzip", tar.stdout));
    }
    let index =
        json!({ "name": name, "versions": listed, "dist-tags": { "latest": versions.last() } });
    pages.push(page(&format!("/{name}"), "application/json", index.to_string()));
    pages
}

#[test]
fn npm_and_jsr_specifiers_are_installed() {
    let mut site = Site::new();
    site.options.cache = site.root.path().join("cache");
    let origin = serve(|origin| {
        [
            published(&site, origin, "@a/b", &["1.0.0", "1.1.0", "2.0.0"]),
            published(&site, origin, "@jsr/c__d", &["3.0.0"]),
        ]
        .concat()
    });
    site.file(".npmrc", format!("@a:registry={origin}\n@jsr:registry={origin}\n"));
    let imports = "import a from 'npm:@a/b@^1'; import b from 'npm:@a/b@2/index.js'; import c from 'jsr:@c/d@3';";
    assert_eq!(site.evaluate(imports, "[a, b, c]"), "1.1.0,2.0.0,3.0.0");
    for file in ["node_modules/.functions.mjs", "functions.map"] {
        let text = fs::read_to_string(site.unpacked().join(file)).unwrap();
        assert!(text.contains("npm/node_modules") && !text.contains("cache/"), "{text}");
    }
    site.function("probe.tsx", "\nimport 'npm:@a/b@9';")
        .fails(&["probe.tsx:2: cannot install @a/b@9"]);
}

#[test]
fn native_code_runs_at_deploy_but_cannot_write() {
    let site = Site::new();
    let code = "const { symbols } = Deno.dlopen('libc.so.6', {
            abs: { parameters: ['i32'], result: 'i32' },
            mkdir: { parameters: ['buffer', 'u32'], result: 'i32' },
        });
        exports.facts = (path) => [symbols.abs(-7), symbols.mkdir(Buffer.from(path + '\\0'), 0o700),
            typeof process.report.getReport().header.glibcVersionRuntime];";
    package(
        &site,
        "node_modules/addon",
        r#""gypfile": true"#,
        &[("index.js", code), ("addon.node", "")],
    );
    let facts = format!("facts({:?})", site.path("made"));
    assert_eq!(site.evaluate("import { facts } from 'addon';", &facts), "7,-1,string");
    assert!(!site.path("made").exists());
}
