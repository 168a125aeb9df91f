//! What differs between a microVM and a set of namespaces.

use std::process::Command;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use tindra_protocol::{Digest, guest::Start};

use crate::channel::Channel;

/// The user and group that the runtime runs as, inside the instance.
pub(crate) const FUNCTION_ID: u32 = 1000;

pub(crate) trait Machine {
    const CHANNEL: Channel;
    const V8_FLAGS: &[&str] = &[];

    fn memory_mib(&self) -> u32;

    /// Takes from the runtime whatever it may not have.
    fn confine(&self, runtime: &mut Command) -> Result<()>;

    /// Called once the runtime listens, before any tenant code runs.
    fn seal(&self) -> Result<()> {
        Ok(())
    }

    /// Gives this instance its own time and randomness, where they are not the host's.
    fn renew(&mut self, _start: &Start) -> Result<()> {
        Ok(())
    }

    fn mount_function(&mut self, image: &Digest) -> Result<()>;
}

pub(crate) fn mount_new(kind: &str, target: &str, flags: MsFlags, options: &str) -> Result<()> {
    mount(Some(kind), target, Some(kind), flags | MsFlags::MS_NOSUID, Some(options))
        .with_context(|| format!("cannot mount {kind} at {target}"))
}

/// Mounts `run` and `tmp` under the current folder. `/tmp` may fill half of the instance's memory.
pub(crate) fn mount_scratch(memory_mib: u32) -> Result<()> {
    mount_new("tmpfs", "run", MsFlags::MS_NODEV, "mode=755,size=1m")?;
    mount_new("tmpfs", "tmp", MsFlags::MS_NODEV, &format!("mode=1777,size={}m", memory_mib / 2))
}

/// Adds the links that programs expect to `dev` under the current folder.
pub(crate) fn link_descriptors() -> Result<()> {
    for (name, target) in [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")]
    {
        std::os::unix::fs::symlink(format!("/proc/self/{target}"), format!("dev/{name}"))?;
    }
    Ok(())
}
