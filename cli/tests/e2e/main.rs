//! End-to-end tests: the real `tindra` program, real Deno and real sockets.
//!
//! The same tests run under both isolations; [`harness`] lists the variables that steer them. Tests that
//! need a microVM are in `microvm` and `clones`, and are ignored unless the lab runs them.

mod harness;

mod bodies;
mod cache;
mod certificates;
mod clones;
mod cluster;
mod cluster_up;
mod conformance;
mod deploys;
mod dev;
mod egress;
mod explain;
mod frameworks;
mod imports;
mod isolation;
mod lifecycle;
mod limits;
mod microvm;
mod microvm_fleet;
mod neighbours;
mod origin;
mod origin_server;
mod placement;
mod placement_net;
mod platform;
mod postgres;
mod rollouts;
mod tls;
