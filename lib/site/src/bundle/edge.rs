//! Makes the edge functions' image: bundles them, loads the result to read each `config`, and publishes what
//! was loaded.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tindra_images::Tree;
use tindra_protocol::Digest;

use super::{
    messages::{Message, encode, error_chain},
    script::{self, End},
    toolchain::Toolchain,
};
use crate::{
    Error, Options, Result, Warning,
    functions::{Function, ImportMap},
    inputs::{Inputs, Site},
};

#[derive(Clone, Debug)]
pub(crate) struct Bundle {
    pub image: Digest,
    /// Each function's `config`, or null, in the order given.
    pub configs: Vec<serde_json::Value>,
    warnings: Vec<Warning>,
}

/// Remembers the last bundle, so that an edit to anything else starts no Deno.
#[derive(Debug, Default)]
pub(crate) struct Bundler(Option<(Digest, Inputs, Bundle)>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Job<'a> {
    root: &'a Path,
    base: &'a Path,
    functions: &'a [Function],
    import_map: &'a ImportMap,
    max_bytes: u64,
}

#[derive(Deserialize)]
struct Bundled {
    error: Option<Message>,
    warnings: Vec<Message>,
    inputs: Vec<PathBuf>,
    /// Whether the image has a native addon.
    native: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Loading {
    /// The index of the function whose modules run next.
    Started(usize),
    Warning(Message),
    Failed(Message),
    Configs(Vec<serde_json::Value>),
}

impl Bundler {
    pub(crate) fn bundle(
        &mut self,
        site: &mut Site,
        options: &Options,
        base: &Path,
        functions: &[Function],
        import_map: &ImportMap,
    ) -> Result<Bundle> {
        let root = site.root.clone();
        let job =
            Job { root: &root, base, functions, import_map, max_bytes: site.limits.image_bytes };
        let key = Digest::of(encode(&(&job, &options.variables))?);
        let reusable = self.0.take().filter(|(then, inputs, bundle)| {
            *then == key
                && !inputs.changed()
                && options.objects.join(bundle.image.to_string()).exists()
        });
        let (inputs, made) = match reusable {
            Some((_, inputs, bundle)) => (inputs, Ok(bundle)),
            None => {
                let mut inputs = site.inputs.part();
                let made = make(site, options, &job, &mut inputs);
                (inputs, made)
            }
        };
        site.inputs.include(&inputs);
        let bundle = made?;
        site.warnings.extend(bundle.warnings.iter().cloned());
        self.0 = Some((key, inputs, bundle.clone()));
        Ok(bundle)
    }
}

fn make(site: &Site, options: &Options, job: &Job<'_>, inputs: &mut Inputs) -> Result<Bundle> {
    for function in job.functions {
        _ = inputs.note(&function.path);
    }
    let toolchain = Toolchain::prepare(options)?;
    let scratch = toolchain.scratch()?;
    let (job_file, stage) = (scratch.path().join("job.json"), scratch.path().join("image"));
    fs::write(&job_file, encode(job)?).map_err(|error| Error::io("write", &job_file, &error))?;
    let seconds = site.limits.bundle_seconds;
    let mut report = None;
    let command = toolchain.bundler(&job_file, &stage);
    let end = script::run(command, Duration::from_secs(seconds), |bundled: Bundled| {
        report = Some(bundled);
        true
    })?;
    let Some(bundled) = report else {
        return Err(Error::new(match end {
            End::Exited(how) => format!("the bundler stopped: {how}"),
            _ => format!("bundling the functions took more than the limit of {seconds} s"),
        }));
    };
    for path in &bundled.inputs {
        _ = inputs.note(path);
    }
    if let Some(message) = bundled.error {
        return Err(message.locate(site));
    }
    let mut messages = bundled.warnings;
    // A module may open a store as it loads.
    let mut variables = options.variables.clone();
    variables.extend([tindra_protocol::site_data::blobs_variable("site", "0")]);
    let loader = toolchain.loader(&stage, bundled.native, &variables)?;
    let configs = load(site, loader, job.functions, &mut messages)?;
    let mut tree = Tree::new();
    add_folder(&mut tree, &stage, Path::new(""))
        .map_err(|error| Error::new(format!("cannot assemble the function image: {error}")))?;
    let image = tree.publish(&options.objects).map_err(|error| {
        Error::new(format!("cannot write the function image: {}", error_chain(&error)))
    })?;
    let mut warnings: Vec<_> =
        messages.into_iter().map(|it| it.locate(site).into_warning()).collect();
    if bundled.native {
        let cause = "a native addon's random generator cannot be reseeded, so if a function loads one as it \
                     starts, the site gets no snapshot and starts `pooled`, which is slower";
        warnings.push(Error::new(cause).into_warning());
    }
    Ok(Bundle { image, configs, warnings })
}

/// Runs the bundle, and returns each function's `config`.
fn load(
    site: &Site,
    mut loader: Command,
    functions: &[Function],
    warnings: &mut Vec<Message>,
) -> Result<Vec<serde_json::Value>> {
    loader.args(functions.iter().map(|function| &function.name));
    let seconds = site.limits.load_seconds;
    let (mut current, mut outcome) = (None, None);
    let end = script::run(loader, Duration::from_secs(seconds), |event| {
        match event {
            Loading::Started(index) => current = functions.get(index),
            Loading::Warning(message) => warnings.push(message),
            Loading::Failed(message) => outcome = Some(Err(message)),
            Loading::Configs(configs) => outcome = Some(Ok(configs)),
        }
        outcome.is_some()
    })?;
    let cause = match (outcome, end) {
        (Some(Ok(configs)), _) if configs.len() == functions.len() => return Ok(configs),
        (Some(Err(message)), _) if message.file.is_some() => return Err(message.locate(site)),
        (Some(Err(message)), _) => message.text,
        (_, End::Exited(how)) => format!("Deno stopped while loading functions: {how}"),
        _ => format!(
            "loading took more than the limit of {seconds} s\nDo slow work in the handler, and not at the top level"
        ),
    };
    Err(match current {
        Some(function) => Error::in_file(site.name(&function.path), cause),
        None => Error::new(cause),
    })
}

fn add_folder(tree: &mut Tree, host: &Path, inside: &Path) -> io::Result<()> {
    for entry in fs::read_dir(host)? {
        let entry = entry?;
        let (kind, path) = (entry.file_type()?, inside.join(entry.file_name()));
        let added = if kind.is_dir() {
            add_folder(tree, &entry.path(), &path)?;
            tree.add_dir(&path)
        } else if kind.is_symlink() {
            tree.add_symlink(&path, fs::read_link(entry.path())?)
        } else {
            tree.add_file(&path, entry.path())
        };
        added.map_err(|error| io::Error::other(error_chain(&error)))?;
    }
    Ok(())
}
