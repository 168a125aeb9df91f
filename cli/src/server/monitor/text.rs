//! Prometheus's text format. No label holds a tenant's text, so none needs escaping.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(super) struct Text(pub(super) String);

/// One metric, whose samples come next.
pub(super) struct Family<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Text {
    /// A counter if `name` ends in `_total`, and otherwise a gauge.
    pub(super) fn family(&mut self, name: &'static str, help: &str) -> Family<'_> {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        Family { text: &mut self.0, name }
    }

    /// Takes in OpenMetrics, which describes a counter without its `_total` and ends with a mark.
    pub(super) fn append(&mut self, open_metrics: &str) {
        let counters: Vec<_> = open_metrics
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
            .collect();
        for line in open_metrics.lines() {
            _ = match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
                ["#", "EOF" | "UNIT", ..] => continue,
                ["#", what, name, rest] if counters.contains(&name) => {
                    writeln!(self.0, "# {what} {name}_total {rest}")
                }
                _ => writeln!(self.0, "{line}"),
            };
        }
    }
}

impl Family<'_> {
    pub(super) fn is(self, value: impl Display) {
        _ = writeln!(self.text, "{} {value}", self.name);
    }

    pub(super) fn by(
        self,
        label: &str,
        values: impl IntoIterator<Item = (&'static str, impl Display)>,
    ) {
        for (of, value) in values {
            _ = writeln!(self.text, "{}{{{label}=\"{of}\"}} {value}", self.name);
        }
    }
}

pub(super) fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
