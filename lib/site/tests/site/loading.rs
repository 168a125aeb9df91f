//! Running the owner's modules at deploy.

use std::{io::ErrorKind, net::TcpListener, thread};

use crate::support::{HANDLER, Site};

#[test]
fn top_level_code_finds_the_platform_and_only_the_sites_variables() {
    let mut site = Site::new();
    site.options.variables.insert("GREETING".into(), "hej".into());
    let facts = "[Netlify.env.get('GREETING'), Object.keys(Deno.env.toObject()).sort(), process.env.GREETING, \
                 Netlify.context === null, window === globalThis, typeof Buffer, typeof setImmediate, \
                 typeof (await caches.open('a')).match, Response.redirect('/a').status]";
    assert_eq!(
        site.evaluate("", facts),
        "hej,GREETING,NETLIFY_BLOBS_CONTEXT,NODE_ENV,hej,true,true,function,function,function,302"
    );
}

#[test]
fn top_level_code_cannot_connect_write_run_or_read_the_host() {
    let site = Site::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, target) = (listener.local_addr().unwrap(), site.path("written"));
    let attempts = format!(
        "const attempts = [() => fetch('http://{address}'), () => Deno.writeTextFile({target:?}, ''),
            () => new Deno.Command('/bin/true').output(), () => Deno.readTextFile({:?})];
         const names = await Promise.all(attempts.map(async (it) => it()).map((it) => it.catch((e) => e.name)));",
        site.file("secret", "").path("secret"),
    );
    assert_eq!(site.evaluate(&attempts, "names"), ["NotCapable"; 4].join(","));
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert!(!target.exists());
    site.function("probe.tsx", &format!("\nawait fetch('http://{address}');"))
        .fails(&["probe.tsx:2: ", "no network"]);
}

#[test]
fn local_storage_carries_nothing_from_one_build_to_another() {
    let code = "const found = localStorage.length; localStorage.setItem('left', 'behind');";
    for _ in 0..2 {
        assert_eq!(Site::new().evaluate(code, "[found, localStorage.left]"), "0,behind");
    }
}

#[test]
fn noise_and_leftover_work_do_not_disturb_the_build() {
    let code = "setInterval(() => {}, 1); Promise.reject(new Error('later')); console.error('x'.repeat(1e6));
                Deno.stdout.writeSync(new TextEncoder().encode('no line end')); await new Promise((r) => setTimeout(r, 5));";
    assert_eq!(Site::new().evaluate(code, "'done'"), "done");
}

#[test]
fn failure_is_blamed_on_the_right_file() {
    for (source, parts) in [
        ("\nlet a: = 1;", ["edge-functions/m.ts:2: ", "2 | let a: = 1;"]),
        (
            "type A = 1;\n\nthrow new Error('no luck');",
            ["m.ts:3: the function `m` does not load: Error: no luck", "3 | throw"],
        ),
        (
            "import '../lib/å b.ts';",
            ["netlify/lib/å b.ts:2: the function `m` does not load: TypeError", "2 | null.a"],
        ),
        ("\nimport './gone.ts';", ["m.ts:2: ", "there is no file netlify/edge-functions/gone.ts"]),
        ("import 'left-pad';", ["m.ts:1: ", "npm install left-pad"]),
        ("import 'node:nothing';", ["m.ts:1: ", "no built-in module"]),
        ("import { no } from 'node:os'; no();", ["m.ts:1: ", "'no'"]),
        ("import { no } from './a.ts'; no();", ["m.ts:1: ", "No matching export"]),
        ("throw 'text';", ["m.ts: ", "it threw \"text\""]),
        ("Deno.exit(3);", ["m.ts: ", "exit status: 3"]),
        ("await new Promise(() => {});", ["m.ts: ", "never resolved"]),
        ("export const a = 1;", ["m.ts: ", "default export must be a function"]),
        (
            "export default () => {}; export const config = 'a';",
            ["m.ts: ", "`config` must be an object"],
        ),
        (
            "export default () => {}; export const config = { a: 1n };",
            ["m.ts: ", "cannot be written as JSON"],
        ),
        (
            "export default () => {}; export const config = { pattern: /a/ };",
            ["m.ts: ", "holds a RegExp"],
        ),
    ] {
        let site = Site::new();
        site.function("a.ts", HANDLER)
            .function("z.ts", HANDLER)
            .file("netlify/lib/å b.ts", "\nnull.a;");
        site.function("m.ts", source).fails(&parts);
    }
}

#[test]
fn endless_loading_meets_the_time_limit() {
    let mut site = Site::new();
    site.options.limits.load_seconds = 3;
    site.function("m.js", "while (true);").fails(&["limit of 3 s"]);
}

#[test]
fn image_size_is_bounded() {
    let mut site = Site::new();
    site.options.limits.image_bytes = 10_000;
    site.declared("f.js", "{ path: '/' }").build();
    site.declared("f.js", &format!("{{ name: '{}' }}", "x".repeat(10_000)))
        .fails(&["limit of 10000 bytes"]);
}

#[test]
fn builds_share_a_cold_cache() {
    let cache = tempfile::tempdir().unwrap();
    let build = || {
        let mut site = Site::new();
        site.options.cache = cache.path().into();
        site.declared("f.js", "{ path: '/' }").manifest().image.unwrap()
    };
    let images =
        thread::scope(|scope| [(); 3].map(|()| scope.spawn(build)).map(|it| it.join().unwrap()));
    assert_eq!(images, [images[0]; 3]);
}
