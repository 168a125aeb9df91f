//! The values of the `x-tindra-error` header. `docs/errors.md` lists each one.

use std::{fmt, str::FromStr};

use http::StatusCode;

use crate::ParseError;

/// Who has to act. Only `Platform` may count against a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Visitor,
    Site,
    Platform,
}

macro_rules! codes {
    ($($variant:ident $text:literal $status:literal $fault:ident $summary:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum ErrorCode {
            $(#[doc = $summary] $variant,)*
        }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            pub fn status(self) -> StatusCode {
                let status = match self { $(Self::$variant => $status,)* };
                StatusCode::from_u16(status).expect("the table holds valid statuses")
            }

            pub const fn fault(self) -> Fault {
                match self { $(Self::$variant => Fault::$fault,)* }
            }

            /// One sentence that is safe to show a visitor.
            pub const fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }
        }
    };
}

codes! {
    BadRequest "bad_request" 400 Visitor "The request is malformed.",
    UnknownSite "unknown_site" 404 Visitor "No site is served at this host.",
    DeployClosed "deploy_closed" 404 Visitor "This deploy is not published, so it is closed.",
    RateLimited "rate_limited" 429 Visitor "Too many requests.",
    RequestTimeout "request_timeout" 408 Visitor "The request body stopped coming.",
    BodyTooLarge "body_too_large" 413 Visitor "The request body is too large.",

    BuildFailed "build_failed" 500 Site "The site did not build.",
    FunctionError "function_error" 500 Site "A function failed.",
    LoadFailed "load_failed" 500 Site "The site's functions did not load.",
    LoadTimeout "load_timeout" 504 Site "The site's functions took too long to load.",
    InstanceCrashed "instance_crashed" 502 Site "The site's functions crashed.",
    ResponseTimeout "response_timeout" 504 Site "A function took too long to answer.",
    CpuLimit "cpu_limit" 503 Site "A function used too much CPU time.",
    MemoryLimit "memory_limit" 503 Site "The site's functions ran out of memory.",
    LogLimit "log_limit" 503 Site "The site's functions logged too much.",
    CrashLoop "crash_loop" 503 Site "The site's functions keep failing to start.",
    BadOutcome "bad_outcome" 502 Site "A function gave an answer that cannot be used.",
    ResponseTooLarge "response_too_large" 502 Site "A function's response is too large.",
    TooManyJobs "too_many_jobs" 503 Site "The site has too many background calls waiting.",
    StorageFull "storage_full" 507 Site "The site has no room for this submission.",
    LoopDetected "loop_detected" 508 Site "The site keeps calling itself.",
    PatternLimit "pattern_limit" 500 Site "One of the site's route patterns took too long.",
    BodyConsumed "body_consumed" 500 Site "The request body was read and is too large to send again.",
    EgressDenied "egress_denied" 502 Site "The site may not reach that address.",
    OriginUnreachable "origin_unreachable" 502 Site "The site's origin server cannot be reached.",
    OriginTimeout "origin_timeout" 504 Site "The site's origin server took too long to answer.",

    Overloaded "overloaded" 503 Platform "The server is too busy. Try again shortly.",
    NoNode "no_node" 503 Platform "No compute node is available.",
    NoRuntime "no_runtime" 503 Platform "No compute node has the runtime that this needs.",
    JobNotStored "job_not_stored" 503 Platform "The background call could not be stored.",
    StoreUnavailable "store_unavailable" 503 Platform "The site's data cannot be reached. Try again shortly.",
    NodeUnreachable "node_unreachable" 502 Platform "The compute node cannot be reached.",
    NodeInterrupted "node_interrupted" 502 Platform "The compute node dropped the request.",
    BadSpec "bad_spec" 500 Platform "The compute node refused the machine spec.",
    ImageUnavailable "image_unavailable" 502 Platform "An image could not be fetched or stored.",
    ImageCorrupt "image_corrupt" 502 Platform "An image is corrupt.",
    FileUnavailable "file_unavailable" 500 Platform "A stored file could not be read.",
    StartFailed "start_failed" 502 Platform "An instance could not be started.",
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for ErrorCode {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let found = Self::ALL.iter().find(|code| code.as_str() == text);
        found.copied().ok_or_else(|| ParseError(format!("{text:?} is not an error code")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_each_code_under_its_fault_and_no_other() {
        let manual = include_str!("../../../docs/errors.md");
        let sections: Vec<_> = manual.split("\n## ").skip(1).collect();
        for code in ErrorCode::ALL {
            let row = format!("| `{code}` | {} |", code.status().as_u16());
            assert!(sections[code.fault() as usize].contains(&row), "{row}");
        }
        assert_eq!(manual.matches("\n| `").count(), ErrorCode::ALL.len());
    }
}
