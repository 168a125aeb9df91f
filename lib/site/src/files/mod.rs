//! Which files of the publish folder are published.

pub(crate) mod blobs;
mod forms;
mod scan;
mod store;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tindra_protocol::finding::Finding;

pub(crate) use self::store::Publisher;
use crate::{Error, Options, Result, config::Config, inputs::Site, source::is_missing};

/// Files that hold a server's keys or code, so that the folder with one is a server's build.
const SERVER_FILES: [&str; 5] = [
    "prerender-manifest.json",
    "required-server-files.json",
    "server-reference-manifest.json",
    "middleware-manifest.json",
    "nitro.json",
];
/// The same, for a build that has a `server` folder beside the one that is meant to be public.
const SERVER_ENTRIES: [&str; 3] = ["/server/entry.mjs", "/server/index.mjs", "/server/index.js"];
const CLIENT_FOLDERS: [&str; 2] = ["client", "public"];
const CONFIG_FILES: [&str; 3] = ["_redirects", "_headers", "netlify.toml"];

/// The files to publish, by their path on the site.
pub(crate) type Listing = BTreeMap<String, (PathBuf, fs::Metadata)>;

/// Finds the files and checks the limits, without reading any of them.
pub(crate) fn list(site: &mut Site, config: &Config, options: &Options) -> Result<Listing> {
    let metadata = |path: &Path| fs::metadata(path).ok().as_ref().map(identity);
    let private = [&config.functions, &options.objects, &options.cache];
    let mut walk = Walk {
        private: private
            .into_iter()
            .chain(&options.exclude)
            .filter_map(|path| metadata(path))
            .collect(),
        publish: fs::canonicalize(&config.publish)
            .map_err(|error| Error::io("read", &config.publish, &error))?,
        is_project: config.base.starts_with(&config.publish),
        functions: fs::canonicalize(&config.functions).ok(),
        serverless: fs::canonicalize(&config.serverless).ok(),
        accept: &options.accept,
        site,
        ancestors: metadata(&config.publish).into_iter().collect(),
        folders: 0,
        bytes: 0,
        listing: Listing::new(),
    };
    if walk.may_enter(&config.publish) {
        walk.folder(&config.publish, "")?;
    }
    walk.refuse_server_build(&config.publish);
    Ok(walk.listing)
}

fn is_dotfile(name: &str) -> bool {
    name.starts_with('.') && name != ".well-known"
}

fn identity(metadata: &fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

struct Walk<'a> {
    site: &'a mut Site,
    publish: PathBuf,
    /// Whether the publish folder is the whole project, and not a build's output.
    is_project: bool,
    /// The folders of both kinds of function. Like `publish`, they have no links in them.
    functions: Option<PathBuf>,
    serverless: Option<PathBuf>,
    accept: &'a [String],
    private: Vec<(u64, u64)>,
    ancestors: Vec<(u64, u64)>,
    folders: usize,
    bytes: u64,
    listing: Listing,
}

impl Walk<'_> {
    fn folder(&mut self, dir: &Path, prefix: &str) -> Result<()> {
        _ = self.site.inputs.note(dir);
        let mut entries = fs::read_dir(dir)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(|error| Error::io("list", dir, &error))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let Ok(name) = entry.file_name().into_string() else {
                self.skip(&path, "its name is not UTF-8");
                continue;
            };
            if self.is_hidden(prefix, &name) {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) && !self.may_follow(&path) {
                _ = self.site.inputs.note(&path);
                continue;
            }
            let key = format!("{prefix}/{name}");
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_file() => self.file(path, key)?,
                Ok(metadata) if metadata.is_dir() => {
                    self.descend(&path, &key, identity(&metadata))?
                }
                Ok(_) => self.skip(&path, "it is not a regular file"),
                Err(error) if is_missing(&error) => {}
                Err(error) => return Err(Error::io("read", &path, &error)),
            }
        }
        Ok(())
    }

    fn is_hidden(&self, prefix: &str, name: &str) -> bool {
        let at_top = prefix.is_empty();
        is_dotfile(name)
            || name == "__MACOSX"
            || at_top && CONFIG_FILES.contains(&name)
            || self.is_project && (name == "node_modules" || at_top && name == "netlify")
    }

    /// A link is judged by its target.
    fn may_follow(&mut self, link: &Path) -> bool {
        let target = fs::canonicalize(link).unwrap_or_default();
        let inside = target.strip_prefix(&self.publish).or(target.strip_prefix(&self.site.root));
        let Ok(inside) = inside else {
            self.skip(link, "it links to nothing, or to something outside the site");
            return false;
        };
        // pnpm keeps packages in a hidden folder.
        let names = inside.iter().map(|name| name.to_string_lossy());
        let mut names = names.filter(|name| name != ".pnpm");
        let is_private = names.any(|name| is_dotfile(&name) || CONFIG_FILES.contains(&&*name))
            || target != self.publish && self.publish.starts_with(&target)
            || [&self.functions, &self.serverless]
                .into_iter()
                .flatten()
                .any(|it| target.starts_with(it));
        if !is_private {
            return true;
        }
        let (name, target) = (self.site.name(link), self.site.name(&target));
        let cause = format!(
            "this links to {target}, which is private and would be published\nRemove the link"
        );
        self.report(Error::in_file(&name, cause).into_finding("private-link", name))
    }

    /// Whether a folder may be published, which the serverless functions' may not.
    fn may_enter(&mut self, dir: &Path) -> bool {
        if self.serverless.is_none() || fs::canonicalize(dir).ok() != self.serverless {
            return true;
        }
        let name = self.site.name(dir);
        let cause = "the functions' source is in the publish folder, and would be public\n\
                     Move it out, or publish another folder";
        self.report(Error::in_file(&name, cause).into_finding("functions-source", name))
    }

    /// Publishes nothing if the folder is a server's build, of which only a part is meant to be public.
    fn refuse_server_build(&mut self, publish: &Path) {
        let has_client = CLIENT_FOLDERS.iter().any(|name| publish.join(name).is_dir());
        let is_servers = |key: &str| {
            let name = key.rsplit('/').next().unwrap_or_default();
            SERVER_FILES.contains(&name) || has_client && SERVER_ENTRIES.contains(&key)
        };
        let Some((_, (path, _))) = self.listing.iter().find(|(key, _)| is_servers(key)) else {
            return;
        };
        let folder = self.site.name(publish);
        let cause = format!(
            "{folder} holds a server's build, whose keys and code would be public\n\
             Publish only the folder of public files. For Next.js, install @netlify/plugin-nextjs and deploy with --build"
        );
        let finding =
            Error::in_file(self.site.name(path), cause).into_finding("server-build", folder);
        if !self.report(finding) {
            self.listing.clear();
        }
    }

    /// Returns whether the owner accepts it.
    fn report(&mut self, finding: Finding) -> bool {
        self.site.findings.push_mut(finding).is_accepted(self.accept)
    }

    fn descend(&mut self, dir: &Path, key: &str, identity: (u64, u64)) -> Result<()> {
        if self.ancestors.contains(&identity) {
            self.skip(dir, "it links to a folder that holds it");
        } else if !self.private.contains(&identity) && self.may_enter(dir) {
            self.folders += 1;
            self.within(dir, self.folders as u64, self.site.limits.files as u64, "folders")?;
            self.ancestors.push(identity);
            self.folder(dir, key)?;
            self.ancestors.pop();
        }
        Ok(())
    }

    fn file(&mut self, path: PathBuf, key: String) -> Result<()> {
        let metadata =
            self.site.inputs.note(&path).map_err(|error| Error::io("read", &path, &error))?;
        let limits = self.site.limits;
        self.bytes += metadata.len();
        self.within(&path, metadata.len(), limits.file_bytes, "bytes in one file")?;
        self.within(&path, self.bytes, limits.site_bytes, "bytes of static files")?;
        self.within(&path, self.listing.len() as u64 + 1, limits.files as u64, "static files")?;
        self.listing.insert(key, (path, metadata));
        Ok(())
    }

    fn within(&self, path: &Path, amount: u64, limit: u64, unit: &str) -> Result<()> {
        if amount <= limit {
            return Ok(());
        }
        Err(Error::in_file(
            self.site.name(path),
            format!("this takes the site past the limit of {limit} {unit}"),
        ))
    }

    fn skip(&mut self, path: &Path, reason: &str) {
        let warning = Error::in_file(self.site.name(path), reason).survived("it is not published");
        self.site.warnings.push(warning);
    }
}
