//! What `/metrics` gives, held against the alert rules and the manual.

use std::{fs::File, io::Write, net::SocketAddr, process::Command};

use regex::Regex;
use serde_json::json;

use super::up::succeed;
use crate::harness::{Request, skip};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../xtask/packaging/alerts.yml");
const MANUAL: &str = include_str!("../../../docs/operations.md");
/// Prometheus adds them to every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

pub(crate) struct Scrape(String);

impl Scrape {
    #[track_caller]
    pub(crate) fn of(address: SocketAddr) -> Self {
        Self(Request::new(address, "GET", "/metrics").send().ok())
    }

    /// Of one series, written as it is emitted.
    #[track_caller]
    pub(crate) fn value(&self, series: &str) -> f64 {
        let found = self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        found.unwrap_or_else(|| panic!("no {series} in:\n{}", self.0)).parse().unwrap()
    }

    /// What follows the name, in each sample of one metric.
    fn samples(&self, name: &str) -> Vec<&str> {
        let named = self.0.lines().filter_map(|line| line.strip_prefix(name));
        named.filter(|rest| rest.starts_with(['{', ' '])).collect()
    }

    pub(super) fn assert_has_all_that_the_alerts_name(&self) {
        let selector = Regex::new(r"((?:tindra|process)_[a-z_]+)(?:\{([^}]*)\})?").unwrap();
        let label =
            Regex::new(r"\$labels\.([a-z_]+)|(?:by|without|ignoring) \(([a-z_, ]+)\)").unwrap();
        let rules = std::fs::read_to_string(RULES).unwrap();
        let rules: Vec<_> = rules.split("- alert: ").skip(1).collect();
        assert!(!rules.is_empty());
        for rule in rules {
            let mut samples = Vec::new();
            for found in selector.captures_iter(rule) {
                let matchers = found.get(2).map_or("", |matchers| matchers.as_str()).split(',');
                let ours: Vec<_> =
                    matchers.filter(|matcher| !matcher.starts_with("job=")).collect();
                let mut matching = self.samples(&found[1]);
                matching.retain(|sample| ours.iter().all(|matcher| sample.contains(matcher)));
                assert!(!matching.is_empty(), "nothing emits {}:\n{}", &found[0], self.0);
                samples.extend(matching);
            }
            for found in label.captures_iter(rule) {
                for name in found.get(1).or(found.get(2)).unwrap().as_str().split(", ") {
                    let emitted = samples.iter().any(|sample| sample.contains(&format!("{name}=")));
                    assert!(emitted || TARGET_LABELS.contains(&name), "no label {name} for {rule}");
                }
            }
        }
    }

    pub(super) fn assert_agrees_with_the_manual(&self) {
        let described = self.0.lines().filter_map(|line| line.strip_prefix("# TYPE "));
        let described: Vec<_> = described.map(|line| line.split(' ').next().unwrap()).collect();
        for found in Regex::new("`((?:tindra|process)_[a-z_]+)").unwrap().captures_iter(MANUAL) {
            let name = &found[1];
            assert!(described.contains(&name), "nothing emits {name}");
        }
    }

    pub(super) fn assert_promtool_finds_no_fault(&self) {
        if Command::new("promtool").arg("--version").output().is_err() {
            return skip("its check of formats needs promtool (Debian: prometheus)");
        }
        succeed(Command::new("promtool").args(["check", "rules", "--lint-fatal", RULES]));
        self.assert_a_full_disk_alerts();
        let mut copy = tempfile::NamedTempFile::new().unwrap();
        copy.write_all(self.0.as_bytes()).unwrap();
        succeed(
            Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&copy).unwrap()),
        );
    }

    /// The real disk is nearly full for the first quarter of an hour, and then empty.
    fn assert_a_full_disk_alerts(&self) {
        let size = self.value("tindra_disk_size_bytes");
        let series = |name: &str, values| json!({ "series": name, "values": values });
        let firing = |time, samples| {
            let expr = "count(ALERTS{alertname='TindraDiskFillingUp',alertstate='firing'})";
            json!({ "expr": expr, "eval_time": time, "exp_samples": samples })
        };
        let test = json!({ "rule_files": [RULES], "tests": [{
            "interval": "1m",
            "input_series": [
                series("tindra_disk_size_bytes", format!("{size}x30")),
                series("tindra_disk_free_bytes", format!("1000000x15 {size}x15")),
            ],
            "promql_expr_test": [firing("12m", json!([{ "value": 1 }])), firing("20m", json!([]))],
        }]});
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, test.to_string()).unwrap();
        succeed(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
    }
}
