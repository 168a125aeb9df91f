//! Visitors' connections: accepting them, speaking HTTP/1.1 or HTTP/2, and closing those that stall.

mod bodies;
mod talk;
mod watch;

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use http::{HeaderValue, StatusCode, Version, header::CONNECTION};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
};

use self::{
    bodies::{Download, Upload},
    talk::Talk,
    watch::{Activity, Socket, Trouble},
};
use crate::{Sizes, Tls, client::Client, front, speculation, state::EdgeState};

/// Requests in progress on one HTTP/2 connection.
const MAX_STREAMS: u32 = 128;
/// Streams that a client may reset before the edge has looked at them.
const MAX_EARLY_RESETS: usize = 64;
/// What one HTTP/2 stream may buffer in each direction.
const STREAM_BUFFER_BYTES: u32 = 512 * 1024;
/// What all uploads of one HTTP/2 connection may buffer. One that nobody reads must not block the others.
const CONNECTION_BUFFER_BYTES: u32 = 8 * STREAM_BUFFER_BYTES;
/// The least that hyper accepts for an HTTP/1.1 connection's buffer, which is what limits a request's head.
const MIN_BUFFER_BYTES: usize = 8192;

type Protocols = auto::Builder<TokioExecutor>;

pub(crate) async fn accept(edge: &Arc<EdgeState>, listener: TcpListener, tls: Option<Tls>) {
    let protocols = Arc::new(protocols(&edge.config.sizes));
    while let Ok(permit) = edge.connections.clone().acquire_owned().await {
        let (stream, peer) = tindra_net::accept(&listener).await;
        // The worker's runtime is to watch the socket, so this one lets go of it.
        let Ok(stream) = stream.into_std() else { continue };
        let client = Client { ip: peer.ip().to_canonical(), https: tls.is_some() };
        let (shared, protocols, tls) = (edge.clone(), protocols.clone(), tls.clone());
        edge.hand_out(edge.lifecycle.visitors.track_future(async move {
            let Ok(stream) = TcpStream::from_std(stream) else { return };
            let activity = Arc::new(Activity::default());
            let socket = Socket::new(stream, activity.clone(), permit);
            let Some(tls) = tls else {
                return converse(&shared, &protocols, socket, client, &activity).await;
            };
            let on_hello = |name: &str| speculation::on_client_hello(&shared, client, name);
            let handshake =
                tokio::time::timeout(shared.config.timeouts.idle, tls.accept(socket, on_hello));
            match shared.lifecycle.draining.until(Box::pin(handshake)).await {
                Some(Ok(Ok(stream))) => {
                    Box::pin(converse(&shared, &protocols, stream, client, &activity)).await
                }
                Some(Ok(Err(error))) => tracing::debug!("no TLS session with {peer}: {error}"),
                Some(Err(_)) | None => {}
            }
        }));
    }
}

fn protocols(sizes: &Sizes) -> Protocols {
    let mut builder = Protocols::new(TokioExecutor::new());
    builder
        .http1()
        .header_read_timeout(None)
        .max_buf_size(sizes.header_bytes.max(MIN_BUFFER_BYTES));
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
        .initial_stream_window_size(STREAM_BUFFER_BYTES)
        .initial_connection_window_size(CONNECTION_BUFFER_BYTES)
        .max_send_buf_size(STREAM_BUFFER_BYTES as usize)
        .max_header_list_size(sizes.header_bytes.try_into().unwrap_or(u32::MAX));
    builder
}

async fn converse<S>(
    edge: &Arc<EdgeState>,
    protocols: &Protocols,
    stream: S,
    client: Client,
    activity: &Arc<Activity>,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let service = service_fn(|request: http::Request<Incoming>| {
        let (edge, busy) = (edge.clone(), activity.begin());
        let request = request.map(|body| Upload::wrap(body, &edge.config, activity));
        async move {
            let version = request.version();
            let mut response = front::answer(&edge, client, request).await;
            if edge.lifecycle.leaving.is_raised()
                && version < Version::HTTP_2
                && response.status() != StatusCode::SWITCHING_PROTOCOLS
            {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            // What answered behind the edge spoke its own version of HTTP.
            *response.version_mut() = Version::HTTP_11;
            Ok::<_, Infallible>(response.map(|body| Download::new(body, busy)))
        }
    });
    let stream = TokioIo::new(Talk::new(stream, activity.clone()));
    let mut connection = pin!(protocols.serve_connection_with_upgrades(stream, service));
    let mut draining = pin!(edge.lifecycle.draining.raised());
    let mut trouble = pin!(activity.trouble(edge.config.timeouts));
    let mut closing = false;
    loop {
        tokio::select! {
            biased;
            ended = connection.as_mut() => {
                if let Err(error) = ended {
                    tracing::debug!("a connection from {} ended early: {error}", client.ip);
                }
                return;
            }
            () = &mut draining, if !closing => {}
            found = &mut trouble => {
                if closing || found == Trouble::Stalled {
                    return;
                }
                // An idle client is asked to leave, and gets a moment to do so.
                let idle = edge.config.timeouts.idle.min(Duration::from_secs(2));
                trouble.set(activity.trouble(crate::Timeouts { idle, ..edge.config.timeouts }));
                if found == Trouble::SlowHead {
                    // The connection's next read answers it.
                    activity.overdue.store(true, Relaxed);
                    closing = true;
                    continue;
                }
            }
        }
        closing = true;
        connection.as_mut().graceful_shutdown();
    }
}
