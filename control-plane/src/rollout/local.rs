//! `tindra fleet local`: the provider that runs agents on this machine.
//!
//! It starts them and exits, so they outlive the control plane. It keeps no record that could go stale:
//! a node is a running `agent` whose `--data-dir` is `DIR/fleets/FLEET/REGION/NUMBER`.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tindra_protocol::{Digest, fleet};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// For an agent to end by itself, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
/// In the line that an agent prints once it serves.
const READY: &str = "\"internal\":";

/// Runs agents as processes on this machine.
pub struct LocalProvider {
    dir: PathBuf,
}

impl LocalProvider {
    /// `dir` holds `agent.toml`, each `releases/NAME`, and the nodes' data and logs.
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.canonicalize().with_context(|| format!("cannot use {}", dir.display()))?,
        })
    }

    pub fn stop_all(&self) {
        stop(&agents_in(&self.dir.join("fleets")));
    }

    /// Starts or stops agents until the fleet has `count` in the region. Each new one gets `agent_flags` too.
    pub fn scale(
        &self,
        fleet: &str,
        region: &str,
        count: u32,
        release_name: Option<&str>,
        agent_flags: &[String],
    ) -> Result<()> {
        let dir = &self.dir;
        // A run that a crashed control plane left behind may still be at work.
        let lock = File::create(dir.join("lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.with_context(|| format!("cannot lock {}", dir.display()))?;

        let home = dir.join("fleets").join(fleet).join(region);
        let wanted: Vec<_> = (0..count).map(|number| home.join(number.to_string())).collect();
        let (kept, spare): (Vec<_>, Vec<_>) =
            agents_in(&home).into_iter().partition(|agent| wanted.contains(&agent.data));
        stop(&spare);
        if count == 0 {
            // The logs stay, to explain a rollout that failed.
            let entries =
                fs::read_dir(&home).into_iter().flatten().flatten().map(|entry| entry.path());
            for data in entries.filter(|path| path.is_dir()) {
                fs::remove_dir_all(&data)
                    .with_context(|| format!("cannot remove {}", data.display()))?;
            }
            return Ok(());
        }

        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let (program, settings) = release(dir, release_name)?;
        let mut started = Vec::new();
        for (number, data) in wanted
            .iter()
            .enumerate()
            .filter(|(_, data)| kept.iter().all(|agent| agent.data != **data))
        {
            let mut command = Command::new(&program);
            command.arg("agent").args(&settings).arg("--data-dir").arg(data);
            command.args([
                "--fleet",
                fleet,
                "--region",
                region,
                "--name",
                &name(fleet, region, number),
            ]);
            command.args(agent_flags);
            let log = data.with_extension("log");
            let spawned = File::create(&log).and_then(|file| {
                command
                    .stdin(Stdio::null())
                    .stdout(file.try_clone()?)
                    .stderr(file)
                    .process_group(0)
                    .spawn()
            });
            started.push((
                spawned.with_context(|| format!("cannot start {}", program.display()))?,
                log,
            ));
        }
        started.iter_mut().try_for_each(|(child, log)| wait_until_ready(child, log))
    }
}

/// The program, and its settings if it has any.
fn release(dir: &Path, name: Option<&str>) -> Result<(PathBuf, Option<PathBuf>)> {
    let own = name.map(|name| dir.join("releases").join(name));
    if let Some((name, folder)) = name.zip(own.as_ref()) {
        let plain = Path::new(name).file_name() == Some(OsStr::new(name));
        ensure!(
            plain && folder.is_dir(),
            "{name:?} is not a folder in {}",
            dir.join("releases").display()
        );
    }
    let find = |file: &str| {
        own.iter()
            .map(PathBuf::as_path)
            .chain([dir])
            .map(|folder| folder.join(file))
            .find(|path| path.exists())
    };
    Ok((find("tindra").map_or_else(env::current_exe, Ok)?, find("agent.toml")))
}

fn name(fleet: &str, region: &str, number: usize) -> String {
    let name = format!("{fleet}-{region}-{number}");
    if fleet::is_name(&name) { name } else { format!("node-{}", Digest::of(&name).short()) }
}

fn wait_until_ready(child: &mut Child, log: &Path) -> Result<()> {
    loop {
        let ended = child.try_wait()?;
        let text = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        if let Some(status) = ended {
            let last = text.lines().next_back().unwrap_or_default();
            bail!("an agent ended ({status}) with {last:?}; see {}", log.display());
        }
        if text.contains(READY) {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}

#[derive(PartialEq)]
struct Agent {
    pid: Pid,
    data: PathBuf,
}

impl Agent {
    /// A process that has ended has no command line, even before it is reaped.
    fn find(pid: Pid) -> Option<Self> {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let mut words = line.split(|&byte| byte == 0).map(OsStr::from_bytes).skip(1);
        words.next().filter(|&word| word == "agent")?;
        let data = words.skip_while(|&word| word != "--data-dir").nth(1)?;
        let data = Path::new(&format!("/proc/{pid}/cwd")).join(data);
        // An agent that has only just started has not made its folder yet.
        Some(Self { pid, data: data.parent()?.canonicalize().ok()?.join(data.file_name()?) })
    }

    /// Its ID may have passed to another process.
    fn runs(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }
}

fn agents_in(folder: &Path) -> Vec<Agent> {
    let agent =
        |entry: fs::DirEntry| Agent::find(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let all = fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(agent);
    all.filter(|agent| agent.data.starts_with(folder)).collect()
}

fn stop(agents: &[Agent]) {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        for agent in agents.iter().filter(|agent| agent.runs()) {
            _ = kill(agent.pid, signal);
        }
        let began = Instant::now();
        while agents.iter().any(Agent::runs) && began.elapsed() < STOP_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_a_folder_that_the_operator_made_and_overrides_only_what_it_has() {
        let dir = tempfile::tempdir().unwrap();
        let (dir, next) = (dir.path(), dir.path().join("releases/v2.1"));
        fs::create_dir_all(&next).unwrap();
        fs::write(dir.join("agent.toml"), "").unwrap();
        fs::write(next.join("tindra"), "").unwrap();
        assert_eq!(
            release(dir, Some("v2.1")).unwrap(),
            (next.join("tindra"), Some(dir.join("agent.toml")))
        );
        assert_eq!(release(dir, None).unwrap().0, env::current_exe().unwrap());
        for name in ["v3", "..", ".", "v2.1/..", dir.to_str().unwrap()] {
            assert!(release(dir, Some(name)).is_err(), "{name}");
        }
    }

    #[test]
    fn the_longest_fleet_still_names_its_nodes_apart() {
        let names = [0, 1].map(|number| name(&"f".repeat(63), "eu", number));
        assert!(names.iter().all(|name| fleet::is_name(name)) && names[0] != names[1]);
    }
}
