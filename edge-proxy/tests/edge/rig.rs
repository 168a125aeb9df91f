//! An edge, a scripted agent and a client.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::Value;
use tempfile::TempDir;
use tindra_edge::{ComputeNode, Config, DeploySpec, Edge, Hosts};
use tindra_net::{
    Body, Connect, Endpoint, Pool,
    body::{self, BoxError},
    serve_http1, serve_link,
};
use tindra_protocol::{
    Digest, MachineSpec, Release,
    manifest::{File, Manifest, PathPattern, Redirect, Route},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

pub(crate) type Lines<'a> = &'a [(&'a str, &'a str)];

/// What the scripted agent is asked.
pub(crate) struct Invocation {
    pub call: Value,
    pub headers: HeaderMap,
    pub body: Body,
    /// How many invocations came before it.
    pub number: usize,
    pub caller: Caller,
}

/// Calls back as an instance would, through its agent.
#[derive(Clone)]
pub(crate) struct Caller {
    pub token: String,
    pub service: String,
    edge: Endpoint,
}

impl Caller {
    pub(crate) async fn open(&self, path: &str, lines: Lines<'_>, body: &str) -> Response<Body> {
        let own = [("tindra-token", &*self.token), ("x-tindra-service", &*self.service)];
        let request = request("POST", path, &[lines, &own].concat(), body::full(body.to_owned()));
        Pool::new(self.edge.clone()).send(request).await.unwrap()
    }

    pub(crate) async fn call(&self, path: &str, lines: Lines<'_>, body: &str) -> Reply {
        Reply::of(self.open(path, lines, body).await).await
    }
}

impl Invocation {
    pub(crate) fn path(&self) -> &str {
        let url = self.call["url"].as_str().unwrap().strip_prefix("http://").unwrap();
        &url[url.find('/').unwrap()..]
    }

    pub(crate) fn chain(&self) -> String {
        let steps = self.call["chain"].as_array().unwrap().iter();
        steps.map(|step| step["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }
}

pub(crate) struct Rig {
    pub edge: Edge,
    pub address: SocketAddr,
    pub folder: TempDir,
    invocations: Arc<AtomicUsize>,
}

impl Rig {
    pub(crate) async fn new<F>(agent: impl Fn(Invocation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::with(|_| {}, agent).await
    }

    pub(crate) async fn with<F>(
        configure: impl FnOnce(&mut Config),
        agent: impl Fn(Invocation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let folder = tempfile::tempdir().unwrap();
        let [own, node] = ["edge", "agent"].map(|name| Endpoint::unix(folder.path().join(name)));
        let mut config = Config::new(folder.path(), own.clone()).unwrap();
        config.egress = config.egress.with_loopback();
        configure(&mut config);
        let edge = Edge::new(config).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(edge.clone().serve(listener, None));
        tokio::spawn(edge.clone().serve_internal(own.listen().unwrap()));

        let invocations = Arc::new(AtomicUsize::new(0));
        let (count, listener) = (invocations.clone(), node.listen().unwrap());
        let handle =
            Arc::new(move |request| agent(invocation(request, count.fetch_add(1, SeqCst))));
        tokio::spawn(async move {
            loop {
                let (stream, handle) = (listener.accept().await, handle.clone());
                tokio::spawn(serve_link(stream, move |request| handle(request)));
            }
        });
        let release = Release {
            deno: Digest::of("runtime"),
            node: None,
            transformer: None,
            platform: Digest::of("platform"),
        };
        edge.set_nodes(vec![ComputeNode { id: "node".into(), endpoint: node, weight: 1, release }]);
        Self { edge, address, folder, invocations }
    }

    pub(crate) fn invocations(&self) -> usize {
        self.invocations.load(SeqCst)
    }

    /// A deploy of the site `site`, whose files each hold their own name.
    pub(crate) fn site(&self, routes: Vec<Route>, files: &[&str]) -> DeploySpec {
        let image = Some(Digest::of("functions"));
        let files = files.iter().map(|name| (name.to_string(), self.store(name))).collect();
        DeploySpec::new(
            "site".parse().unwrap(),
            Manifest { image, routes, files, ..Manifest::default() },
        )
    }

    pub(crate) fn store(&self, content: impl AsRef<[u8]>) -> File {
        let file = File { digest: Digest::of(&content), size: content.as_ref().len() as u64 };
        std::fs::write(self.folder.path().join(file.digest.to_string()), content).unwrap();
        file
    }

    pub(crate) fn publish(&self, spec: DeploySpec) {
        self.edge.publish(&Hosts::Any, &self.edge.compile(spec).unwrap());
    }

    pub(crate) async fn open(
        &self,
        method: &str,
        path: &str,
        lines: Lines<'_>,
        body: Body,
    ) -> Response<Body> {
        Pool::new(Tcp(self.address)).send(request(method, path, lines, body)).await.unwrap()
    }

    pub(crate) async fn send(
        &self,
        method: &str,
        path: &str,
        lines: Lines<'_>,
        body: &str,
    ) -> Reply {
        Reply::of(self.open(method, path, lines, body::full(body.to_owned())).await).await
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "").await
    }
}

fn invocation(request: Request<Body>, number: usize) -> Invocation {
    let (http::request::Parts { headers, .. }, body) = request.into_parts();
    let text = |name: &str| headers[name].to_str().unwrap();
    let call: Value = serde_json::from_str(text("tindra-call")).unwrap();
    let caller = Caller {
        token: call["token"].as_str().unwrap().into(),
        service: text("x-tindra-spec").parse::<MachineSpec>().unwrap().service_id().to_string(),
        edge: text("x-tindra-edge").parse().unwrap(),
    };
    Invocation { call, headers, body, number, caller }
}

struct Tcp(SocketAddr);

impl Connect for Tcp {
    type Stream = TcpStream;

    async fn connect(&self) -> io::Result<TcpStream> {
        TcpStream::connect(self.0).await
    }
}

fn request(method: &str, path: &str, lines: Lines<'_>, body: Body) -> Request<Body> {
    let start = Request::builder().method(method).uri(path);
    let mut request =
        lines.iter().fold(start, |request, (name, value)| request.header(*name, *value));
    request.headers_mut().unwrap().entry("host").or_insert("site.test".parse().unwrap());
    request.body(body).unwrap()
}

pub(crate) fn respond(status: u16, lines: Lines<'_>, text: impl Into<String>) -> Response<Body> {
    let start = Response::builder().status(status);
    let response =
        lines.iter().fold(start, |response, (name, value)| response.header(*name, *value));
    response.body(body::full(text.into())).unwrap()
}

/// Hands the request back, changed as `request` says.
pub(crate) fn onward(request: Value) -> Response<Body> {
    let outcome = serde_json::json!({ "kind": "onward", "request": request });
    respond(200, &[("tindra-outcome", &outcome.to_string())], "")
}

/// A body that holds what is sent to it, and ends when the sender is dropped.
pub(crate) fn pipe() -> (mpsc::UnboundedSender<Result<String, BoxError>>, Body) {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Result<String, BoxError>>();
    let frames = futures_util::stream::poll_fn(move |cx| {
        receiver.poll_recv(cx).map_ok(|text| Frame::data(Bytes::from(text)))
    });
    (sender, body::boxed(StreamBody::new(frames)))
}

/// A route for an exact path, for a folder written `/folder/*`, or for a regex.
pub(crate) fn route(function: &str, path: &str) -> Route {
    Route {
        function: function.into(),
        path: pattern(path),
        declared_at: "test:1".into(),
        ..Route::default()
    }
}

pub(crate) fn pattern(path: &str) -> PathPattern {
    let regex = match path.strip_suffix("/*") {
        _ if path.starts_with('^') => path.to_owned(),
        Some(folder) => format!("^{folder}(?:/(.*))/?$"),
        None => format!("^{}/?$", path.replace('.', r"\.").replace('+', r"\+")),
    };
    PathPattern { source: path.into(), regex }
}

pub(crate) fn rule(from: &str, to: &str, status: u16) -> Redirect {
    Redirect {
        from: from.into(),
        to: to.into(),
        status,
        declared_at: "_redirects:1".into(),
        ..Redirect::default()
    }
}

/// Serves `handle` on loopback, and gives its URL.
pub(crate) async fn server<F>(
    handle: impl Fn(Request<Body>) -> F + Copy + Send + Sync + 'static,
) -> String
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve_http1(stream, handle));
        }
    });
    url
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub(crate) async fn of(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8_lossy(&body::collect(body, usize::MAX).await.unwrap()).into();
        Self { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// Empty if it is absent.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub(crate) fn error(&self) -> &str {
        self.header("x-tindra-error")
    }

    pub(crate) fn brief(&self) -> (u16, &str) {
        (self.status, &self.text)
    }
}
