//! The `favordynmods` option of the host's cgroup2 mount.
//!
//! Without it, moving a thread between cgroups waits for an RCU grace period, which takes milliseconds. KVM
//! makes such a move for each new VM, and so in every restore.

use std::fs;

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    mount::{MsFlags, mount},
};

const OPTION: &str = "favordynmods";
const KEPT_FLAGS: [(&str, MsFlags); 3] =
    [("nosuid", MsFlags::MS_NOSUID), ("nodev", MsFlags::MS_NODEV), ("noexec", MsFlags::MS_NOEXEC)];

/// Sets the option, unless the host has it or has no use for it.
pub(super) fn favor_moves() -> Result<()> {
    let lacking = || anyhow::Ok(remount_for(&fs::read_to_string("/proc/self/mountinfo")?));
    let Some((point, flags, options)) = lacking()? else { return Ok(()) };
    match mount(None::<&str>, &*point, None::<&str>, flags, Some(&*options)) {
        // Linux before 6.0 always works this way, and does not know the option.
        Err(Errno::EINVAL) => return Ok(()),
        result => result.with_context(|| format!("cannot remount {point} with {OPTION}"))?,
    }
    ensure!(lacking()?.is_none(), "only the container's host can mount cgroup2 with {OPTION}");
    tracing::info!("Remounted {point} with {OPTION}, which makes microVMs start sooner");
    Ok(())
}

/// A remount drops whatever options it does not repeat.
fn remount_for(mounts: &str) -> Option<(String, MsFlags, String)> {
    let (place, kind) = mounts.lines().find_map(|line| line.split_once(" - cgroup2 "))?;
    let (place, options): (Vec<_>, _) = (place.split(' ').collect(), kind.split(' ').nth(1)?);
    let has = |list: &str, name: &str| list.split(',').any(|one| one == name);
    let (point, flags) = (*place.get(4)?, *place.get(5)?);
    let kept = KEPT_FLAGS.into_iter().filter(|(name, _)| has(flags, name)).map(|(_, flag)| flag);
    let flags = MsFlags::MS_REMOUNT | kept.collect();
    (!has(options, OPTION)).then(|| (point.into(), flags, format!("{options},{OPTION}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remount_keeps_the_hosts_own_options() {
        let line = "31 25 0:27 / /sys/fs/cgroup rw,nosuid,relatime shared:9 - cgroup2 cgroup2 rw,nsdelegate";
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_NOSUID;
        let expected = ("/sys/fs/cgroup".into(), flags, "rw,nsdelegate,favordynmods".into());
        assert_eq!(remount_for(line), Some(expected));
        assert_eq!(remount_for(&format!("{line},favordynmods")), None);
    }
}
