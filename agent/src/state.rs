//! What every part of the agent may use.

use std::sync::Arc;

use tindra_net::{Egress, Workers};
use tindra_protocol::{
    SiteName,
    guest::{Level, LogLine, Source},
};

use crate::{Config, dns::Dns, edges::Edges, metrics::Statistics, service::Service, store::Store};

type LogSink = Box<dyn Fn(&SiteName, LogLine) + Send + Sync>;

pub(crate) struct AgentState {
    pub(crate) config: Config,
    pub(crate) store: Arc<Store>,
    pub(crate) edges: Edges,
    pub(crate) egress: Arc<Egress>,
    pub(crate) dns: Dns,
    pub(crate) metrics: Statistics,
    pub(crate) logs: LogSink,
    pub(crate) workers: Workers,
}

impl AgentState {
    /// Writes to a site's log in the platform's name.
    pub(crate) fn tell_owner(&self, service: &Service, level: Level, message: String) {
        let source = Source::Platform;
        self.log(service, LogLine { level, message, source, ..LogLine::default() });
    }

    pub(crate) fn log(&self, service: &Service, line: LogLine) {
        (self.logs)(&service.spec.site, LogLine { site_id: service.site_id(), ..line });
    }
}
