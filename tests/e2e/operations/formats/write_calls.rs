//! Makes calls of this release's shape, and notes what an agent does with them.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tindra_protocol::{
    BaseImages, Digest, Limits, MachineSpec, Runtime,
    call::{self, About, BodyMode, Call, Step},
    link,
    manifest::OnError,
};

use super::calls::play;

const FUNCTION: &str = r#"export default async (request, context) => {
  const { requestId, ip, geo, params, site, account, deploy, server } = context;
  switch (new URL(request.url).pathname) {
    case "/facts": {
      const told = { url: request.url, body: await request.text(), what: Netlify.env.get("WHAT") };
      return Response.json({ ...told, requestId, ip, geo, params, site, account, deploy, server });
    }
    case "/onward":
      request.headers.set("x-added", "1");
      return void context.cookies.set("seen", "yes");
    case "/rewrite":
      return new URL("/elsewhere?a=b", request.url);
    case "/callbacks": {
      const [other, cache] = [new URL("/other", request.url), await caches.open("store")];
      const said = [await request.text(), await (await context.next(new Request(other))).text()];
      said.push(await (await fetch(other, { method: "PUT", body: "sent" })).text());
      await cache.put(other, new Response("kept", { headers: { "cache-control": "max-age=60" } }));
      said.push(await cache.delete(other), await cache.match(other) === undefined);
      return new Response(said.join(", "));
    }
    default:
      throw new Error("on purpose");
  }
};"#;

pub(super) fn fixture(file: &Path) {
    assert!(!file.exists(), "{file:?} exists, and a fixture never changes");
    let page = OnError::Page("/sorry.html".into());
    let requests = [
        json!({ "line": format!("GET {}", link::HEALTH_PATH) }),
        json!({ "line": format!("POST {}", link::PREPARE_PATH) }),
        json!({ "line": format!("POST {}", link::LOAD_PATH) }),
        invocation("/facts", BodyMode::Inline, &OnError::Fail),
        invocation("/onward", BodyMode::None, &OnError::Fail),
        invocation("/rewrite", BodyMode::None, &OnError::Fail),
        invocation("/callbacks", BodyMode::Pull, &OnError::Fail),
        invocation("/throws", BodyMode::None, &OnError::Fail),
        invocation("/throws", BodyMode::None, &OnError::Bypass),
        invocation("/throws", BodyMode::None, &page),
    ];
    let script = json!({
        "function": FUNCTION,
        "spec": spec(),
        "answers": {
            link::VARIABLES_PATH: { "line": "200", "body": { "WHAT": "a variable" } },
            call::BODY_PATH: { "line": "200", "body": "pulled" },
            call::NEXT_PATH: { "line": "200", "body": "next" },
            call::FETCH_PATH: { "line": "200", "body": "fetched" },
            call::CACHE_PUT_PATH: { "line": "204" },
            call::CACHE_DELETE_PATH: { "line": "204" },
            call::CACHE_MATCH_PATH: { "line": "404", "headers": { call::CACHE_MISS.as_str(): "1" } },
        },
        "exchanges": requests.map(|request| json!({ "request": request })),
    });
    fs::write(file, format!("{:#}\n", play(script))).unwrap();
}

/// With a name in place of each image's digest.
fn spec() -> String {
    let names = ["RUNTIME", "PLATFORM", "FUNCTION"];
    let [runtime, platform, function] = names.map(Digest::of);
    let spec = MachineSpec {
        site: "shop".parse().unwrap(),
        runtime: Runtime::Deno,
        base: BaseImages { runtime, platform },
        timeout_seconds: None,
        function,
        variables: Digest::of("variables"),
        limits: Limits::default(),
    };
    names
        .iter()
        .fold(spec.to_string(), |spec, name| spec.replace(&Digest::of(name).to_string(), name))
}

fn invocation(path: &str, body: BodyMode, on_error: &OnError) -> Value {
    let geo = json!({ "city": "Turku", "country": { "code": "FI" }, "postalCode": "20100" });
    let geo = serde_json::from_value(geo).unwrap();
    let call = json!(Call {
        id: "r1",
        url: &format!("http://shop.localhost{path}"),
        ip: "192.0.2.7",
        geo: Some(&geo).filter(|_| path == "/facts"),
        chain: &[Step { name: "subject", params: [("name", "value")].into(), on_error }],
        body,
        visited: &["/before".into()],
        token: "opaque",
    });
    let about = About {
        site_id: "s1".into(),
        site_name: "shop".into(),
        site_url: "http://shop.localhost".into(),
        account_id: "a1".into(),
        deploy_id: "0123456789ab".into(),
        deploy_context: "production".into(),
        published: true,
        region: "local".into(),
    };
    let mut headers = json!({ call::CALL.as_str(): call, call::ABOUT.as_str(): about });
    let (method, content) = match body {
        BodyMode::None => ("GET", ""),
        BodyMode::Inline => ("POST", "inline"),
        BodyMode::Pull => {
            headers[call::LENGTH.as_str()] = "6".into();
            ("POST", "")
        }
    };
    json!({ "line": format!("{method} {}", link::INVOKE_PATH), "headers": headers, "body": content })
}
