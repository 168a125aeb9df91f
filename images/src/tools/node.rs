//! The pinned Node.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{download, is_binary, on_path, output_of};
use crate::{
    cache::{Locked, cache_dir},
    error::{Context, Error, Result},
};

pub const NODE_VERSION: &str = "24.16.0";
/// Of the x86-64 `.tar.gz`, as the release's signed `SHASUMS256.txt` gives it.
const SHA256: &str = "2faf6a387e9b62b888e21c54f01249fb27537ffecf1842f29f4c919d0a59a0ff";
/// The platform code needs what this version brought.
const OLDEST_MAJOR: u32 = 24;

/// The `configured` Node, or else the pinned version from `PATH`, the cache or a download.
pub fn node(configured: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = configured {
        return check_configured(path);
    }
    let is_pinned =
        |path: &PathBuf| is_binary(path) && version(path).is_ok_and(|found| found == NODE_VERSION);
    // A version manager's shim is a link to a program of another name.
    if let Some(found) = on_path("node").filter(|path| path.ends_with("node")).find(is_pinned) {
        return Ok(found);
    }
    let url =
        format!("https://nodejs.org/dist/v{NODE_VERSION}/node-v{NODE_VERSION}-linux-x64.tar.gz");
    cached_in(&cache_dir().join("node"), &url, SHA256)
}

fn version(program: &Path) -> Result<String> {
    let printed = output_of(Command::new(program).arg("--version"))?;
    let version = printed.trim().strip_prefix('v').map(str::to_owned);
    version.ok_or_else(|| Error::Tool(format!("{} is not Node", program.display())))
}

fn check_configured(path: &Path) -> Result<PathBuf> {
    let path = path.canonicalize().cannot("find Node at", path)?;
    let (version, shown) = (version(&path)?, path.display());
    if !is_binary(&path) {
        return Err(Error::Tool(format!(
            "{shown} is a script, and cannot go into the runtime image: name Node's own binary"
        )));
    }
    if version.split('.').next().and_then(|major| major.parse().ok()) < Some(OLDEST_MAJOR) {
        return Err(Error::Tool(format!(
            "{shown} is Node {version}, and Tindra needs {OLDEST_MAJOR} or later"
        )));
    }
    if version != NODE_VERSION {
        tracing::warn!("{shown} is Node {version}; Tindra is made for {NODE_VERSION}");
    }
    Ok(path)
}

fn cached_in(cache: &Path, url: &str, sha256: &str) -> Result<PathBuf> {
    let entry = cache.join(NODE_VERSION);
    let path = entry.join("node");
    if !path.exists() {
        let locked = Locked::wait_for(cache)?;
        if !path.exists() {
            locked.install(&entry, |dir| {
                get(url, sha256, dir).map_err(|error| {
                    Error::Tool(format!(
                        "cannot get Node {NODE_VERSION}: put it on PATH, or name it with --node ({url}: {error})"
                    ))
                })
            })?;
        }
    }
    // Libraries are found from where the program really is.
    path.canonicalize().cannot("find Node at", path)
}

fn get(url: &str, sha256: &str, dir: &Path) -> io::Result<()> {
    tracing::info!("downloading Node {NODE_VERSION}");
    let archive = download::fetch(url, dir)?;
    download::verify(&archive, sha256)?;
    download::program_from_tgz(&archive, "bin/node", &dir.join("node"))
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
    fn only_the_archive_with_the_pinned_checksum_is_taken() {
        let cache = tempfile::tempdir().unwrap();
        let [genuine, altered] = ["genuine", "altered"].map(|text| tgz(&[("v/bin/node", text)]));
        let sha256 = Digest::of(&genuine).to_string();
        let get = |archive| cached_in(cache.path(), &serve_once(200, archive), &sha256);
        assert!(get(altered).unwrap_err().to_string().contains("its SHA-256 is"));
        assert_eq!(fs::read_to_string(get(genuine).unwrap()).unwrap(), "genuine");
    }

    #[test]
    fn a_configured_path_must_be_node() {
        let other = node(Some(Path::new("/bin/true"))).unwrap_err();
        assert!(other.to_string().ends_with("is not Node"), "{other}");
    }
}
