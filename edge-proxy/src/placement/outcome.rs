//! How one attempt on one node ended, and what follows from that alone.

use tindra_protocol::{ErrorCode, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The function answered, with any status.
    Answered,
    /// The site crashed, hit a limit or did not load. The node did its part.
    SiteFault,
    /// Not run: the node had no room, for this site or for any.
    Shed,
    /// Not run: the node could not start an instance.
    Refused,
    /// Not run: there was no connection.
    Unsent,
    /// Perhaps run: the connection broke, or the node fell silent.
    Interrupted,
    /// Perhaps run: the node is up, and gave no answer in all the time allowed.
    Hung,
    /// The visitor left.
    Cancelled,
}

impl Outcome {
    /// For an error that a node answered with.
    pub(crate) fn of(code: ErrorCode) -> Self {
        use ErrorCode::{BadSpec, ImageCorrupt, ImageUnavailable, Overloaded, StartFailed};
        match code {
            Overloaded => Self::Shed,
            BadSpec | ImageUnavailable | ImageCorrupt | StartFailed => Self::Refused,
            _ if code.fault() == Fault::Platform => Self::Interrupted,
            _ => Self::SiteFault,
        }
    }

    /// Whether another node may be asked. `repeatable` means that running the request twice is harmless.
    pub(crate) fn allows_retry(self, repeatable: bool) -> bool {
        match self {
            Self::Shed | Self::Refused | Self::Unsent => true,
            Self::Interrupted => repeatable,
            Self::Answered | Self::SiteFault | Self::Hung | Self::Cancelled => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_fault_is_never_retried() {
        for &code in ErrorCode::ALL.iter().filter(|code| code.fault() != Fault::Platform) {
            assert!(!Outcome::of(code).allows_retry(true), "{code}");
        }
    }

    #[test]
    fn what_may_have_run_is_retried_only_if_repeatable() {
        let outcome = Outcome::of(ErrorCode::NodeInterrupted);
        assert!(outcome.allows_retry(true) && !outcome.allows_retry(false));
        assert!(Outcome::of(ErrorCode::StartFailed).allows_retry(false));
    }
}
