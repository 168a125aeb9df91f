//! Agents are upgraded before edges, so this release's agent and instance must answer an earlier edge as that
//! edge expects. Each `calls-N.json` has a function, and what passed between the two as it was invoked.

use std::{
    env, fs, mem,
    path::Path,
    sync::{Arc, Mutex},
};

use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Bytes;
use serde_json::{Value, json};
use tindra_net::{Body, Endpoint, Listener, Mux, body, serve_link};
use tindra_protocol::fleet::Role;
use tokio::net::TcpListener;

use super::{fixtures, fixtures_of, messages::covers, write_calls};
use crate::harness::{Cluster, Site, deadline};

/// They differ from run to run.
const UNRECORDED: [&str; 4] =
    ["x-tindra-busy", "x-tindra-service", "x-tindra-start", "x-tindra-timing"];

#[test]
fn what_each_releases_edge_sent_is_answered_as_it_expects() {
    if let Ok(number) = env::var("TINDRA_WRITE_FIXTURE") {
        write_calls::fixture(&fixtures().join(format!("calls-{number}.json")));
    }
    for fixture in fixtures_of("calls") {
        let old: Value = serde_json::from_slice(&fs::read(fixture).unwrap()).unwrap();
        let new = play(old.clone());
        let [old, new] = [&old, &new].map(|script| script["exchanges"].as_array().unwrap());
        for (old, new) in old.iter().zip(new) {
            assert!(old["response"].is_object() && covers(new, old), "{old:#}\nbecame\n{new:#}");
        }
    }
}

/// Stands in for an edge, and fills in each exchange's `callbacks` and `response` from a real agent.
pub(super) fn play(mut script: Value) -> Value {
    let source = script["function"].as_str().unwrap();
    let site = Site::new().function("subject", "/*", source);
    let cluster = Cluster::start(1);
    cluster.deploy(&site, "shop");
    let node = cluster.status()["nodes"][0].take();
    let spec = spec(script["spec"].as_str().unwrap(), &node, &cluster.edges[0].data_dir());
    let (answers, heard) = (Arc::new(script["answers"].clone()), Arc::<Mutex<Vec<_>>>::default());

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let member = super::edge_in(&cluster.edges[0].data_dir()).unwrap();
    let agent: Endpoint = node["endpoint"].as_str().unwrap().parse().unwrap();
    let agent = Mux::new(agent.secured(member.credentials(), Role::Agent));
    let (edge, [listener]) = runtime.block_on(async {
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (
            tcp.local_addr().unwrap(),
            Listener::mutual_tls(tcp, member.credentials(), [&[Role::Agent]]),
        )
    });
    let log = heard.clone();
    runtime.spawn(async move {
        loop {
            let (stream, answers, log) = (listener.accept().await, answers.clone(), log.clone());
            let answer = move |request| answer(request, answers.clone(), log.clone());
            tokio::spawn(serve_link(stream, answer));
        }
    });

    for exchange in script["exchanges"].as_array_mut().unwrap() {
        let (line, headers, content) = parts(&exchange["request"]);
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        request.headers_mut().unwrap().extend(headers);
        let request = request.header("x-tindra-spec", &spec);
        let request = request.header("x-tindra-edge", edge.to_string()).body(content).unwrap();
        exchange["response"] = runtime.block_on(async {
            let response = tokio::time::timeout(deadline(), agent.send(request)).await;
            let (head, content) = response.unwrap().unwrap().into_parts();
            record(head.status.as_str(), &head.headers, content).await
        });
        exchange["callbacks"] = mem::take(&mut *heard.lock().unwrap()).into();
    }
    script
}

/// An edge names the images that the node announced, and the one in the only manifest that it has.
fn spec(template: &str, node: &Value, edge_data: &Path) -> String {
    let objects = fs::read_dir(edge_data.join("blobs")).unwrap().map(Result::unwrap);
    let mut small = objects.filter(|object| object.metadata().unwrap().len() < 1 << 20);
    let read = |object: fs::DirEntry| serde_json::from_slice(&fs::read(object.path()).ok()?).ok();
    let manifest: Value = small.find_map(read).unwrap();
    let images = [
        ("FUNCTION", &manifest["image"]),
        ("PLATFORM", &node["platform"]),
        ("RUNTIME", &node["runtime"]),
    ];
    images.iter().fold(template.into(), |spec: String, (name, digest)| {
        spec.replace(name, digest.as_str().unwrap())
    })
}

async fn answer(
    request: Request<Body>,
    answers: Arc<Value>,
    heard: Arc<Mutex<Vec<Value>>>,
) -> Response<Body> {
    let (head, content) = request.into_parts();
    // What follows is the service's ID, which depends on the release.
    let is_variables = head.uri.path().starts_with("/variables/");
    let path = if is_variables { "/variables/" } else { head.uri.path() };
    if !is_variables {
        let line = format!("{} {}", head.method, head.uri);
        let callback = record(&line, &head.headers, content).await;
        heard.lock().unwrap().push(callback);
    }
    let (status, headers, content) = parts(&answers[path]);
    let mut response = Response::new(body::full(content));
    *response.status_mut() = status.parse::<StatusCode>().unwrap();
    *response.headers_mut() = headers;
    response
}

/// A message as a fixture has it. JSON is kept as JSON, so that a later release may add to it.
async fn record(line: &str, headers: &HeaderMap, content: Body) -> Value {
    let value = |text: &[u8]| {
        let object = serde_json::from_slice(text).ok().filter(Value::is_object);
        object.unwrap_or_else(|| String::from_utf8_lossy(text).into())
    };
    // The rest are HTTP's own.
    let is_ours =
        |name: &str| name.contains("tindra-") || name.contains("x-") || name.contains("cookie");
    let headers = headers.iter().map(|(name, text)| (name.to_string(), value(text.as_bytes())));
    let headers = headers.filter(|(name, _)| is_ours(name) && !UNRECORDED.contains(&&**name));
    let content = value(&body::collect(content, 1 << 16).await.unwrap());
    json!({ "line": line, "headers": Value::from_iter(headers), "body": content })
}

fn parts(message: &Value) -> (&str, HeaderMap, Bytes) {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let headers = message["headers"].as_object().into_iter().flatten();
    let headers =
        headers.map(|(name, value)| (name.parse().unwrap(), text(value).parse().unwrap()));
    let content = message.get("body").map(text).unwrap_or_default();
    (message["line"].as_str().unwrap(), headers.collect(), content.into())
}
