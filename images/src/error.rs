//! Why an image or a program could not be had.

use std::{
    io,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's input is at fault.
    #[error("{path:?} cannot go into an image: {reason}")]
    BadEntry { path: PathBuf, reason: &'static str },
    /// The host is at fault.
    #[error("cannot {action} {}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// A program is missing or does not work. The message says what to do about it.
    #[error("{0}")]
    Tool(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) trait Context<T> {
    /// Completes "cannot {action} {path}".
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn cannot(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io {
            action,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }
}
