//! What stands behind the functions: static files, and connections to other servers.

pub(crate) mod blobs;
pub(crate) mod conditional;
pub(crate) mod dial;
mod verified;
