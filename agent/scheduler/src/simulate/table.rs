//! Reads one comma-separated file, and says where it is wrong.

use std::io::{self, Read};

use csv::StringRecord;

/// The largest file read. A day of the full Azure dataset is well within it.
const MAX_BYTES: u64 = 512 << 20;
/// Titles and comments may take this many lines above the header.
const MAX_PREAMBLE: usize = 20;
/// This much of a bad value is quoted in its error.
const QUOTED_CHARS: usize = 40;

/// One file of a trace. `name` is what errors call it.
pub struct Source<R> {
    pub name: String,
    pub reader: R,
}

/// Why a trace cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("cannot read {file}")]
    Unreadable { file: String, source: io::Error },
    #[error("{file}:{line}: {problem}")]
    Invalid { file: String, line: usize, problem: String },
}

pub(super) struct Table {
    name: String,
    /// From the header on, with `\n` line ends.
    text: String,
    header: Vec<String>,
    header_line: usize,
}

impl Table {
    /// The header is the first line with a `HashFunction` or `HashApp` column.
    pub(super) fn read(source: Source<impl Read>) -> Result<Self, TraceError> {
        let Source { name, reader } = source;
        let mut bytes = Vec::new();
        let read = reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).and_then(|length| {
            if length as u64 > MAX_BYTES {
                return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
            }
            Ok(())
        });
        read.map_err(|source| TraceError::Unreadable { file: name.clone(), source })?;
        // Only names can hold other than ASCII, and they are merely compared, so a lossy reading will do.
        let mut text =
            encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");

        let mut offset = 0;
        for (index, line) in text.split_inclusive('\n').take(MAX_PREAMBLE + 1).enumerate() {
            let header: Vec<_> = line.split(',').map(simplify).collect();
            if header.len() > 1
                && header.iter().any(|name| name == "hashfunction" || name == "hashapp")
            {
                text.drain(..offset);
                return Ok(Self { name, text, header, header_line: index + 1 });
            }
            offset += line.len();
        }
        let problem = "expected a CSV header with a HashFunction or HashApp column, and commas between the columns".to_owned();
        Err(TraceError::Invalid { file: name, line: 1, problem })
    }

    /// Column names in lower case, without spaces, quotes or underscores.
    pub(super) fn header(&self) -> &[String] {
        &self.header
    }

    pub(super) fn column(&self, name: &str) -> Result<Option<usize>, TraceError> {
        let wanted = simplify(name);
        let mut found = self.header.iter().enumerate().filter(|(_, name)| **name == wanted);
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => Err(self.header_error(format!("there are two {name} columns"))),
            (first, _) => Ok(first.map(|(index, _)| index)),
        }
    }

    pub(super) fn required(&self, name: &str) -> Result<usize, TraceError> {
        self.column(name)?.ok_or_else(|| self.header_error(format!("there is no {name} column")))
    }

    pub(super) fn header_error(&self, problem: String) -> TraceError {
        TraceError::Invalid { file: self.name.clone(), line: self.header_line, problem }
    }

    /// Visits every row that is not blank, a comment or the header again.
    pub(super) fn for_each(
        &self,
        mut visit: impl FnMut(Row<'_>) -> Result<(), TraceError>,
    ) -> Result<(), TraceError> {
        let mut builder = csv::ReaderBuilder::new();
        let mut reader = builder.flexible(true).from_reader(self.text.as_bytes());
        let width =
            self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut record = StringRecord::new();
        while reader
            .read_record(&mut record)
            .map_err(|error| self.header_error(error.to_string()))?
        {
            let row = Row { table: self, record: &record };
            let filled = (0..record.len())
                .rposition(|column| !row.text(column).is_empty())
                .map_or(0, |last| last + 1);
            let is_header = || {
                record
                    .iter()
                    .map(simplify)
                    .take(width)
                    .eq(self.header[..width].iter().map(String::as_str))
            };
            if filled == 0 || row.text(0).starts_with('#') || is_header() {
                continue;
            }
            if filled > width || record.len() < width {
                return Err(row.error(format!(
                    "the row has {} fields, but the header has {width}",
                    record.len()
                )));
            }
            visit(row)?;
        }
        Ok(())
    }
}

pub(super) struct Row<'a> {
    table: &'a Table,
    record: &'a StringRecord,
}

impl Row<'_> {
    pub(super) fn text(&self, column: usize) -> &str {
        self.record.get(column).unwrap_or("").trim().trim_matches('"')
    }

    /// A number from `0` to `max`. `what` names the column in errors.
    pub(super) fn number(&self, column: usize, what: &str, max: f64) -> Result<f64, TraceError> {
        let text = self.text(column);
        let number = text.parse::<f64>().ok();
        number.filter(|number| (0.0..=max).contains(number)).ok_or_else(|| {
            let text: String = text.chars().take(QUOTED_CHARS).collect();
            self.error(format!("{what} is {text:?}; expected a number from 0 to {max}, with a decimal point, and no unit or thousands separator"))
        })
    }

    pub(super) fn error(&self, problem: String) -> TraceError {
        // The reader's position is that of the blank lines before the record, if there are any.
        let start = self
            .record
            .position()
            .and_then(|position| usize::try_from(position.byte()).ok())
            .unwrap_or(0);
        let (before, rest) = self.table.text.as_bytes().split_at(start);
        let blank = rest.iter().take_while(|&&byte| byte == b'\n').count();
        let line =
            self.table.header_line + before.iter().filter(|&&byte| byte == b'\n').count() + blank;
        TraceError::Invalid { file: self.table.name.clone(), line, problem }
    }
}

fn simplify(name: &str) -> String {
    name.chars()
        .filter(|&c| !c.is_whitespace() && !matches!(c, '"' | '_'))
        .flat_map(char::to_lowercase)
        .collect()
}
