//! What routes and rules may look at in a request.

use http::{HeaderMap, Method};

use crate::{client::Host, path::Target};

/// Finds the visitor's country when it is first needed.
pub(crate) trait Place: Sync {
    fn country(&self) -> Option<&str>;
}

/// All that routes and rules may look at.
pub(crate) struct Facts<'a> {
    pub method: &'a Method,
    pub scheme: &'a str,
    pub host: &'a Host,
    pub target: &'a Target,
    pub headers: &'a HeaderMap,
    pub place: &'a dyn Place,
}
