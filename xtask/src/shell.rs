//! Running other programs, and laying out files for them.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

/// Which `tindra` a task runs.
#[derive(clap::Args)]
pub(crate) struct Program {
    /// Use the debug build
    #[arg(long)]
    pub(crate) debug: bool,
    /// Use this program, and build nothing
    #[arg(long, value_name = "FILE", conflicts_with = "debug")]
    tindra: Option<PathBuf>,
}

impl Program {
    pub(crate) fn build(&self) -> Result<PathBuf> {
        if let Some(file) = &self.tindra {
            return file.canonicalize().with_context(|| format!("cannot find {}", file.display()));
        }
        let release = (!self.debug).then_some("--release");
        run(cargo().args(["build", "--package", "tindra"]).args(release))?;
        Ok(target_dir(if self.debug { "debug" } else { "release" })?.join("tindra"))
    }
}

/// From now on SIGINT, SIGTERM and SIGHUP set this, so that the task can clean up before it ends.
pub(crate) fn stop_flag() -> Result<Arc<AtomicBool>> {
    let stop = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

/// The checkout.
pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Cargo, in the checkout.
pub(crate) fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // These describe xtask. Build scripts that watch them would run again after every plain `cargo`.
    for (name, _) in env::vars_os() {
        let own =
            |text: &str| text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_");
        if name.to_str().is_some_and(own) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(root());
    cargo
}

/// This program's path. Building the tests replaces its file, which Linux then reports as deleted.
pub(crate) fn own_program() -> Result<PathBuf> {
    let own = env::current_exe()?;
    Ok(own.to_str().and_then(|own| own.strip_suffix(" (deleted)")).map_or(own.clone(), Into::into))
}

/// Where Cargo puts the programs of `profile`, `debug` or `release`.
pub(crate) fn target_dir(profile: &str) -> Result<PathBuf> {
    let own = own_program()?;
    Ok(own.ancestors().nth(2).context("xtask is not in a target folder")?.join(profile))
}

/// Looks on `PATH`, and in the folders that an ordinary user's `PATH` leaves out.
pub(crate) fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    dirs.map(|dir| dir.join(program)).find(|path| path.is_file())
}

/// Each is a path inside `dir`, and a text. Their folders are made too.
pub(crate) fn write_files(dir: &Path, files: &[(&str, impl AsRef<[u8]>)]) -> Result<()> {
    for (name, text) in files {
        let path = dir.join(name);
        let written =
            fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Says what it runs, and lets it print.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    let shown = show(command);
    eprintln!("$ {shown}");
    let status = command.status().with_context(|| format!("cannot run `{shown}`"))?;
    ensure!(status.success(), "`{shown}` failed ({status})");
    Ok(())
}

/// What `command` prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let shown = show(command);
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run `{shown}`"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{shown}` failed ({}): {}", output.status, said.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn show(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words = std::iter::once(program).chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}
