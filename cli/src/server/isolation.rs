//! Chooses what functions run in.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use tindra_agent::{FirecrackerConfig, Isolation};

use super::flags::{Choice, IsolationFlags};

/// An init that is older than this program by more is left from another build: `cargo run` builds only one.
const SAME_BUILD: Duration = Duration::from_mins(10);

/// The `tindra-init` beside this program, or else this program, which acts as init under that name.
pub(crate) fn init_program() -> Result<PathBuf> {
    let own = env::current_exe().context("cannot find this program's own file")?;
    Ok(init_for(own))
}

fn init_for(own: PathBuf) -> PathBuf {
    let beside = own.with_file_name(crate::INIT_NAME);
    let built = |path: &Path| path.metadata().and_then(|found| found.modified()).ok();
    if built(&beside).map(|time| time + SAME_BUILD) > built(&own) { beside } else { own }
}

pub(crate) struct Chosen {
    pub(crate) isolation: Isolation,
    /// What to use if that turns out not to work. Only `auto` has a second choice.
    pub(crate) fallback: Option<Isolation>,
}

/// Also says what it chose, and why. `no_fallback` is a reason why `auto` must not share the host's kernel.
pub(crate) fn choose(
    flags: &IsolationFlags,
    init: PathBuf,
    no_fallback: Option<&str>,
) -> Result<Chosen> {
    let process = Isolation::Process { init };
    let (isolation, fallback, why) = match flags.isolation {
        Choice::Process => (process, None, "process, as asked".into()),
        Choice::Firecracker => {
            let microvms = microvms(flags).context("cannot use Firecracker isolation")?;
            (microvms, None, "firecracker, as asked".into())
        }
        Choice::Auto => match (microvms(flags), no_fallback) {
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

fn microvms(flags: &IsolationFlags) -> Result<Isolation> {
    tindra_agent::hardware_virtualisation().map_err(|why| anyhow!(why))?;
    // The kernel first: without one, Firecracker is not worth downloading.
    let kernel = tindra_images::kernel(flags.kernel.as_deref())?;
    let programs = tindra_images::firecracker(flags.firecracker.as_deref())?;
    Ok(Isolation::Firecracker(FirecrackerConfig {
        firecracker: programs.firecracker,
        jailer: programs.jailer,
        kernel,
        allow_without_seccomp: flags.allow_firecracker_without_seccomp,
    }))
}

#[cfg(test)]
mod tests {
    use std::{fs::File, time::SystemTime};

    use super::*;

    #[test]
    fn an_init_from_an_older_build_is_not_used() {
        let dir = tempfile::tempdir().unwrap();
        let (own, init) = (dir.path().join("tindra"), dir.path().join("tindra-init"));
        File::create(&own).unwrap();
        assert_eq!(init_for(own.clone()), own);
        let file = File::create(&init).unwrap();
        assert_eq!(init_for(own.clone()), init);
        file.set_modified(SystemTime::now() - 2 * SAME_BUILD).unwrap();
        assert_eq!(init_for(own.clone()), own);
    }
}
