//! Uploads the objects that the control plane lacks, several at once, with a progress bar.

use std::{
    cell::Cell,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use http::Method;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tindra_protocol::{Digest, Hasher};

use super::api::{CONNECTIONS, Client};

/// `deploy` is its path in the API. Returns how many bytes the objects have.
pub(super) fn upload(
    client: &Client,
    deploy: &str,
    locate: &(dyn Fn(Digest) -> PathBuf + Sync),
    missing: &[Digest],
) -> Result<u64> {
    let mut queue = Vec::new();
    for &digest in missing {
        let file = locate(digest).metadata();
        let file = file.with_context(|| format!("cannot read {}", locate(digest).display()))?;
        queue.push((file.len(), digest));
    }
    // The largest are taken first, so that none is left to finish alone.
    queue.sort();
    let total = queue.iter().map(|object| object.0).sum();
    if queue.is_empty() {
        tracing::info!("Nothing to upload: the control plane has every file");
        return Ok(0);
    }
    tracing::info!("Uploading {} ({})", super::count(queue.len(), "file"), HumanBytes(total));
    let style = ProgressStyle::with_template("{bar:40} {bytes} of {total_bytes}, {eta} left")?;
    tindra_daemon::log::flush();
    let bar = ProgressBar::new(total).with_style(style);

    let queue = Mutex::new(queue);
    let next = || queue.lock().pop();
    let work = || {
        while let Some((size, digest)) = next() {
            let sent = Cell::new(0);
            let open = || -> Result<Box<dyn Read>> {
                bar.dec(sent.take());
                let file = File::open(locate(digest))?;
                Ok(Box::new(Counted { file, bar: &bar, sent: &sent }))
            };
            let path = format!("{deploy}/blobs/{digest}");
            let result = client.send::<()>(Method::PUT, &path, Some((size, &open)), true);
            if let Err(error) = result {
                queue.lock().clear();
                ensure!(
                    has_digest(&locate(digest), digest),
                    "{} changed during the deploy: deploy again",
                    locate(digest).display()
                );
                return Err(error);
            }
        }
        anyhow::Ok(())
    };
    let result = thread::scope(|scope| {
        let workers: Vec<_> =
            (0..CONNECTIONS.min(missing.len())).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("an upload panicked"))
    });
    bar.finish_and_clear();
    result.map(|()| total)
}

fn has_digest(path: &Path, digest: Digest) -> bool {
    let mut hasher = Hasher::default();
    File::open(path).and_then(|mut file| io::copy(&mut file, &mut hasher)).is_ok()
        && hasher.finish() == digest
}

struct Counted<'a> {
    file: File,
    bar: &'a ProgressBar,
    /// Taken off the bar again if the attempt fails.
    sent: &'a Cell<u64>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.bar.inc(length as u64);
        self.sent.update(|sent| sent + length as u64);
        Ok(length)
    }
}
