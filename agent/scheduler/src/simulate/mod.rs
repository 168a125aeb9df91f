//! Replays a trace in the format of the Azure Functions 2019 dataset through the scheduler.
//!
//! The model has memory and start slots but no CPU: a request runs for as long as the trace says,
//! however many run beside it. Nothing is shed, and a request fails only by waiting too long.

mod replay;
mod table;
mod trace;
mod workload;

pub use replay::{Outcome, replay};
pub use table::{Source, TraceError};
pub use trace::Trace;
pub use workload::{MAX_REQUESTS, Workload};
