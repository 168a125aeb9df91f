//! Makes an image for each serverless function, from the files that the tracer lists.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tindra_images::Tree;
use tindra_protocol::{Digest, guest::FUNCTION_ENTRY};

use super::{
    messages::{Message, encode, error_chain},
    script::{self, End},
    toolchain::Toolchain,
};
use crate::{
    Error, Options, Result,
    inputs::{Inputs, Site},
};

/// A function, and what configuration files say of its packaging.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ServerlessSource {
    pub name: String,
    pub path: PathBuf,
    pub generated: bool,
    pub included_files: Vec<String>,
    pub included_files_base: PathBuf,
    pub traced: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Package {
    /// Absent if the file exports no handler.
    pub image: Option<Digest>,
    /// Its `config` export, or null.
    pub config: serde_json::Value,
    pub has_addon: bool,
}

/// Remembers the last packages, so that an edit redoes only the functions that it touches.
#[derive(Debug, Default)]
pub(crate) struct Packager(HashMap<ServerlessSource, (Inputs, Package)>);

#[derive(Serialize)]
struct Job<'a> {
    root: &'a Path,
    base: &'a Path,
    functions: &'a [&'a ServerlessSource],
}

#[derive(Deserialize)]
struct Packaged {
    error: Option<Message>,
    entry: Option<String>,
    config: serde_json::Value,
    parts: Vec<Part>,
    inputs: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Part {
    path: String,
    #[serde(flatten)]
    content: Content,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    File(PathBuf),
    Link(PathBuf),
    Text(String),
}

impl Packager {
    /// One for each of `sources`.
    pub(crate) fn package(
        &mut self,
        site: &mut Site,
        options: &Options,
        base: &Path,
        sources: &[ServerlessSource],
    ) -> Result<Vec<Package>> {
        self.0.retain(|source, (inputs, package)| {
            let is_stored = |image: Digest| options.objects.join(image.to_string()).exists();
            sources.contains(source) && !inputs.changed() && package.image.is_none_or(is_stored)
        });
        let stale: Vec<_> = sources.iter().filter(|it| !self.0.contains_key(it)).collect();
        let traced = trace(site, options, &Job { root: &site.root, base, functions: &stale })?;
        for (source, packaged) in stale.into_iter().zip(traced) {
            let mut inputs = site.inputs.part();
            for path in &packaged.inputs {
                _ = inputs.note(path);
            }
            site.inputs.include(&inputs);
            let package = assemble(site, options, source, packaged)?;
            self.0.insert(source.clone(), (inputs, package));
        }
        let take = |source| {
            let (inputs, package) = &self.0[source];
            site.inputs.include(inputs);
            package.clone()
        };
        Ok(sources.iter().map(take).collect())
    }
}

fn trace(site: &Site, options: &Options, job: &Job<'_>) -> Result<Vec<Packaged>> {
    let mut traced = Vec::new();
    if job.functions.is_empty() {
        return Ok(traced);
    }
    let toolchain = Toolchain::prepare(options)?;
    let scratch = toolchain.scratch()?;
    let job_file = scratch.path().join("job.json");
    fs::write(&job_file, encode(job)?).map_err(|error| Error::io("write", &job_file, &error))?;
    let seconds = site.limits.bundle_seconds;
    let end = script::run(toolchain.packager(&job_file), Duration::from_secs(seconds), |one| {
        traced.push(one);
        traced.len() == job.functions.len()
    })?;
    let cause = match end {
        End::Answered => return Ok(traced),
        End::Exited(how) => format!("the packager stopped: {how}"),
        End::TimedOut => format!("packaging the functions took more than the limit of {seconds} s"),
    };
    Err(Error::in_file(site.name(&job.functions[traced.len()].path), cause))
}

fn assemble(
    site: &Site,
    options: &Options,
    source: &ServerlessSource,
    Packaged { error, entry, config, parts, .. }: Packaged,
) -> Result<Package> {
    if let Some(message) = error {
        return Err(message.locate(site));
    }
    let Some(entry) = entry else { return Ok(Package { image: None, config, has_addon: false }) };
    let refuse = |cause: String| Error::in_file(site.name(&source.path), cause);
    let failed = |error: tindra_images::Error| {
        refuse(format!("cannot make this function's image: {}", error_chain(&error)))
    };
    let has_addon = parts.iter().any(|part| part.path.ends_with(".node"));
    let (mut tree, mut bytes, limit) = (Tree::new(), 0, site.limits.image_bytes);
    for Part { path, content } in parts {
        match content {
            Content::File(file) => {
                bytes += fs::metadata(&file).map_or(0, |found| found.len());
                if bytes > limit {
                    return Err(refuse(format!(
                        "{path} takes this function past the limit of {limit} bytes\n\
                         Leave out what it does not need with `included_files = [\"!PATTERN\"]`"
                    )));
                }
                tree.add_file(path, file)
            }
            Content::Link(target) => tree.add_symlink(path, target),
            Content::Text(text) => tree.add_bytes(path, text),
        }
        .map_err(failed)?;
    }
    tree.add_bytes(FUNCTION_ENTRY, entry_module(&source.name, &entry)).map_err(failed)?;
    Ok(Package { image: Some(tree.publish(&options.objects).map_err(failed)?), config, has_addon })
}

/// It lies one folder below the image's root.
fn entry_module(name: &str, path: &str) -> String {
    let specifier =
        format!("../{path}").replace('%', "%25").replace('#', "%23").replace('?', "%3F");
    let [name, specifier] = [name, &specifier].map(serde_json::Value::from);
    format!("import * as module from {specifier};\nexport default {{ [{name}]: module }};\n")
}
