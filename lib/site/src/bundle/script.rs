//! Runs one of the bundler's scripts under a time limit, and reads the lines of JSON that it prints.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use tindra_sys::Lifeline;

use crate::{Error, Result};

/// Starts a line that is meant for us. The owner's modules may print too.
const MARK: &[u8] = b"\x1etindra ";
const MAX_LINE_BYTES: u64 = 64 * 1024 * 1024;
/// How much of a crashed script's error output is shown.
const MAX_ERROR_BYTES: u64 = 4096;

pub(super) enum End {
    Answered,
    TimedOut,
    /// With its status and last words.
    Exited(String),
}

/// Passes each message to `on_message` until that returns true. The process is gone on return.
pub(super) fn run<T: DeserializeOwned + Send + 'static>(
    mut command: Command,
    limit: Duration,
    mut on_message: impl FnMut(T) -> bool,
) -> Result<End> {
    let program = command.get_program().to_owned();
    let failed = |error| Error::io("run", program.as_ref(), &error);
    let (lifeline, stdin) = Lifeline::new().map_err(failed)?;
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = Running(command.spawn().map_err(failed)?);
    lifeline.attach(child.0.id()).map_err(failed)?;
    let stdout = child.0.stdout.take().expect("it is piped");
    let mut stderr = child.0.stderr.take().expect("it is piped");

    let (words, last_words) = mpsc::channel();
    thread::spawn(move || {
        let mut head = Vec::new();
        _ = stderr.by_ref().take(MAX_ERROR_BYTES).read_to_end(&mut head);
        _ = words.send(head);
        _ = std::io::copy(&mut stderr, &mut std::io::sink());
    });
    let (sender, messages) = mpsc::sync_channel(1);
    thread::spawn(move || {
        let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
        while stdout
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
            .is_ok_and(|read| read > 0)
        {
            let message =
                line.strip_prefix(MARK).and_then(|json| serde_json::from_slice(json).ok());
            if message.is_some_and(|message| sender.send(message).is_err()) {
                break;
            }
            line.clear();
        }
    });

    let began = Instant::now();
    loop {
        let Some(left) = limit.checked_sub(began.elapsed()) else { return Ok(End::TimedOut) };
        match messages.recv_timeout(left).map(&mut on_message) {
            Ok(false) => {}
            Ok(true) => return Ok(End::Answered),
            Err(RecvTimeoutError::Timeout) => return Ok(End::TimedOut),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let said = last_words.recv_timeout(limit.saturating_sub(began.elapsed())).unwrap_or_default();
    _ = child.0.kill();
    let status = child.0.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
    Ok(End::Exited(format!("{status}\n{}", String::from_utf8_lossy(&said)).trim_end().into()))
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
