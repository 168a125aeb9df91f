//! One scrape of `/metrics`. Services count in their own lock-free structures, and copy the totals here.

use std::{fmt, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

/// No label may hold a tenant's text.
#[derive(Debug, Default)]
pub struct Metrics(Vec<Family>);

/// The samples of one metric.
#[derive(Debug)]
pub struct Family {
    name: String,
    help: &'static str,
    samples: Vec<(Labels, Value)>,
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
pub enum Value {
    Integer(u64),
    Float(f64),
    /// Each bucket's upper bound and count, and the sum of all that they count.
    Histogram(Vec<(f64, u64)>, f64),
}

impl Metrics {
    /// A counter if `name` ends in `_total`, and otherwise a gauge. Several roles may add to one family.
    pub fn family(&mut self, name: &str, help: &'static str) -> &mut Family {
        match self.0.iter().position(|family| family.name == name) {
            Some(index) => &mut self.0[index],
            None => self.0.push_mut(Family { name: name.into(), help, samples: Vec::new() }),
        }
    }

    /// In Prometheus's text format.
    pub fn encode(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("a String takes any text");
        text
    }
}

impl Family {
    /// Its only sample.
    pub fn is(&mut self, value: impl Into<Value>) {
        self.labelled(Vec::new(), value);
    }

    /// A sample for each value of one label.
    pub fn by(
        &mut self,
        label: &'static str,
        samples: impl IntoIterator<Item = (impl ToString, impl Into<Value>)>,
    ) {
        for (of, value) in samples {
            self.labelled(vec![(label, of.to_string())], value);
        }
    }

    pub fn labelled(&mut self, labels: Labels, value: impl Into<Value>) {
        self.samples.push((labels, value.into()));
    }

    /// `counts` has one bucket for each of the upper `bounds`, and one more for the rest.
    pub fn histogram(&mut self, bounds: &[Duration], counts: &[u64], sum: Duration) {
        let bounds = bounds.iter().map(Duration::as_secs_f64).chain([f64::INFINITY]);
        self.is(Value::Histogram(bounds.zip(counts.iter().copied()).collect(), sum.as_secs_f64()));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, samples } in &self.0 {
            let (name, kind) = match (name.strip_suffix("_total"), samples.first()) {
                (Some(name), _) => (name, MetricType::Counter),
                (_, Some((_, Value::Histogram(..)))) => (name.as_str(), MetricType::Histogram),
                _ => (name.as_str(), MetricType::Gauge),
            };
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in samples {
                if labels.is_empty() {
                    value.encode(&mut metric, kind)?;
                } else {
                    value.encode(&mut metric.encode_family(labels)?, kind)?;
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, to: &mut MetricEncoder, kind: MetricType) -> fmt::Result {
        match (self, kind) {
            (Self::Integer(n), MetricType::Counter) => {
                to.encode_counter::<NoLabelSet, _, u64>(n, None)
            }
            (Self::Float(n), MetricType::Counter) => {
                to.encode_counter::<NoLabelSet, _, u64>(n, None)
            }
            (Self::Integer(n), _) => to.encode_gauge(&i64::try_from(*n).unwrap_or(i64::MAX)),
            (Self::Float(n), _) => to.encode_gauge(n),
            (Self::Histogram(buckets, sum), _) => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                to.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
            }
        }
    }
}

impl From<u64> for Value {
    fn from(value: u64) -> Self {
        Self::Integer(value)
    }
}

impl From<usize> for Value {
    fn from(value: usize) -> Self {
        Self::Integer(value as u64)
    }
}

impl From<bool> for Value {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}

impl From<f64> for Value {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

/// Prometheus's unit of time.
pub fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
