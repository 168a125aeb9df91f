//! The platform code, as a site sees it through a real edge and agent.
//!
//! `images/platform/tests` covers its rules one by one. These tests are for what takes all the parts.

use std::io::{Read, Write};

use serde_json::json;

use crate::harness::{Site, scaled_flag, wait_until};

#[test]
fn a_visitor_who_leaves_aborts_the_signal_and_cancels_the_stream() {
    let endless = r#"export default (request, { params }) => {
        request.signal.onabort = () => console.log(`${params.name} was aborted`);
        return new Response(new ReadableStream({
            start: (controller) => controller.enqueue(new TextEncoder().encode("first")),
            cancel: () => console.log(`${params.name} was cancelled`),
        }));
    };"#;
    let undecided = r#"export default async ({ signal }) => {
        console.log("thinking");
        await new Promise((resolve) => signal.onabort = resolve);
        console.log("gave up thinking");
    };"#;
    let site = Site::new()
        .function("a-wrap", "/endless/wrapped", "export default (_, { next }) => next();")
        .function("endless", "/endless/:name", endless)
        .function("undecided", "/undecided", undecided);
    let dev = site.serve(&[]);

    for name in ["direct", "wrapped"] {
        let mut response = dev.request("GET", &format!("/endless/{name}")).stream();
        response.read_until("first");
        assert!(!dev.log().contains(&format!("{name} was")));
        drop(response);
        dev.wait_for_log(&format!("{name} was aborted"));
        dev.wait_for_log(&format!("{name} was cancelled"));
    }

    let mut socket = std::net::TcpStream::connect(dev.address()).unwrap();
    socket.write_all(b"GET /undecided HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    dev.wait_for_log("thinking");
    drop(socket);
    dev.wait_for_log("gave up thinking");
}

#[test]
fn logs_name_their_function_and_request_and_errors_name_their_line() {
    let chatty = r#"export default (_, { requestId }) => {
        console.log("said", { in: "passing" });
        Promise.reject(new Error("stray rejection"));
        setTimeout(() => { throw new Error("stray timer"); });
        globalThis.visits = (globalThis.visits ?? 0) + 1;
        return Response.json([requestId, globalThis.visits]);
    };"#;
    let helper = "interface Erased {\n  field: number;\n}\n\
                  export function explode(): Erased {\n  throw new Error('deep fault');\n}\n";
    let faulty =
        "import { explode } from '../../lib/helper.ts';\n\nexport default () => explode();";
    let site = Site::new()
        .file("lib/helper.ts", helper)
        .function("chatty", "/chatty", chatty)
        .function("faulty", "/faulty", faulty);
    let dev = site.serve(&[]);

    let answer = dev.get("/chatty").json();
    for text in [r#"said { in: "passing" }"#, "stray rejection", "stray timer"] {
        let line = dev.wait_for_log(text);
        assert!(line.contains("chatty") && line.contains(answer[0].as_str().unwrap()), "{line}");
    }
    assert_eq!(dev.get("/chatty").json()[1], 2, "the stray errors ended the instance");

    let failed = dev.get("/faulty");
    assert_eq!((failed.status, failed.error()), (500, Some("function_error")));
    dev.wait_for_log("deep fault");
    dev.wait_for_log("lib/helper.ts:5:");
    dev.wait_for_log("faulty.ts:3:");
}

#[test]
fn background_work_outlasts_the_response_and_the_idle_timeout() {
    let source = r#"export default (request, { waitUntil }) => {
        const pause = Number.parseInt(Netlify.env.get("PAUSE"));
        waitUntil((async () => {
            await new Promise((resolve) => setTimeout(resolve, pause));
            const file = await fetch(new URL("/file.txt", request.url));
            console.log(`later: ${await request.text()}, ${await file.text()}`);
        })());
        return new Response("first");
    };"#;
    let site = Site::new().file("public/file.txt", "a file").function("later", "/later", source);
    let pause = format!("PAUSE={}", scaled_flag(1500));
    let dev = site.serve(&["--idle-timeout", &scaled_flag(300), "--env", &pause]);
    assert_eq!(dev.request("POST", "/later").body("a body").send().ok(), "first");
    dev.wait_for_log("later: a body, a file");
}

#[test]
fn a_websocket_reaches_a_function_behind_another() {
    let echo = r#"export default (request) => {
        const { socket, response } = Deno.upgradeWebSocket(request);
        socket.onmessage = ({ data }) => socket.send(data.toUpperCase());
        socket.onclose = () => console.log("the socket closed");
        return response;
    };"#;
    let wrap = "export default (_, { cookies, next }) => (cookies.set('a', '1'), next());";
    let dev = Site::new().function("a-wrap", "/*", wrap).function("echo", "/echo", echo).serve(&[]);

    let mut response = dev
        .request("GET", "/echo")
        .header("connection", "Upgrade")
        .header("upgrade", "websocket")
        .header("sec-websocket-version", "13")
        .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
        .stream();
    assert_eq!((response.reply.status, response.reply.header("set-cookie")), (101, Some("a=1")));
    // A text frame of two bytes, under a mask of zeros.
    response.socket().write_all(b"\x81\x82\0\0\0\0hi").unwrap();
    let mut frame = [0; 4];
    response.read_exact(&mut frame).unwrap();
    assert_eq!(&frame, b"\x81\x02HI");
    drop(response);
    dev.wait_for_log("the socket closed");
}

#[test]
fn a_site_fetches_itself_through_its_functions_up_to_a_depth() {
    let relay = r#"export default async (request, { params }) => {
        const { method, body } = request;
        const response = await fetch(new URL(`/${params.to}`, request.url), { method, body });
        return Response.json([response.status, new URL(response.url).pathname, await response.text()]);
    };"#;
    let echo = "export default async (request) => new Response(`echo ${await request.text()}`);";
    let site = Site::new()
        .file("public/_redirects", "/moved /file.txt 302\n")
        .file("public/file.txt", "a file")
        .function("relay", "/relay/:to", relay)
        .function("echo", "/echo", echo)
        .function("forever", "/forever", "export default (request) => fetch(request);");
    let dev = site.serve(&[]);

    let posted = dev.request("POST", "/relay/echo").body("sent").send();
    assert_eq!(posted.json(), json!([200, "/echo", "echo sent"]));
    assert_eq!(dev.get("/relay/moved").json(), json!([200, "/file.txt", "a file"]));
    assert_eq!(dev.get("/forever").status, 500);
    dev.wait_for_log("TypeError: loop_detected");
}

#[test]
fn more_callbacks_than_a_link_takes_can_be_open_at_once_and_each_is_read_whole() {
    // Each file is longer than the windows on its way, so none ends before it is read.
    const LENGTH: usize = 1_200_000;
    let many = r#"export default async (request, context) => {
        const responses = [];
        for (let n = 0; n < 260; n++) responses.push(await context.next());
        const seen = [];
        for (const response of [responses[0], responses[255], responses[259]]) {
          const { statusText, headers } = response;
          seen.push([statusText, headers.get("content-length"), (await response.bytes()).length]);
        }
        return Response.json(seen);
    };"#;
    let site = Site::new().file("public/long.bin", vec![1; LENGTH]);
    let dev = site.function("many", "/long.bin", many).serve(&[]);
    let each = json!(["OK", LENGTH.to_string(), LENGTH]);
    // The second visit finds the link free again, as the unread responses were let go.
    for _ in 0..2 {
        assert_eq!(dev.get("/long.bin").json(), json!([each, each, each]));
    }
}

#[test]
fn a_body_reaches_the_next_function_whatever_an_earlier_one_did_with_it() {
    let first = r#"export default async (request, { params, next }) => {
        if (params.how === "read") await request.text();
        if (params.how === "clone") await request.clone().text();
        if (params.how === "replace") return next(new Request(request, { headers: { "x-a": "1" } }));
        return new URL("/measure", request.url);
    };"#;
    let measure = "export default async (request) => Response.json((await request.text()).length);";
    let length = "export default (request) => new Response(request.headers.get('content-length'));";
    let site = Site::new()
        .function("first", "/body/:how", first)
        .function("length", "/length", length)
        .function("measure", "/(measure|body/replace)", measure);
    let dev = site.serve(&[]);

    let post = |path: &str, size| dev.request("POST", path).body(vec![b'x'; size]).send();
    for size in [10, 1_000_000] {
        assert_eq!(post("/length", size).ok(), size.to_string());
        for how in ["ignore", "read", "clone", "replace"] {
            assert_eq!(post(&format!("/body/{how}"), size).json(), size, "{how}");
        }
    }
    // More than the edge keeps for a replay.
    assert_eq!(post("/body/clone", 6_000_000).json(), 6_000_000);
}

#[test]
fn the_caches_global_keeps_entries_at_the_edge_until_they_are_purged() {
    let source = r#"export default async (request, { params, waitUntil }) => {
        const cache = await caches.open("notes");
        if (params.action === "put") {
            const headers = { "cache-control": "max-age=600", "cache-tag": "note" };
            waitUntil(cache.put("/note", new Response("kept", { headers })));
        } else if (params.action === "purge") {
            // The call that purgeCache() makes.
            const token = process.env.NETLIFY_PURGE_API_TOKEN;
            return fetch("https://api.netlify.com/api/v1/purge", {
                method: "POST",
                headers: { authorization: `Bearer ${token}` },
                body: JSON.stringify({ site_id: process.env.SITE_ID, cache_tags: ["note"] }),
            });
        }
        return await cache.match("/note") ?? new Response("nothing");
    };"#;
    let dev = Site::new().function("notes", "/notes/:action", source).serve(&[]);

    assert_eq!(dev.get("/notes/get").ok(), "nothing");
    dev.get("/notes/put").ok();
    wait_until("the entry to be stored", || dev.get("/notes/get").ok() == "kept");
    assert_eq!(dev.get("/notes/purge").status, 202);
    assert_eq!(dev.get("/notes/get").ok(), "nothing");
}

#[test]
fn the_example_site_does_what_its_page_says() {
    let dev = Site::copy_of("../examples/hello").serve(&[]);
    assert_eq!(dev.get("/hello?name=Ada").ok(), "Hello, Ada!\n");
    let page = dev.request("GET", "/").header("cookie", "visits=2").send();
    assert!(page.ok().contains("This is visit number 3."));
    assert_eq!(page.header("set-cookie"), Some("visits=3; SameSite=Lax; Path=/"));
    assert_eq!(dev.get("/style.css").status, 200);
    dev.request("GET", "/countdown").stream().read_until("data: 1\n\ndata: Lift-off!");
}
