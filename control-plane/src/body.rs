//! Reads a request's body, with a timeout for a caller that stalls.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use tindra_net::error_chain;

use crate::{Error, Result};

/// How long a caller may send none of a body.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads until the body ends or has passed `limit`. Returns what was read, and whether that is all.
pub(crate) async fn collect(body: &mut Body, limit: usize) -> Result<(Bytes, bool)> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit {
        match next_chunk(body).await? {
            Some(chunk) => bytes.extend_from_slice(&chunk),
            None => return Ok((bytes.into(), true)),
        }
    }
    Ok((bytes.into(), false))
}

/// Reads and drops about `limit` bytes at most. A client that is still sending would not hear an answer.
pub(crate) async fn drain(body: &mut Body, limit: u64) -> Result<()> {
    let mut read = 0;
    while read <= limit
        && let Some(chunk) = next_chunk(body).await?
    {
        read += chunk.len() as u64;
    }
    Ok(())
}

pub(crate) async fn next_chunk(body: &mut Body) -> Result<Option<Bytes>> {
    let broken = |cause: &str| Error::Invalid(format!("the body did not arrive: {cause}"));
    let frame = tokio::time::timeout(STALL_TIMEOUT, body.frame()).await;
    let frame = frame.map_err(|_| broken("it stalled"))?.transpose();
    let frame = frame.map_err(|error| broken(&error_chain(&error)))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
