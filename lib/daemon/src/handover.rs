//! Passes the listening sockets and the data folder's lock to a new run of the same command line.
//!
//! They travel over a socket that is the new process's standard input, in one message: the lock first, and
//! the sockets' names as its text. A successor that runs beside the old process answers with a byte once it
//! serves. The two are often of different releases.

use std::{
    env,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{self, Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tindra_protocol::format;
use tokio::{io::AsyncReadExt, time::timeout};

use crate::{data_dir::DataDir, sockets::Sockets};

/// Holds the ID of the process that hands over.
const MARK: &str = "TINDRA_HANDOVER";
/// Holds [`FORMAT`].
const FORMAT_VARIABLE: &str = "TINDRA_HANDOVER_FORMAT";
const FORMAT: u64 = 1;
const MAX_NAMES_BYTES: usize = 1024;
/// How long a successor has to begin serving.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// What a process finds when it starts.
pub struct Inheritance {
    /// The data folder, locked.
    pub folder: Option<File>,
    pub(crate) sockets: Sockets,
    /// A process that serves until it is told that this one does.
    pub(crate) predecessor: Option<Predecessor>,
}

impl Inheritance {
    /// For a role that nothing hands over to.
    pub fn from_manager() -> Result<Self> {
        Ok(Self { folder: None, sockets: Sockets::activated()?, predecessor: None })
    }

    pub fn receive() -> Result<Self> {
        let Ok(sender) = env::var(MARK) else { return Self::from_manager() };
        Self::read(sender != process::id().to_string())
            .with_context(|| format!("cannot take over from process {sender} ({MARK} is set)"))
    }

    fn read(still_runs: bool) -> Result<Self> {
        format::check_text(env::var(FORMAT_VARIABLE).unwrap_or_default().as_bytes(), FORMAT)?;
        let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
        let mut names = [0; MAX_NAMES_BYTES];
        let (length, mut descriptors) = tindra_sys::receive_descriptors(&channel, &mut names)?;
        ensure!(!descriptors.is_empty(), "it sent nothing");
        Ok(Self {
            folder: Some(descriptors.remove(0).into()),
            sockets: Sockets::passed(str::from_utf8(&names[..length])?, descriptors)?,
            predecessor: still_runs.then_some(Predecessor(channel)),
        })
    }
}

pub(crate) struct Predecessor(UnixStream);

impl Predecessor {
    /// `false` if it has gone.
    pub(crate) fn tell_ready(mut self) -> bool {
        self.0.write_all(b"\n").is_ok()
    }
}

/// Returns the successor's process ID once it serves. If this fails or is dropped, there is none.
pub(crate) async fn start_successor(data: &DataDir, sockets: &Sockets) -> Result<u32> {
    let (mut command, channel) = successor_command(data, sockets)?;
    let child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()));
    let mut candidate = Candidate(Some(child?));
    // It holds the other end, whose closing is how the successor's end is noticed.
    drop(command);
    channel.set_nonblocking(true)?;
    match timeout(START_TIMEOUT, tokio::net::UnixStream::from_std(channel)?.read_u8()).await {
        Ok(Ok(_)) => Ok(candidate.0.take().expect("it is taken only here").id()),
        Ok(Err(_)) => bail!("the new process ended before it served"),
        Err(_) => bail!("the new process did not serve within {START_TIMEOUT:?}"),
    }
}

/// What makes this process its own successor, once it has stopped all else. Connections wait meanwhile.
pub struct Replacement(Command);

impl Replacement {
    /// Fails if the program at this one's path does not run, as there is no way back from [`Self::exec`].
    pub(crate) async fn prepare(data: &DataDir, sockets: &Sockets) -> Result<Self> {
        let (command, _) = successor_command(data, sockets)?;
        let program = command.get_program();
        let mut probe = tokio::process::Command::new(program);
        let status = probe.arg("--version").stdout(Stdio::null()).kill_on_drop(true).status().await;
        let status = status.with_context(|| format!("cannot run {program:?}"))?;
        ensure!(status.success(), "{program:?} --version ended with {status}");
        Ok(Self(command))
    }

    pub fn exec(mut self) -> anyhow::Error {
        crate::log::flush();
        anyhow::Error::new(self.0.exec()).context(format!("cannot run {:?}", self.0.get_program()))
    }
}

/// The program is found by the name that this one was called by, so it is the one installed now.
fn successor_command(data: &DataDir, sockets: &Sockets) -> Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let (names, sockets) = sockets.copies()?;
    let all: Vec<_> =
        [data.lock_file()].into_iter().chain(sockets.iter().map(AsFd::as_fd)).collect();
    tindra_sys::send_descriptors(&ours, names.as_bytes(), &all)?;

    let mut words = env::args_os();
    let mut command = Command::new(words.next().context("this program has no name")?);
    command.args(words).stdin(OwnedFd::from(theirs)).env(MARK, process::id().to_string());
    command.env(FORMAT_VARIABLE, FORMAT.to_string());
    for name in ["LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"] {
        command.env_remove(name);
    }
    Ok((command, ours))
}

/// Killed if it is dropped.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
