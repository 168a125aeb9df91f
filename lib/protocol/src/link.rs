//! The HTTP messages between an edge and an agent.
//!
//! Headers named `x-tindra-*` are the platform's word: the edge drops them from what a client sends, and
//! the agent drops them from whatever leaves an instance.

use http::{HeaderMap, HeaderName};

/// On an agent, with the visitor's method, headers and [`crate::call::CALL`]: runs a function chain.
pub const INVOKE_PATH: &str = "/invoke";
/// `POST` on an agent: fetches the spec's images and readies a generic instance for it. Answers 204.
pub const PREPARE_PATH: &str = "/prepare";
/// `POST` on an agent: answers 204 once the spec's service has an instance with its functions loaded.
pub const LOAD_PATH: &str = "/load";
/// `POST` on an agent: a request for the spec's service is likely. Answers 204 at once.
pub const WAKE_PATH: &str = "/wake";
/// `GET` on an agent, with no spec: answers 204.
pub const HEALTH_PATH: &str = "/health";

/// `GET` on an edge, followed by a digest: the image.
pub const IMAGES_PATH: &str = "/images/";
/// `GET` on an edge, followed by a service ID: its [`crate::Variables`] as JSON.
pub const VARIABLES_PATH: &str = "/variables/";

/// To an agent: the canonical [`crate::MachineSpec`].
pub const SPEC: HeaderName = HeaderName::from_static("x-tindra-spec");
/// To an agent: where this edge takes calls from agents.
pub const EDGE: HeaderName = HeaderName::from_static("x-tindra-edge");
/// To an agent: present when another invocation waits for this one, which therefore never queues.
pub const NESTED: HeaderName = HeaderName::from_static("x-tindra-nested");
/// To an agent: asks for timings. From an agent: the timings, in `Server-Timing` syntax.
pub const TIMING: HeaderName = HeaderName::from_static("x-tindra-timing");
/// From an agent: how the request found its instance, as in `Server-Timing`. Absent means `warm`.
pub const START: HeaderName = HeaderName::from_static("x-tindra-start");
/// From an agent: the percentage of the time that the instance has lately wanted a core.
pub const BUSY: HeaderName = HeaderName::from_static("x-tindra-busy");
/// Below this, [`BUSY`] is left out.
pub const MIN_BUSY_PERCENT: u8 = 25;
/// On a request to a site, and on its response.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-nf-request-id");
/// To an edge, on a call that an instance made: the service that instance belongs to.
pub const SERVICE: HeaderName = HeaderName::from_static("x-tindra-service");
/// On a response: an [`crate::ErrorCode`]. From an agent, the body is the cause, meant for the log.
pub const ERROR: HeaderName = HeaderName::from_static("x-tindra-error");

/// Removes every `x-tindra-*` header.
pub fn strip_platform_headers(headers: &mut HeaderMap) {
    strip_headers(headers, |name| name.starts_with("x-tindra-"));
}

/// Removes the headers whose lower-case name is `unwanted`.
pub fn strip_headers(headers: &mut HeaderMap, unwanted: impl Fn(&str) -> bool) {
    let names: Vec<_> = headers.keys().filter(|name| unwanted(name.as_str())).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
