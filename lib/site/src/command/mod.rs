//! Runs a site's build command and its build plugins, on the owner's machine. All their output goes to standard error.

mod plugins;

use std::{
    env, fs, io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use self::plugins::Plugins;
use crate::{
    Error, Options, Result,
    config::{PLUGIN_CHANGES, recipe::Recipe},
    inputs::{Folder, Inputs, Site},
};

/// A site that has been built. Dropping it tells the plugins that the deploy failed.
#[must_use]
pub struct Built(Option<Plugins>);

impl Built {
    /// Runs the plugins' last hooks, which may put back files that they moved for the deploy.
    pub fn finish(self, was_deployed: bool) {
        if let Some(plugins) = self.0 {
            plugins.finish(was_deployed);
        }
    }
}

/// The command gets this process's environment, then `options.variables`, then those of `netlify.toml`.
/// `node` runs plugins, in place of the pinned one. This blocks.
pub fn run_build_command(dir: &Path, options: &Options, node: Option<&Path>) -> Result<Built> {
    let root = fs::canonicalize(dir).map_err(|error| Error::io("open", dir, &error))?;
    let mut site = Site::new(root, Folder::OnDisk, options.limits, Inputs::unsettled());
    let recipe = Recipe::read(&mut site, &options.context)?;
    let generated = recipe.base.join(".netlify");
    _ = fs::remove_file(generated.join(PLUGIN_CHANGES));
    if !recipe.plugins.is_empty() {
        let node = tindra_images::node(node).map_err(|error| Error::new(error.to_string()))?;
        let command = prepare(&node, &recipe, options, node.parent())?;
        return Ok(Built(Some(Plugins::build(command, &recipe, options, &generated)?)));
    }
    let Some(line) = &recipe.command else {
        let cause = "there is nothing to build\nSet `command` under `[build]`";
        return Err(Error::in_file(site.name(&recipe.base.join("netlify.toml")), cause));
    };
    tracing::info!("$ {line}");
    let shell = Path::new("bash");
    let status = prepare(shell, &recipe, options, None)?.args(["-c", line]).status();
    match status.map_err(|error| Error::io("run", shell, &error))? {
        status if status.success() => Ok(Built(None)),
        status => Err(Error::new(format!("the build command failed ({status})"))),
    }
}

/// `last` goes at the end of `PATH`.
fn prepare(
    program: &Path,
    recipe: &Recipe,
    options: &Options,
    last: Option<&Path>,
) -> Result<Command> {
    let failed = |error: io::Error| Error::io("run", program, &error);
    let own = [&recipe.base, &recipe.working_folder].map(|it| it.join("node_modules/.bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let path = own.into_iter().chain(env::split_paths(&path)).chain(last.map(PathBuf::from));
    let mut command = Command::new(program);
    // A build runs many people's code, and none of it needs to deploy.
    command.env_remove("TINDRA_TOKEN").envs(&options.variables).envs(&recipe.environment);
    command.env("PATH", env::join_paths(path).map_err(|error| failed(io::Error::other(error)))?);
    command.current_dir(&recipe.working_folder).stdin(Stdio::null());
    command.stdout(io::stderr().as_fd().try_clone_to_owned().map_err(failed)?);
    Ok(command)
}
