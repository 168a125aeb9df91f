//! Which files in a functions folder are functions.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{Error, Result, inputs::Site};

/// Best first.
pub(crate) type Extensions = &'static [&'static str];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Function {
    pub name: String,
    pub path: PathBuf,
    /// A framework wrote it, and not the owner.
    pub generated: bool,
}

/// Generated functions, then the site's own, each in listing order. A later one replaces its namesake.
pub(crate) fn all(
    site: &mut Site,
    generated: [&Path; 2],
    own: &Path,
    extensions: Extensions,
) -> Result<Vec<Function>> {
    let mut functions: Vec<Function> = Vec::new();
    for (dir, generated) in [(generated[0], true), (generated[1], true), (own, false)] {
        let found = in_folder(site, dir, generated, extensions)?;
        let names: HashSet<_> = found.iter().map(|function| &function.name).collect();
        functions.retain(|function| !names.contains(&function.name));
        functions.extend(found);
    }
    let limit = site.limits.functions;
    match functions.get(limit) {
        Some(extra) => Err(Error::in_file(
            site.name(&extra.path),
            format!("the site has more than the limit of {limit} functions"),
        )),
        None => Ok(functions),
    }
}

fn in_folder(
    site: &mut Site,
    dir: &Path,
    generated: bool,
    extensions: Extensions,
) -> Result<Vec<Function>> {
    if !site.is_dir(dir) {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(dir)
        .and_then(Iterator::collect::<io::Result<Vec<_>>>)
        .map_err(|error| Error::io("list", dir, &error))?;
    let mut names: Vec<_> =
        entries.iter().filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();

    // Each with its rank among namesakes: a folder, then files by extension.
    let mut candidates = Vec::new();
    for file_name in names {
        let path = dir.join(&file_name);
        if path.is_dir() {
            _ = site.inputs.note(&path);
            let entries = extensions
                .iter()
                .flat_map(|it| [format!("{file_name}.{it}"), format!("index.{it}")]);
            if let Some(path) = entries.map(|entry| path.join(entry)).find(|entry| entry.is_file())
            {
                candidates.push((0, Function { name: file_name, path, generated }));
            }
        } else if let Some((name, extension)) = file_name.rsplit_once('.')
            && let Some(rank) = extensions.iter().position(|known| *known == extension)
            // Editors leave dangling links as lock files, and macOS leaves `._name` beside copies.
            && !name.is_empty() && !name.starts_with("._") && path.is_file()
        {
            candidates.push((rank + 1, Function { name: name.into(), path, generated }));
        }
    }

    let mut best = std::collections::HashMap::new();
    for (rank, function) in &candidates {
        best.entry(function.name.clone())
            .and_modify(|it: &mut usize| *it = (*it).min(*rank))
            .or_insert(*rank);
    }
    let mut functions = Vec::new();
    for (rank, function) in candidates {
        if best[&function.name] == rank {
            functions.push(function);
        } else {
            let cause = format!(
                "another file also defines the function `{}`; this one is not used",
                function.name
            );
            site.warnings.push(Error::in_file(site.name(&function.path), cause).into_warning());
        }
    }
    // Netlify keeps them as the keys of a JavaScript object, which lists integers first.
    let integer = |name: &str| name.parse::<u32>().ok().filter(|number| number.to_string() == name);
    functions.sort_by_key(|function| integer(&function.name).map_or(u64::MAX, u64::from));
    Ok(functions)
}
