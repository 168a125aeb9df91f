//! How findings are shown: each with the flag that accepts it.

use std::fmt;

use tindra_protocol::finding::Finding;

use crate::output::count;

/// In full. JSON has all of them.
const MAX_SHOWN: usize = 100;

/// The findings that stopped a deploy or a publish.
#[derive(Debug)]
pub(crate) struct Blocked(pub(crate) Vec<Finding>);

impl std::error::Error for Blocked {}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nothing went live, because of {}", count(self.0.len(), "finding"))?;
        self.0.iter().take(MAX_SHOWN).try_for_each(|finding| write!(f, "\n{}", describe(finding)))
    }
}

pub(crate) fn describe(Finding { name, message }: &Finding) -> String {
    let quoted = shlex::try_quote(name).unwrap_or_default();
    format!("{message}\n    If you mean it, add --accept {quoted}")
}
