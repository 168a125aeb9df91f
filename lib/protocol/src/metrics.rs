//! Prometheus's text format. No label may hold a tenant's text, since nothing is escaped.

use std::{
    fmt::{Display, Write},
    time::Duration,
};

/// Appends metrics to a text, each with the same prefix to its name.
pub struct Text<'a> {
    out: &'a mut String,
    prefix: &'static str,
}

/// One metric, whose samples come next.
pub struct Family<'a> {
    out: &'a mut String,
    name: String,
}

impl<'a> Text<'a> {
    pub fn new(out: &'a mut String, prefix: &'static str) -> Self {
        Self { out, prefix }
    }

    /// A counter if `name` ends in `_total`, and otherwise a gauge.
    pub fn family(&mut self, name: &str, help: &str) -> Family<'_> {
        self.describe(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    /// `counts` has one bucket for each of the upper `bounds`, and one more for the rest.
    pub fn histogram(
        &mut self,
        name: &str,
        help: &str,
        bounds: &[Duration],
        counts: &[u64],
        sum: Duration,
    ) {
        let Family { out, name } = self.describe(name, help, "histogram");
        let bounds = bounds.iter().map(|bound| bound.as_secs_f64().to_string());
        let mut count = 0;
        for (bound, more) in bounds.chain(["+Inf".into()]).zip(counts) {
            count += more;
            _ = writeln!(out, "{name}_bucket{{le=\"{bound}\"}} {count}");
        }
        _ = writeln!(out, "{name}_sum {}\n{name}_count {count}", sum.as_secs_f64());
    }

    fn describe(&mut self, name: &str, help: &str, kind: &str) -> Family<'_> {
        let name = format!("{}{name}", self.prefix);
        _ = writeln!(self.out, "# HELP {name} {help}.\n# TYPE {name} {kind}");
        Family { out: self.out, name }
    }
}

impl Family<'_> {
    /// Its only sample.
    pub fn is(self, value: impl Display) {
        _ = writeln!(self.out, "{} {value}", self.name);
    }

    /// A sample for each value of one label.
    pub fn by(self, label: &str, samples: impl IntoIterator<Item = (impl Display, impl Display)>) {
        self.labelled(samples.into_iter().map(|(of, value)| (format!("{label}=\"{of}\""), value)));
    }

    /// Each sample's labels are written out, like `a="b",c="d"`.
    pub fn labelled(self, samples: impl IntoIterator<Item = (String, impl Display)>) {
        for (labels, value) in samples {
            _ = writeln!(self.out, "{}{{{labels}}} {value}", self.name);
        }
    }
}
