//! Each kind of import, in a running instance.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use serde_json::json;

use crate::harness::Site;

/// Exports `add(a, b)`.
const WASM: &[u8] = b"\0asm\x01\0\0\0\
    \x01\x07\x01\x60\x02\x7f\x7f\x01\x7f\
    \x03\x02\x01\0\
    \x07\x07\x01\x03add\0\0\
    \x0a\x09\x01\x07\0\x20\0\x20\x01\x6a\x0b";

/// Serves `module` to one request and then stops listening, so that only the deploy can have fetched it.
fn serve_once(module: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mod.ts", listener.local_addr().unwrap());
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{module}", module.len())
            .unwrap();
    });
    url
}

#[test]
fn every_kind_of_import_works_in_an_instance() {
    let remote = serve_once("export const remote: string = 'downloaded';");
    let site = Site::new()
        .file("netlify.toml", "build.publish = 'public'\nfunctions.deno_import_map = 'map.json'")
        .file("map.json", json!({ "imports": { "lib/": "./lib/", "remote": remote } }).to_string())
        .file("lib/add.wasm", WASM)
        .file("lib/own.txt", "own file")
        .file("node_modules/reader/package.json", "{}")
        .file("node_modules/reader/words/sv.js", "module.exports = 'hej'")
        .file("node_modules/reader/data.txt", "package file")
        .file(
            "node_modules/reader/index.js",
            "exports.read = () => require('fs').readFileSync(__dirname + '/data.txt', 'utf8');
             exports.word = (path) => require(path);",
        )
        .function(
            "all",
            "/all",
            r#"
            import { createHash } from "node:crypto";
            import { EOL } from "os";
            import ms from "npm:ms@2.1.3";
            import { add } from "lib/add.wasm";
            import { read, word } from "reader";
            import { remote } from "remote";

            export default async () => {
              await Deno.writeTextFile("/tmp/scratch", "written");
              return Response.json({
                node: createHash("sha256").update("abc").digest("hex").slice(0, 8) + EOL,
                npm: ms("2s"),
                wasm: add(2, 3),
                package: [read(), word("./words/sv.js")],
                remote,
                own: await Deno.readTextFile(new URL("../../lib/own.txt", import.meta.url)),
                tmp: await Deno.readTextFile("/tmp/scratch"),
              });
            };
            "#,
        )
        .file(
            "lib/fault.ts",
            "type Unused = 1;\n\nexport function fail(): never {\n  throw new Error('no luck');\n}",
        )
        .function("fault", "/fault", "export { fail as default } from 'lib/fault.ts';");
    let dev = site.serve(&[]);

    assert_eq!(
        dev.get("/all").json(),
        json!({
            "node": "ba7816bf\n",
            "npm": 2000,
            "wasm": 5,
            "package": ["package file", "hej"],
            "remote": "downloaded",
            "own": "own file",
            "tmp": "written",
        })
    );
    assert_eq!(dev.get("/fault").status, 500);
    dev.wait_for_log("site:lib/fault.ts:4:9");
}
