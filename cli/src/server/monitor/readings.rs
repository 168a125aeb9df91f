//! The metrics of the process, of a control plane, and of a cluster's members.

use std::fs;

use nix::sys::{
    resource::{Resource, UsageWho, getrlimit, getrusage},
    time::TimeValLike,
};
use tindra_control::Vitals;
use tindra_net::unix_millis;
use tindra_protocol::metrics::Text;

use super::Membership;
use crate::console;

/// It blocks, for longer the more descriptors are open.
pub(super) fn process(text: &mut Text, started_at: u64) {
    text.family("tindra_build_info", "The release that runs")
        .by("version", [(env!("CARGO_PKG_VERSION"), 1)]);
    text.family("tindra_output_dropped_total", "Messages lost to a slow reader of the output")
        .is(console::dropped());
    text.family("process_start_time_seconds", "When the process started").is(seconds(started_at));
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let millis = (usage.user_time() + usage.system_time()).num_milliseconds();
        text.family("process_cpu_seconds_total", "CPU time, without that of instances")
            .is(seconds(millis.cast_unsigned()));
    }
    if let Some(bytes) = resident_bytes() {
        text.family("process_resident_memory_bytes", "Memory, without that of instances").is(bytes);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        text.family("process_open_fds", "Open file descriptors").is(open.count());
    }
    if let Ok((most, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        text.family("process_max_fds", "The limit on open file descriptors").is(most);
    }
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

pub(super) fn control(text: &mut Text, vitals: Vitals) {
    text.family("tindra_control_requests_total", "Answers to clients, edges and agents")
        .by("status", vitals.answers);
    text.family("tindra_control_view_version", "The newest view").is(vitals.view_version);
    text.family("tindra_control_nodes", "Registered agents").by("state", vitals.nodes);
    text.family("tindra_control_edges", "Edges that poll, by whether they serve the newest view")
        .by("state", vitals.edges);
    text.family("tindra_control_protecting", "1 while too many nodes are silent to evict any")
        .is(u8::from(vitals.protecting));
    text.family("tindra_control_store_up", "1 if the database answered this scrape")
        .is(u8::from(vitals.stored.is_some()));
    let Some(stored) = vitals.stored else { return };
    text.family("tindra_control_sites", "Sites").is(stored.sites);
    text.family("tindra_control_deploys", "Finished deploys that are kept").is(stored.deploys);
    text.family("tindra_control_stored_bytes", "Sites' files and function images")
        .is(stored.blob_bytes);
    text.family("tindra_control_failed_orders", "Hosts whose last certificate order failed")
        .is(stored.failed_orders);
    text.family(
        "tindra_control_certificate_expiry_timestamp_seconds",
        "When the first of the visitors' certificates ends",
    )
    .is(stored.first_expiry.map_or("+Inf".into(), |at| seconds(at).to_string()));
}

pub(super) fn members(text: &mut Text, members: &[Membership], started_at: u64) {
    if members.is_empty() {
        return;
    }
    let mut each = |name, help, read: &dyn Fn(&Membership) -> f64| {
        let values = members.iter().map(|member| (member.role.as_str(), read(member)));
        text.family(name, help).by("role", values);
    };
    each(
        "tindra_member_silence_seconds",
        "Since the control plane last took a heartbeat or confirmed the view",
        &|member| {
            let answered_at = member.link.standing().answered_at().unwrap_or(started_at);
            seconds(unix_millis().saturating_sub(answered_at))
        },
    );
    each("tindra_member_failed_calls_total", "Heartbeats or polls that failed", &|member| {
        member.link.standing().failures() as f64
    });
    each(
        "tindra_member_certificate_expiry_timestamp_seconds",
        "When its certificate for the cluster ends",
        &|member| seconds(member.link.standing().expires_at()),
    );
    each(
        "tindra_member_log_lines_dropped_total",
        "Lines of sites' logs that never reached the control plane",
        &|member| member.outbox.dropped() as f64,
    );
    if let Some(views) = members.iter().find_map(|member| member.views.as_ref()) {
        text.family("tindra_member_view_version", "The newest view that the edge believes")
            .is(views.borrow().version);
    }
}

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
