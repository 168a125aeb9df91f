//! Samples, and how a figure is written.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// Kept in order. Shown as the median, then the least and the most.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<f64>")]
pub(in crate::bench) struct Samples(Vec<f64>);

impl From<Vec<f64>> for Samples {
    fn from(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    pub(in crate::bench) fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    pub(in crate::bench) fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    /// The least sample that this many in a hundred do not exceed.
    pub(in crate::bench) fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).max(1) - 1]
    }

    pub(in crate::bench) fn least(&self) -> f64 {
        self.percentile(0)
    }

    pub(in crate::bench) fn most(&self) -> f64 {
        self.percentile(100)
    }
}

/// With no precision given, each has three significant digits or more.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(digits(self.median()));
        let [median, least, most] =
            [self.median(), self.least(), self.most()].map(|value| grouped(value, digits));
        match self.0.len() {
            1 => f.write_str(&median),
            _ => write!(f, "{median} ({least}–{most})"),
        }
    }
}

pub(super) fn number(value: f64) -> String {
    grouped(value, digits(value))
}

fn digits(value: f64) -> usize {
    [99.95, 9.995].iter().filter(|&&limit| value.abs() < limit).count()
}

/// With commas between thousands.
pub(super) fn grouped(value: f64, digits: usize) -> String {
    let mut text = format!("{value:.digits$}");
    let mut at = text.find('.').unwrap_or(text.len());
    while at > 3 + usize::from(text.starts_with('-')) {
        at -= 3;
        text.insert(at, ',');
    }
    text
}

/// Everything measured, by keys such as `hello/tindra/rate`.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::bench) struct Figures(pub(super) BTreeMap<String, Samples>);

impl Figures {
    pub(in crate::bench) fn push(&mut self, key: impl Into<String>, value: f64) {
        self.0.entry(key.into()).or_default().push(value);
    }

    pub(super) fn get(&self, key: &str) -> Option<&Samples> {
        self.0.get(key).filter(|samples| !samples.0.is_empty())
    }

    pub(in crate::bench) fn median(&self, key: &str) -> Option<f64> {
        self.get(key).map(Samples::median)
    }

    /// Of the two medians.
    pub(in crate::bench) fn ratio(&self, ours: &str, theirs: &str) -> Option<f64> {
        Some(self.median(ours)? / self.median(theirs)?)
    }

    /// For a table.
    pub(in crate::bench) fn cell(&self, key: &str) -> String {
        self.get(key).map(ToString::to_string).unwrap_or_default()
    }

    /// Those whose keys begin with `start`, by the rest of the key.
    pub(super) fn under(&self, start: &str) -> Vec<(&str, &Samples)> {
        let keys = self.0.keys();
        keys.filter_map(|key| Some((key.strip_prefix(start)?, self.get(key)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_show_their_median_and_spread() {
        let mut samples = Samples::from(vec![9.0, 1.0, 2.0]);
        assert_eq!(format!("{samples:.0}"), "2 (1–9)");
        samples.push(3000.0);
        assert_eq!(format!("{samples}"), "5.50 (1.00–3,000.00)");
        assert_eq!([-123.0, 12.34, 1_234_567.8].map(number), ["-123", "12.3", "1,234,568"]);
    }

    #[test]
    fn the_99th_percentile_leaves_out_one_in_a_hundred() {
        let samples = Samples::from((1..=200).map(f64::from).collect::<Vec<_>>());
        assert_eq!((samples.least(), samples.percentile(99), samples.most()), (1.0, 198.0, 200.0));
    }
}
