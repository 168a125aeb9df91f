//! Finds the programs that Tindra runs: in its configuration, on `PATH`, in its cache, then by download.

mod deno;
mod download;
mod firecracker;
mod kernel;
mod node;

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use nix::unistd::{AccessFlags, access};

pub use deno::{DENO_VERSION, deno, install_packages};
pub use firecracker::{Firecracker, firecracker, installed_firecracker};
pub use kernel::{KERNEL_PACKAGES, KERNEL_SOURCE, build_kernel, kernel, kernel_version};
pub use node::{NODE_VERSION, node};

use crate::error::{Context, Error, Result};

/// Each program called `name` on `PATH`, in order, with links resolved.
fn on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    let dirs: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let found = dirs.into_iter().filter(|dir| dir.is_absolute());
    found
        .filter_map(move |dir| dir.join(name).canonicalize().ok())
        .filter(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn is_binary(path: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == b"\x7fELF"
}

/// The second word of `program --version`, if the first is `name`.
fn version_of(program: &Path, name: &str) -> Result<String> {
    let printed = output_of(Command::new(program).arg("--version"))?;
    match printed.split_whitespace().take(2).collect::<Vec<_>>()[..] {
        [first, version] if first.eq_ignore_ascii_case(name) => {
            Ok(version.trim_start_matches('v').to_owned())
        }
        _ => Err(Error::Tool(format!("{} is not {name}", program.display()))),
    }
}

/// What `command` prints. If it fails, the error holds what it said.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().cannot("run", command.get_program())?;
    if !output.status.success() {
        return Err(Error::Tool(format!(
            "{} failed ({}): {}",
            command.get_program().display(),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
