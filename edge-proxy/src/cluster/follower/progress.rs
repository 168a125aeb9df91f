//! How far an edge has got with the view.

use std::collections::HashMap;

use tindra_protocol::{SiteName, api::DeployId, fleet::Unserved};

/// The last view that was applied.
pub(super) struct Progress<D> {
    pub(super) applied: u64,
    /// The last that would also outlast a restart. It is this that the control plane is told.
    pub(super) saved: u64,
    /// Each of its deploys, which is `None` if it is closed, or why the edge does not have it.
    pub(super) deploys: HashMap<(SiteName, DeployId), Result<Option<D>, String>>,
    pub(super) unserved: Vec<Unserved>,
}
