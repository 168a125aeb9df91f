//! Serverless functions that answer requests.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use crate::harness::{Cluster, Site, scaled_flag};

/// A site whose function `name` has this default export and `config`.
pub(crate) fn with_function(site: Site, name: &str, handler: &str, config: &str) -> Site {
    let source = format!("export default {handler};\nexport const config = {{ {config} }};");
    site.file(&format!("netlify/functions/{name}.mts"), source)
}

const ECHO: &str = "(request: Request, { params }) => Response.json({ url: request.url, params })";

#[test]
fn routes_take_their_place_among_edge_functions_rules_and_files() {
    let site = with_function(
        Site::new(),
        "item",
        ECHO,
        "path: '/items/:id', excludedPath: '/items/new', method: 'GET'",
    );
    let site = with_function(
        site,
        "render",
        "() => new Response('rendered')",
        "path: '/*', preferStatic: true",
    );
    let site = with_function(site, "plain", ECHO, "")
        .file("public/items/1.html", "hidden by the function")
        .file("public/page.html", "file")
        .file(
            "public/_redirects",
            "/old /page 301\n/api/* /.netlify/functions/plain?from=rule 200\n\
                                    /items/secret /404.html 404!\n/* /page.html 200",
        )
        .function(
            "mark",
            "/marked",
            "export default async (_, { next }) => new Response(await (await next()).text() + '!')",
        );
    let dev = site.serve(&[]);

    assert_eq!(dev.get("/items/1").json()["params"], json!({ "id": "1" }));
    assert_eq!(dev.get("/items/secret").status, 404);
    for path in ["/items/new", "/anything", "/.netlify/functions/item"] {
        assert_eq!(dev.get(path).ok(), "rendered", "{path}");
    }
    assert_eq!(dev.request("POST", "/items/2").send().ok(), "rendered");
    assert_eq!(dev.get("/page").ok(), "file");
    assert_eq!(dev.request("POST", "/page").send().ok(), "rendered");
    assert_eq!(dev.get("/old").status, 301);
    assert_eq!(dev.get("/marked").ok(), "rendered!");

    let url = |path| dev.get(path).json()["url"].as_str().unwrap().to_owned();
    assert_eq!(
        url("/.netlify/functions/plain/more?a=1"),
        dev.url("/.netlify/functions/plain/more?a=1")
    );
    assert_eq!(url("/api/x"), dev.url("/api/x?from=rule"));
}

#[test]
fn each_way_to_write_a_function_runs_with_the_files_that_it_needs() {
    let package = |name: &str, main: &str| json!({ "name": name, "main": main }).to_string();
    let site = Site::new()
        .file("netlify.toml", "[build]\npublish = 'public'\n[functions.'fi*']\nincluded_files = ['data/**', '!data/no.txt']")
        .file("node_modules/shout/package.json", package("shout", "main.js"))
        .file("node_modules/shout/main.js", "exports.shout = (text) => `${text.toUpperCase()} ${process.env.NODE_ENV}`")
        .file("packages/linked/package.json", package("linked", "main.js"))
        .file("packages/linked/main.js", "module.exports = 'linked'")
        .file("data/yes.txt", "")
        .file("data/no.txt", "")
        .file(".env", "SECRET=1")
        .file("netlify/lib/word.ts", "export const word: string = 'typed';")
        .file("netlify/functions/helper.js", "exports.help = () => {};")
        .file(
            "netlify/functions/typed/index.ts",
            "import { shout } from 'shout'; import { word } from '../../lib/word';
             export default { fetch: () => new Response(`${shout(word)} ${require('linked')} ${typeof Deno}`) };",
        )
        .file(
            "netlify/functions/files.mjs",
            "import fs from 'node:fs'; import path from 'node:path';
             export default () => Response.json([fs.readdirSync('da' + String('ta')), fs.existsSync(path.join(process.cwd(), '.env'))]);",
        )
        .file("netlify/functions/nothing.mjs", "export default () => {};")
        .file(
            "netlify/functions/lambda.js",
            "exports.handler = (event, context, done) => done(null, {
               statusCode: 201, multiValueHeaders: { 'set-cookie': ['a=1', 'b=2'] }, isBase64Encoded: true,
               body: btoa(JSON.stringify({ ...event, ip: event.headers['x-nf-client-connection-ip'] })) });",
        );
    symlink("../packages/linked", site.path().join("node_modules/linked")).unwrap();
    let dev = site.serve(&[]);
    let get = |name| dev.get(&format!("/.netlify/functions/{name}"));

    assert_eq!(get("typed").ok(), "TYPED production linked undefined");
    assert_eq!(get("files").json(), json!([["yes.txt"], false]));
    assert_eq!((get("nothing").status, get("helper").status), (204, 404));
    dev.wait_for_log("helper.js: this file has no default export and no `handler`");

    let post = dev.request("POST", "/.netlify/functions/lambda?a=1&a=2").body([0xff, 0]);
    let reply = post.header("x-nf-client-connection-ip", "forged").send();
    assert_eq!((reply.status, reply.header_lines("set-cookie")), (201, vec!["a=1", "b=2"]));
    let event: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
    assert_eq!([&event["body"], &event["ip"], &event["httpMethod"]], ["/wA=", "127.0.0.1", "POST"]);
    assert_eq!(event["multiValueQueryStringParameters"], json!({ "a": ["1", "2"] }));

    // An edit shows at the next request, and a fault is placed in the source.
    site.write(
        "netlify/lib/word.ts",
        "export const word: string =\n  (() => { throw new Error('edited'); })();",
    );
    assert_eq!(get("typed").error(), Some("load_failed"));
    dev.wait_for_log("netlify/lib/word.ts:2");
}

#[test]
fn responses_are_streamed_cached_and_purged() {
    let cached = "(request) => new Response(crypto.randomUUID(), { headers: {
        'netlify-cdn-cache-control': 'durable, s-maxage=60', 'netlify-cache-tag': 'news', 'netlify-vary': 'query=page' } })";
    let control = "async (request, { params, waitUntil }) => {
        const cache = await caches.open('own');
        switch (params.what) {
            case 'stream': return new Response(ReadableStream.from((async function* () {
                yield 'early'; await new Promise((resolve) => globalThis.release = resolve); yield 'late'; })()));
            case 'release': return void globalThis.release();
            case 'put': return void await cache.put('/kept', new Response('kept', { headers: { 'cache-control': 'max-age=60' } }));
            case 'match': return await cache.match('/kept');
            case 'later': return void waitUntil(new Promise((resolve) => setTimeout(resolve, 50)).then(() => console.log('afterwards')));
            case 'purge': return await fetch('https://api.netlify.com/api/v1/purge', { method: 'POST', body: JSON.stringify({ cache_tags: ['news'] }) });
        } }";
    let site = with_function(Site::new(), "cached", cached, "path: '/news'");
    let limited = "path: '/limited', rateLimit: { windowLimit: 1, windowSize: 600 }";
    let site = with_function(site, "limited", "() => new Response()", limited);
    let dev = with_function(site, "control", control, "path: '/do/:what'").serve(&[]);

    let mut stream = dev.request("GET", "/do/stream").stream();
    stream.read_until("early");
    dev.get("/do/release");
    assert_eq!(stream.finish().unwrap().text(), "earlylate");

    let first = dev.get("/news?page=1").ok();
    assert_eq!(dev.get("/news?page=1&other").ok(), first);
    assert_ne!(dev.get("/news?page=2").ok(), first);
    assert_eq!(dev.get("/do/purge").status, 202);
    assert_ne!(dev.get("/news?page=1").ok(), first);

    dev.get("/do/put");
    assert_eq!(dev.get("/do/match").ok(), "kept");
    dev.get("/do/later");
    dev.wait_for_log("afterwards");
    assert_eq!([dev.get("/limited").status, dev.get("/limited").status], [200, 429]);
}

#[test]
fn each_of_a_functions_limits_has_its_code() {
    let handler = "async (request, { params }) => {
        switch (params.what) {
            case 'hang': return new Promise(() => {});
            case 'large': return new Response('x'.repeat(2001));
            case 'endless': return new Response(new ReadableStream({ start: (it) => it.enqueue(new Uint8Array(1)) }));
            case 'compute': for (const end = Date.now() + 1000; Date.now() < end;); return new Response('done');
            case 'bomb': for (const kept = [];;) kept.push(new Array(1e6).fill(0.5));
            default: return new Response(String((await request.text()).length));
        } }";
    let site = with_function(Site::new(), "f", handler, "path: '/:what'");
    let flags = "--function-seconds 4 --function-request-size 1000 --function-response-size 2000 \
                 --function-memory-mib 192 --busy-timeout 200ms";
    let dev = site.serve(&flags.split_whitespace().collect::<Vec<_>>());
    let post = |length| dev.request("POST", "/read").body("x".repeat(length)).send();
    assert_eq!((&*post(1000).ok(), post(1001).error()), ("1000", Some("body_too_large")));
    assert_eq!(dev.get("/compute").ok(), "done");
    assert_eq!(dev.get("/large").error(), Some("response_too_large"));
    let endless = dev.request("GET", "/endless").stream();
    assert_eq!(dev.get("/hang").error(), Some("response_timeout"));
    assert!(endless.finish().is_err());
    assert_eq!(dev.get("/bomb").error(), Some("memory_limit"));
}

#[test]
fn nested_calls_get_through_on_a_node_that_has_room_for_one_instance() {
    let fetch = "async (request) => new Response(await (await fetch(new URL('/inner', request.url))).text())";
    let site = with_function(Site::new(), "outer", fetch, "path: '/outer'");
    let site = with_function(site, "inner", "() => new Response('deep')", "path: '/inner'")
        .function("wrap", "/*", "export default (_, { next }) => next()");
    let dev = site.serve(&["--node-memory-mib", "512", "--queue-timeout", &scaled_flag(20_000)]);
    assert_eq!(dev.get("/outer").ok(), "deep");
}

#[test]
fn a_deploy_stops_at_a_function_that_does_not_load_or_could_be_called_unguarded() {
    let cluster = Cluster::start(1);
    let site =
        with_function(Site::new(), "report", "() => new Response('one')", "path: '/admin/report'");
    cluster.deploy(&site, "shop");
    let path = site.path();
    let refuse = |more: &[&str]| {
        cluster.refuse(&[&["deploy", path.to_str().unwrap(), "--site", "shop"], more].concat())
    };

    site.write("netlify/functions/broken.ts", "const count: number = 0;\nif (!count) throw new Error('no count');\nexport default () => {};");
    for said in [refuse(&[]), refuse(&["--prod"])] {
        assert!(
            said.contains("no count") && said.contains("netlify/functions/broken.ts:2"),
            "{said}"
        );
    }
    site.write("netlify/functions/broken.ts", "import { path } from 'somewhere';\nexport default () => {};\nexport const config = { path };");
    assert!(refuse(&[]).contains("broken.ts: `config.path` is read without running the function"));
    site.write(
        "netlify/functions/broken.ts",
        "export default () => {};\nexport const config = { schedule: 'nightly' };",
    );
    assert!(refuse(&[]).contains("broken.ts:2: \"nightly\" is not a schedule"));
    fs::remove_file(path.join("netlify/functions/broken.ts")).unwrap();

    site.write_function(
        "guard",
        "/admin/*",
        "export default () => new Response('', { status: 401 })",
    );
    site.write("public/_redirects", "/en/* /:splat 200");
    assert!(refuse(&[]).contains("runs the serverless function `report` at /en/admin/report"));
    assert_eq!(cluster.get("shop", "/admin/report").ok(), "one");

    let explained = cluster.run(&["explain", "/admin/report", "--deployed", "--site", "shop"]);
    assert!(explained.contains("the serverless function report on /admin/report"), "{explained}");
}

#[test]
fn with_an_upstream_the_last_build_is_left_out() {
    let framework = Site::new().function(
        "all",
        "/*",
        "export default (request) => new Response(`live ${request.url}`)",
    );
    let framework = framework.serve(&[]);
    let site = with_function(Site::bare(), "own", "() => new Response('own')", "path: '/api'")
        .file("netlify.toml", "[build]\ncommand = 'make'\npublish = 'dist'\n[[redirects]]\nfrom = '/*'\nto = '/index.html'\nstatus = 200");
    let dev = site.serve(&["--upstream", &framework.url("")]);
    assert_eq!(dev.get("/src/main.ts").ok(), format!("live {}", dev.url("/src/main.ts")));

    site.write("dist/index.html", "stale");
    site.write(
        ".netlify/v1/functions/ssr.mjs",
        "export default () => new Response('stale'); export const config = { path: '/*' };",
    );
    assert!(dev.get("/").ok().starts_with("live"));
    assert_eq!(dev.get("/api").ok(), "own");
}
