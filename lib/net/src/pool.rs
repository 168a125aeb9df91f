//! Keep-alive HTTP/1.1 connections to one peer.
//!
//! Each request has a connection to itself. So backpressure is the socket's own, an upgrade needs nothing
//! special, and dropping a response tells the peer that the client has left.

use std::{io, pin::Pin, sync::Arc};

use http::{Request, Response};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Body, body, body::BoxError, workers::lane};

/// Idle connections kept for one peer.
const MAX_IDLE: usize = 256;
/// The most that one connection buffers, and so the largest response head.
pub(crate) const MAX_BUFFER_BYTES: usize = 256 * 1024;
/// Header lines in one message on an internal link.
pub(crate) const MAX_HEADERS: usize = 256;

/// A peer in this process. It answers on the caller's thread, and nothing is encoded on the way.
pub type Handler = Arc<
    dyn Fn(Request<Body>) -> Pin<Box<dyn Future<Output = Response<Body>> + Send>> + Send + Sync,
>;

/// Opens a connection to a [`Pool`]'s peer.
pub trait Connect: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;

    fn connect(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// A connection for a [`crate::Mux`] to share, if the peer takes those elsewhere.
    fn connect_link(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send {
        self.connect()
    }

    /// A connection takes no new request once this has changed.
    fn generation(&self) -> u64 {
        0
    }

    /// If there is one, it takes every request, and no connection is opened.
    fn handler(&self) -> Option<&Handler> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// Nothing was sent, so any request may be tried elsewhere.
    #[error("cannot connect")]
    Unsent(#[source] io::Error),
    /// The peer may have acted on the request.
    #[error("the connection broke before the response")]
    Interrupted(#[source] BoxError),
}

struct Connection {
    sender: SendRequest<Body>,
    /// The worker that drives it.
    lane: usize,
    generation: u64,
}

type Idle = Arc<Mutex<Vec<Connection>>>;

pub struct Pool<C> {
    peer: C,
    idle: Idle,
}

impl<C: Connect> Pool<C> {
    pub fn new(peer: C) -> Self {
        Self { peer, idle: Idle::default() }
    }

    pub fn peer(&self) -> &C {
        &self.peer
    }

    /// Sends `request` as it stands. The connection is free again once the response's body is dropped.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<Body>, SendError> {
        if let Some(handler) = self.peer.handler() {
            return Ok(handler(request).await);
        }
        loop {
            let reused = self.take_idle();
            let fresh = reused.is_none();
            let mut connection = match reused {
                Some(connection) => connection,
                None => Box::pin(self.open()).await.map_err(SendError::Unsent)?,
            };
            match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    let lease = Lease { connection: Some(connection), idle: self.idle.clone() };
                    return Ok(response.map(|incoming| body::holding(incoming, lease)));
                }
                Err(mut error) => match error.take_message() {
                    Some(unsent) if !fresh => request = unsent,
                    Some(_) => return Err(SendError::Unsent(io::Error::other(error.into_error()))),
                    None => return Err(SendError::Interrupted(error.into_error().into())),
                },
            }
        }
    }

    /// Opens one connection ahead of its use.
    pub async fn preconnect(&self) -> io::Result<()> {
        let connection = self.open().await?;
        self.idle.lock().push(connection);
        Ok(())
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    /// This worker's newest. A connection that is still finishing its last exchange is passed over.
    fn take_idle(&self) -> Option<Connection> {
        let (mut idle, own) = (self.idle.lock(), lane());
        for index in (0..idle.len()).rev() {
            let Connection { sender, lane, generation } = &idle[index];
            if sender.is_closed() || *generation != self.peer.generation() {
                idle.remove(index);
            } else if *lane == own && sender.is_ready() {
                return Some(idle.remove(index));
            }
        }
        None
    }

    async fn open(&self) -> io::Result<Connection> {
        let generation = self.peer.generation();
        let stream = TokioIo::new(self.peer.connect().await?);
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_BUFFER_BYTES).max_headers(MAX_HEADERS);
        let (mut sender, connection) = builder.handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        sender.ready().await.map_err(io::Error::other)?;
        Ok(Connection { sender, lane: lane(), generation })
    }
}

struct Lease {
    connection: Option<Connection>,
    idle: Idle,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take().filter(|it| !it.sender.is_closed()) else {
            return;
        };
        let mut idle = self.idle.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push(connection);
    }
}
