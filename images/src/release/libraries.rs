//! The host's dynamic loader and shared libraries, placed where that loader looks by default.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    error::{Error, Result},
    tools::output_of,
};

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const CXX_LIBRARY: &str = "libstdc++.so.6";
/// What native addons link to, or an older glibc loads by itself. A host need not have them all.
const EXTRAS: [&str; 12] = [
    CXX_LIBRARY,
    "libanl.so.1",
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libmvec.so.1",
    "libnss_dns.so.2",
    "libnss_files.so.2",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
];

/// Maps each file's path in the image to its path on the host. Of two libraries of one name, the later
/// program's is taken.
pub(super) fn needed_by(programs: &[&Path]) -> Result<BTreeMap<PathBuf, PathBuf>> {
    let mut found = BTreeMap::new();
    for program in programs {
        let mut loader = Command::new(LOADER);
        loader.env_clear().env("LD_PRELOAD", EXTRAS.join(":")).arg("--list").arg(program);
        found.extend(parse_listing(&output_of(&mut loader)?));
    }
    if !found.contains_key(Path::new(CXX_LIBRARY)) {
        tracing::warn!("this host has no {CXX_LIBRARY}, so most native addons will not load");
    }
    // The image has no ld.so.cache, but a loader always searches the folder of its own libc.
    let libc = found.get(Path::new("libc.so.6")).and_then(|libc| libc.parent());
    let libc = libc.ok_or_else(|| Error::Tool(format!("{LOADER} finds no glibc")))?;
    let home: PathBuf = libc.iter().take_while(|name| *name != "glibc-hwcaps").collect();
    found.insert(LOADER.into(), LOADER.into());
    Ok(found.into_iter().map(|(name, host_path)| (home.join(name), host_path)).collect())
}

/// Reads lines of the form `NAME => PATH (ADDRESS)`.
fn parse_listing(listing: &str) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    listing.lines().filter_map(|line| {
        let (name, path) = line.trim().rsplit_once(" (")?.0.split_once(" => ")?;
        Some((name.into(), path.into()))
    })
}
