//! The edges that send this node requests, which it calls back for images, variables and `next()`.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{TryStreamExt, stream};
use http::{HeaderValue, Request, Response, header::HOST};
use http_body_util::StreamBody;
use hyper::body::Frame;
use parking_lot::RwLock;
use tindra_net::{Body, Credentials, Endpoint, Mux, Pool, body};
use tindra_protocol::{ServiceId, Variables, fleet::Role, link};
use tokio::fs::File;
use tokio_util::io::ReaderStream;

/// Beyond this many, the edge that has been known the longest is forgotten until it calls again.
const MAX_EDGES: usize = 1024;
const MAX_VARIABLES_BYTES: usize = 1 << 20;

pub(crate) struct Edge {
    address: HeaderValue,
    /// What an instance is told in place of the address.
    pub(crate) handle: HeaderValue,
    pub(crate) callbacks: Mux<Endpoint>,
    /// For images and variables. A long download holds up no callback.
    downloads: Pool<Endpoint>,
}

#[derive(Default)]
pub(crate) struct Edges {
    /// The one in this process.
    local: OnceLock<Arc<Edge>>,
    known: RwLock<Vec<Arc<Edge>>>,
    credentials: Option<Credentials>,
}

impl Edges {
    pub(crate) fn new(credentials: Option<Credentials>) -> Self {
        Self { credentials, ..Self::default() }
    }

    /// Only the first call counts.
    pub(crate) fn set_local(&self, endpoint: Endpoint) -> Result<()> {
        let address = endpoint.to_string().try_into()?;
        _ = self.local.set(Edge::new(address, endpoint));
        Ok(())
    }

    fn find(&self, is_it: impl Fn(&&Arc<Edge>) -> bool) -> Option<Arc<Edge>> {
        let local = self.local.get().filter(&is_it).cloned();
        local.or_else(|| self.known.read().iter().find(is_it).cloned())
    }

    pub(crate) fn at(&self, address: &HeaderValue) -> Result<Arc<Edge>> {
        if let Some(edge) = self.find(|edge| edge.address == address) {
            return Ok(edge);
        }
        let mut endpoint: Endpoint = str::from_utf8(address.as_bytes())?.parse()?;
        if let Some(credentials) = &self.credentials {
            ensure!(!endpoint.is_unix(), "an edge of a cluster is called back over TLS");
            endpoint = endpoint.secured(credentials, Role::Edge);
        }
        // A copy, since a received value keeps its connection's whole buffer alive.
        let edge = Edge::new(HeaderValue::from_bytes(address.as_bytes())?, endpoint);
        let mut edges = self.known.write();
        if edges.len() == MAX_EDGES {
            edges.remove(0);
        }
        edges.push(edge.clone());
        Ok(edge)
    }

    pub(crate) fn by_handle(&self, handle: &HeaderValue) -> Option<Arc<Edge>> {
        self.find(|edge| edge.handle == handle)
    }
}

impl Edge {
    fn new(address: HeaderValue, endpoint: Endpoint) -> Arc<Self> {
        Arc::new(Self {
            address,
            handle: fastrand::u64(..).into(),
            callbacks: Mux::new(endpoint.clone()),
            downloads: Pool::new(endpoint),
        })
    }

    /// Stands in for an edge, with the images that lie in `folder` under their digests.
    pub(crate) fn of_folder(folder: PathBuf) -> Arc<Self> {
        let endpoint = Endpoint::unix(&folder).in_process(Arc::new(move |request| {
            let file = folder.join(request.uri().path().trim_start_matches(link::IMAGES_PATH));
            Box::pin(async {
                let pieces = stream::once(File::open(file))
                    .map_ok(|file| ReaderStream::with_capacity(file, 1 << 20));
                Response::new(body::boxed(StreamBody::new(
                    pieces.try_flatten().map_ok(Frame::data),
                )))
            })
        }));
        Self::new(HeaderValue::from_static(""), endpoint)
    }

    pub(crate) async fn get(&self, path: String) -> Result<Response<Body>> {
        let request = Request::get(path).header(HOST, "edge").body(body::empty())?;
        let response = self.downloads.send(request).await.context("cannot reach the edge")?;
        if !response.status().is_success() {
            bail!("the edge answered {}", response.status());
        }
        Ok(response)
    }

    pub(crate) async fn variables(&self, service: ServiceId) -> Result<Variables> {
        let response = self.get(format!("{}{service}", link::VARIABLES_PATH)).await?;
        let json = body::collect(response.into_body(), MAX_VARIABLES_BYTES).await;
        Ok(serde_json::from_slice(&json.map_err(anyhow::Error::from_boxed)?)?)
    }
}
