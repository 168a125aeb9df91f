//! Files in memory: mapped, or cached in huge pages.

use std::{fs::File, io, ops::Range, os::fd::AsRawFd};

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

/// Has the page cache hold `range` of `file` in 2 MiB pages, so that whoever maps it takes one fault for each.
/// The range must begin on such a page, and may end past the file.
///
/// That works on tmpfs, and on file systems with large folios. On others it only reads the file in.
pub fn cache_in_huge_pages(file: &File, range: Range<u64>) -> io::Result<()> {
    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
    let length = usize::try_from(length).map_err(io::Error::other)? / HUGE_PAGE * HUGE_PAGE;
    if length == 0 {
        return Ok(());
    }
    // The kernel does not align every mapping for huge pages, so this one goes inside a larger one.
    let mut room = MmapOptions::new().len(length + HUGE_PAGE).map_anon()?;
    let start = room.as_ptr().align_offset(HUGE_PAGE);
    let start = room[start..].as_mut_ptr().cast();
    let (flags, offset) = (libc::MAP_SHARED | libc::MAP_FIXED, range.start.cast_signed());
    // SAFETY: the range lies inside `room`, which nothing reads or writes from here on, and which unmaps it.
    if unsafe { libc::mmap(start, length, libc::PROT_READ, flags, file.as_raw_fd(), offset) }
        != start
    {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the range is the mapping above, and no advice that is given here changes its contents.
    let advise = |advice| Errno::result(unsafe { libc::madvise(start, length, advice) });
    advise(libc::MADV_HUGEPAGE)?;
    if advise(MADV_COLLAPSE).is_err() {
        // Where a file's pages cannot be merged, they can be dropped and read again.
        file.sync_data()?;
        posix_fadvise(file, offset, (length as u64).cast_signed(), POSIX_FADV_DONTNEED)?;
        advise(libc::MADV_POPULATE_READ)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use nix::sys::memfd::{MFdFlags, memfd_create};

    use super::*;

    #[test]
    fn huge_pages_leave_a_file_of_any_length_as_it_was() {
        for length in [0, 5, HUGE_PAGE, 3 * HUGE_PAGE + 5] {
            let bytes: Vec<_> = (0..=250).cycle().take(length).collect();
            let mut file = File::from(memfd_create("image", MFdFlags::empty()).unwrap());
            file.write_all(&bytes).unwrap();
            for start in [0, HUGE_PAGE as u64] {
                // A kernel may have no huge pages to give.
                _ = cache_in_huge_pages(&file, start..u64::MAX);
                assert!(*map_file(&file).unwrap() == *bytes, "{length} bytes from {start}");
            }
        }
    }
}
