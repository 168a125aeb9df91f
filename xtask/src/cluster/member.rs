//! One process of a cluster, and what it prints.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

/// How often a wait looks for a signal.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// A first start may download Deno and build the release's images.
/// A new edge of a large cluster fetches every site first.
const START_TIMEOUT: Duration = Duration::from_hours(1);
/// The lines that wait for [`Member::wait_for`]. The log has the rest.
const BACKLOG: usize = 1024;

pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) log: PathBuf,
    /// The JSON line that it last printed on becoming ready.
    pub(super) ready: Value,
    pub(super) command: Command,
    child: Option<Child>,
    lines: Receiver<String>,
}

impl Member {
    pub(crate) fn new(name: String, command: Command, data_dir: PathBuf, log: PathBuf) -> Self {
        let lines = mpsc::channel().1;
        Self { name, data_dir, log, ready: Value::Null, command, child: None, lines }
    }

    /// All that it prints goes to its log, and with `echo` to standard error too, after its name.
    pub(crate) fn spawn(&mut self, echo: bool) -> Result<()> {
        ensure!(!self.is_running(), "{} is still running", self.name);
        let mut log = File::options().create(true).append(true).open(&self.log)?;
        let (output, input) = io::pipe()?;
        let child =
            self.command.stdin(Stdio::null()).stdout(input.try_clone()?).stderr(input).spawn();
        // The command holds the pipe open until it is given other outputs.
        self.command.stdout(Stdio::null()).stderr(Stdio::null());
        self.child = Some(child.with_context(|| format!("cannot start {}", self.name))?);
        let (sender, lines) = mpsc::sync_channel(BACKLOG);
        self.lines = lines;
        let name = self.name.clone();
        thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line).into_owned();
                _ = log.write_all(format!("{line}\n").as_bytes());
                if echo {
                    eprintln!("{name}: {line}");
                }
                _ = sender.try_send(line);
            }
        });
        Ok(())
    }

    /// Waits for its JSON line, and for a line that contains `also`, in either order.
    pub(crate) fn wait_for(&mut self, mut also: Option<&str>, stop: &AtomicBool) -> Result<()> {
        let (began, mut ready, mut said) = (Instant::now(), None, String::new());
        while ready.is_none() || also.is_some() {
            ensure!(!stop.load(SeqCst), "stopped");
            ensure!(began.elapsed() < START_TIMEOUT, "{} did not get ready:\n{said}", self.name);
            match self.lines.recv_timeout(TICK) {
                Ok(line) => {
                    also.take_if(|text| line.contains(*text));
                    let json = serde_json::from_str::<Value>(&line).ok();
                    ready = ready.or(json.filter(|json| json.get("internal").is_some()));
                    // `tindra up` prints no such line.
                    ready = ready.or(line.contains("Ready in ").then_some(Value::Null));
                    said.extend([&line, "\n"]);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    bail!("{} ended before it was ready:\n{said}", self.name)
                }
            }
        }
        self.ready = ready.unwrap_or_default();
        Ok(())
    }

    /// Until its end has been noticed.
    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        self.child.is_some()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.pid().with_context(|| format!("{} is not running", self.name))?;
        Ok(kill(Pid::from_raw(pid.cast_signed()), signal)?)
    }

    /// One that was paused would never act on the signal, so it is continued too.
    pub(crate) fn ask_to_end(&self, signal: Signal) {
        _ = self.signal(signal).and_then(|()| self.signal(Signal::SIGCONT));
    }

    pub(crate) fn wait(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.wait();
        }
    }
}
