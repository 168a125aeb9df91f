//! The separate judgements that the state machine combines. None knows of another.

pub(crate) mod breaker;
pub(crate) mod codel;
pub(crate) mod frozen;
mod histogram;
pub(crate) mod keep_alive;
pub(crate) mod limiter;
pub(crate) mod order;
pub(crate) mod speculator;
