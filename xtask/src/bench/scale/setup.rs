//! What the parts of the large cluster share in setting it up.

use std::thread;

use anyhow::Result;

/// The sites whose functions are called. Each needs a running Deno.
pub(in crate::bench) const BUSY_SITES: usize = 32;
const THREADS: usize = 6;

/// For setting up, where much of the time goes in waiting for the disk.
pub(super) fn in_parallel<T: Sync, U: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let work = &work;
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(THREADS).max(1));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(move || share.iter().map(work).collect::<Result<Vec<_>>>()))
            .collect();
        let shares = threads.into_iter().map(|thread| thread.join().expect("it does not panic"));
        Ok(shares.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
