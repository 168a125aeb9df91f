//! Keeps a new folder from taking over a site that only happens to have the same name.
//!
//! `tindra init` with no `--site` names the site after its folder, and marks that name as a guess. The mark
//! goes when the folder first reaches a site that is surely the one meant.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, bail, ensure};
use tindra_protocol::api::{Scope, Site, Token};

use super::{Client, SiteFlag, ago, link};
use crate::output::{self, Usage};

/// In a site's folder.
const MARK: &str = ".tindra/guessed";

/// For a folder whose name has been noted.
pub(super) fn mark(dir: &Path, is_guess: bool) -> Result<()> {
    let path = dir.join(MARK);
    let text = "The site's name is the folder's, and no deploy has used it yet.\n";
    match if is_guess { fs::write(&path, text) } else { fs::remove_file(&path) } {
        Err(error) if !is_guess && error.kind() == io::ErrorKind::NotFound => Ok(()),
        done => done.with_context(|| format!("cannot write {}", path.display())),
    }
}

/// Fails if `site` is live, and nothing but a guess says that `dir` belongs to it.
pub(super) fn settle(client: &Client, dir: &Path, flag: &SiteFlag, site: &Site) -> Result<()> {
    if !dir.join(MARK).exists() || link::read(dir).ok().flatten().as_ref() != Some(&site.name) {
        return Ok(());
    }
    // A site's own token names it as surely as --site does.
    let is_admin = || client.get("/v1/whoami").map(|token: Token| token.scope == Scope::Admin);
    if flag.given().is_none() && site.published.is_some() && is_admin()? {
        confirm(site)?;
    }
    if let Err(error) = mark(dir, false) {
        tracing::warn!("{error:#}");
    }
    Ok(())
}

fn confirm(Site { name, url, created_at, .. }: &Site) -> Result<()> {
    let created = ago(*created_at);
    let found = format!(
        "this folder is new, but a site named {name} is already live at {url} (created {created})"
    );
    let advice = format!(
        "run `tindra init --site {name}` if it is this folder's, or else the same with another name"
    );
    if !output::can_ask() {
        bail!(Usage(format!("{found}; {advice}")));
    }
    tracing::warn!("{found}");
    let answer = output::ask("Is it this folder's site? [y/N]")?.to_ascii_lowercase();
    ensure!(matches!(&*answer, "y" | "yes"), "nothing was changed; {advice}");
    Ok(())
}
