//! All that the program prints: results and functions' logs on standard output, the rest on standard error.
//!
//! One thread does the writing, so that a terminal or pipe that stalls never holds up a request. Control
//! characters are shown as text, since much of what is printed comes from a site or its visitors.

use std::{
    fmt::{self, Display, Write as _},
    io::{self, Write as _},
    mem, thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tindra_protocol::guest::{self, LogLine};
use tracing::{Event, Level, Metadata, Subscriber, field::Field, level_filters::LevelFilter, span};

/// Text that waits for a slow reader. Past this, messages are dropped and counted.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long a slow reader may hold up the program's end.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static CHANGED: Condvar = Condvar::new();

/// Dropping it waits for the output to be written.
pub(crate) struct Console;

pub(crate) fn start(verbose: bool) -> Console {
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    tracing::subscriber::set_global_default(Messages(level)).expect("it is set only here");
    thread::spawn(write_queue);
    Console
}

impl Drop for Console {
    fn drop(&mut self) {
        CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.bytes > 0, FLUSH_TIMEOUT);
    }
}

pub(crate) fn print(result: impl Display) {
    send(Stream::Out, as_text("", &result.to_string()));
}

pub(crate) fn function_log(line: &LogLine) {
    send(Stream::Out, labelled(line));
}

/// Every line carries the label, so that a function cannot pass its output off as Tindra's.
fn labelled(line: &LogLine) -> String {
    let function = line.function.as_deref().unwrap_or("functions");
    let request = line.request.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    let level = match line.level {
        guest::Level::Debug | guest::Level::Info => "",
        guest::Level::Warn => "warning: ",
        guest::Level::Error => "error: ",
    };
    as_text(&format!("[{function}{request}] {level}"), &line.message)
}

/// Each line of `message` after `prefix`.
fn as_text(prefix: &str, message: &str) -> String {
    let mut text = String::new();
    for line in message.lines().chain(message.is_empty().then_some("")) {
        for character in prefix.chars().chain(line.chars()) {
            if character.is_control() && character != '\t' {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.push('\n');
    }
    text
}

#[derive(Clone, Copy)]
enum Stream {
    Out,
    Err,
}

struct Queue {
    messages: Vec<(Stream, String)>,
    /// Including those being written.
    bytes: usize,
    dropped: u64,
}

impl Queue {
    const fn new() -> Self {
        Self { messages: Vec::new(), bytes: 0, dropped: 0 }
    }

    fn push(&mut self, stream: Stream, text: String) {
        if self.bytes >= MAX_QUEUED_BYTES {
            self.dropped += 1;
        } else {
            self.bytes += text.len();
            self.messages.push((stream, text));
        }
    }

    fn written(&mut self, bytes: usize) {
        self.bytes -= bytes;
        if self.dropped > 0 && self.bytes < MAX_QUEUED_BYTES {
            let count = mem::take(&mut self.dropped);
            self.push(
                Stream::Err,
                format!("warning: output is read too slowly; {count} messages lost\n"),
            );
        }
    }
}

fn send(stream: Stream, text: String) {
    QUEUE.lock().push(stream, text);
    CHANGED.notify_all();
}

fn write_queue() {
    loop {
        let mut queue = QUEUE.lock();
        CHANGED.wait_while(&mut queue, |queue| queue.messages.is_empty());
        let messages = mem::take(&mut queue.messages);
        drop(queue);
        for (stream, text) in &messages {
            // A reader that has left is no reason to stop serving.
            _ = match stream {
                Stream::Out => io::stdout().write_all(text.as_bytes()),
                Stream::Err => io::stderr().write_all(text.as_bytes()),
            };
        }
        QUEUE.lock().written(messages.iter().map(|(_, text)| text.len()).sum());
        CHANGED.notify_all();
    }
}

/// Prints the `tracing` events of Tindra's own crates, up to a level. They use no spans.
struct Messages(Level);

impl Subscriber for Messages {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
            && *metadata.level() <= self.0
            && metadata.target().starts_with("tindra")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0.into())
    }

    fn event(&self, event: &Event) {
        let mut message = String::from(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            _ => "debug: ",
        });
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        send(Stream::Err, as_text("", &message));
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_label_nor_message_can_break_out_of_its_line() {
        let line = LogLine {
            level: guest::Level::Warn,
            message: "å\t\u{9b}1m\r\nnext\n".into(),
            function: Some("a\nb".into()),
            request: None,
        };
        assert_eq!(labelled(&line), "[a\\nb] warning: å\t\\u{9b}1m\n[a\\nb] warning: next\n");
    }

    #[test]
    fn a_full_queue_drops_messages_and_says_how_many() {
        let mut queue = Queue::new();
        for text in ["x".repeat(MAX_QUEUED_BYTES), "a".into(), "b".into()] {
            queue.push(Stream::Out, text);
        }
        assert_eq!(mem::take(&mut queue.messages).len(), 1);
        queue.written(MAX_QUEUED_BYTES);
        assert!(queue.messages[0].1.contains("2 messages lost"));
    }
}
