//! End-to-end tests: the real `tindra` program, real Deno and real sockets.
//!
//! The same tests run under both isolations; [`harness`] lists the variables that steer them. Tests that
//! need a microVM are in `microvm` and `clones`, and are ignored unless the lab runs them.

mod harness;

mod apart;
mod backup;
mod blobs;
mod bodies;
mod builds;
mod cache;
mod canaries;
mod certificates;
mod clones;
mod cluster;
mod cluster_up;
mod conformance;
mod console;
mod deploys;
mod dev;
mod doctor;
mod egress;
mod examples;
mod explain;
mod findings;
mod forms;
mod frameworks;
mod full_disk;
mod harm;
mod help;
mod images;
mod imports;
mod isolation;
mod leaks;
mod lifecycle;
mod limits;
mod logs;
mod manual;
mod microvm;
mod microvm_fleet;
mod neighbours;
mod next;
mod operations;
mod origin;
mod origin_server;
mod owner;
mod package;
mod passwords;
mod placement;
mod placement_net;
mod platform;
mod postgres;
mod quick_start;
mod redirector;
mod rollouts;
mod rules;
mod scenarios;
mod server_defaults;
mod serverless;
mod serverless_jobs;
mod spill;
mod tenants;
mod tls;
mod variables;
mod waking;
