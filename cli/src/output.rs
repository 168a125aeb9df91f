//! What commands give to people and to scripts: results, prompts, progress, and two special failures.

use std::{
    fmt::{self, Display},
    io::{self, IsTerminal, Read, Write},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tindra_daemon::log::{self, escape};

/// Of a secret or a value on standard input.
const MAX_INPUT_BYTES: u64 = 256 << 10;

/// A mistake on the command line that parsing could not see. The program exits with 2.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl std::error::Error for Usage {}

impl Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The reader of standard output has left, as `head` does. The program ends quietly.
#[derive(Debug)]
pub(crate) struct Closed;

impl std::error::Error for Closed {}

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

/// Writes `text` as it is, and waits for however slow a reader.
pub(crate) fn exact(text: &str) -> Result<()> {
    write(&mut text.as_bytes())
}

/// What a site or its visitors stored. On a terminal, control characters are shown as text.
pub(crate) fn copy(content: &mut impl Read) -> Result<()> {
    if !io::stdout().is_terminal() {
        return write(content);
    }
    let mut bytes = Vec::new();
    content.read_to_end(&mut bytes).context("cannot read the answer")?;
    text(String::from_utf8_lossy(&bytes))
}

fn write(content: &mut impl Read) -> Result<()> {
    log::flush();
    let mut out = io::stdout().lock();
    match io::copy(content, &mut out).and_then(|_| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => written.context("cannot write the output"),
    }
}

/// On one line.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    exact(&escape::json_line(&serde_json::to_string(value)?))
}

/// Lines for people, with control characters shown as text.
pub(crate) fn text(text: impl Display) -> Result<()> {
    exact(&text.to_string().lines().map(|line| escape::one_line(line) + "\n").collect::<String>())
}

/// Like `1 file` or `3 files`.
pub(crate) fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// Shows `what` and the time that it takes, on a terminal, until it is dropped.
pub(crate) fn spinner(what: &str) -> ProgressBar {
    log::flush();
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let bar = ProgressBar::new_spinner()
        .with_style(style.expect("the template is ours"))
        .with_message(what.to_owned())
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Only if one [can ask](can_ask).
pub(crate) fn ask(prompt: &str) -> Result<String> {
    show(prompt);
    let mut line = String::new();
    io::stdin().read_line(&mut line).context("cannot read the answer")?;
    Ok(line.trim().into())
}

/// Typed with no echo, or else all of standard input but a byte order mark and a final line break.
pub(crate) fn ask_secret(prompt: &str) -> Result<String> {
    if can_ask() {
        show(prompt);
        return terminal::Term::stderr().read_secure_line().context("cannot read the answer");
    }
    let mut bytes = Vec::new();
    let read = io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes);
    read.context("cannot read standard input")?;
    ensure!(bytes.len() as u64 <= MAX_INPUT_BYTES, "give {MAX_INPUT_BYTES} bytes of input at most");
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "cannot read standard input, which must be UTF-8 text");
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text).into())
}

fn show(prompt: &str) {
    log::flush();
    _ = write!(io::stderr(), "{prompt}: ");
}
