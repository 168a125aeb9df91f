//! The program's log, through `tracing`: a server's addresses, and functions' lines under `dev`, on standard
//! output, and the rest on standard error. A command's result does not go through it, as it may drop lines.

pub mod escape;
mod format;
mod repeats;
mod writer;

use std::{
    fmt::{self, Display},
    io::Write as _,
    panic,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;
use tindra_protocol::guest::{Level, LogLine};
use tracing::{Event, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{JsonFields, Writer},
    },
    prelude::*,
    registry::LookupSpan,
};

pub use self::format::Format;
pub(crate) use self::writer::dropped;
use self::{
    format::{Message, as_text, function_line},
    repeats::Repeats,
    writer::Stream,
};

/// Set once warnings are rate-limited.
static REPEATS: Mutex<Option<Repeats>> = Mutex::new(None);
static JSON: AtomicBool = AtomicBool::new(false);

/// Dropping it waits for the output to be written.
pub struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        flush();
    }
}

/// Takes the events of Tindra's own crates.
pub fn start(verbose: bool) -> Guard {
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let layer =
        tracing_subscriber::fmt::layer().fmt_fields(JsonFields::new()).event_format(Formatter);
    tracing_subscriber::registry()
        .with(layer.with_writer(|| Stream::Err))
        .with(Targets::new().with_target("tindra", level))
        .init();
    writer::start();
    Guard
}

/// Of all that is printed from now on.
pub fn set_format(format: Format) {
    JSON.store(format == Format::Json, Relaxed);
    if format == Format::Json {
        panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// From now on, warnings that keep coming are counted and not written.
pub fn limit_repeats() {
    *REPEATS.lock() = Some(Repeats::default());
    thread::spawn(|| {
        loop {
            thread::sleep(Duration::from_secs(1));
            report_repeats(Some(Instant::now()));
        }
    });
}

/// Waits for all that has been printed to be written.
pub fn flush() {
    report_repeats(None);
    _ = Stream::Err.flush();
}

pub fn print(result: impl Display) {
    send(Stream::Out, &Message::new(Level::Info, result.to_string()).render(format()));
}

/// The one line of JSON by which a role says that it serves, and where.
pub fn print_serving(addresses: Value) {
    let text = match (format(), addresses) {
        (Format::Json, Value::Object(fields)) => {
            Message { fields, ..Message::new(Level::Info, "Serving") }.render(Format::Json)
        }
        (_, addresses) => as_text("", &addresses.to_string()),
    };
    send(Stream::Out, &text);
}

pub fn function_log(line: &LogLine) {
    send(Stream::Out, &function_line(line, format()));
}

struct Formatter;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, JsonFields> for Formatter {
    fn format_event(
        &self,
        context: &FmtContext<S, JsonFields>,
        mut to: Writer,
        event: &Event,
    ) -> fmt::Result {
        let mut json = String::new();
        context.format_fields(Writer::new(&mut json), event)?;
        let level =
            event.metadata().level().as_str().to_lowercase().parse().unwrap_or(Level::Debug);
        let mut message = Message::new(level, "");
        message.fields = serde_json::from_str(&json).map_err(|_| fmt::Error)?;
        if let Some(Value::String(text)) = message.fields.remove("message") {
            message.text = text;
        }
        let admit = |repeats: &mut Repeats| repeats.admit(&message.text, Instant::now());
        if level == Level::Warn && !REPEATS.lock().as_mut().is_none_or(admit) {
            return Ok(());
        }
        to.write_str(&message.render(format()))
    }
}

fn format() -> Format {
    if JSON.load(Relaxed) { Format::Json } else { Format::Text }
}

fn send(mut stream: Stream, text: &str) {
    _ = stream.write_all(text.as_bytes());
}

fn report_repeats(now: Option<Instant>) {
    let left_out = REPEATS.lock().as_mut().map(|repeats| repeats.close(now));
    for (kind, count) in left_out.unwrap_or_default() {
        let mut message = Message::new(Level::Warn, format!("{kind}: more of these were left out"));
        message.fields.insert("repeats".into(), count.into());
        send(Stream::Err, &message.render(format()));
    }
}
