//! What a function can import, packages aside.

use crate::support::{Site, page, serve};

/// Exports `run()`, which returns what `./answer.js` exports as `get()`.
#[rustfmt::skip]
const WASM: &[u8] = b"\0asm\x01\0\0\0\
    \x01\x05\x01\x60\0\x01\x7f\
    \x02\x13\x01\x0b./answer.js\x03get\0\0\
    \x03\x02\x01\0\
    \x07\x07\x01\x03run\0\x01\
    \x0a\x06\x01\x04\0\x10\0\x0b";

#[test]
fn netlifys_types_resolve_offline_and_cannot_be_remapped() {
    let site = Site::new();
    site.file("netlify.toml", "functions.deno_import_map = 'map.json'");
    site.file("map.json", r#"{ "imports": { "netlify:edge": "./gone.ts" } }"#);
    site.file(
        "tsconfig.json",
        r#"{ "extends": "./gone.json", "compilerOptions": { "verbatimModuleSyntax": true } }"#,
    );
    let imports = "import { Config } from '@netlify/edge-functions'; import * as a from 'netlify:edge';
                   import * as b from 'https://edge.netlify.com'; import * as c from '@netlify/edge-functions';";
    assert_eq!(site.evaluate(imports, "[a, b, c].map((it) => typeof it)"), "object,object,object");
}

#[test]
fn import_maps_merge_with_the_later_winning() {
    let site = Site::new();
    for name in ["manifest", "toml", "frameworks", "scoped"] {
        site.file(&format!("lib/{name}.js"), format!("export default '{name}'"));
    }
    site.file("inner/a.js", "export { default } from 'a'");
    site.file(
        ".netlify/edge-functions/manifest.json",
        r#"{ "version": 1, "import_map": "../map.json" }"#,
    );
    site.file(
        ".netlify/map.json",
        r#"{ "imports": { "a": "../lib/manifest.js", "b": "./no", "@/": "../" } }"#,
    );
    site.file("netlify.toml", "functions.deno_import_map = 'map.json'").file(
        "map.json",
        r#"{ "imports": { "b": "./lib/toml.js", "c": "./no" }, "scopes": { "./inner/": { "a": "./lib/scoped.js" } } }"#,
    );
    site.file(
        ".netlify/v1/edge-functions/import_map.json",
        r#"{ "imports": { "c": "../../../lib/frameworks.js" } }"#,
    );
    let imports =
        "import a from 'a'; import b from 'b'; import c from 'c'; import d from '@/inner/a.js';";
    assert_eq!(site.evaluate(imports, "[a, b, c, d]"), "manifest,toml,frameworks,scoped");
    site.file("map.json", "{ \"imports\": {\n\"b\": \"lib/toml.js\" } }")
        .fails(&["map.json:2: `b` must be a URL"]);
}

#[test]
fn denos_syntax_and_habits_are_kept() {
    let site = Site::new();
    site.file("data.json", "{ \"n\": 1 }")
        .file("note.txt", "two")
        .file("lazy.ts", "export const n: number = 3;");
    site.file("other.ts", "export class Fault {}");
    site.file("package.json", r#"{ "sideEffects": false }"#)
        .file("effect.js", "globalThis.ran = true;");
    let code = "import '../../effect.js';
        import data from '../../data.json' assert { type: 'json' };
        import note from '../../note.txt' with { type: 'text' };
        import five from 'data:text/javascript,export default 5';
        import { Fault as Other } from '../../other.ts';
        import { basename } from 'path';
        const React = { createElement: (tag) => tag };
        const doubled = (method) => () => method() * 2;
        class Fault { @doubled static two() { return 2; } }";
    let values = "[data.n, note, (await import('../../lazy.ts')).n, Fault.two(), five, basename('/a/six'), <b />, Fault.name, Other.name, ran]";
    assert_eq!(site.evaluate(code, values), "1,two,3,4,5,six,b,Fault,Fault,true");
}

#[test]
fn wasm_is_imported_as_a_module() {
    let site = Site::new();
    site.file("lib/a.wasm", WASM).file("lib/answer.js", "export const get = () => 42;");
    assert_eq!(site.evaluate("import { run } from '../../lib/a.wasm';", "run()"), "42");
    site.file("lib/a.wasm", "text").fails(&["probe.tsx:1: this is not valid WebAssembly"]);
}

#[test]
fn file_named_from_import_meta_url_is_shipped() {
    let site = Site::new();
    site.file("lib/a b.txt", "inside").file("../shared/up.txt", "outside").file(
        "lib/read.ts",
        "export default [new URL('./a b.txt', import.meta.url), new URL('../../shared/up.txt', import.meta.url)]
            .map((url: URL) => Deno.readTextFileSync(url));",
    );
    assert_eq!(site.evaluate("import texts from '../../lib/read.ts';", "texts"), "inside,outside");
    site.file("lib/read.ts", "type A = 1;\nexport default import.meta.url;\nnull.a;")
        .fails(&["lib/read.ts:3: "]);
}

#[test]
fn url_imports_follow_redirects_and_their_own_imports() {
    let origin = serve(|_| {
        vec![
            ("/latest".into(), "302 Found\r\nlocation: /v2/mod".into(), Vec::new()),
            page(
                "/v2/mod",
                "application/typescript",
                "export * from './a.wasm'; export const at: string = import.meta.url;",
            ),
            page("/v2/a.wasm", "application/wasm", WASM),
            page("/v2/answer.js", "text/plain", "export const get = () => 7;"),
            page("/bad.js", "text/javascript", "\nthrow new Error('remote');"),
        ]
    });
    let site = Site::new();
    let value =
        site.evaluate(&format!("import {{ run, at }} from '{origin}/latest';"), "[run(), at]");
    assert_eq!(value, format!("7,{origin}/v2/mod"));
    site.function("probe.tsx", &format!("\nimport '{origin}/gone.ts';"))
        .fails(&["probe.tsx:2: cannot download", "404"]);
    site.function("probe.tsx", &format!("import '{origin}/bad.js';"))
        .fails(&["probe.tsx: ", "/bad.js:2:"]);
}

#[test]
fn import_of_a_computed_name_is_warned_of() {
    let source = "export default (request) => import(request.url);";
    Site::new()
        .function("f.js", source)
        .warns(&["f.js: this imports a name that is known only at run time"]);
}

#[test]
fn import_map_key_that_becomes_a_folder_needs_a_folder() {
    for key in ["lib/", "https://example.com", "./lib/.."] {
        let map = format!("{{ \"imports\": {{\n\"{key}\": \"./a.js\" }} }}");
        Site::new()
            .file(".netlify/v1/edge-functions/import_map.json", map)
            .fails(&["import_map.json:2: ", "names a folder"]);
    }
}

#[test]
fn functions_keep_their_names_and_only_renamed_ones_pay_for_it() {
    let site = Site::new();
    site.file("other.js", "export const shared = () => {}; export function twin() {}");
    let code = "import * as other from '../../other.js';
        const shared = () => {};
        function make({ given = () => {} } = {}) {
          const arrow = () => { const nested = function () {}; return nested; };
          function declared() {}
          let assigned; assigned ??= async () => {};
          const object = { key: () => {}, 'two words': () => {} };
          return [given, arrow, arrow(), declared, assigned, object.key, new (class { field = () => {} })().field];
        }
        function shadow() { function twin() {} return twin; }";
    let names = "[...make(), shared, other.shared, shadow(), other.twin].map((it) => it.name)";
    assert_eq!(
        site.evaluate(code, &format!("[{names}, String(make).match(/__name\\(/g).length]")),
        "given,arrow,nested,declared,assigned,key,field,shared,shared,twin,twin,1"
    );
}
