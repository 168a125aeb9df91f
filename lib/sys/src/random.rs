//! The kernel's random number generator.

use std::{fs::File, io, os::fd::AsRawFd};

use nix::{errno::Errno, request_code_none, request_code_write};

/// `struct rand_pool_info`, with its bytes.
#[repr(C)]
struct Entropy {
    bits: libc::c_int,
    length: libc::c_int,
    bytes: [u8; 32],
}

/// Mixes `seed` into the kernel's pool and re-keys its generator now. `random` is `/dev/urandom`.
pub fn reseed_kernel(random: &File, seed: &[u8; 32]) -> io::Result<()> {
    let add_entropy = request_code_write!(b'R', 3, 2 * size_of::<libc::c_int>());
    let reseed = request_code_none!(b'R', 7);
    let entropy = Entropy { bits: 256, length: 32, bytes: *seed };
    // SAFETY: RNDADDENTROPY reads the header and `length` bytes after it, all inside `entropy`.
    Errno::result(unsafe { libc::ioctl(random.as_raw_fd(), add_entropy, &raw const entropy) })?;
    // SAFETY: RNDRESEEDCRNG takes no argument.
    Errno::result(unsafe { libc::ioctl(random.as_raw_fd(), reseed) })?;
    Ok(())
}
