//! Where a request goes next, and where it has been.

use crate::plan::routes::Matched;

/// Where a request goes next.
#[derive(Clone)]
pub(crate) enum Stage {
    Routes,
    /// The cache, and these functions behind it.
    Cached(Vec<Matched>),
    Origin,
    /// The origin, where a file answers whatever the method is, as an error page must.
    Page,
}

/// What a request has been through.
#[derive(Clone, Default)]
pub(crate) struct History {
    /// The paths that it was rewritten to.
    pub visited: Vec<String>,
    /// The functions that have had it, or that wait for it.
    pub functions: Vec<usize>,
    /// How many invocations wait for it.
    pub depth: u8,
    /// The instance that gets it may call back for its body, and for nothing else.
    pub is_confined: bool,
    /// The image service waits for it.
    pub is_image_source: bool,
}
