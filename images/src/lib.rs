//! EROFS images, and the programs that go into them or run them.
//!
//! [`Tree`] writes an image and [`unpack`] reads one without the kernel's help. [`release`] builds the
//! images that hold no tenant code. [`deno`], [`node`], [`firecracker`] and [`kernel`] find the pinned programs.
//!
//! Everything here blocks. This crate must not know what a site, a request or an instance is.

mod cache;
mod erofs;
mod error;
mod release;
#[cfg(test)]
#[path = "../../tests/skip.rs"]
mod skip;
mod tools;

pub use cache::cache_dir;
pub use erofs::{MAX_DEPTH, Tree, UnpackError, unpack, unpack_bytes};
pub use error::Error;
pub use release::{node_image, release, transformer_image};
pub use tools::{
    DENO_VERSION, Firecracker, KERNEL_PACKAGES, KERNEL_SOURCE, NODE_VERSION, build_kernel, deno,
    firecracker, install_packages, installed_firecracker, kernel, kernel_version, node,
};
