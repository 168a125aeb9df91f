//! A build from start to end, and what one build keeps for the next.

use std::{
    collections::{HashMap, HashSet},
    fs, mem,
    path::{Path, PathBuf},
};

use tindra_protocol::{
    Digest, Variables,
    finding::{self, Finding},
    manifest::{Manifest, Redirect},
};

use crate::{
    Error, Options, Result, Warning,
    bundle::{Bundler, Packager},
    config::Config,
    files::{Listing, Publisher},
    functions, guards, headers,
    inputs::{Folder, Inputs, Site},
    redirects, serverless,
    watch::Watch,
};

/// A build lists this many warnings, and counts the rest.
const MAX_WARNINGS: usize = 100;

/// A deploy whose files and function image are in the object folder.
#[derive(Clone, Debug)]
pub struct Build {
    pub manifest: Manifest,
    pub warnings: Vec<Warning>,
    /// Where the objects lie that were left in place.
    pub originals: HashMap<Digest, PathBuf>,
}

/// Builds the site in `dir` once. This blocks.
pub fn build(dir: impl AsRef<Path>, options: &Options) -> Result<Build> {
    Builder::new(dir, options.clone()).build()
}

/// Builds one site again and again, redoing only what its edits touch.
#[derive(Debug)]
pub struct Builder {
    dir: PathBuf,
    options: Options,
    also_watched: Vec<PathBuf>,
    publisher: Publisher,
    bundler: Bundler,
    packager: Packager,
    watch: Option<Watch>,
    state: State,
}

#[derive(Debug)]
enum State {
    Stale,
    /// Nothing has asked about staleness since this build.
    Built(Inputs),
    /// Unchanged when last asked. With `covered`, any later change stirs the watch.
    Fresh {
        inputs: Inputs,
        covered: bool,
    },
}

impl Builder {
    pub fn new(dir: impl AsRef<Path>, options: Options) -> Self {
        Self {
            dir: absolute(dir.as_ref()),
            options,
            also_watched: Vec::new(),
            publisher: Publisher::default(),
            bundler: Bundler::default(),
            packager: Packager::default(),
            watch: None,
            state: State::Stale,
        }
    }

    /// Makes a change to `path`, such as a `.env` file, count as a change to the site.
    pub fn watch(&mut self, path: impl AsRef<Path>) {
        self.also_watched.push(absolute(path.as_ref()));
        self.state = State::Stale;
    }

    pub fn set_variables(&mut self, variables: Variables) {
        if self.options.variables != variables {
            self.options.variables = variables;
            self.state = State::Stale;
        }
    }

    /// Whether anything that the last build read, be it a failed one, has changed since. That includes
    /// modules outside the site folder. While the folders are quiet this costs one system call.
    pub fn is_stale(&mut self) -> bool {
        if self.watch.is_none() {
            self.watch = Watch::new();
        }
        let stirred = self.watch.as_ref().is_none_or(Watch::stirred);
        let (inputs, covered) = match mem::replace(&mut self.state, State::Stale) {
            State::Stale => return true,
            State::Fresh { inputs, covered } if covered && !stirred => {
                self.state = State::Fresh { inputs, covered };
                return false;
            }
            State::Fresh { inputs, covered: false } => (inputs, false),
            // A folder that has appeared on the way to a missing input needs watching too.
            State::Built(inputs) | State::Fresh { inputs, .. } => {
                let covered = self.watch.as_mut().is_some_and(|watch| watch.cover(&inputs));
                (inputs, covered)
            }
        };
        let changed = inputs.changed();
        if !changed {
            self.state = State::Fresh { inputs, covered };
        }
        changed
    }

    /// This blocks.
    pub fn build(&mut self) -> Result<Build> {
        let objects = &self.options.objects;
        fs::create_dir_all(objects).map_err(|error| Error::io("create", objects, &error))?;
        let mut inputs = Inputs::begin();
        for path in &self.also_watched {
            _ = inputs.note(path);
        }
        let root = match fs::canonicalize(&self.dir) {
            Ok(root) if root.is_dir() => root,
            _ => {
                _ = inputs.note(&self.dir);
                self.state = State::Built(inputs);
                return Err(Error::new(format!(
                    "there is no site folder at {}",
                    self.dir.display()
                )));
            }
        };
        let mut site = Site::new(root, Folder::OnDisk, self.options.limits, inputs);
        (site.is_dev, site.was_built) = (self.options.is_dev, self.options.was_built);
        let manifest = self.assemble(&mut site);
        self.state = State::Built(site.inputs);
        let mut warnings = site.warnings;
        if warnings.len() > MAX_WARNINGS {
            let more = warnings.split_off(MAX_WARNINGS).len();
            warnings.push(Error::new(format!("and {more} more warnings")).into_warning());
        }
        Ok(Build {
            manifest: manifest?,
            warnings,
            originals: mem::take(&mut self.publisher.originals),
        })
    }

    /// The quick checks come first, so that a typing error does not wait for the slow work.
    fn assemble(&mut self, site: &mut Site) -> Result<Manifest> {
        let config = Config::load(site, &self.options)?;
        let mut redirects = redirects::load(site, &config)?;
        let (headers, passwords) = headers::load(site, &config)?;
        let mut listing = Listing::new();
        if config.has_dev_server {
            // With no files, such a rule would take every path from that server.
            redirects.retain(|rule| !rule.is_fallback());
        } else {
            listing = crate::files::list(site, &config, &self.options)?;
        }
        guards::in_misplaced_files(
            site,
            &config.base,
            &config.publish,
            listing.values().map(|(path, _)| &**path),
        );
        let functions = functions::load(site, &config, &self.options, &mut self.bundler)?;
        let serverless = serverless::load(site, &config, &self.options, &mut self.packager)?;
        let answers = |rule: &Redirect| rule.status / 100 == 3 || !rule.to.starts_with('/');
        if listing.is_empty()
            && site.findings.is_empty()
            && !config.has_dev_server
            && functions.routes.is_empty()
            && serverless.functions.is_empty()
            && !redirects.iter().any(answers)
        {
            let cause = "the publish folder has no files, so every page would be 404\n\
                         Build the site first, or correct `publish`";
            let error = Error::in_file(site.name(&config.publish), cause);
            site.findings.push(Finding::new(finding::NO_FILES, error.to_string()));
        }
        let (files, forms) = self.publisher.publish(site, listing, &self.options)?;
        let blobs = crate::files::blobs::load(site, &config.generated, &self.options.objects)?;
        let mut names = HashSet::new();
        site.findings.retain(|finding| names.insert(finding.name.clone()));
        Ok(Manifest {
            image: functions.image,
            functions: functions.settings,
            routes: functions.routes,
            edge_runtime: self.options.edge_runtime,
            serverless: serverless.functions,
            serverless_routes: serverless.routes,
            files,
            redirects,
            headers,
            passwords,
            forms,
            remote_images: config.remote_images,
            blobs,
            skew_protection: config.skew_protection,
            pretty_urls: config.pretty_urls,
            spa_fallback: config.spa_fallback,
            findings: mem::take(&mut site.findings),
            unlike_production: Some(config.unlike_production),
            ..Manifest::default()
        })
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
