//! What the scripts are told, and how they report a fault.

use serde::{Deserialize, Serialize};

use crate::{Error, Result, inputs::Site, source::Source};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    pub text: String,
    /// A URL, or a path from the site folder.
    pub file: Option<String>,
    line: Option<usize>,
    column: Option<usize>,
    line_text: Option<String>,
}

impl Message {
    pub(super) fn locate(self, site: &Site) -> Error {
        let Some(file) = self.file else { return Error::new(self.text) };
        let error = Error::in_file(&file, &self.text);
        let Some(line) = self.line else { return error };
        let column = self.column.unwrap_or(1);
        if let Some(text) = self.line_text {
            return error.on_line(line, &text, column);
        }
        match Source::read(&site.root.join(&file), &file, site.limits.image_bytes) {
            Ok(Some(source)) => source.at_line(line, column).error(self.text),
            _ => error.on_line(line, "", 0),
        }
    }
}

pub(super) fn encode(job: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(job)
        .map_err(|error| Error::new(format!("cannot bundle the functions: {error}")))
}

pub(super) fn error_chain(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
