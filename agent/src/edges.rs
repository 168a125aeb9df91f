//! The edges that send this node requests, which it calls back for images, variables and `next()`.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use http::{HeaderValue, Request, Response, header::HOST};
use parking_lot::RwLock;
use tindra_net::{Body, Credentials, Endpoint, Mux, Pool, body};
use tindra_protocol::{ServiceId, Variables, fleet::Role, link};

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
    known: RwLock<Vec<Arc<Edge>>>,
    credentials: Option<Credentials>,
}

impl Edges {
    pub(crate) fn new(credentials: Option<Credentials>) -> Self {
        Self { known: RwLock::default(), credentials }
    }

    pub(crate) fn at(&self, address: &HeaderValue) -> Result<Arc<Edge>> {
        if let Some(edge) = self.known.read().iter().find(|edge| edge.address == address) {
            return Ok(edge.clone());
        }
        let mut endpoint: Endpoint = str::from_utf8(address.as_bytes())?.parse()?;
        if let Some(credentials) = &self.credentials {
            ensure!(!endpoint.is_unix(), "an edge of a cluster is called back over TLS");
            endpoint = endpoint.secured(credentials, Role::Edge);
        }
        let edge = Arc::new(Edge {
            // A copy, since a received value keeps its connection's whole buffer alive.
            address: HeaderValue::from_bytes(address.as_bytes())?,
            handle: fastrand::u64(..).into(),
            callbacks: Mux::new(endpoint.clone()),
            downloads: Pool::new(endpoint),
        });
        let mut edges = self.known.write();
        if edges.len() == MAX_EDGES {
            edges.remove(0);
        }
        edges.push(edge.clone());
        Ok(edge)
    }

    pub(crate) fn by_handle(&self, handle: &HeaderValue) -> Option<Arc<Edge>> {
        self.known.read().iter().find(|edge| edge.handle == handle).cloned()
    }
}

impl Edge {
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
