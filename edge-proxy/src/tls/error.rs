//! Why a certificate or a key cannot be used.

use std::path::{Path, PathBuf};

use tindra_net::body::BoxError;

#[derive(Debug, thiserror::Error)]
#[error("cannot use {} as {what}", path.display())]
pub struct TlsError {
    path: PathBuf,
    what: &'static str,
    source: BoxError,
}

impl TlsError {
    pub(super) fn about<E: Into<BoxError>>(
        path: &Path,
        what: &'static str,
    ) -> impl FnOnce(E) -> Self {
        move |source| Self { path: path.to_owned(), what, source: source.into() }
    }
}
