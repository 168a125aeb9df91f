//! The bundler's scripts and their packages in the cache, and the commands that run them.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use tempfile::TempDir;
use tindra_protocol::{Hasher, Variables};

use super::confine;
use crate::{Error, Options, Result};

const VARIABLE_PREFIX: &str = "SITE_VARIABLE_";
/// A scratch folder this old belongs to a build that was killed.
const ABANDONED: Duration = Duration::from_hours(24);

macro_rules! scripts {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../bundler/", $name)))),*] };
}

const SCRIPTS: &[(&str, &str)] = scripts![
    "../../../images/platform/common/draws.ts",
    "../../../images/platform/deno/draw_hooks.ts",
    "bundle.ts",
    "deno.json",
    "deno.lock",
    "exports.ts",
    "image.ts",
    "import_map.ts",
    "load.ts",
    "messages.ts",
    "modules.ts",
    "names.ts",
    "package.ts",
    "packages.ts",
    "registry.ts",
    "remote.ts",
    "resolve.ts",
    "transpile.ts",
];

pub(super) struct Toolchain {
    deno: PathBuf,
    cache: PathBuf,
    scripts: PathBuf,
}

impl Toolchain {
    /// Installs the bundler unless the cache has it. Of several builds at once, one does and the rest wait.
    pub(super) fn prepare(options: &Options) -> Result<Self> {
        let cache = options.cache.join("bundler");
        let cache = fs::create_dir_all(&cache)
            .and_then(|()| fs::canonicalize(&cache))
            .map_err(|error| Error::io("create", &cache, &error))?;
        let mut version = Hasher::default();
        SCRIPTS.iter().for_each(|(_, text)| version.update(text));
        // As in the source tree, so that their imports hold.
        let scripts = cache.join(format!("scripts-{}/lib/site/bundler", version.finish().short()));
        let deno = if options.deno.exists() { fs::canonicalize(&options.deno).ok() } else { None };
        let this = Self { deno: deno.unwrap_or_else(|| options.deno.clone()), cache, scripts };

        let ready = this.scripts.join("ready");
        if !ready.exists() {
            let unwritable = |error| Error::io("write to", &this.cache, &error);
            let lock = fs::File::create(this.cache.join("lock")).map_err(unwritable)?;
            lock.lock().map_err(unwritable)?;
            if !ready.exists() {
                this.write_scripts().map_err(unwritable)?;
                this.download()?;
                fs::write(&ready, "").map_err(unwritable)?;
            }
        }
        Ok(this)
    }

    fn write_scripts(&self) -> io::Result<()> {
        fs::create_dir_all(&self.scripts)?;
        SCRIPTS.iter().try_for_each(|(name, text)| {
            let path = self.scripts.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, text)
        })
    }

    fn download(&self) -> Result<()> {
        if !self.cache.join("deno/npm").exists() {
            tracing::info!(
                "downloading esbuild and @vercel/nft from npm into {}; this happens once",
                self.cache.display()
            );
        }
        let output = (self.online().args([
            "install",
            "--frozen",
            "--entrypoint",
            "bundle.ts",
            "package.ts",
        ]))
        .stdin(Stdio::null())
        .output()
        .map_err(|error| Error::io("run", &self.deno, &error))?;
        if output.status.success() {
            return Ok(());
        }
        Err(Error::new(format!(
            "cannot download esbuild and @vercel/nft, which package the functions\n{}\n\
             The first build needs the npm registry; NPM_CONFIG_REGISTRY, HTTPS_PROXY and SSL_CERT_FILE are honoured",
            String::from_utf8_lossy(&output.stderr).trim()
        )))
    }

    /// An empty folder, removed on drop.
    pub(super) fn scratch(&self) -> Result<TempDir> {
        let dir = self.cache.join("scratch");
        for entry in fs::read_dir(&dir).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
            if age.is_some_and(|age| age > ABANDONED) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        fs::create_dir_all(&dir)
            .and_then(|()| TempDir::new_in(&dir))
            .map_err(|error| Error::io("write to", &dir, &error))
    }

    /// Does the job in the file `job`, filling `stage`. It runs none of the owner's code, and may download.
    pub(super) fn bundler(&self, job: &Path, stage: &Path) -> Command {
        let mut command = self.online();
        command.args(["run", "--allow-all", "--frozen", "bundle.ts"]).args([
            job,
            stage,
            &self.cache,
        ]);
        command
    }

    /// Lists the files of the serverless functions in the file `job`. It runs none of the owner's code.
    pub(super) fn packager(&self, job: &Path) -> Command {
        let mut command = self.online();
        command.args(["run", "--allow-all", "--frozen", "package.ts"]).arg(job);
        command
    }

    /// Loads the bundle in `stage`, with none of our environment, no network and no write access. Its
    /// arguments are to be the functions' names.
    pub(super) fn loader(
        &self,
        stage: &Path,
        native: bool,
        variables: &Variables,
    ) -> Result<Command> {
        let mut command = Command::new(&self.deno);
        self.configure(command.env_clear()).current_dir(stage);
        // Under their own names, some would steer Deno or the dynamic linker.
        command.envs(
            variables.iter().map(|(name, value)| (format!("{VARIABLE_PREFIX}{name}"), value)),
        );
        command.args([
            "run",
            "--no-config",
            "--no-lock",
            "--no-remote",
            "--node-modules-dir=manual",
        ]);
        command.args(["--no-prompt", "--no-code-cache", "--allow-env", "--allow-sys"]);
        if native {
            // Addons look around the system for the C library that they need.
            confine::apply(command.args(["--allow-read", "--allow-ffi"]))?;
        } else {
            command.arg("--allow-read=.");
        }
        command.arg(self.scripts.join("load.ts"));
        Ok(command)
    }

    fn online(&self) -> Command {
        let mut command = Command::new(&self.deno);
        self.configure(&mut command).current_dir(&self.scripts).env_remove("ESBUILD_BINARY_PATH");
        if env::var_os("DENO_TLS_CA_STORE").is_none() {
            command.env("DENO_TLS_CA_STORE", "mozilla,system");
        }
        command
    }

    fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("DENO_DIR", self.cache.join("deno"));
        command.envs(
            ["NO_COLOR", "DENO_NO_UPDATE_CHECK", "DENO_NO_PACKAGE_JSON"].map(|name| (name, "1")),
        )
    }
}
