//! The asking end of a link: which connection a request takes.

use std::{io, sync::Arc};

use bytes::Bytes;
use http::{Request, Response, header::UPGRADE, request::Parts};
use http_body::Body as _;
use tokio::sync::OnceCell;

use super::{
    MAX_DATA_BYTES,
    exchange::{Connection, Exchange},
    frame, wire,
};
use crate::{Body, BriefLock, Connect, Pool, SendError, body, workers::lane};

/// Connections to one peer: a shared one for each worker, and a [`Pool`] for
/// the requests that cannot share.
pub struct Mux<C> {
    pool: Pool<C>,
    lanes: BriefLock<Vec<Arc<Lane>>>,
}

/// One attempt to connect, whose outcome all who wait for it share.
#[derive(Default)]
struct Lane {
    opened: OnceCell<Result<Connection, Arc<io::Error>>>,
    generation: u64,
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(Ok(connection)) = self.opened.get() {
            connection.retire();
        }
    }
}

impl<C: Connect> Mux<C> {
    pub fn new(peer: C) -> Self {
        Self { pool: Pool::new(peer), lanes: BriefLock::default() }
    }

    pub fn peer(&self) -> &C {
        self.pool.peer()
    }

    /// Dropping the future or the response's body tells the peer that the client has left.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError> {
        if let Some(handler) = self.peer().handler() {
            return Ok(handler(request.map(body::full)).await);
        }
        let (head, body) = request.into_parts();
        if body.len() <= MAX_DATA_BYTES
            && !head.headers.contains_key(UPGRADE)
            && frame::request_fits(&head)
            && let Some(exchange) = self.begin(&head, &body).await?
        {
            drop((head, body));
            return exchange.response().await;
        }
        Box::pin(self.send_apart(head, body::full(body))).await
    }

    /// In HTTP/1.1, on a connection of its own.
    async fn send_apart(&self, mut head: Parts, body: Body) -> Result<Response<Body>, SendError> {
        frame::read_relayed(&mut head).map_err(SendError::Unsent)?;
        self.pool.send(Request::from_parts(head, body)).await
    }

    /// As [`Self::send`], for a request that [`super::relay_link`] took.
    pub async fn pass_on(&self, request: Request<Body>) -> Result<Response<Body>, SendError> {
        let (head, body) = request.into_parts();
        let bytes = match body.size_hint().exact() {
            Some(0) => Bytes::new(),
            Some(length) if length <= MAX_DATA_BYTES as u64 => {
                let whole = Box::pin(body::collect(body, MAX_DATA_BYTES)).await;
                whole.map_err(|error| SendError::Unsent(io::Error::other(error)))?
            }
            _ => return Box::pin(self.send_apart(head, body)).await,
        };
        self.send(Request::from_parts(head, bytes)).await
    }

    /// Later requests get new connections. Those in use close when their exchanges end.
    pub fn close_idle(&self) {
        self.lanes.lock().clear();
        self.pool.close_idle();
    }

    /// Gives nothing if this worker's connection has no room.
    async fn begin(&self, head: &Parts, body: &[u8]) -> Result<Option<Exchange>, SendError> {
        let lane = self.lane();
        let opened = match lane.opened.get() {
            Some(opened) => opened,
            None => Box::pin(lane.opened.get_or_init(|| self.open())).await,
        };
        let unsent = |error: &Arc<io::Error>| io::Error::new(error.kind(), error.clone());
        Ok(opened.as_ref().map_err(unsent).map_err(SendError::Unsent)?.begin(head, body))
    }

    /// This worker's, renewed if it has failed or is out of date.
    fn lane(&self) -> Arc<Lane> {
        let (mut lanes, index) = (self.lanes.lock(), lane());
        if lanes.len() <= index {
            lanes.resize_with(index + 1, Arc::default);
        }
        let (Lane { opened, generation: made_in }, generation) =
            (&*lanes[index], self.peer().generation());
        if *made_in != generation
            || opened.get().is_some_and(|opened| !opened.as_ref().is_ok_and(Connection::usable))
        {
            lanes[index] = Arc::new(Lane { opened: OnceCell::new(), generation });
        }
        lanes[index].clone()
    }

    async fn open(&self) -> Result<Connection, Arc<io::Error>> {
        let stream = self.peer().connect_link().await?;
        let connection = Connection::new();
        let driver = Driver(connection.clone());
        tokio::spawn(async move {
            let error = wire::drive(stream, &driver.0).await;
            driver.0.close(error);
        });
        Ok(connection)
    }
}

/// Closes its connection even if its task is dropped.
struct Driver(Connection);

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.close(io::ErrorKind::ConnectionAborted.into());
    }
}
