//! End-to-end tests: the real `tindra` program, real Deno and real sockets.
//!
//! The same tests run under both isolations; [`harness`] lists the variables that steer them. Tests that
//! need a microVM are in `microvm` and `clones`, and are ignored unless the lab runs them.

mod harness;

mod clones;
mod conformance;
mod dev;
mod explain;
mod frameworks;
mod imports;
mod platform;
mod egress;
mod isolation;
mod lifecycle;
mod limits;
mod microvm;
