//! Many exchanges on one connection, for the links between edge, agent and instance, in both directions.
//!
//! System calls are most of what a small request costs, and here all that is ready shares one write and one
//! read. A request is a single frame, body included. A response is a head and then data, which the server
//! sends only as far as the client has given credit, so a slow reader holds up nobody else.
//!
//! The client opens with [`PREFACE`]. Upgrades and large requests travel in HTTP/1.1, on connections of their
//! own. An instance's ends are `link.ts` and `calls.ts` in `images/platform/deno`, which a tenant can replace, so
//! neither end here trusts the other.

mod batch;
mod client;
mod exchange;
mod frame;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use client::Mux;
pub use frame::fits_link;
pub use server::{relay_link, serve_link, serve_link_only};

/// Names the format's version. No HTTP request begins with its first byte.
const PREFACE: &[u8] = b"\0tindra link 1\n";
/// Exchanges in progress on one connection. More go over HTTP/1.1.
const MAX_STREAMS: usize = 4096;
/// The most of one response that is sent ahead of its reader.
const WINDOW_BYTES: usize = 512 * 1024;
/// A request's body, and one piece of a response's.
const MAX_DATA_BYTES: usize = 128 * 1024;
/// One frame: the largest head that HTTP/1.1 would carry, and a body.
const MAX_FRAME_BYTES: usize = 512 * 1024;
