//! Chooses what functions run in.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tindra_protocol::fleet::IsolationKind;

use crate::{FirecrackerConfig, Isolation, hardware_virtualisation};

/// Called by this name, the program is an instance's init.
pub const INIT_NAME: &str = "tindra-init";

/// The `tindra-init` beside this program, or else this program, which acts as init under that name.
pub fn init_program() -> Result<PathBuf> {
    let own = env::current_exe().context("cannot find this program's own file")?;
    Ok(Some(own.with_file_name(INIT_NAME)).filter(|beside| beside.exists()).unwrap_or(own))
}

/// What the operator asked for.
#[derive(Clone, Debug)]
pub struct IsolationChoice {
    /// `None` is `auto`.
    pub kind: Option<IsolationKind>,
    pub firecracker: Option<PathBuf>,
    pub kernel: Option<PathBuf>,
    pub allow_without_seccomp: bool,
}

pub struct Chosen {
    pub isolation: Isolation,
    /// What to use if that turns out not to work. Only `auto` has a second choice.
    pub fallback: Option<Isolation>,
}

impl IsolationChoice {
    /// Also logs what it chose, and why. `no_fallback` is a reason why `auto` must not share the host's
    /// kernel. It blocks, as it may download Firecracker.
    pub fn choose(&self, init: PathBuf, no_fallback: Option<&str>) -> Result<Chosen> {
        let process = Isolation::Process { init };
        let (isolation, fallback, why) = match self.kind {
            Some(IsolationKind::Process) => (process, None, "process, as asked".into()),
            Some(IsolationKind::Firecracker) => {
                let microvms = self.microvms().context("cannot use Firecracker isolation")?;
                (microvms, None, "firecracker, as asked".into())
            }
            None => match (self.microvms(), no_fallback) {
                (Ok(microvms), _) => {
                    let fallback = no_fallback.is_none().then_some(process);
                    (microvms, fallback, "firecracker, as this host can run it".into())
                }
                (Err(error), Some(reason)) => bail!(
                    "cannot use Firecracker isolation: {error:#}. `auto` does not fall back to processes, which \
                     share the host's kernel, because {reason}. If you trust every site's code, say \
                     `--isolation process`"
                ),
                (Err(error), None) => (process, None, format!("process, because {error:#}")),
            },
        };
        tracing::info!("Isolation: {why}");
        Ok(Chosen { isolation, fallback })
    }

    fn microvms(&self) -> Result<Isolation> {
        hardware_virtualisation().map_err(|why| anyhow!(why))?;
        // The kernel first: without one, Firecracker is not worth downloading.
        let kernel = tindra_images::kernel(self.kernel.as_deref())?;
        let programs = tindra_images::firecracker(self.firecracker.as_deref())?;
        Ok(Isolation::Firecracker(FirecrackerConfig {
            firecracker: programs.firecracker,
            jailer: programs.jailer,
            kernel,
            allow_without_seccomp: self.allow_without_seccomp,
        }))
    }
}
