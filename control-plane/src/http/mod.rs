//! HTTP for both listeners. A route is declared once, with who may call it, and that one table serves
//! it, guards it and documents it.

mod call;
mod openapi;
mod route;
mod server;

pub(crate) use call::{Access, Call};
pub(crate) use openapi::document;
pub(crate) use route::{Json, Routes, json_response, next_chunk, read_json};
pub(crate) use server::{acceptor, serve_internal, serve_public};
