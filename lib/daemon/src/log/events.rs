//! Takes the `tracing` events of Tindra's own crates, up to a level. They use no spans.

use std::fmt::Debug;

use tindra_protocol::guest;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span,
};

use super::format::Message;

pub(super) struct Events(pub(super) Level);

impl Subscriber for Events {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
            && *metadata.level() <= self.0
            && metadata.target().starts_with("tindra")
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.0.into())
    }

    fn event(&self, event: &Event) {
        let level = match *event.metadata().level() {
            Level::ERROR => guest::Level::Error,
            Level::WARN => guest::Level::Warn,
            Level::INFO => guest::Level::Info,
            _ => guest::Level::Debug,
        };
        let mut message = Message::new(level, "");
        event.record(&mut message);
        super::log(&message);
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.text = format!("{value:?}"),
            _ => self.record_str(field, &format!("{value:?}")),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().into(), value.into());
    }
}
