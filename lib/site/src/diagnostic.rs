//! Errors, warnings and findings, as the owner reads them in a terminal.

use std::{
    fmt::{self, Write as _},
    io,
    path::Path,
};

use tindra_protocol::finding::Finding;

/// The most characters of the owner's line that a message quotes.
const EXCERPT_CHARS: usize = 160;

/// Why a site cannot be deployed. `Display` is the whole message: file, line, cause and offending text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Diagnostic>);

/// Something in a site that has no effect, or not the one it has on Netlify.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(Box<Diagnostic>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Diagnostic {
    file: Option<String>,
    line: Option<(usize, String)>,
    cause: String,
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Diagnostic { file: None, line: None, cause: cause.into() }))
    }

    pub(crate) fn in_file(file: impl Into<String>, cause: impl Into<String>) -> Self {
        Self(Box::new(Diagnostic { file: Some(file.into()), line: None, cause: cause.into() }))
    }

    pub(crate) fn io(action: &str, path: &Path, error: &io::Error) -> Self {
        Self::new(format!("cannot {action} {}: {error}", path.display()))
    }

    /// Quotes line `number`, whose text is `text`, around the byte at `column`.
    pub(crate) fn on_line(mut self, number: usize, text: &str, column: usize) -> Self {
        self.0.line = Some((number, excerpt(text, column)));
        self
    }

    /// For a fault that the deploy survives. `effect` says how.
    pub(crate) fn survived(mut self, effect: &str) -> Warning {
        self.0.cause = format!("{}; {effect}", self.0.cause);
        Warning(self.0)
    }

    /// For a fault that stops the deploy unless the owner accepts `KIND:SUBJECT`.
    pub(crate) fn into_finding(self, kind: &str, subject: impl fmt::Display) -> Finding {
        let subject = subject.to_string().replace(char::is_control, "?");
        Finding::new(format!("{kind}:{subject}"), self.to_string())
    }

    /// For a line that may hold a secret.
    pub(crate) fn unquoted(mut self) -> Self {
        self.0.line.iter_mut().for_each(|(_, text)| text.clear());
        self
    }

    pub(crate) fn with_advice(mut self, advice: &str) -> Self {
        self.0.cause = format!("{}\n{advice}", self.0.cause);
        self
    }

    pub(crate) fn into_warning(self) -> Warning {
        Warning(self.0)
    }
}

impl Warning {
    /// As [`Error::unquoted`].
    pub(crate) fn unquote(&mut self) {
        self.0.line.iter_mut().for_each(|(_, text)| text.clear());
    }
}

fn excerpt(line: &str, column: usize) -> String {
    let fits = line.chars().nth(EXCERPT_CHARS).is_none();
    let start =
        if fits { 0 } else { line.floor_char_boundary(column.saturating_sub(EXCERPT_CHARS / 2)) };
    let mut rest = line[start..].trim().chars();
    let shown: String = rest.by_ref().take(EXCERPT_CHARS).collect();
    let dots = |cut: bool| if cut { "…" } else { "" };
    format!("{}{shown}{}", dots(start > 0), dots(rest.next().is_some()))
}

/// Writes the owner's text so that it cannot steer a terminal.
fn write_plain(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    text.chars().try_for_each(|c| match c {
        '\n' => f.write_str("\n    "),
        '\t' => f.write_char(' '),
        c if c.is_control() => write!(f, "{}", c.escape_default()),
        c => f.write_char(c),
    })
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write_plain(f, file)?;
            if let Some((number, _)) = &self.line {
                write!(f, ":{number}")?;
            }
            f.write_str(": ")?;
        }
        let (summary, detail) =
            self.cause.split_at(self.cause.find('\n').unwrap_or(self.cause.len()));
        write_plain(f, summary)?;
        if let Some((number, text)) = self.line.as_ref().filter(|(_, text)| !text.is_empty()) {
            write!(f, "\n{number:>5} | ")?;
            write_plain(f, text)?;
        }
        write_plain(f, detail)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_has_file_line_cause_text_and_detail() {
        let error = Error::in_file("a.toml", "no good\ntry this").on_line(7, "  x = 1", 2);
        assert_eq!(error.to_string(), "a.toml:7: no good\n    7 | x = 1\n    try this");
    }

    #[test]
    fn terminal_escapes_are_shown_and_not_obeyed() {
        let error = Error::in_file("\x1b[2J", "\x07").on_line(1, "\x1b[31m", 0);
        assert!(!error.to_string().contains(['\x1b', '\x07']), "{error}");
    }

    #[test]
    fn long_line_is_cut_around_the_fault() {
        let line = format!("{}HERE{}", "é".repeat(5000), "y".repeat(5000));
        let shown = excerpt(&line, 10_000);
        assert!(shown.contains("HERE") && shown.chars().count() == EXCERPT_CHARS + 2, "{shown}");
    }
}
