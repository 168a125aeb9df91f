use std::{fs::File, io, os::fd::AsRawFd};

use memmap2::{Mmap, MmapOptions};
use nix::{
    errno::Errno,
    fcntl::{PosixFadviseAdvice::POSIX_FADV_DONTNEED, posix_fadvise},
};

const HUGE_PAGE: usize = 2 << 20;
const MADV_COLLAPSE: libc::c_int = 25;

/// Maps a file that nothing will change: an image or a snapshot, once it has been written.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: Tindra writes such files once, in folders that only it may write to, and replaces them by
    // renaming. So the mapped bytes do not change.
    unsafe { Mmap::map(file) }
}

/// Has the page cache hold `file` in 2 MiB pages, so that whoever maps it takes one fault for each.
///
/// That works on tmpfs, and on file systems with large folios. On others it only reads the file in.
pub fn cache_in_huge_pages(file: &File) -> io::Result<()> {
    let length = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
    let length = length / HUGE_PAGE * HUGE_PAGE;
    if length == 0 {
        return Ok(());
    }
    // The kernel does not align every mapping for huge pages, so this one goes inside a larger one.
    let mut room = MmapOptions::new().len(length + HUGE_PAGE).map_anon()?;
    let start = room.as_ptr().align_offset(HUGE_PAGE);
    let start = room[start..].as_mut_ptr().cast();
    let flags = libc::MAP_SHARED | libc::MAP_FIXED;
    // SAFETY: the range lies inside `room`, which nothing reads or writes from here on, and which unmaps it.
    if unsafe { libc::mmap(start, length, libc::PROT_READ, flags, file.as_raw_fd(), 0) } != start {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the range is the mapping above, and no advice that is given here changes its contents.
    let advise = |advice| Errno::result(unsafe { libc::madvise(start, length, advice) });
    advise(libc::MADV_HUGEPAGE)?;
    if advise(MADV_COLLAPSE).is_err() {
        // Pages of a file on disk cannot be merged, but they can be dropped and read again.
        file.sync_data()?;
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED)?;
        advise(libc::MADV_POPULATE_READ)?;
    }
    Ok(())
}
