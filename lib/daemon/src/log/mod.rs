//! The program's log: a server's addresses, and functions' lines under `dev`, on standard output, the rest on standard
//! error. A command's result goes through `output` instead, which never drops any of it.
//!
//! One thread does the writing, so that a terminal or pipe that stalls never holds up a request. Control
//! characters are shown as text, since much of what is printed comes from a site or its visitors.

pub mod escape;
mod events;
mod format;
mod queue;
mod repeats;

use std::{
    fmt::Display,
    io::{self, Write as _},
    mem, panic,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use serde_json::Value;
use tindra_protocol::guest::{Level, LogLine};

pub use self::format::Format;
use self::{
    events::Events,
    format::{Message, as_text, function_line},
    queue::{Queue, Stream},
    repeats::Repeats,
};

/// How long a slow reader may hold up the program's end.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static CHANGED: Condvar = Condvar::new();
static REPEATS: Mutex<Repeats> = Mutex::new(Repeats::new());
static LIMITED: AtomicBool = AtomicBool::new(false);
static JSON: AtomicBool = AtomicBool::new(false);

/// Dropping it waits for the output to be written.
pub struct Console;

pub fn start(verbose: bool) -> Console {
    let level = if verbose { tracing::Level::DEBUG } else { tracing::Level::INFO };
    tracing::subscriber::set_global_default(Events(level)).expect("it is set only here");
    thread::spawn(write_queue);
    Console
}

impl Drop for Console {
    fn drop(&mut self) {
        flush();
    }
}

/// Of all that is printed from now on.
pub fn set_format(format: Format) {
    JSON.store(format == Format::Json, Relaxed);
    if format == Format::Json {
        panic::set_hook(Box::new(|panic| {
            log(&Message::new(Level::Error, panic.to_string()));
        }));
    }
}

/// From now on, warnings that keep coming are counted and not written.
pub fn limit_repeats() {
    LIMITED.store(true, Relaxed);
}

/// Waits for all that has been printed to be written.
pub fn flush() {
    let mut queue = QUEUE.lock();
    tell_repeats(&mut queue, None);
    CHANGED.notify_all();
    CHANGED.wait_while_for(&mut queue, |queue| queue.bytes > 0, FLUSH_TIMEOUT);
}

/// Messages that were lost to a slow reader.
pub(crate) fn dropped() -> u64 {
    QUEUE.lock().dropped
}

pub fn print(result: impl Display) {
    send(Stream::Out, Message::new(Level::Info, result.to_string()).render(format()));
}

/// The one line of JSON by which a role says that it serves, and where.
pub fn print_serving(addresses: Value) {
    let text = match (format(), addresses) {
        (Format::Json, Value::Object(fields)) => {
            Message { fields, ..Message::new(Level::Info, "Serving") }.render(Format::Json)
        }
        (_, addresses) => as_text("", &addresses.to_string()),
    };
    send(Stream::Out, text);
}

/// With its `site`, where there are several.
pub fn function_log(line: &LogLine) {
    send(Stream::Out, function_line(line, format()));
}

fn log(message: &Message) {
    let limited = message.level == Level::Warn && LIMITED.load(Relaxed);
    if !limited || REPEATS.lock().admit(&message.text, Instant::now()) {
        send(Stream::Err, message.render(format()));
    }
}

fn format() -> Format {
    if JSON.load(Relaxed) { Format::Json } else { Format::Text }
}

fn send(stream: Stream, text: String) {
    QUEUE.lock().push(stream, text);
    CHANGED.notify_all();
}

fn tell_repeats(queue: &mut Queue, now: Option<Instant>) {
    for (kind, count) in REPEATS.lock().close(now) {
        let mut message = Message::new(Level::Warn, format!("{kind}: more of these were left out"));
        message.fields.insert("repeats".into(), count.into());
        queue.push(Stream::Err, message.render(format()));
    }
}

fn write_queue() {
    let mut queue = QUEUE.lock();
    loop {
        tell_repeats(&mut queue, Some(Instant::now()));
        let messages = mem::take(&mut queue.messages);
        if messages.is_empty() {
            let deadline = REPEATS.lock().deadline();
            match deadline {
                Some(deadline) => _ = CHANGED.wait_until(&mut queue, deadline),
                None => CHANGED.wait(&mut queue),
            }
            continue;
        }
        drop(queue);
        for (stream, text) in &messages {
            // A reader that has left is no reason to stop serving.
            _ = match stream {
                Stream::Out => io::stdout().write_all(text.as_bytes()),
                Stream::Err => io::stderr().write_all(text.as_bytes()),
            };
        }
        queue = QUEUE.lock();
        if let Some(count) = queue.written(messages.iter().map(|(_, text)| text.len()).sum()) {
            let text = format!("output is read too slowly; {count} messages lost");
            queue.push(Stream::Err, Message::new(Level::Warn, text).render(format()));
        }
        CHANGED.notify_all();
    }
}
