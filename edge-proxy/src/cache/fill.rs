//! Filling the cache: one request runs the function while the others wait, and its visitor waits for nobody.
//!
//! However a fill ends (stored, not storable, too large, failed or abandoned), its lock is dropped and
//! those who wait look again.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use http::{HeaderValue, Method, header};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tindra_net::{Body, body::BoxError};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    policy::Policy,
    status::STATUS,
    store::{Draft, Scope, Source, Store},
    vary::Vary,
};
use crate::{
    Response, headers,
    lifecycle::Lifecycle,
    request::{Request, RequestContext},
    request_body::RequestBody,
};

/// The fills in progress, by key.
#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<Vec<u8>, CancellationToken>>);

pub(super) struct Lock {
    locks: Arc<Locks>,
    key: Vec<u8>,
}

impl Locks {
    /// The right to fill `key`, or else a token that is cancelled when its holder is done.
    pub(super) fn take(self: &Arc<Self>, key: Vec<u8>) -> Result<Lock, CancellationToken> {
        let mut held = self.0.lock();
        if let Some(done) = held.get(&key) {
            return Err(done.clone());
        }
        held.insert(key.clone(), CancellationToken::new());
        Ok(Lock { locks: self.clone(), key })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let done = self.locks.0.lock().remove(&self.key);
        done.inspect(CancellationToken::cancel);
    }
}

/// What a fill needs in order to store a response as it streams by.
pub(super) struct Recorder {
    pub store: Arc<Store>,
    pub lifecycle: Arc<Lifecycle>,
    /// How long a response is still read after its visitor has left.
    pub abandon_after: Duration,
}

/// What to do with the response that a cached function or a proxy target is about to give.
pub(crate) struct Fill {
    cache_status: &'static str,
    /// Absent if the response is not to be kept, whatever it says.
    keep: Option<Box<Keep>>,
}

struct Keep {
    recorder: Arc<Recorder>,
    request: Request,
    source: Source,
    asked_at: u64,
    lock: Option<Lock>,
}

impl Fill {
    pub(super) fn passing(cache_status: &'static str) -> Self {
        Self { cache_status, keep: None }
    }

    pub(super) fn new(
        recorder: &Arc<Recorder>,
        context: &RequestContext,
        request: &Request,
        source: Source,
        cache_status: &'static str,
        lock: Option<Lock>,
    ) -> Self {
        let request = Request { method: Method::GET, body: RequestBody::None, ..request.clone() };
        let keep = Keep {
            recorder: recorder.clone(),
            request,
            source,
            asked_at: context.deploy.purges.latest(),
            lock,
        };
        Self { cache_status, keep: Some(Box::new(keep)) }
    }

    /// The request that refreshes the entry: for all of it, whatever the visitor already has.
    pub(crate) fn refresh(&self) -> Option<Request> {
        let mut request = self.keep.as_ref()?.request.clone();
        headers::strip_conditions(&mut request.headers);
        request.headers.remove(header::RANGE);
        Some(request)
    }

    /// Ends a fill whose functions passed the request on.
    pub(crate) fn decline(self, context: &RequestContext) {
        self.keep.inspect(|keep| keep.give_up(context));
    }

    /// Labels the response and, if it may be kept, stores it as it streams by.
    pub(crate) fn complete(self, context: &Arc<RequestContext>, response: Response) -> Response {
        let (mut head, mut body) = response.into_parts();
        let plan = self.keep.and_then(|keep| {
            let policy = Policy::of_response(
                &keep.request.headers,
                head.status,
                &head.headers,
                SystemTime::now(),
            );
            // Another server knows its visitors by cookies, keys and addresses, and may not know that a shared
            // cache is in front of it. So it has to say that one may keep the response.
            let is_own = !matches!(keep.source, Source::Proxy(_));
            let policy = policy.filter(|policy| is_own || policy.public || policy.for_cdns);
            let fits = body.size_hint().lower() <= keep.recorder.store.largest_body as u64;
            let found = policy.filter(|_| fits).zip(Vary::of(&head.headers));
            // These say nothing of the next response, and an error must not displace a stale entry.
            let is_passing = matches!(head.status.as_u16(), 206 | 304 | 500..);
            let others_wait = matches!(keep.source, Source::Functions) || keep.lock.is_some();
            if found.is_none() && !is_passing && others_wait {
                keep.give_up(context);
            }
            Some((keep, found?))
        });
        if let Some((keep, (policy, vary))) = plan {
            let (status, headers, asked_at) = (head.status, head.headers.clone(), keep.asked_at);
            let draft = Draft { status, headers, policy, vary, asked_at };
            let (sender, pieces) = mpsc::unbounded_channel();
            let length = body.size_hint().exact();
            let lifecycle = keep.recorder.lifecycle.clone();
            lifecycle.spawn(keep.record(context.clone(), draft, body, sender));
            body = Body::new(Relayed { pieces, rest: None, length });
        }
        head.headers.append(STATUS, HeaderValue::from_static(self.cache_status));
        Response::from_parts(head, body)
    }
}

enum Piece {
    Data(Bytes),
    /// Recording has stopped, and this is what is left to send.
    Rest(Body),
    Broken(BoxError),
}

impl Keep {
    fn give_up(&self, context: &RequestContext) {
        let scope = Scope::of_response(context, &self.request.target, &self.source);
        self.recorder.store.mark_uncacheable(&scope, &context.facts(&self.request), Instant::now());
    }

    /// Reads the body as fast as it comes. The queue to the visitor holds no more than one entry may.
    async fn record(
        self: Box<Self>,
        context: Arc<RequestContext>,
        draft: Draft,
        mut body: Body,
        visitor: mpsc::UnboundedSender<Piece>,
    ) {
        let store = &self.recorder.store;
        let (mut recorded, mut pieces) = (Vec::new(), 0);
        // An endless stream must not be read for ever on behalf of nobody.
        let mut abandoned = std::pin::pin!(async {
            visitor.closed().await;
            tokio::time::sleep(self.recorder.abandon_after).await;
        });
        while !body.is_end_stream() {
            let frame = tokio::select! {
                frame = body.frame() => frame,
                () = &mut abandoned => return self.give_up(&context),
            };
            let data = match frame {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(error)) => return drop(visitor.send(Piece::Broken(error))),
                None => break,
            };
            recorded.extend_from_slice(&data);
            pieces += 1;
            _ = visitor.send(Piece::Data(Bytes::copy_from_slice(&data)));
            if recorded.len().max(pieces * size_of::<Piece>()) > store.largest_body {
                self.give_up(&context);
                return drop(visitor.send(Piece::Rest(body)));
            }
        }
        let scope = Scope::of_response(&context, &self.request.target, &self.source);
        store.put(&scope, &context.facts(&self.request), draft, recorded, Instant::now());
        _ = visitor.send(Piece::Rest(tindra_net::body::empty()));
    }
}

/// The visitor's side of a recording.
struct Relayed {
    pieces: mpsc::UnboundedReceiver<Piece>,
    rest: Option<Body>,
    length: Option<u64>,
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        loop {
            if let Some(rest) = &mut self.rest {
                return Pin::new(rest).poll_frame(cx);
            }
            match ready!(self.pieces.poll_recv(cx)).ok_or("the edge is shutting down")? {
                Piece::Data(data) => {
                    self.length = self.length.map(|left| left.saturating_sub(data.len() as u64));
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Piece::Rest(rest) => self.rest = Some(rest),
                Piece::Broken(error) => return Poll::Ready(Some(Err(error))),
            }
        }
    }

    fn size_hint(&self) -> http_body::SizeHint {
        let expected = || self.length.map(http_body::SizeHint::with_exact).unwrap_or_default();
        self.rest.as_ref().map_or_else(expected, Body::size_hint)
    }
}
