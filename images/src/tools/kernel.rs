//! The guest kernel, built from source once for each version of its configuration.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tindra_protocol::Digest;

use super::on_path;
use crate::{
    cache::{Locked, cache_dir},
    error::{Context, Error, Result},
};

const CONFIG: &str = include_str!("../../kernel/guest.config");
const SCRIPT: &str = include_str!("../../kernel/build.sh");

/// Where a package puts the kernel, from the parent of the folder that holds the program.
const PACKAGED: &str = "lib/tindra/vmlinux";

/// Where Debian's `linux-source-6.12` puts its archive.
pub const KERNEL_SOURCE: &str = "/usr/src/linux-source-6.12.tar.xz";

/// Each program or file that the build needs, and the Debian package that has it.
pub const KERNEL_PACKAGES: [(&str, &str); 9] = [
    (KERNEL_SOURCE, "linux-source-6.12"),
    ("/usr/include/gelf.h", "libelf-dev"),
    ("bc", "bc"),
    ("bison", "bison"),
    ("flex", "flex"),
    ("gcc", "gcc"),
    ("make", "make"),
    ("strip", "binutils"),
    ("xz", "xz-utils"),
];

/// The `configured` kernel, or else the one installed with this program, or else the one that
/// [`build_kernel`] cached.
pub fn kernel(configured: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = configured {
        return path.canonicalize().cannot("find the guest kernel at", path);
    }
    let packaged =
        env::current_exe().ok().and_then(|own| Some(own.ancestors().nth(2)?.join(PACKAGED)));
    if let Some(path) = packaged.filter(|path| path.is_file()) {
        return Ok(path);
    }
    let path = entry_in(&cache_dir().join("kernel")).join("vmlinux");
    if !path.exists() {
        return Err(Error::Tool(
            "the guest kernel is not built: run `tindra kernel`, or name one with --kernel".into(),
        ));
    }
    Ok(path)
}

/// The release that a kernel's banner names, such as `6.12.57`.
pub fn kernel_version(kernel: &Path) -> Result<String> {
    const BANNER: &[u8] = b"Linux version ";
    let bytes = fs::read(kernel).cannot("read", kernel)?;
    let release = |rest: &[u8]| {
        let word = rest.strip_prefix(BANNER)?.split(|byte| !byte.is_ascii_graphic()).next()?;
        word.first()?.is_ascii_digit().then(|| String::from_utf8_lossy(word).into_owned())
    };
    let starts = (0..bytes.len()).filter(|&at| bytes[at] == BANNER[0]);
    let found = starts.filter_map(|at| release(&bytes[at..])).next();
    found.filter(|_| bytes.starts_with(b"\x7fELF")).ok_or_else(|| {
        Error::Tool(format!("{} is not an uncompressed Linux kernel", kernel.display()))
    })
}

/// Builds the kernel from an archive of Linux's `source`, by default [`KERNEL_SOURCE`], unless [`kernel`]
/// finds one.
pub fn build_kernel(source: Option<&Path>) -> Result<PathBuf> {
    if let Ok(cached) = kernel(None) {
        return Ok(cached);
    }
    let given = source.map(|path| path.canonicalize().cannot("find the kernel's source at", path));
    let given = given.transpose()?;
    let lacks = |need: &str| match need {
        KERNEL_SOURCE if given.is_some() => false,
        file if file.starts_with('/') => !Path::new(file).exists(),
        program => on_path(program).next().is_none(),
    };
    let missing = KERNEL_PACKAGES.iter().filter(|(need, _)| lacks(need));
    let (needs, packages): (Vec<_>, Vec<_>) = missing.copied().unzip();
    if !needs.is_empty() {
        return Err(Error::Tool(format!(
            "building the guest kernel needs {}; on Debian, run `apt-get install {}`",
            needs.join(", "),
            packages.join(" ")
        )));
    }
    let source = given.as_deref().unwrap_or(Path::new(KERNEL_SOURCE));
    build_in(&cache_dir().join("kernel"), source, SCRIPT)
}

fn entry_in(cache: &Path) -> PathBuf {
    cache.join(Digest::of(CONFIG).to_string())
}

fn build_in(cache: &Path, source: &Path, script: &str) -> Result<PathBuf> {
    let entry = entry_in(cache);
    let path = entry.join("vmlinux");
    let locked = Locked::wait_for(cache)?;
    if path.exists() {
        return Ok(path);
    }
    tracing::info!("building the guest kernel from {}; this takes a while", source.display());
    locked.install(&entry, |dir| {
        let work = tempfile::tempdir_in(dir).cannot("write in", dir)?;
        let config = work.path().join("guest.config");
        fs::write(&config, CONFIG).cannot("write", &config)?;
        let mut shell = Command::new("sh");
        shell.args(["-c", script, "build.sh"]).args([source, &config, work.path()]);
        let status =
            shell.stdin(Stdio::null()).stdout(io::stderr()).status().cannot("run", "sh")?;
        if !status.success() {
            return Err(Error::Tool(format!("the guest kernel's build failed ({status})")));
        }
        let built = work.path().join("vmlinux");
        File::open(&built).and_then(|file| file.sync_all()).cannot("read", &built)?;
        fs::rename(&built, dir.join("vmlinux")).cannot("move", built)
    })?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_comes_from_the_banner_and_not_from_its_format_string() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, b"\x7fELF\0Linux version %s\0Linux version 6.12.57 (tindra@tindra)")
            .unwrap();
        assert_eq!(kernel_version(file.path()).unwrap(), "6.12.57");
        fs::write(&file, "A note on Linux version 6.12").unwrap();
        assert!(kernel_version(file.path()).is_err());
    }

    #[test]
    fn only_a_finished_build_is_cached_and_it_is_not_repeated() {
        let cache = tempfile::tempdir().unwrap();
        let build = |script| build_in(cache.path(), Path::new("source"), script);
        assert!(build(r#"touch "$3/vmlinux"; exit 1"#).is_err());
        let path = build(r#"cp "$2" "$3/vmlinux""#).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), CONFIG);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
        assert_eq!(build("exit 1").unwrap(), path);
    }
}
