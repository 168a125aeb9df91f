//! The pinned Deno.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

use super::{download, is_binary, on_path, output_of, version_of};
use crate::{
    cache::{Locked, cache_dir},
    error::{Context, Error, Result},
};

pub const DENO_VERSION: &str = "2.9.6";
/// Of the x86-64 binary itself. Deno's release script makes the npm package by unzipping the release, so one
/// checksum serves both sources.
const SHA256: &str = "bceb5b6a6239b0b010418406d8c77a508f67cf4337d94288f1c19fe71304aab0";

/// The `configured` Deno, or else the pinned version from `PATH`, the cache or a download.
pub fn deno(configured: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = configured {
        return check_configured(path);
    }
    if let Some(found) = on_path("deno").find(|path| is_pinned(path)) {
        return Ok(found);
    }
    let source = Source {
        url: format!(
            "https://github.com/denoland/deno/releases/download/v{DENO_VERSION}/\
             deno-x86_64-unknown-linux-gnu.zip"
        ),
        package: format!("@deno/linux-x64-glibc@{DENO_VERSION}"),
        sha256: SHA256.to_owned(),
    };
    source.cached_in(&cache_dir().join("deno"))
}

/// Fills `folder/node_modules` with what its `deno.json` names, checked against its `deno.lock`. No script is run.
pub fn install_packages(deno: &Path, folder: &Path) -> Result<()> {
    let cache = tempfile::tempdir_in(folder).cannot("write in", folder)?;
    let mut command = Command::new(deno);
    command.args(
        "install --quiet --frozen --node-modules-dir=manual --node-modules-linker=hoisted"
            .split(' '),
    );
    command
        .envs(["NO_COLOR", "DENO_NO_UPDATE_CHECK", "DENO_NO_PACKAGE_JSON"].map(|name| (name, "1")));
    if std::env::var_os("DENO_TLS_CA_STORE").is_none() {
        command.env("DENO_TLS_CA_STORE", "mozilla,system");
    }
    output_of(command.current_dir(folder).env("DENO_DIR", cache.path())).map(drop)
}

fn check_configured(path: &Path) -> Result<PathBuf> {
    let path = path.canonicalize().cannot("find Deno at", path)?;
    let version = version_of(&path, "Deno")?;
    if !is_binary(&path) {
        return Err(Error::Tool(format!(
            "{} is a script, and cannot go into the runtime image: name Deno's own binary",
            path.display()
        )));
    }
    if version != DENO_VERSION {
        tracing::warn!("{} is Deno {version}; Tindra is made for {DENO_VERSION}", path.display());
    }
    Ok(path)
}

/// The file goes into the runtime image, so a wrapper script or a version manager's shim will not do.
fn is_pinned(path: &Path) -> bool {
    path.ends_with("deno")
        && is_binary(path)
        && version_of(path, "Deno").is_ok_and(|version| version == DENO_VERSION)
}

struct Source {
    url: String,
    package: String,
    sha256: String,
}

impl Source {
    fn cached_in(&self, cache: &Path) -> Result<PathBuf> {
        let entry = cache.join(DENO_VERSION);
        let path = entry.join("deno");
        if !path.exists() {
            let locked = Locked::wait_for(cache)?;
            if !path.exists() {
                locked.install(&entry, |dir| self.get(dir))?;
            }
        }
        Ok(path)
    }

    fn get(&self, dir: &Path) -> Result<()> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::Tool("Tindra runs only on x86-64".into()));
        }
        tracing::info!("downloading Deno {DENO_VERSION}");
        let Err(release) = self.get_release(dir) else { return Ok(()) };
        tracing::info!("Deno's release cannot be had ({release}), so trying its npm package");
        self.get_package(dir).map_err(|npm| {
            Error::Tool(format!(
                "cannot get Deno {DENO_VERSION}: put it on PATH, or name it with --deno\n  \
                 {}: {release}\n  npm pack {}: {npm}",
                self.url, self.package
            ))
        })
    }

    fn get_release(&self, dir: &Path) -> io::Result<()> {
        let path = dir.join("deno");
        download::program_from_zip(&download::fetch(&self.url, dir)?, "deno", &path)?;
        download::verify(&File::open(path)?, &self.sha256)
    }

    fn get_package(&self, dir: &Path) -> io::Result<()> {
        let npm = on_path("npm").next().map(|_| Command::new("npm"));
        let mut npm = npm.ok_or_else(|| io::Error::other("npm is not installed"))?;
        // npm's own cache goes here too: the user may have no home, and the package is never needed again.
        let work = tempfile::tempdir_in(dir)?;
        npm.args(["pack", "--ignore-scripts", "--loglevel=error", "--no-update-notifier"]);
        npm.args(["--fetch-retries=1", "--fetch-retry-mintimeout=1000", "--cache=cache"]);
        let printed =
            output_of(npm.arg(&self.package).current_dir(&work)).map_err(io::Error::other)?;
        let archive = File::open(work.path().join(printed.lines().last().unwrap_or_default()))?;
        let path = dir.join("deno");
        download::program_from_tgz(&archive, "package/deno", &path)?;
        download::verify(&File::open(path)?, &self.sha256)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        io::{Cursor, Write},
        thread,
    };

    use tindra_protocol::Digest;

    use super::{
        download::mock::{serve_once, tgz},
        *,
    };

    fn zip(program: &str) -> Vec<u8> {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("deno", zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(program.as_bytes()).unwrap();
        archive.finish().unwrap().into_inner()
    }

    /// The package is a local archive, which npm packs with no registry.
    fn source(dir: &Path, url: String, packaged: &str) -> Source {
        let package = dir.join("package.tgz");
        let manifest = r#"{"name":"stand-in","version":"1.0.0"}"#;
        fs::write(&package, tgz(&[("package/package.json", manifest), ("package/deno", packaged)]))
            .unwrap();
        let sha256 = Digest::of("genuine").to_string();
        Source { url, package: package.display().to_string(), sha256 }
    }

    #[test]
    fn many_callers_share_one_download() {
        let dir = tempfile::tempdir().unwrap();
        let source = source(dir.path(), serve_once(200, zip("genuine")), "altered");
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let path = source.cached_in(&dir.path().join("cache")).unwrap();
                    assert_eq!(fs::read_to_string(path).unwrap(), "genuine");
                });
            }
        });
    }

    #[test]
    fn npm_stands_in_for_a_release_that_cannot_be_had() {
        if on_path("npm").next().is_none() {
            return crate::skip::skip("the npm route: npm is not installed");
        }
        let dir = tempfile::tempdir().unwrap();
        let source = source(dir.path(), serve_once(403, Vec::new()), "genuine");
        let path = source.cached_in(&dir.path().join("cache")).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "genuine");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[test]
    fn an_altered_binary_is_refused_from_either_source() {
        let dir = tempfile::tempdir().unwrap();
        let source = source(dir.path(), serve_once(200, zip("altered")), "altered");
        let error = source.cached_in(dir.path()).unwrap_err().to_string();
        let sources = 1 + on_path("npm").take(1).count();
        assert_eq!(error.matches("its SHA-256 is").count(), sources, "{error}");
        assert!(!dir.path().join(DENO_VERSION).exists());
    }

    #[test]
    fn a_configured_path_must_be_deno() {
        let missing = deno(Some(Path::new("/no/such/deno"))).unwrap_err();
        assert_eq!(missing.to_string(), "cannot find Deno at /no/such/deno");
        let other = deno(Some(Path::new("/bin/true"))).unwrap_err();
        assert!(other.to_string().ends_with("is not Deno"), "{other}");
    }
}
