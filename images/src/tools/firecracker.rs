//! Firecracker and its jailer.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{download, on_path, version_of};
use crate::{
    cache::{Locked, cache_dir},
    error::{Context, Error, Result},
};

/// The release that is downloaded, and the oldest that is accepted: in 1.16.0 vsock can stay dead after a
/// restore.
const VERSION: &str = "1.16.1";
/// Of the x86-64 release archive.
const SHA256: &str = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6";

/// Two programs of one release.
#[derive(Clone, Debug)]
pub struct Firecracker {
    pub firecracker: PathBuf,
    pub jailer: PathBuf,
    pub version: String,
}

/// [`firecracker`], but with no download.
pub fn installed_firecracker(configured: Option<&Path>) -> Result<Firecracker> {
    find(configured, |cache| {
        let entry = cache.join(VERSION);
        let absent = || Error::Tool(format!("no Firecracker {VERSION} or newer is installed"));
        entry.exists().then(|| downloaded(&entry)).ok_or_else(absent)
    })
}

/// The `configured` Firecracker, or else one from `PATH`, the cache or a download. The jailer is looked for
/// beside it, then on `PATH`.
pub fn firecracker(configured: Option<&Path>) -> Result<Firecracker> {
    let url = format!(
        "https://github.com/firecracker-microvm/firecracker/releases/download/v{VERSION}/\
         firecracker-v{VERSION}-x86_64.tgz"
    );
    find(configured, |cache| cached_in(cache, &url, SHA256))
}

fn find(
    configured: Option<&Path>,
    from_cache: impl FnOnce(&Path) -> Result<Firecracker>,
) -> Result<Firecracker> {
    if let Some(path) = configured {
        return with_jailer(path.canonicalize().cannot("find Firecracker at", path)?);
    }
    let mut passed_over = String::new();
    for path in on_path("firecracker") {
        match with_jailer(path) {
            Ok(found) => return Ok(found),
            Err(error) => passed_over += &format!("\n  {error}"),
        }
    }
    from_cache(&cache_dir().join("firecracker")).map_err(|error| match error {
        Error::Tool(message) => Error::Tool(message + &passed_over),
        other => other,
    })
}

fn with_jailer(firecracker: PathBuf) -> Result<Firecracker> {
    let shown = firecracker.display();
    let version = version_of(&firecracker, "Firecracker")?;
    if numbers(&version) < numbers(VERSION) {
        return Err(Error::Tool(format!("{shown} is version {version}, older than {VERSION}")));
    }
    let name = firecracker.file_name().unwrap_or_default().to_string_lossy();
    let beside = firecracker.with_file_name(name.replacen("firecracker", "jailer", 1));
    let jailer = std::iter::once(beside)
        .chain(on_path("jailer"))
        .find(|jailer| version_of(jailer, "Jailer").is_ok_and(|found| found == version))
        .ok_or_else(|| {
            Error::Tool(format!("no jailer of version {version} is beside {shown} or on PATH"))
        })?;
    Ok(Firecracker { firecracker, jailer, version })
}

fn numbers(version: &str) -> Vec<u32> {
    version.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}

fn cached_in(cache: &Path, url: &str, sha256: &str) -> Result<Firecracker> {
    let entry = cache.join(VERSION);
    if !entry.exists() {
        let locked = Locked::wait_for(cache)?;
        if !entry.exists() {
            locked.install(&entry, |dir| {
                get(url, sha256, dir).map_err(|error| {
                    Error::Tool(format!(
                        "cannot get Firecracker {VERSION}: put it and its jailer on PATH, or name \
                         it with --firecracker\n  {url}: {error}"
                    ))
                })
            })?;
        }
    }
    Ok(downloaded(&entry))
}

fn downloaded(entry: &Path) -> Firecracker {
    let (firecracker, jailer) = (entry.join("firecracker"), entry.join("jailer"));
    Firecracker { firecracker, jailer, version: VERSION.into() }
}

fn get(url: &str, sha256: &str, dir: &Path) -> io::Result<()> {
    tracing::info!("downloading Firecracker {VERSION}");
    let archive = download::fetch(url, dir)?;
    download::verify(&archive, sha256)?;
    ["firecracker", "jailer"].into_iter().try_for_each(|name| {
        download::program_from_tgz(&archive, &format!("{name}-v{VERSION}-x86_64"), &dir.join(name))
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tindra_protocol::Digest;

    use super::{
        download::mock::{serve_once, tgz},
        *,
    };

    #[test]
    fn versions_compare_as_numbers() {
        for older in ["1.16.0", "1.9.9", "0.25.2", "unknown"] {
            assert!(numbers(older) < numbers(VERSION), "{older}");
        }
        for newer in ["1.16.1", "1.16.10", "1.17.0-dev", "2.0.0"] {
            assert!(numbers(newer) >= numbers(VERSION), "{newer}");
        }
    }

    #[test]
    fn only_the_pinned_archive_is_installed() {
        let archive = tgz(&[
            ("release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64.debug", "symbols"),
            ("release-v1.16.1-x86_64/jailer-v1.16.1-x86_64", "the jailer"),
            ("release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64", "the monitor"),
        ]);
        let cache = tempfile::tempdir().unwrap();
        let error = cached_in(cache.path(), &serve_once(200, archive.clone()), SHA256).unwrap_err();
        assert!(error.to_string().contains("its SHA-256 is"), "{error}");

        let sha256 = Digest::of(&archive).to_string();
        let found = cached_in(cache.path(), &serve_once(200, archive), &sha256).unwrap();
        assert_eq!(fs::read_to_string(found.firecracker).unwrap(), "the monitor");
        assert_eq!(fs::read_to_string(found.jailer).unwrap(), "the jailer");
    }
}
