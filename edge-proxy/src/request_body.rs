//! A request's body, which may be wanted more than once: by a function, and then by what stands behind it.
//!
//! Nothing is read until somebody asks. What is read is recorded, up to a limit, so that a later reader can
//! start from the beginning. Past the limit only the newest reader goes on, and memory stays flat.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use tindra_net::{
    Body,
    body::{self, BoxError},
};
use tindra_protocol::ErrorCode;

use crate::Sizes;

const REPLAY_CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub(crate) enum RequestBody {
    None,
    Whole(Bytes),
    Stream(Arc<Mutex<Upload>>),
}

/// Why a request's body did not arrive whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.summary())]
pub(crate) struct BodyError(pub ErrorCode);

impl RequestBody {
    pub(crate) fn new(source: Body, sizes: &Sizes) -> Self {
        if source.is_end_stream() {
            return Self::None;
        }
        Self::Stream(Arc::new(Mutex::new(Upload {
            length: source.size_hint().exact(),
            source,
            end: None,
            read: 0,
            recording: Some(Vec::new()),
            limit: sizes.replay_bytes,
            most: u64::MAX,
            newest_reader: 0,
            waiting: Vec::new(),
        })))
    }

    pub(crate) fn length(&self) -> Option<u64> {
        match self {
            Self::None => Some(0),
            Self::Whole(bytes) => Some(bytes.len() as u64),
            Self::Stream(upload) => upload.lock().length,
        }
    }

    /// Fails, now or when it is read, if the body is longer than `most`.
    pub(crate) fn limit(&self, most: u64) -> Result<(), ErrorCode> {
        if let Self::Stream(upload) = self {
            upload.lock().most = most;
        }
        if self.length() > Some(most) { Err(ErrorCode::BodyTooLarge) } else { Ok(()) }
    }

    /// Awaits `answer`, unless a whole `limit` goes by in which none of this body is taken.
    pub(crate) async fn with_timeout<T>(
        &self,
        limit: Duration,
        mut answer: Pin<&mut impl Future<Output = T>>,
    ) -> Option<T> {
        let taken = || if let Self::Stream(upload) = self { upload.lock().read } else { 0 };
        loop {
            let before = taken();
            match tokio::time::timeout(limit, &mut answer).await {
                Err(_) if taken() > before => {}
                outcome => return outcome.ok(),
            }
        }
    }

    /// What went wrong on the sender's side, if anything has.
    pub(crate) fn error(&self) -> Option<ErrorCode> {
        let Self::Stream(upload) = self else { return None };
        upload.lock().end?.err().map(|error| error.0)
    }

    /// Reads the body into memory if it is known to be no longer than `limit`.
    pub(crate) async fn gather(&mut self, limit: usize) -> Result<(), ErrorCode> {
        if matches!(self, Self::Stream(_)) && self.length().is_some_and(|len| len <= limit as u64) {
            let whole = body::collect(self.open()?, limit).await;
            *self = Self::Whole(whole.map_err(|_| self.error().unwrap_or(ErrorCode::BadRequest))?);
        }
        Ok(())
    }

    /// Whether [`Self::open`] would still give the whole body.
    pub(crate) fn can_replay(&self) -> bool {
        !matches!(self, Self::Stream(upload) if upload.lock().recording.is_none())
    }

    /// The body from its first byte.
    pub(crate) fn open(&self) -> Result<Body, ErrorCode> {
        match self {
            Self::None => Ok(body::empty()),
            Self::Whole(bytes) => Ok(body::full(bytes.clone())),
            Self::Stream(shared) => {
                let mut upload = shared.lock();
                if upload.recording.is_none() {
                    return Err(ErrorCode::BodyConsumed);
                }
                upload.newest_reader += 1;
                Ok(Body::new(Reader {
                    upload: shared.clone(),
                    number: upload.newest_reader,
                    position: 0,
                }))
            }
        }
    }

    /// Says that the holder will open the body once more at most. If there is no other, nothing is recorded.
    pub(crate) fn last_use(&self) {
        if let Self::Stream(upload) = self
            && Arc::strong_count(upload) == 1
        {
            upload.lock().limit = 0;
        }
    }
}

pub(crate) struct Upload {
    source: Body,
    length: Option<u64>,
    end: Option<Result<(), BodyError>>,
    read: u64,
    /// Every byte read, or `None` once there have been too many. It may pass `limit` by one chunk.
    recording: Option<Vec<u8>>,
    limit: usize,
    /// A longer body is an error.
    most: u64,
    newest_reader: u32,
    waiting: Vec<Waker>,
}

impl Upload {
    fn replay(&self, position: u64) -> Result<Bytes, BodyError> {
        let rest =
            self.recording.as_ref().and_then(|all| all.get(usize::try_from(position).ok()?..));
        let rest = rest.ok_or(BodyError(ErrorCode::BodyConsumed))?;
        Ok(Bytes::copy_from_slice(&rest[..rest.len().min(REPLAY_CHUNK_BYTES)]))
    }

    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
        reader: u32,
    ) -> Poll<Result<Option<Bytes>, BodyError>> {
        loop {
            if let Some(end) = self.end {
                return Poll::Ready(end.map(|()| None));
            }
            if self.recording.as_ref().is_none_or(|all| all.len() > self.limit) {
                if reader != self.newest_reader {
                    return Poll::Ready(Err(BodyError(ErrorCode::BodyConsumed)));
                }
                self.recording = None;
            }
            let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else {
                if !self.waiting.iter().any(|waker| waker.will_wake(cx.waker())) {
                    self.waiting.push(cx.waker().clone());
                }
                return Poll::Pending;
            };
            self.waiting
                .drain(..)
                .filter(|waker| !waker.will_wake(cx.waker()))
                .for_each(Waker::wake);
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) if self.read + data.len() as u64 > self.most => {
                    self.end = Some(Err(BodyError(ErrorCode::BodyTooLarge)));
                }
                Some(Ok(Ok(data))) => {
                    self.read += data.len() as u64;
                    self.recording.iter_mut().for_each(|all| all.extend_from_slice(&data));
                    return Poll::Ready(Ok(Some(data)));
                }
                Some(Ok(Err(_trailers))) => {}
                Some(Err(error)) => {
                    let error = error.downcast_ref().copied();
                    self.end = Some(Err(error.unwrap_or(BodyError(ErrorCode::BadRequest))));
                }
                None => self.end = Some(Ok(())),
            }
        }
    }
}

struct Reader {
    upload: Arc<Mutex<Upload>>,
    number: u32,
    position: u64,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let reader = self.get_mut();
        let mut upload = reader.upload.lock();
        let data = if reader.position < upload.read {
            Some(upload.replay(reader.position)?)
        } else {
            std::task::ready!(upload.poll_source(cx, reader.number))?
        };
        reader.position += data.as_ref().map_or(0, |data| data.len() as u64);
        Poll::Ready(data.map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.upload.lock().length == Some(self.position)
    }

    fn size_hint(&self) -> SizeHint {
        let length = self.upload.lock().length;
        length
            .map(|all| SizeHint::with_exact(all.saturating_sub(self.position)))
            .unwrap_or_default()
    }
}

/// The source wakes only the reader that asked last, which may be this one.
impl Drop for Reader {
    fn drop(&mut self) {
        self.upload.lock().waiting.drain(..).for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::{BodyExt, StreamBody};

    use super::*;

    /// `bytes` chunks of one byte each, under a replay limit of ten.
    fn counting(bytes: u8) -> RequestBody {
        let frames = (0..bytes).map(|byte| Ok::<_, BoxError>(Frame::data(Bytes::from(vec![byte]))));
        let source = body::boxed(StreamBody::new(futures_util::stream::iter(frames)));
        RequestBody::new(source, &Sizes { replay_bytes: 10, ..Sizes::default() })
    }

    async fn read(reader: Body) -> Vec<u8> {
        body::collect(reader, 100).await.unwrap().to_vec()
    }

    #[tokio::test]
    async fn a_body_at_the_limit_can_be_read_again() {
        let body = counting(10);
        let first = read(body.open().unwrap()).await;
        assert_eq!(first.len(), 10);
        assert_eq!(read(body.open().unwrap()).await, first);
    }

    #[tokio::test]
    async fn a_body_past_the_limit_can_be_read_once() {
        let body = counting(11);
        assert_eq!(read(body.open().unwrap()).await.len(), 11);
        assert_eq!(body.open().unwrap_err(), ErrorCode::BodyConsumed);
    }

    #[tokio::test]
    async fn an_abandoned_reader_takes_nothing_from_the_next() {
        let body = counting(50);
        let mut abandoned = body.open().unwrap();
        abandoned.frame().await.unwrap().unwrap();
        let next = body.open().unwrap();
        assert!(body::collect(abandoned, 100).await.is_err());
        assert_eq!(read(next).await, (0..50).collect::<Vec<_>>());
    }
}
