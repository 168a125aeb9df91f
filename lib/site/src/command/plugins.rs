//! Drives `plugins/run.mts`, which runs the build command between the plugins' hooks.

use std::{
    fs,
    io::{self, Read, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use serde_json::json;
use tindra_protocol::Digest;

use crate::{
    Error, Options, Result,
    config::{PLUGIN_CHANGES, recipe::Recipe},
};

const SCRIPTS: [(&str, &str); 4] = [
    ("run.mts", include_str!("../../plugins/run.mts")),
    ("plugin.mts", include_str!("../../plugins/plugin.mts")),
    ("deno.json", include_str!("../../plugins/deno.json")),
    ("deno.lock", include_str!("../../plugins/deno.lock")),
];

/// The script, waiting to hear how the deploy went.
pub(super) struct Plugins {
    child: Child,
    socket: UnixStream,
}

impl Plugins {
    /// Returns once `onPostBuild` has run.
    pub(super) fn build(
        mut node: Command,
        recipe: &Recipe,
        options: &Options,
        generated: &Path,
    ) -> Result<Self> {
        let script = install(options)?.join("run.mts");
        let job = json!({
            "folder": recipe.base.to_string_lossy(),
            "changesFile": generated.join(PLUGIN_CHANGES).to_string_lossy(),
            "plugins": recipe.plugins,
            "config": recipe.config,
        });
        let start = move || {
            fs::create_dir_all(generated)?;
            let mut job_file = tempfile::NamedTempFile::new()?;
            job_file.write_all(job.to_string().as_bytes())?;
            let (socket, theirs) = UnixStream::pair()?;
            let child =
                node.arg(script).arg(job_file.path()).stdin(OwnedFd::from(theirs)).spawn()?;
            io::Result::Ok((Self { child, socket }, job_file))
        };
        let started =
            start().map_err(|error| Error::new(format!("cannot run the build plugins: {error}")));
        let (mut this, _job_file) = started?;
        this.socket.read_exact(&mut [0]).map_err(|_| Error::new("the build failed"))?;
        Ok(this)
    }

    pub(super) fn finish(mut self, was_deployed: bool) {
        _ = self.socket.write_all(if was_deployed { b"s" } else { b"n" });
    }
}

impl Drop for Plugins {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Write);
        _ = self.child.wait();
    }
}

/// The folder in the cache that has the scripts, and Netlify's packages for plugins' `utils`.
fn install(options: &Options) -> Result<PathBuf> {
    let version = Digest::of(SCRIPTS.map(|(_, text)| text).concat()).short();
    let folder = options.cache.join(format!("plugins-{version}"));
    if folder.exists() {
        return Ok(folder);
    }
    let unwritable = |error| Error::io("write to", &options.cache, &error);
    fs::create_dir_all(&options.cache).map_err(unwritable)?;
    let draft = tempfile::tempdir_in(&options.cache).map_err(unwritable)?;
    for (name, text) in SCRIPTS {
        fs::write(draft.path().join(name), text).map_err(unwritable)?;
    }
    tindra_images::install_packages(&options.deno, draft.path()).map_err(|error| {
        Error::new(format!("cannot download what build plugins need from npm: {error}"))
    })?;
    // Another build may have got there first.
    match fs::rename(&draft, &folder) {
        Err(error) if !folder.exists() => Err(unwritable(error)),
        _ => Ok(folder),
    }
}
