//! Safe wrappers for the system calls that `nix` and the standard library do not wrap safely, and the
//! sequence of them that writes a file durably.
//!
//! This is the only crate that may use `unsafe`. It must not know any other Tindra crate.

#![allow(unsafe_code)]

mod descriptors;
mod durable;
mod memory;
mod mount;
mod process;
mod random;
mod seccomp;
#[cfg(test)]
#[path = "../../../tests/skip.rs"]
mod skip;

pub use descriptors::{activated_sockets, receive_descriptors, send_descriptors};
pub use durable::Draft;
pub use memmap2::Mmap;
pub use memory::{cache_in_huge_pages, map_file};
pub use mount::DetachedMount;
pub use process::{Lifeline, confine_child, fork_into_namespaces};
pub use random::reseed_kernel;
pub use seccomp::seccomp_filter_length;
