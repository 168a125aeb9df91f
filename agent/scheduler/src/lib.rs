//! Decides which instances run on a node and which requests wait, as a pure state machine.
//!
//! A driver reports events to a [`Scheduler`], each with the time it happened. After every call it
//! carries out what [`Scheduler::poll_action`] returns, and makes sure that [`Scheduler::tick`] is
//! called by [`Scheduler::deadline`]. The agent is one such driver and the simulator is another.
//!
//! This crate must not know what an instance or a request is made of. It opens no file or socket,
//! reads no clock, and draws randomness only from its seed.

mod api;
mod config;
mod instance;
mod machine;
mod policy;
mod service;
pub mod simulate;
mod time;

pub use api::{
    Action, Arrival, Grant, InstanceKey, Loan, Profile, Refusal, Served, ServiceKey, Speculation,
    Stats, Ticket,
};
pub use config::{Config, KeepAlive, Order, Overload, UnknownPolicy};
pub use machine::Scheduler;
