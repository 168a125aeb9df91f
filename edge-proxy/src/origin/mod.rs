//! What stands behind the functions: static files, and connections to other servers.

pub(crate) mod conditional;
pub(crate) mod dial;
pub(crate) mod objects;
mod verified;
