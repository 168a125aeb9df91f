//! A message as text or as JSON. In neither can what it holds pass for another line, or steer a terminal.

use std::{fmt::Write, time::SystemTime};

use serde_json::{Map, Value};
use tindra_protocol::guest::{Level, LogLine};

use super::escape::{json_line, tabbed_line};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub(super) struct Message {
    pub(super) level: Level,
    pub(super) text: String,
    pub(super) fields: Map<String, Value>,
}

impl Message {
    pub(super) fn new(level: Level, text: impl Into<String>) -> Self {
        Self { level, text: text.into(), fields: Map::new() }
    }

    pub(super) fn render(&self, format: Format) -> String {
        if format == Format::Json {
            return self.json();
        }
        let level = if self.level == Level::Debug { "debug: " } else { severity(self.level) };
        let mut text = format!("{level}{}", self.text);
        for (name, value) in &self.fields {
            _ = write!(text, " {name}={value}");
        }
        as_text("", &text)
    }

    fn json(&self) -> String {
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        let (level, text) = (self.level.as_str(), Value::from(self.text.as_str()));
        let mut object = format!(r#"{{"time":"{time}","level":"{level}","message":{text}"#);
        for (name, value) in &self.fields {
            _ = write!(object, ",{}:{value}", Value::from(name.as_str()));
        }
        json_line(&(object + "}"))
    }
}

/// Every line carries the label, so that a function cannot pass its output off as Tindra's.
pub(super) fn function_line(line: &LogLine, format: Format) -> String {
    let function = line.function.as_deref().unwrap_or("functions");
    if format == Format::Json {
        let fields = [("function", Some(function)), ("request", line.request.as_deref())];
        let fields =
            fields.into_iter().filter_map(|(name, text)| Some((name.into(), text?.into())));
        return Message { fields: fields.collect(), ..Message::new(line.level, &line.message) }
            .json();
    }
    let request = line.request.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    as_text(&format!("[{function}{request}] {}", severity(line.level)), &line.message)
}

fn severity(level: Level) -> &'static str {
    match level {
        Level::Debug | Level::Info => "",
        Level::Warn => "warning: ",
        Level::Error => "error: ",
    }
}

/// Each line of `message` after `prefix`.
pub(super) fn as_text(prefix: &str, message: &str) -> String {
    let lines = message.lines().chain(message.is_empty().then_some(""));
    lines.map(|line| tabbed_line(&format!("{prefix}{line}")) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line() -> LogLine {
        LogLine {
            level: Level::Warn,
            message: "å\t\u{9b}1m\r\nnext\u{202e}\n".into(),
            function: Some("a\nb".into()),
            ..LogLine::default()
        }
    }

    #[test]
    fn neither_label_nor_message_can_break_out_of_its_line() {
        assert_eq!(
            function_line(&line(), Format::Text),
            "[a\\nb] warning: å\t\\u{9b}1m\n[a\\nb] warning: next\\u{202e}\n"
        );
    }

    #[test]
    fn json_is_one_harmless_line_that_reads_back_whole() {
        let text = function_line(&line(), Format::Json);
        assert!(!text.trim_end().contains(['\n', '\u{9b}', '\u{202e}']), "{text:?}");
        let read: Value = serde_json::from_str(&text).unwrap();
        assert_eq!([&read["message"], &read["function"]], [line().message.as_str(), "a\nb"]);
    }
}
