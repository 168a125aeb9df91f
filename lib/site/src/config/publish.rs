//! Which folder is published.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tindra_protocol::finding::Finding;

use crate::{Error, Result, document::Element, inputs::Site};

/// The one `given` on the command line, or else the one `named` in a file. `command` builds the site.
pub(super) fn folder(
    site: &mut Site,
    base: &Path,
    given: Option<&Path>,
    named: Option<&Element>,
    command: Option<&Element>,
) -> Result<PathBuf> {
    let root = site.root.clone();
    let folder = match (given, named) {
        (Some(path), _) if path.is_absolute() => path.to_owned(),
        (Some(path), _) => site.resolve(&root, &path.to_string_lossy()),
        (None, Some(node)) if !node.text()?.trim().is_empty() => site.resolve(base, node.text()?),
        (None, _) => {
            let cause = "no publish folder is named, so the whole project would be public\n\
                         Set `publish` under `[build]`, or give --dir. To publish it all, name \".\"";
            let error = Error::in_file(site.name(&base.join("netlify.toml")), cause);
            site.findings.push(Finding::new("no-publish-folder", error.to_string()));
            return Ok(base.to_owned());
        }
    };
    let fault = |cause: String| match named.filter(|_| given.is_none()) {
        Some(node) => node.error(cause),
        None => Error::in_file("--dir", cause),
    };
    if !site.is_dir(&folder) {
        let advice = match command.and_then(|command| command.text().ok()) {
            Some(command) => format!("run `{command}` first, as `tindra build` does"),
            None => "build the site first, or correct `publish`".into(),
        };
        return Err(fault(format!(
            "the publish folder {} does not exist\nThe site has not been built: {advice}",
            site.name(&folder)
        )));
    }
    let real = fs::canonicalize(&folder).unwrap_or_else(|_| folder.clone());
    if !real.starts_with(&root) {
        let name = site.name(&real);
        let cause = format!(
            "the publish folder {name} is outside the site's folder\n\
             Name one inside it, or deploy from a folder that holds both"
        );
        site.findings.push(fault(cause).into_finding("publish-outside", name));
    }
    Ok(folder)
}
