//! Calls to background functions that have been accepted and have not yet succeeded: a file for each.
//!
//! They are on this edge's own disk, so accepting one needs no control plane. During a reload two processes
//! share the folder, so whoever runs a job holds a lock on its file.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, DirBuilder, File},
    io::{self, Read},
    net::IpAddr,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tindra_protocol::{
    call::HeaderList,
    format::{self, Marked},
};
use tindra_sys::Draft;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const FORMAT: u64 = 1;
/// Jobs that wait or run on one edge, for one site and for all.
const MAX_JOBS_OF_SITE: usize = 1000;
const MAX_JOBS: usize = 20_000;
/// Of one site's jobs, on one edge.
const MAX_RUNNING: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub site_id: String,
    pub function: String,
    pub params: Vec<(String, String)>,
    pub ip: IpAddr,
    pub https: bool,
    pub host: String,
    pub method: String,
    pub target: String,
    pub headers: HeaderList,
    /// In Base64.
    pub body: String,
    /// In milliseconds since 1970.
    pub accepted_at: u64,
    pub due_at: u64,
    pub failures: u32,
}

#[derive(Default)]
struct Known {
    files: HashSet<PathBuf>,
    /// How many each site has, and its places to run them in.
    sites: HashMap<String, (usize, Arc<Semaphore>)>,
}

pub(crate) struct Jobs {
    dir: PathBuf,
    known: Mutex<Known>,
}

/// This process's charge of one job. Dropping it leaves the file.
pub(crate) struct Ticket {
    jobs: Arc<Jobs>,
    path: PathBuf,
    site_id: String,
    places: Arc<Semaphore>,
}

/// A job that nobody else is running.
pub(crate) struct Claim {
    pub job: Job,
    path: PathBuf,
    _lock: File,
}

impl Jobs {
    pub(crate) fn new(dir: PathBuf) -> Arc<Self> {
        Arc::new(Self { dir, known: Mutex::default() })
    }

    /// Returns once `job` is on the disk, or gives `None` if too many wait. Blocks.
    pub(crate) fn add(self: &Arc<Self>, job: &Job) -> io::Result<Option<Ticket>> {
        let path = self.dir.join(format!("{}.{:032x}.json", job.site_id, fastrand::u128(..)));
        let Some(ticket) = self.ticket(path, &job.site_id) else { return Ok(None) };
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        write(&ticket.path, job).map(|()| Some(ticket))
    }

    /// Those in the folder that this process has no ticket for. Blocks.
    pub(crate) fn unattended(self: &Arc<Self>) -> Vec<Ticket> {
        let ticket = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            self.ticket(entry.path(), name.strip_suffix(".json")?.rsplit_once('.')?.0)
        };
        fs::read_dir(&self.dir).into_iter().flatten().flatten().filter_map(ticket).collect()
    }

    fn ticket(self: &Arc<Self>, path: PathBuf, site_id: &str) -> Option<Ticket> {
        let Known { files, sites } = &mut *self.known.lock();
        let of_site = sites.get(site_id).map_or(0, |site| site.0);
        if of_site == MAX_JOBS_OF_SITE || files.len() == MAX_JOBS || !files.insert(path.clone()) {
            return None;
        }
        let new = || (0, Arc::new(Semaphore::new(MAX_RUNNING)));
        let (count, places) = sites.entry(site_id.into()).or_insert_with(new);
        *count += 1;
        Some(Ticket { jobs: self.clone(), path, site_id: site_id.into(), places: places.clone() })
    }
}

impl Ticket {
    /// Waits for one of the site's places.
    pub(crate) async fn place(&self) -> Option<OwnedSemaphorePermit> {
        self.places.clone().acquire_owned().await.ok()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Known { files, sites } = &mut *self.jobs.known.lock();
        files.remove(&self.path);
        match sites.get_mut(&self.site_id) {
            Some((count @ 2.., _)) => *count -= 1,
            _ => drop(sites.remove(&self.site_id)),
        }
    }
}

impl Claim {
    /// `None` if the job is done, or is another process's for now. Blocks.
    pub(crate) fn take(path: PathBuf) -> io::Result<Option<Self>> {
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        // The last holder may have removed or replaced it since it was opened.
        if file.try_lock().is_err() || file.metadata()?.nlink() == 0 {
            return Ok(None);
        }
        let mut json = Vec::new();
        file.read_to_end(&mut json)?;
        format::check_json(&json, FORMAT).map_err(io::Error::other)?;
        Ok(Some(Self { job: serde_json::from_slice(&json)?, path, _lock: file }))
    }

    /// Stores the changes to `job`. Blocks.
    pub(crate) fn put_back(self) -> io::Result<()> {
        write(&self.path, &self.job)
    }

    /// Blocks.
    pub(crate) fn remove(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}

fn write(path: &Path, job: &Job) -> io::Result<()> {
    Draft::new(path, serde_json::to_vec(&Marked { format: FORMAT, value: job })?)?.replace()
}
