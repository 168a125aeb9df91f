//! Init as PID 1 of a Firecracker guest. The kernel has mounted the runtime image as the root.

use std::{
    fs::{self, File},
    os::unix::{fs::FileExt, process::CommandExt},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sys::reboot::{RebootMode, reboot},
    time::{ClockId, clock_settime},
};
use tindra_protocol::{
    Digest,
    guest::{FUNCTION_DIR, PLATFORM_DIR, Start},
};

use crate::{
    channel::Channel,
    machine::{FUNCTION_ID, Machine, link_descriptors, mount_new, mount_scratch},
};

pub(crate) struct MicroVm {
    memory_mib: u32,
    random: File,
    /// AWS-LC, inside Deno, maps this counter and reseeds when it changes.
    generation_file: File,
    generation: u32,
}

impl MicroVm {
    pub(crate) fn enter(memory_mib: u32) -> Result<Self> {
        mount_new("proc", "proc", MsFlags::MS_NODEV, "")?;
        mount_new("sysfs", "sys", MsFlags::MS_NODEV, "")?;
        mount_scratch(memory_mib)?;
        link_descriptors()?;
        mount_image(["/dev/pmem1", "/dev/vdb"], PLATFORM_DIR)?;

        let generation_file = File::create("/dev/sysgenid")?;
        generation_file.set_len(4)?;
        fs::write("/proc/sys/vm/overcommit_memory", "1")?;
        Ok(Self { memory_mib, random: File::open("/dev/urandom")?, generation_file, generation: 0 })
    }
}

impl Machine for MicroVm {
    const CHANNEL: Channel = Channel::Vsock;
    /// V8 shrinks an idle heap on a timer, which a snapshot holds. A guest cannot give memory back, so
    /// that collection would only make each clone copy the pages that it shares.
    const V8_FLAGS: &[&str] = &["--no-memory-reducer"];

    fn memory_mib(&self) -> u32 {
        self.memory_mib
    }

    fn confine(&self, runtime: &mut Command) -> Result<()> {
        runtime.uid(FUNCTION_ID).gid(FUNCTION_ID);
        Ok(())
    }

    fn renew(&mut self, start: &Start) -> Result<()> {
        clock_settime(ClockId::CLOCK_REALTIME, Duration::from_micros(start.time).into())
            .context("cannot set the clock")?;
        // VMGenID makes the kernel reseed too, but only some time after the restore.
        tindra_sys::reseed_kernel(&self.random, start.entropy.as_bytes())
            .context("cannot reseed the kernel")?;
        self.generation += 1;
        Ok(self.generation_file.write_all_at(&self.generation.to_ne_bytes(), 0)?)
    }

    /// The agent has put the image behind the third device.
    fn mount_function(&mut self, _image: &Digest) -> Result<()> {
        mount_image(["/dev/pmem2", "/dev/vdc"], FUNCTION_DIR)
    }
}

/// With DAX, a file's pages are the host's page cache, and only those that are touched are read. A host
/// that cannot offer persistent memory gives a block device instead.
fn mount_image([pmem, block]: [&str; 2], target: &str) -> Result<()> {
    let (device, options) = if fs::exists(pmem)? { (pmem, "dax=always") } else { (block, "") };
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    mount(Some(device), target, Some("erofs"), flags, Some(options))
        .with_context(|| format!("cannot mount the image at {target}"))
}

/// Ends the Firecracker process. A power-off would leave it running.
pub(crate) fn halt() {
    if std::process::id() == 1 {
        _ = reboot(RebootMode::RB_AUTOBOOT);
    }
}
