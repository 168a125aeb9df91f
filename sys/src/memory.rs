use std::{fs::File, io};

use memmap2::Mmap;

/// Maps a file that nothing will change: an image or a snapshot, once it has been written.
pub fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: Tindra writes such files once, in folders that only it may write to, and replaces them by
    // renaming. So the mapped bytes do not change.
    unsafe { Mmap::map(file) }
}
