//! Text files as people save them, and places in them. Every configuration file is read here.

use std::{
    fmt, fs,
    io::{self, Read},
    path::Path,
    rc::Rc,
};

use crate::{Error, Result, Warning};

/// A decoded file: no byte order mark, and `\n` for every line end.
#[derive(Debug)]
pub(crate) struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
}

/// A byte offset in a [`Source`]. It displays as `file:line`.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    source: Rc<Source>,
    offset: usize,
}

impl Source {
    pub(crate) fn new(name: impl Into<String>, text: &str) -> Rc<Self> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let later = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = [0].into_iter().chain(later).collect();
        Rc::new(Self { name: name.into(), text, line_starts })
    }

    /// Reads `path`, which messages call `name`. A missing file gives `None`.
    pub(crate) fn read(path: &Path, name: &str, limit: u64) -> Result<Option<Rc<Self>>> {
        let unreadable = |error| Error::in_file(name, format!("cannot be read: {error}"));
        match fs::metadata(path) {
            Ok(metadata) if metadata.is_file() => {}
            Ok(_) => return Err(Error::in_file(name, "is not a regular file")),
            Err(error) if is_missing(&error) => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        }
        Self::from_reader(fs::File::open(path).map_err(unreadable)?, name, limit).map(Some)
    }

    pub(crate) fn from_reader(input: impl Read, name: &str, limit: u64) -> Result<Rc<Self>> {
        let mut bytes = Vec::new();
        let read = input.take(limit.saturating_add(1)).read_to_end(&mut bytes);
        read.map_err(|error| Error::in_file(name, format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > limit {
            return Err(Error::in_file(name, format!("is larger than the limit of {limit} bytes")));
        }
        Self::decode(name, &bytes)
    }

    pub(crate) fn decode(name: &str, bytes: &[u8]) -> Result<Rc<Self>> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self::new(name, &text);
        if !is_malformed && !text.contains('\0') {
            return Ok(source);
        }
        let offset = source.text.find(['\u{fffd}', '\0']).unwrap_or(0);
        // The line is not quoted: no parser has yet said whether it holds a secret.
        let error = Error::in_file(name, "this is not UTF-8 text; save the file as UTF-8");
        Err(error.on_line(source.at(offset).line(), "", 0))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn at(self: &Rc<Self>, offset: usize) -> Place {
        Place { source: self.clone(), offset: offset.min(self.text.len()) }
    }

    /// The place at a line and a byte column, both counted from 1.
    pub(crate) fn at_line(self: &Rc<Self>, line: usize, column: usize) -> Place {
        let start = self.line_starts.get(line.saturating_sub(1)).copied();
        let start = start.unwrap_or(self.text.len());
        self.at(start + column.saturating_sub(1).min(self.line_from(start).len()))
    }

    /// The lines that are neither blank nor `#` comments, trimmed.
    pub(crate) fn lines(self: &Rc<Self>) -> impl Iterator<Item = (Place, &str)> {
        let lines = self.line_starts.iter().map(|&start| (start, trim(self.line_from(start))));
        lines
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(start, line)| (self.at(start), line))
    }

    fn line_from(&self, start: usize) -> &str {
        self.text[start..].split('\n').next().unwrap_or_default()
    }
}

impl Place {
    pub(crate) fn line(&self) -> usize {
        self.source.line_starts.partition_point(|&start| start <= self.offset)
    }

    pub(crate) fn line_text(&self) -> &str {
        self.source.line_from(self.source.line_starts[self.line() - 1])
    }

    pub(crate) fn error(&self, cause: impl Into<String>) -> Error {
        let line = self.line();
        let start = self.source.line_starts[line - 1];
        Error::in_file(&self.source.name, cause).on_line(
            line,
            self.line_text(),
            self.offset - start,
        )
    }

    pub(crate) fn warning(&self, cause: impl Into<String>) -> Warning {
        self.error(cause).into_warning()
    }

    /// The first place from here on where `text` stands, or else this one.
    pub(crate) fn find(&self, text: &str) -> Self {
        let found = self.source.text.get(self.offset..).and_then(|rest| rest.find(text));
        self.source.at(self.offset + found.unwrap_or(0))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// Also drops the invisible marks that pasting, and joining files, leave at the ends of lines.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\x1a'))
}

pub(crate) fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_and_line_end_reads_alike() {
        let wide = |unit: fn(u16) -> [u8; 2]| {
            "\u{feff}å\r\nb\r\n".encode_utf16().flat_map(unit).collect::<Vec<u8>>()
        };
        for bytes in [
            "\u{feff}å\r\nb\r\n".into(),
            "å\rb\r".into(),
            wide(u16::to_le_bytes),
            wide(u16::to_be_bytes),
        ] {
            assert_eq!(Source::decode("f", &bytes).unwrap().text(), "å\nb\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_at_their_line_without_quoting_it() {
        for bytes in [&b"ok\ncaf\xe9"[..], b"ok\nc\0a\0"] {
            let error = Source::decode("f", bytes).unwrap_err().to_string();
            assert_eq!(error, "f:2: this is not UTF-8 text; save the file as UTF-8");
        }
    }
}
