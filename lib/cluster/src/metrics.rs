//! The metrics of an edge or an agent as a member of its cluster.

use tindra_daemon::{Metrics, seconds};
use tindra_net::unix_millis;
use tindra_protocol::fleet::Role;

use crate::{ControlClient, Outbox};

pub struct MemberMetrics {
    role: Role,
    client: ControlClient,
    outbox: Outbox,
    started_at: u64,
}

impl MemberMetrics {
    pub fn new(role: Role, client: ControlClient, outbox: Outbox) -> Self {
        Self { role, client, outbox, started_at: unix_millis() }
    }

    pub fn collect(&self, metrics: &mut Metrics) {
        let (role, status) = (self.role, self.client.status());
        let silence = unix_millis().saturating_sub(status.answered_at().unwrap_or(self.started_at));
        let help = "Since the control plane last took a heartbeat or confirmed the view";
        metrics
            .family("tindra_member_silence_seconds", help)
            .by("role", [(role, seconds(silence))]);
        metrics
            .family("tindra_member_failed_calls_total", "Heartbeats or polls that failed")
            .by("role", [(role, status.failures())]);
        let help = "When its certificate for the cluster ends";
        metrics
            .family("tindra_member_certificate_expiry_timestamp_seconds", help)
            .by("role", [(role, seconds(status.expires_at()))]);
        let help = "Lines of sites' logs that never reached the control plane";
        metrics
            .family("tindra_member_log_lines_dropped_total", help)
            .by("role", [(role, self.outbox.dropped())]);
    }
}
