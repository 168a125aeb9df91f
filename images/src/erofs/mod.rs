//! The one EROFS layout that Tindra uses: 4 KiB blocks, no compression and no inline data, so that a guest
//! can map every file directly (DAX).

mod format;
mod read;
mod tree;
mod write;

pub use read::{UnpackError, unpack, unpack_bytes};
pub use tree::Tree;

/// The most names that a path in an image may have.
pub const MAX_DEPTH: usize = 128;
