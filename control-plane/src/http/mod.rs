//! HTTP for both listeners. A route is declared once, with who may call it, and that declaration serves it,
//! guards it and documents it.

mod call;
mod json;
mod routes;
mod server;

pub(crate) use call::{Access, Call};
pub(crate) use json::{Json, json_response};
pub(crate) use routes::{Routes, allow, restrict};
pub(crate) use server::{acceptor, serve_internal, serve_public};
