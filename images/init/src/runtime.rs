//! The runtime's process: how it is started, what it prints and how it ends.

use std::{
    fs::{self, Permissions},
    io,
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        signal::Signal::SIGKILL,
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};
use tindra_net::Lines;
use tindra_protocol::{
    Runtime,
    guest::{
        CA_BUNDLE, FUNCTION_DIR, FUNCTION_ENTRY, Level, LogLine, MAX_LINE_BYTES, PLATFORM_DIR,
        Port, Report,
    },
};
use tokio::{
    net::{UnixListener, unix::pipe},
    signal::unix::{Signal, SignalKind, signal},
};

use crate::machine::Machine;

const CONTROL_SOCKET: &str = "/run/init.sock";
const MAX_DESCRIPTORS: u64 = 4096;
/// Of a line that is not the platform code's. Escaped for JSON, it still fits in a report.
const MAX_RAW_LINE_BYTES: usize = 16 * 1024;

/// The platform code's first arguments.
const PORTS: [Port; 4] = [Port::Invoke, Port::Http, Port::Callback, Port::HttpCallback];

const DENO_FLAGS: [&str; 11] = [
    "run",
    // The instance is the boundary. Native addons would void Deno's own permissions anyway.
    "--allow-all",
    "--quiet",
    "--no-config",
    "--no-lock",
    "--no-remote",
    "--no-code-cache",
    "--node-modules-dir=manual",
    "--unstable-vsock",
    "--unstable-net",
    "--unstable-no-legacy-abort",
];

const DENO_ENVIRONMENT: [(&str, &str); 3] = [
    ("DENO_DIR", "/tmp/.deno"),
    ("DENO_NO_UPDATE_CHECK", "1"),
    // It would write a program named `node` at every boot.
    ("DENO_DISABLE_NODE_SHIM", "1"),
];

const NODE_FLAGS: [&str; 2] = ["--enable-source-maps", "--disable-warning=ExperimentalWarning"];

/// Starts the one runtime that the image has on its part of the platform code.
fn command(v8_flags: &[&str]) -> Command {
    let is_node = fs::exists(Runtime::Node.program()).unwrap_or(false);
    let runtime = if is_node { Runtime::Node } else { Runtime::Deno };
    let mut command = Command::new(runtime.program());
    command.env_clear().envs([("HOME", "/tmp"), ("NO_COLOR", "1")]);
    match runtime {
        Runtime::Deno => {
            let v8_flags = format!("--v8-flags={}", v8_flags.join(","));
            command.args(DENO_FLAGS).arg(v8_flags).envs(DENO_ENVIRONMENT)
        }
        Runtime::Node => command.args(NODE_FLAGS).args(v8_flags).env("SSL_CERT_FILE", CA_BUNDLE),
    };
    command.arg(format!("{PLATFORM_DIR}/{}/main.mjs", runtime.platform_folder()));
    command
}

pub(crate) struct RuntimeProcess {
    pid: Pid,
    stdout: Option<Lines<pipe::Receiver>>,
    stderr: Option<Lines<pipe::Receiver>>,
    child_ended: Signal,
    heap_exhausted: bool,
}

impl RuntimeProcess {
    /// The platform code connects to the returned listener once its server listens.
    pub(crate) fn spawn<M: Machine>(machine: &M) -> Result<(Self, UnixListener)> {
        let control = UnixListener::bind(CONTROL_SOCKET)?;
        fs::set_permissions(CONTROL_SOCKET, Permissions::from_mode(0o666))?;
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.1.min(MAX_DESCRIPTORS);
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;

        let heap_limit = format!("--max-old-space-size={}", machine.memory_mib() / 8 * 7);
        let mut command = command(&[&[&*heap_limit], M::V8_FLAGS].concat());
        command
            .args(PORTS.map(|port| M::CHANNEL.address(port)))
            .args([CONTROL_SOCKET, &format!("{FUNCTION_DIR}/{FUNCTION_ENTRY}")])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        machine.confine(&mut command)?;

        let child_ended = signal(SignalKind::child())?;
        let mut child = command.spawn().context("cannot start the runtime")?;
        let process = Self {
            pid: Pid::from_raw(child.id().cast_signed()),
            stdout: child.stdout.take().map(lines).transpose()?,
            stderr: child.stderr.take().map(lines).transpose()?,
            child_ended,
            heap_exhausted: false,
        };
        Ok((process, control))
    }

    /// The next line of output as a [`Report::Log`], or [`Report::Exited`]. Cancelling it loses nothing.
    pub(crate) async fn next_report(&mut self) -> Report {
        loop {
            tokio::select! {
                biased;
                line = next_line(&mut self.stderr) => {
                    let text = String::from_utf8_lossy(&line);
                    let is_fatal = text.starts_with("# Fatal") || text.starts_with("FATAL ERROR");
                    self.heap_exhausted |= is_fatal && text.contains("out of memory");
                    return raw_log(Level::Error, &line);
                }
                line = next_line(&mut self.stdout) => {
                    return match serde_json::from_slice(&line) {
                        Ok(log @ Report::Log(_)) => log,
                        _ => raw_log(Level::Info, &line),
                    };
                }
                _ = self.child_ended.recv() => if let Some(exited) = self.reap() {
                    return exited;
                },
            }
        }
    }

    /// Reaps every process that has ended, as PID 1 must, and reports the runtime's end.
    fn reap(&self) -> Option<Report> {
        loop {
            let (cause, killed) = match waitpid(None, Some(WaitPidFlag::WNOHANG)).ok()? {
                WaitStatus::StillAlive => return None,
                WaitStatus::Exited(pid, code) if pid == self.pid => {
                    (format!("exit code {code}"), false)
                }
                // Only the kernel has a reason to send SIGKILL, and that reason is memory.
                WaitStatus::Signaled(pid, signal, _) if pid == self.pid => {
                    (format!("signal {signal}"), signal == SIGKILL)
                }
                _ => continue,
            };
            return Some(Report::Exited { cause, memory: killed || self.heap_exhausted });
        }
    }
}

fn lines(pipe: impl Into<OwnedFd>) -> io::Result<Lines<pipe::Receiver>> {
    Ok(Lines::new(pipe::Receiver::from_owned_fd(pipe.into())?, MAX_LINE_BYTES - 1))
}

/// Never finishes once the pipe has closed.
async fn next_line(pipe: &mut Option<Lines<pipe::Receiver>>) -> Vec<u8> {
    if let Some(lines) = pipe
        && let Ok(Some(line)) = lines.next().await
    {
        return line;
    }
    *pipe = None;
    std::future::pending().await
}

fn raw_log(level: Level, line: &[u8]) -> Report {
    let message = String::from_utf8_lossy(&line[..line.len().min(MAX_RAW_LINE_BYTES)]).into_owned();
    Report::Log(LogLine { level, message, ..LogLine::default() })
}
