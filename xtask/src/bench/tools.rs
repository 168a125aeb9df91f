//! The programs that are measured, and the npm packages that some come from.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{packages, shell};

const PACKAGES: [(&str, &str); 5] = [
    ("h2load", "nghttp2-client"),
    ("openssl", "openssl"),
    ("nginx", "nginx-light"),
    ("npm", "npm"),
    ("wrk", "wrk"),
];

pub(super) struct Programs {
    pub(super) tindra: PathBuf,
    pub(super) deno: PathBuf,
    pub(super) nginx: PathBuf,
}

impl Programs {
    pub(super) fn find(tindra: &shell::Program) -> Result<Self> {
        crate::node::ensure()?;
        packages::ensure(&PACKAGES)?;
        Ok(Self {
            tindra: tindra.build()?,
            deno: tindra_images::deno(None)?,
            nginx: shell::find("nginx").context("nginx is not installed")?,
        })
    }
}

pub(super) struct Package {
    name: &'static str,
    pub(super) version: &'static str,
    integrity: &'static str,
}

pub(super) const WORKERD: Package = Package {
    name: "@cloudflare/workerd-linux-64",
    version: "1.20261211.1",
    integrity: "sha512-yKgtx8aOxOEKI1M0Oiisq7Yt2EkW6sDOnrATwPi5O+Qo19rPLLLxEEz+8FC8taWOHgjdNbM+QoC1pXtE0TYjYA==",
};

pub(super) const HONO: Package = Package {
    name: "hono",
    version: "4.13.28",
    integrity: "sha512-LasKPaq2ZPkVTAOZj374th7lD1UXJx3Pl6dBmGzMi1KAoLd9JIiRABP8mlA3oKKF5JQmVD3EtBMUjVY6CtCwtw==",
};

impl Package {
    /// Its files, which are downloaded into the cache the first time. None of its scripts is run.
    pub(super) fn unpacked(&self) -> Result<PathBuf> {
        let (cache, spec) =
            (tindra_images::cache_dir().join("bench"), format!("{}@{}", self.name, self.version));
        let kept = cache.join(spec.replace('/', "-"));
        if kept.exists() {
            return Ok(kept);
        }
        eprintln!("Downloading {spec}");
        fs::create_dir_all(&cache)?;
        let work = tempfile::tempdir_in(&cache)?;
        let mut pack = Command::new("npm");
        pack.args(["pack", "--json", "--ignore-scripts", &spec]).current_dir(&work);
        let packed: Value = serde_json::from_str(&shell::output(&mut pack)?)?;
        let (found, pinned) = (&packed[0]["integrity"], self.integrity);
        ensure!(found == pinned, "the checksum of {spec} is {found}, and should be {pinned}");
        let archive = packed[0]["filename"].as_str().context("npm named no file")?;
        shell::output(Command::new("tar").args(["-xzf", archive]).current_dir(&work))?;
        fs::rename(work.path().join("package"), &kept)?;
        Ok(kept)
    }
}

/// Every file under `dir`, by its path from there.
pub(super) fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = PathBuf::from(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?.iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    Ok(files)
}
