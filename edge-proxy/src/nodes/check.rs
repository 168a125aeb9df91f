//! Proving that a node can serve, before any visitor is sent to it.

use http::HeaderValue;
use tindra_protocol::{
    ErrorCode,
    call::{self, Outcome},
    link::INVOKE_PATH,
};

use super::{Destination, Nodes, Workload, send::no_node};
use crate::failure::Failure;

impl Nodes {
    /// Sends `call`, whose chain is empty, the way of any request: to the agent, into an instance that has
    /// loaded the site's functions, and through the platform code, which must hand it back. No handler
    /// runs, so the site sees nothing of it.
    pub(crate) async fn check(
        &self,
        workload: &Workload,
        node: &str,
        call: HeaderValue,
        about: &HeaderValue,
    ) -> Result<(), Failure> {
        let (_, route) =
            self.routes(workload, Destination::Node(node), &[]).pop().ok_or_else(no_node)?;
        let request = http::Request::get(INVOKE_PATH).header(call::CALL, call);
        let answer = self.ask(workload, &route, request.header(call::ABOUT, about)).await;
        let response = answer.map_err(|(_, failure)| failure)?;

        let outcome = response.headers().get(call::OUTCOME);
        match outcome.and_then(|outcome| serde_json::from_slice(outcome.as_bytes()).ok()) {
            Some(Outcome::Onward { .. }) => Ok(()),
            _ => {
                let cause =
                    format!("an empty chain ended in {}, and was not passed on", response.status());
                Err(Failure::new(ErrorCode::BadOutcome, cause))
            }
        }
    }
}
