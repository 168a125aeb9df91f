//! The agent's metrics.

use super::{Dev, wait_until};

/// The flags that [`Dev::metric`] needs.
pub(crate) const METRICS: [&str; 2] = ["--metrics-listen", "127.0.0.1:0"];

impl Dev {
    /// One series, named without `tindra_agent_`. A counter that has never counted is 0.
    pub(crate) fn metric(&self, series: &str) -> f64 {
        let prefix = format!("tindra_agent_{series} ");
        let metrics = self.metrics();
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .map_or(0.0, |n| n.parse().unwrap())
    }

    #[track_caller]
    pub(crate) fn wait_for_metric(&self, series: &str, value: f64) {
        wait_until(&format!("{series} to be {value}"), || self.metric(series) == value);
    }

    #[track_caller]
    pub(crate) fn wait_for_snapshots(&self, count: f64) {
        wait_until(&format!("{count} snapshots"), || {
            assert!(!self.log().contains("site gets no snapshot"), "a snapshot was refused");
            self.metric(r#"snapshots_total{outcome="made"}"#) == count
        });
    }

    #[track_caller]
    pub(crate) fn wait_for_zero_instances(&self) {
        self.wait_for_metric(r#"now{of="instances"}"#, 0.0);
    }
}
