//! Control groups, version 2 or 1, which hold each instance to its limits from outside.
//!
//! An agent has one group in each hierarchy, with one child for each instance. It holds a lock on its group,
//! so that the next agent can tell which groups were left by one that died.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result};

const PREFIX: &str = "tindra-";
const CPU_PERIOD_MICROS: u64 = 100_000;
/// Each controller, and what is weaker without it.
const CONTROLLERS: [(&str, &str); 3] = [
    ("cpu", "CPU time is not limited, though a blocked event loop is still ended"),
    ("memory", "under process isolation only the JavaScript heap and /tmp are limited in memory"),
    ("pids", "the number of processes is limited by RLIMIT_NPROC alone"),
];

/// A group in one hierarchy.
#[derive(Clone)]
struct Group {
    dir: PathBuf,
    v2: bool,
    controllers: Vec<&'static str>,
}

pub(super) struct Cgroups {
    groups: Vec<Group>,
    _locks: Vec<File>,
}

impl Cgroups {
    /// Makes the agent's groups wherever it may, and says which limits are weaker for the lack of one.
    pub(super) fn claim() -> Self {
        let groups = Self::make();
        let weaker = groups.weaker();
        if !weaker.is_empty() {
            tracing::warn!("this user cannot make every cgroup here, so {}", weaker.join("; "));
        }
        groups
    }

    fn make() -> Self {
        let name = format!("{PREFIX}{:08x}", fastrand::u32(..));
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let own = own_groups(&read("/proc/self/mountinfo"), &read("/proc/self/cgroup"));
        let (groups, locks): (Vec<Group>, _) =
            own.into_iter().filter_map(|own| claim_near(own, &name)).unzip();
        Self { groups, _locks: locks }
    }

    fn weaker(&self) -> Vec<&'static str> {
        let groups = &self.groups;
        let missing = CONTROLLERS
            .iter()
            .filter(|(name, _)| !groups.iter().any(|group| group.controllers.contains(name)));
        let mut weaker: Vec<_> = missing.map(|(_, effect)| *effect).collect();
        if !self.has_v2() {
            weaker.push("idle instances are not frozen");
        }
        weaker
    }

    fn has_v2(&self) -> bool {
        self.groups.iter().any(|group| group.v2)
    }

    pub(super) fn create(&self, name: &str) -> io::Result<Cgroup> {
        let groups =
            self.groups.iter().map(|group| Group { dir: group.dir.join(name), ..group.clone() });
        let cgroup = Cgroup(groups.collect());
        let made = cgroup.0.iter().try_for_each(|group| fs::create_dir(&group.dir));
        made.inspect_err(|_| cgroup.remove()).map(|()| cgroup)
    }

    pub(super) fn release(&self) {
        self.groups.iter().for_each(|group| remove_with_children(&group.dir));
    }
}

/// What would be weaker for an agent that this user ran here. It makes the groups, and removes them.
pub fn cgroup_shortfalls() -> Vec<&'static str> {
    let groups = Cgroups::make();
    groups.release();
    groups.weaker()
}

/// The group that this process is in, in each mounted hierarchy of use.
fn own_groups(mounts: &str, memberships: &str) -> Vec<Group> {
    let own_group = |line: &str| {
        let (options, path) = line.split_once(':')?.1.split_once(':')?;
        let v2 = options.is_empty();
        let names = CONTROLLERS.iter().map(|(name, _)| *name);
        let controllers: Vec<_> =
            names.filter(|name| options.split(',').any(|has| has == *name)).collect();
        mounts.lines().find_map(|mount| {
            let (place, kind) = mount.split_once(" - ")?;
            let (place, kind): (Vec<_>, Vec<_>) =
                (place.split(' ').collect(), kind.split([' ', ',']).collect());
            let fits = match controllers.first() {
                Some(controller) => kind[0] == "cgroup" && kind.contains(controller),
                None => v2 && kind[0] == "cgroup2",
            };
            let below = Path::new(path).strip_prefix(place.get(3)?).ok().filter(|_| fits)?;
            Some(Group {
                dir: Path::new(place.get(4)?).join(below),
                v2,
                controllers: controllers.clone(),
            })
        })
    };
    memberships.lines().filter_map(own_group).collect()
}

fn claim_near(own: Group, name: &str) -> Option<(Group, File)> {
    // In version 2 a group with processes cannot have limited children, unless it is the root.
    let parent = own.dir.parent().filter(|parent| own.v2 && parent.join("cgroup.procs").exists());
    let parent = parent.unwrap_or(&own.dir);
    File::options().write(true).open(parent.join("cgroup.procs")).ok()?;

    let turn = File::open(parent).ok()?;
    turn.lock().ok()?;
    for sibling in fs::read_dir(parent).ok()?.flatten() {
        if sibling.file_name().to_string_lossy().starts_with(PREFIX)
            && File::open(sibling.path()).is_ok_and(|group| group.try_lock().is_ok())
        {
            remove_with_children(&sibling.path());
        }
    }
    let dir = parent.join(name);
    fs::create_dir(&dir).ok()?;
    let lock = File::open(&dir).ok()?;
    lock.lock().ok()?;

    let enable = |controller: &&str| {
        let enable_in =
            |dir: &Path| fs::write(dir.join("cgroup.subtree_control"), format!("+{controller}"));
        enable_in(&dir).or_else(|_| enable_in(parent).and_then(|()| enable_in(&dir))).is_ok()
    };
    let controllers = if own.v2 {
        CONTROLLERS.iter().map(|(name, _)| *name).filter(enable).collect()
    } else {
        own.controllers
    };
    Some((Group { dir, v2: own.v2, controllers }, lock))
}

fn remove_with_children(dir: &Path) {
    let children = fs::read_dir(dir).into_iter().flatten().flatten().map(|child| child.path());
    children.filter(|child| child.is_dir()).for_each(|child| remove(&child));
    remove(dir);
}

/// A group is busy until its last process has gone, which takes a moment after a kill.
fn remove(dir: &Path) {
    for _ in 0..200 {
        match fs::remove_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                sleep(Duration::from_millis(10))
            }
            _ => return,
        }
    }
    tracing::warn!("cannot remove {}, which still has processes", dir.display());
}

/// One instance's groups.
pub(super) struct Cgroup(Vec<Group>);

impl Cgroup {
    pub(super) fn limit(&self, cpu_millis: u32, memory_mib: u32, tasks: u32) -> Result<()> {
        let quota = (u64::from(cpu_millis) * CPU_PERIOD_MICROS / 1000).max(1000);
        let bytes = (u64::from(memory_mib) << 20).to_string();
        for group in &self.0 {
            for &controller in &group.controllers {
                let (file, value) = match (controller, group.v2) {
                    ("cpu", true) => ("cpu.max", format!("{quota} {CPU_PERIOD_MICROS}")),
                    ("cpu", false) => ("cpu.cfs_quota_us", quota.to_string()),
                    ("memory", true) => ("memory.max", bytes.clone()),
                    ("memory", false) => ("memory.limit_in_bytes", bytes.clone()),
                    _ => ("pids.max", tasks.to_string()),
                };
                let file = group.dir.join(file);
                fs::write(&file, &value)
                    .with_context(|| format!("cannot set {} to {value}", file.display()))?;
            }
            // These exist only where the kernel accounts for swap.
            let (file, value) = if group.v2 {
                ("memory.swap.max", "0")
            } else {
                ("memory.memsw.limit_in_bytes", &*bytes)
            };
            _ = fs::write(group.dir.join(file), value);
        }
        Ok(())
    }

    /// For a process with one thread to write `0` to. Version 1's `tasks` takes no host-wide lock.
    pub(super) fn files_to_join(&self) -> Vec<PathBuf> {
        self.0
            .iter()
            .map(|group| group.dir.join(if group.v2 { "cgroup.procs" } else { "tasks" }))
            .collect()
    }

    /// Blocks, for some milliseconds.
    pub(super) fn add(&self, pid: u32) -> io::Result<()> {
        self.0
            .iter()
            .try_for_each(|group| fs::write(group.dir.join("cgroup.procs"), pid.to_string()))
    }

    /// The share of the memory limit that is in use, if there is such a limit.
    pub(super) fn memory_share(&self) -> Option<f64> {
        let group = self.0.iter().find(|group| group.controllers.contains(&"memory"))?;
        let read = |file| fs::read_to_string(group.dir.join(file)).ok()?.trim().parse::<f64>().ok();
        match group.v2 {
            true => Some(read("memory.current")? / read("memory.max")?),
            false => Some(read("memory.usage_in_bytes")? / read("memory.limit_in_bytes")?),
        }
    }

    /// Memory that no file backs, where version 2 counts it.
    pub(super) fn private_bytes(&self) -> Option<u64> {
        let group = self.0.iter().find(|group| group.v2)?;
        let counts = fs::read_to_string(group.dir.join("memory.stat")).ok()?;
        counts.lines().find_map(|line| line.strip_prefix("anon "))?.parse().ok()
    }

    /// Whether the kernel has killed a process here for memory.
    pub(super) fn ran_out_of_memory(&self) -> bool {
        self.0.iter().any(|group| {
            let file = if group.v2 { "memory.events" } else { "memory.oom_control" };
            let events = fs::read_to_string(group.dir.join(file)).unwrap_or_default();
            events.lines().any(|line| line.starts_with("oom_kill ") && line != "oom_kill 0")
        })
    }

    /// Version 1's freezer is not used: its processes cannot be killed, should the agent die.
    pub(super) fn freezer(&self) -> Option<Freezer> {
        self.0.iter().find(|group| group.v2).map(|group| Freezer(group.dir.join("cgroup.freeze")))
    }

    pub(super) fn remove(&self) {
        self.0.iter().for_each(|group| remove(&group.dir));
    }
}

pub(crate) struct Freezer(PathBuf);

impl Freezer {
    /// Whether it worked. It does not once the instance has gone.
    pub(crate) fn set(&self, frozen: bool) -> bool {
        fs::write(&self.0, if frozen { "1" } else { "0" }).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn own_groups_are_found_on_a_hybrid_host_and_in_a_container() {
        let mounts = "\
            31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
            32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
            33 25 0:29 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
            34 25 0:30 /docker/1 /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
        let memberships =
            "5:cpuset:/\n4:cpu,cpuacct:/a\n3:memory:/docker/1\n2:pids:/\n1:name=systemd:/\n0::/b/c";
        let found: Vec<_> = own_groups(mounts, memberships)
            .into_iter()
            .map(|group| (group.dir, group.controllers))
            .collect();
        let expected = [
            ("/sys/fs/cgroup/cpu,cpuacct/a".into(), vec!["cpu"]),
            ("/sys/fs/cgroup/memory".into(), vec!["memory"]),
            ("/sys/fs/cgroup/unified/b/c".into(), vec![]),
        ];
        assert_eq!(found, expected);
    }
}
