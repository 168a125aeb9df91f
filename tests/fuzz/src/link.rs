//! Part of the `guest` target: the frames with which an instance answers a `POST` and a `HEAD`, which are
//! streams 1 and 2 of its link.

use std::{io, sync::Mutex};

use http::{Method, Request, StatusCode, header};
use http_body::Body as _;
use http_body_util::BodyExt;
use tindra_net::{Connect, Mux, SendError};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

const PREFIX_BYTES: usize = 9;
const DATA: u8 = 5;
const END: u8 = 6;
/// Frames arrive in pieces of this size, and are read in between.
pub(crate) const PIECE_BYTES: usize = 29;

struct Instance(Mutex<Option<DuplexStream>>);

impl Connect for Instance {
    type Stream = DuplexStream;

    async fn connect(&self) -> io::Result<DuplexStream> {
        Ok(self.0.lock().unwrap().take().expect("both requests share a connection"))
    }
}

pub(crate) fn check(frames: &[u8]) -> bool {
    let (near, mut far) = tokio::io::duplex(1 << 16);
    let mux = Mux::new(Instance(Some(near).into()));
    let instance = async {
        far.read_u8().await.unwrap();
        for piece in frames.chunks(PIECE_BYTES) {
            // The other end hangs up on nonsense.
            _ = far.write_all(piece).await;
            tokio::task::yield_now().await;
        }
        _ = far.shutdown().await;
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (post, head, ()) = runtime.block_on(async {
        let ask = |method, stream| exchange(&mux, method, sent(frames, stream));
        tokio::join!(ask(Method::POST, 1), ask(Method::HEAD, 2), instance)
    });
    post && head
}

/// The data of one stream, and whether it has an end.
fn sent(mut frames: &[u8], stream: u32) -> (Vec<u8>, bool) {
    let (mut data, mut ended) = (Vec::new(), false);
    while let Some((&[a, b, c, d, kind, ref number @ ..], rest)) =
        frames.split_first_chunk::<PREFIX_BYTES>()
        && let Some((payload, rest)) =
            rest.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)
    {
        match kind {
            DATA if *number == stream.to_le_bytes() => data.extend(payload),
            END if *number == stream.to_le_bytes() => ended = true,
            _ => {}
        }
        frames = rest;
    }
    (data, ended)
}

/// Whether a whole response came.
async fn exchange(mux: &Mux<Instance>, method: Method, (sent, ended): (Vec<u8>, bool)) -> bool {
    let request = Request::builder().method(&method).body(Default::default()).unwrap();
    let (head, mut body) = match mux.send(request).await {
        Ok(response) => response.into_parts(),
        Err(SendError::Unsent(error)) => panic!("the request could now run twice: {error}"),
        Err(SendError::Interrupted(_)) => return false,
    };
    let describes = method == Method::HEAD || head.status == StatusCode::NOT_MODIFIED;
    let lengths = head.headers.get_all(header::CONTENT_LENGTH).iter().count();
    let is_framed = head.headers.contains_key(header::TRANSFER_ENCODING);
    assert!(!is_framed && lengths <= usize::from(describes), "a second length: {head:?}");

    let (stated, mut received) = (body.size_hint().exact(), Vec::new());
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return false };
        received.extend(frame.into_data().unwrap());
        assert!(sent.starts_with(&received), "the data is not this stream's");
        assert!(stated.is_none_or(|stated| received.len() as u64 <= stated) && !describes);
    }
    assert!(ended, "a body that was cut off looks whole");
    assert!(stated.is_none_or(|stated| received.len() as u64 == stated));
    true
}
