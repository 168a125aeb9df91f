//! Part of the `guest` target: the frames in which an instance sends its callbacks.

use std::sync::Arc;

use http::Response;
use tindra_net::{body, serve_link_only};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::link::PIECE_BYTES;

const PREFACE: &[u8] = b"\0tindra link 1\n";
/// Far under the real limit, so that inputs reach it.
const MAX_CALLS: usize = 3;

/// Whether the link outlasted the input, and a call was answered. One to `/never` is not.
pub(crate) fn check(frames: &[u8]) -> bool {
    let (mut near, far) = tokio::io::duplex(1 << 20);
    let running = Arc::new(());
    let serve = serve_link_only(far, MAX_CALLS, |request| {
        let running = running.clone();
        async move {
            let _running = running;
            if request.uri() == "/never" {
                std::future::pending::<()>().await;
            }
            Response::new(body::full("answer"))
        }
    });
    let in_progress = async || {
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        Arc::strong_count(&running) - 1
    };
    let instance = async {
        for piece in [PREFACE].into_iter().chain(frames.chunks(PIECE_BYTES)) {
            _ = near.write_all(piece).await;
            assert!(in_progress().await <= MAX_CALLS, "the limit was passed");
        }
        let is_open = near.write_all(&[0]).await.is_ok();
        _ = near.shutdown().await;
        near.read_to_end(&mut Vec::new()).await.unwrap() > 0 && is_open
    };
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let answered = tokio::join!(serve, instance).1;
        assert_eq!(in_progress().await, 0, "a call outlived its link");
        answered
    })
}
