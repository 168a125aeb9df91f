//! A form's submissions as CSV, in which what a visitor typed stays text.

use std::{collections::HashSet, io::Seek, path::Path, time::Duration};

use axum::body::Body;
use tindra_protocol::api::Submission;
use tokio_util::io::ReaderStream;

use super::state::{Owner, SiteData};
use crate::{Error, Result};

const PAGE: u64 = 500;
const OWN_COLUMNS: [&str; 6] = ["id", "created_at", "context", "ip", "user_agent", "referrer"];

impl SiteData {
    /// Newest first. It is written to a nameless file in `folder`, so that it is either whole or an error.
    pub(crate) async fn export(&self, site: &Owner, form: &str, folder: &Path) -> Result<Body> {
        let (mut columns, mut seen, mut newest) = (Vec::new(), HashSet::new(), None);
        self.each_submission(site, form, |submission| {
            newest.get_or_insert_with(|| submission.id.clone());
            let names = values(submission).map(|(name, _)| name.to_owned());
            columns.extend(names.filter(|name| seen.insert(name.clone())));
            Ok(())
        })
        .await?;
        let newest = newest
            .ok_or_else(|| Error::NotFound(format!("the form {form:?} has no submissions")))?;

        let failed = |error: &dyn std::fmt::Display| Error::file("write in", folder, error);
        let mut file = tempfile::tempfile_in(folder).map_err(|error| failed(&error))?;
        // Without this mark, Excel does not read the file as UTF-8.
        std::io::Write::write_all(&mut file, "\u{feff}".as_bytes())
            .map_err(|error| failed(&error))?;
        let mut csv =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(file);
        let mut write = |cells: Vec<String>| {
            csv.write_record(cells.into_iter().map(as_text)).map_err(|error| failed(&error))
        };
        write(columns.iter().cloned().chain(OWN_COLUMNS.map(Into::into)).collect())?;
        // One that has come since might have a field with no column.
        self.each_submission(site, form, |it| match it.id <= newest {
            true => write(row(it, &columns)),
            false => Ok(()),
        })
        .await?;
        let mut file = csv.into_inner().map_err(|error| failed(&error))?;
        file.rewind().map_err(|error| failed(&error))?;
        Ok(Body::from_stream(ReaderStream::new(tokio::fs::File::from_std(file))))
    }

    async fn each_submission(
        &self,
        site: &Owner,
        form: &str,
        mut visit: impl FnMut(&Submission) -> Result<()>,
    ) -> Result<()> {
        let mut before = None;
        loop {
            let mut page = self.submissions(site, form, before.as_deref(), PAGE).await?;
            page.iter().try_for_each(&mut visit)?;
            let Some(last) = page.pop() else { return Ok(()) };
            before = Some(last.id);
        }
    }
}

/// A file's value is its name.
fn values(submission: &Submission) -> impl Iterator<Item = (&str, &str)> {
    let fields = submission.fields.iter().map(|field| (&*field.name, &*field.value));
    fields.chain(submission.files.iter().map(|file| (&*file.field, &*file.name)))
}

fn row(submission: &Submission, columns: &[String]) -> Vec<String> {
    let cell = |column: &String| {
        let own = values(submission).filter(|(name, _)| name == column);
        own.map(|(_, value)| value).collect::<Vec<_>>().join(", ")
    };
    let Submission { id, created_at, context, ip, user_agent, referrer, .. } = submission;
    let time = std::time::UNIX_EPOCH + Duration::from_millis(*created_at);
    let time = humantime::format_rfc3339_seconds(time).to_string();
    let own = [id, &time, context, ip, user_agent, referrer].map(String::clone);
    columns.iter().map(cell).chain(own).collect()
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_text(cell: String) -> String {
    let first = cell.trim_start_matches(|it: char| it.is_whitespace() || it.is_control());
    let is_formula = first.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula || cell.starts_with(['\t', '\r']) { format!("'{cell}") } else { cell }
}
