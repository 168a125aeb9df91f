//! Which site a command is about: the one named, or else the one that the folder remembers.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use tindra_protocol::{SiteName, format};

use crate::output::Usage;

/// In a site's folder. It holds the site's name, and is never deployed.
const FILE: &str = ".tindra/site";
/// Format 1 is the bare name. A later one is JSON that states its `format`.
const FORMAT: u64 = 1;
const VARIABLE: &str = "TINDRA_SITE";

#[derive(Clone, clap::Args)]
pub(crate) struct SiteFlag {
    /// The site [default: the one that `tindra init` noted for this folder]
    #[arg(long, value_name = "NAME", env = VARIABLE)]
    site: Option<SiteName>,
}

impl SiteFlag {
    /// From anywhere inside a site's folder.
    pub(crate) fn name(&self) -> Result<SiteName> {
        self.given().cloned().map_or_else(Self::implied, Ok)
    }

    /// For a command whose own `--site` is not given.
    pub(crate) fn implied() -> Result<SiteName> {
        match env::var(VARIABLE) {
            Ok(name) => Ok(name.parse().map_err(|error| Usage(format!("{VARIABLE}: {error}")))?),
            Err(_) => around_here()?.ok_or_else(unnamed),
        }
    }

    /// Folders above `dir` do not count, or a part of a site could be deployed over the whole.
    pub(super) fn name_for(&self, dir: &Path) -> Result<SiteName> {
        self.given().cloned().map_or_else(|| read(dir)?.ok_or_else(unnamed), Ok)
    }

    pub(crate) fn given(&self) -> Option<&SiteName> {
        self.site.as_ref()
    }
}

fn unnamed() -> anyhow::Error {
    Usage("which site? Give --site NAME, or run `tindra init` once in the site's folder".into())
        .into()
}

fn around_here() -> Result<Option<SiteName>> {
    let here = env::current_dir().unwrap_or_default();
    here.ancestors().find_map(|dir| read(dir).transpose()).transpose()
}

pub(super) fn read(dir: &Path) -> Result<Option<SiteName>> {
    let path = dir.join(FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    check_format(&path, &bytes)?;
    let name = encoding_rs::UTF_8.decode(&bytes).0.trim().parse();
    name.map(Some).map_err(|_| {
        anyhow!("{} does not hold a site's name: run `tindra init --site NAME`", path.display())
    })
}

fn check_format(path: &Path, bytes: &[u8]) -> Result<()> {
    format::check_json(bytes, FORMAT).with_context(|| format!("cannot read {}", path.display()))
}

/// Returns the file.
pub(super) fn write(dir: &Path, name: &SiteName) -> Result<PathBuf> {
    let path = dir.join(FILE);
    check_format(&path, &fs::read(&path).unwrap_or_default())?;
    fs::create_dir_all(path.parent().unwrap_or(dir))
        .and_then(|()| fs::write(&path, format!("{name}\n")))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(FILE.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_survives_any_editor_and_anything_else_names_the_file() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(read(dir.path()).unwrap(), None);
        write(dir.path(), &"blog".parse().unwrap()).unwrap();
        fs::write(dir.path().join(FILE), "\u{feff} shop \r\n\r\n").unwrap();
        assert_eq!(read(dir.path()).unwrap().unwrap().as_str(), "shop");
        fs::write(dir.path().join(FILE), "<<<<<<< ours\nshop\n").unwrap();
        assert!(read(dir.path()).unwrap_err().to_string().contains(FILE));
    }
}
