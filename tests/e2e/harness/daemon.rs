//! One process of a cluster.

use std::{fs, net::SocketAddr, ops::Deref, path::PathBuf, process::Command};

use nix::sys::signal::Signal;
use toml::Table;

use super::{Dev, Ended, Site, tindra};

/// `tindra control`, `edge` or `agent`, with a settings file and a data folder that outlast its restarts.
/// While it runs, [`Dev`]'s methods give its log and its processes.
pub(crate) struct Daemon {
    pub(crate) name: String,
    /// Written to its file at each start.
    pub(crate) settings: Table,
    role: &'static str,
    prefix: Vec<String>,
    running: Option<Dev>,
    home: Site,
}

impl Daemon {
    /// `prefix` is a command that becomes the rest of its arguments, such as `ip netns exec NAME`. Each of
    /// the `layers` of TOML overrides those before it.
    pub(super) fn spawn(role: &'static str, name: &str, prefix: &[&str], layers: &[&str]) -> Self {
        let home = Site::bare();
        let mut settings = Table::new();
        settings.insert("data_dir".into(), home.data_dir().to_str().unwrap().into());
        for layer in layers {
            merge(&mut settings, layer.parse().unwrap());
        }
        let prefix = prefix.iter().map(ToString::to_string).collect();
        let mut daemon = Self { name: name.into(), settings, role, prefix, running: None, home };
        daemon.launch();
        daemon
    }

    /// Starts it, and does not wait.
    pub(crate) fn launch(&mut self) {
        assert!(self.running.is_none(), "{} is already running", self.name);
        let file = self.home.root().join(format!("{}.toml", self.name));
        fs::write(&file, self.settings.to_string()).unwrap();
        let mut command = tindra();
        if let Some((program, words)) = self.prefix.split_first() {
            command = Command::new(program);
            command.args(words).arg(tindra().get_program());
        }
        command.arg(self.role).arg(file);
        self.running = Some(self.home.run(command));
    }

    /// Stops it if it runs, and starts it at the same addresses.
    #[track_caller]
    pub(crate) fn restart(&mut self) {
        if self.is_running() {
            self.stop();
        }
        self.launch();
        self.ready();
    }

    /// Waits until it serves, and keeps the ports that it was given for its next start.
    #[track_caller]
    pub(super) fn ready(&mut self) {
        let ports: &[_] = match self.role {
            "control" => &[("api_listen", "api"), ("listen", "internal")],
            "edge" => &[("listen", "edge")],
            _ => &[],
        };
        self.printed("internal");
        for (key, field) in ports {
            if self.settings[*key].as_str().unwrap().ends_with(":0") {
                self.settings.insert(key.to_string(), self.address_of(field).to_string().into());
            }
        }
    }

    /// A field of the JSON line that it prints once it serves.
    #[track_caller]
    pub(crate) fn printed(&self, field: &str) -> String {
        let line: serde_json::Value =
            serde_json::from_str(&self.wait_for_log("\"internal\":")).unwrap();
        line[field].as_str().unwrap_or_else(|| panic!("no {field} in {line}")).into()
    }

    /// [`Self::printed`], for an address or a URL.
    #[track_caller]
    pub(crate) fn address_of(&self, field: &str) -> SocketAddr {
        let text = self.printed(field);
        text.rsplit("://").next().unwrap().split('/').next().unwrap().parse().unwrap()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// SIGTERM, after which it must exit with 0 and leave no process.
    #[track_caller]
    pub(crate) fn stop(&mut self) -> Ended {
        let ended = self.take().stop_with(Signal::SIGTERM);
        assert!(
            ended.status.success(),
            "{} ended with {}:\n{}",
            self.name,
            ended.status,
            ended.log
        );
        ended
    }

    /// SIGKILL.
    #[track_caller]
    pub(crate) fn kill(&mut self) -> Ended {
        self.take().stop_with(Signal::SIGKILL)
    }

    /// SIGKILL, for a process whose children are meant to outlive it.
    #[track_caller]
    pub(crate) fn crash(&mut self) {
        self.take().abandon();
    }

    /// Waits for it to exit by itself.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Ended {
        self.take().wait()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.settings["data_dir"].as_str().unwrap().into()
    }

    #[track_caller]
    fn take(&mut self) -> Dev {
        self.running.take().expect("it is not running")
    }
}

impl Deref for Daemon {
    type Target = Dev;

    fn deref(&self) -> &Dev {
        self.running.as_ref().expect("it is not running")
    }
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(base)), toml::Value::Table(over)) => merge(base, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}
