//! Proxy rules, the upstream origin, compression, rate limits and the visitor's place.

use std::io::{Read, Write};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use crate::{harness::Site, origin_server::OriginServer};

const PASS: &str =
    r#"export default (request: Request) => void request.headers.set("x-passed", "yes");"#;
const WRAP: &str = "export default (_: Request, context) => context.next();";

#[test]
fn proxy_rules_and_the_upstream_answer_what_no_file_does() {
    let origin = OriginServer::start();
    let config = format!(
        r#"[build]
        publish = "public"
        [[redirects]]
        from = "/api/*"
        to = "{}/v1/:splat"
        status = 200
        signed = "SECRET"
        headers = {{ x-key = "sesame" }}"#,
        origin.url
    );
    let dev = Site::new()
        .file("netlify.toml", config)
        .file("public/page.html", "a file")
        .file("public/_headers", "/*\n  x-rule: files only\n")
        .function("pass", "/*", PASS)
        .function("wrap", "/wrapped/*", WRAP)
        .serve(&["--upstream", &origin.url, "--env", "SECRET=hush"]);
    assert_eq!(dev.get("/page").ok(), "a file");
    assert_eq!(dev.get("/moved").header("location").unwrap(), dev.url("/here"));

    for (path, target) in
        [("/api/a%20b?c", "/v1/a%20b?c"), ("/other", "/other"), ("/wrapped/x", "/wrapped/x")]
    {
        let reply =
            dev.request("POST", path).header("x-forwarded-for", "192.0.2.1").body("form").send();
        let (seen, site) = (reply.json(), dev.address().to_string());
        assert_eq!((&seen["line"], &seen["length"]), (&json!(format!("POST {target}")), &json!(4)));
        let headers = seen["headers"].as_object().unwrap();
        assert_eq!(headers["host"], origin.url.trim_start_matches("http://"));
        assert_eq!(
            ["x-passed", "x-forwarded-for", "x-forwarded-host"].map(|name| &headers[name]),
            ["yes", "127.0.0.1", &site]
        );
        assert!(!headers.keys().any(|name| name.contains("tindra")), "{headers:?}");
        assert_eq!((reply.error(), reply.header("x-rule")), (None, None));
        assert_eq!(headers.contains_key("x-key"), path.starts_with("/api"));
    }

    let seen = dev.get("/api/").json();
    let (signed, mac) = seen["headers"]["x-nf-sign"].as_str().unwrap().rsplit_once('.').unwrap();
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, b"hush"), signed.as_bytes(), &decode(mac))
        .unwrap();
    let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
    assert_eq!(claims["iss"], "netlify");
}

#[test]
fn a_websocket_reaches_an_origin_directly_and_behind_functions() {
    let origin = OriginServer::start();
    let dev = Site::new()
        .file("public/_redirects", format!("/ruled {}/socket 200\n", origin.url))
        .function("pass", "/passed", PASS)
        .function("wrap", "/wrapped", WRAP)
        .serve(&["--upstream", &origin.url]);
    for (path, target) in [
        ("/ruled", "/socket"),
        ("/direct", "/direct"),
        ("/passed", "/passed"),
        ("/wrapped", "/wrapped"),
    ] {
        let mut socket = dev
            .request("GET", path)
            .header("connection", "keep-alive, Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA==")
            .stream();
        assert_eq!((socket.reply.status, socket.reply.header("x-target")), (101, Some(target)));
        for message in ["there", "and back"] {
            socket.socket().write_all(message.as_bytes()).unwrap();
            socket.read_until(message);
        }
    }
}

#[test]
fn an_open_stream_is_not_held_back_by_compression() {
    let source = r#"export default (request: Request) => {
      const body = new ReadableStream({ start: (stream) => stream.enqueue(new TextEncoder().encode("early")) });
      return new Response(body, { headers: { "content-type": request.headers.get("accept")! } });
    };"#;
    let dev = Site::new().function("open", "/", source).serve(&[]);
    let open = |kind| {
        dev.request("GET", "/").header("accept", kind).header("accept-encoding", "gzip").stream()
    };
    let mut events = open("text/event-stream");
    assert_eq!(events.reply.header("content-encoding"), None);
    events.read_until("early");

    let mut early = [0; 5];
    flate2::read::GzDecoder::new(open("text/html")).read_exact(&mut early).unwrap();
    assert_eq!(&early, b"early");
}

#[test]
fn rate_limits_count_each_visitor_behind_a_trusted_proxy() {
    let limited = |path: &str, rest: &str| {
        format!(
            r#"export default () => new Response("allowed");
            export const config = {{ path: "{path}", rateLimit: {{ windowLimit: 2, windowSize: 180, {rest} }} }};"#
        )
    };
    let dev = Site::new()
        .file("netlify/edge-functions/each.ts", limited("/each", r#"aggregateBy: ["ip"]"#))
        .file(
            "netlify/edge-functions/all.ts",
            limited("/all", r#"action: "rewrite", to: "/busy.html""#),
        )
        .file("public/busy.html", "busy")
        .serve(&["--trusted-proxy", "127.0.0.0/8"]);
    let ask = |path, from| dev.request("GET", path).header("x-forwarded-for", from).send();
    assert_eq!([1, 2, 3].map(|_| ask("/each", "192.0.2.1").status), [200, 200, 429]);
    let refused = ask("/each", "192.0.2.77, 192.0.2.1");
    assert_eq!(refused.error(), Some("rate_limited"));
    assert!((1..=180).contains(&refused.header("retry-after").unwrap().parse::<u32>().unwrap()));
    assert_eq!(ask("/each", "192.0.2.2").ok(), "allowed");
    let visitors = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    assert_eq!(visitors.map(|from| ask("/all", from).ok()), ["allowed", "allowed", "busy"]);
}

/// A value in the MaxMind DB format. Lengths must be under 29, and whole numbers under 256.
fn encode(key: &str, value: &Value) -> Vec<u8> {
    let size = |length: usize| u8::try_from(length).unwrap();
    match value {
        Value::String(text) => [&[0x40 | size(text.len())], text.as_bytes()].concat(),
        Value::Number(number) => {
            match (number.as_u64().map(|whole| whole.try_into().unwrap()), key) {
                (Some(whole), "build_epoch") => vec![1, 2, whole],
                (Some(whole), "node_count") => vec![0xc1, whole],
                (Some(whole), _) => vec![0xa1, whole],
                (None, _) => [&[0x68][..], &number.as_f64().unwrap().to_be_bytes()].concat(),
            }
        }
        Value::Array(items) => {
            [vec![size(items.len()), 4], items.iter().flat_map(|item| encode(key, item)).collect()]
                .concat()
        }
        Value::Object(map) => {
            let pairs = map
                .iter()
                .flat_map(|(key, value)| [encode("", &json!(key)), encode(key, value)].concat());
            [vec![0xe0 | size(map.len())], pairs.collect()].concat()
        }
        _ => unreachable!("the test uses no other kind"),
    }
}

/// A database of one node: addresses whose first bit is set have `record`, and the others nothing.
fn database(record: &Value) -> Vec<u8> {
    let metadata = json!({
        "binary_format_major_version": 2, "binary_format_minor_version": 0, "build_epoch": 1,
        "database_type": "Test-City", "description": { "en": "test" }, "ip_version": 4,
        "languages": ["en"], "node_count": 1, "record_size": 24,
    });
    let (nothing, first_record, separator) = ([0, 0, 1], [0, 0, 17], [0; 16]);
    [
        &nothing[..],
        &first_record,
        &separator,
        &encode("", record),
        b"\xab\xcd\xefMaxMind.com",
        &encode("", &metadata),
    ]
    .concat()
}

#[test]
fn a_geo_database_places_visitors_for_functions_and_rules() {
    let source = "export default (_: Request, { ip, geo }) => Response.json({ ip, geo });";
    let site = Site::new()
        .function("where", "/where", source)
        .file("public/_redirects", "/ /sv 302 Country=se\n");
    let record = json!({
        "city": { "names": { "en": "Malmö" } },
        "country": { "iso_code": "SE", "names": { "en": "Sweden", "sv": "Sverige" } },
        "subdivisions": [{ "iso_code": "M", "names": { "en": "Skåne" } }],
        "location": { "latitude": 55.6, "longitude": 13.5, "time_zone": "Europe/Stockholm" },
        "postal": { "code": "211 19" },
    });
    let file = site.root().join("city.mmdb");
    let flags = ["--geo-db", file.to_str().unwrap(), "--trusted-proxy", "127.0.0.0/8"];
    std::fs::write(&file, "not a database").unwrap();
    assert!(site.spawn(&flags).wait().only_error().contains("city.mmdb as a MaxMind database"));

    std::fs::write(&file, database(&record)).unwrap();
    let dev = site.serve(&flags);
    let from_sweden = |path| dev.request("GET", path).header("x-forwarded-for", "192.0.2.1").send();
    let geo = json!({
        "city": "Malmö", "country": { "code": "SE", "name": "Sweden" }, "subdivision": { "code": "M", "name": "Skåne" },
        "latitude": 55.6, "longitude": 13.5, "timezone": "Europe/Stockholm", "postalCode": "211 19",
    });
    assert_eq!(from_sweden("/where").json(), json!({ "ip": "192.0.2.1", "geo": geo }));
    assert_eq!(dev.get("/where").json(), json!({ "ip": "127.0.0.1", "geo": {} }));
    assert_eq!((from_sweden("/").header("location"), dev.get("/").status), (Some("/sv"), 404));
}
