//! One finding about the host.

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    /// Functions run, but something is weaker or missing.
    Warning,
    Failed,
    /// It needs something that another check found wanting.
    Skipped,
}

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) status: Status,
    found: String,
    fix: Option<String>,
}

impl Check {
    pub(super) fn ok(name: &'static str, found: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, found: found.into(), fix: None }
    }

    pub(super) fn warning(name: &'static str, found: impl Into<String>, fix: &str) -> Self {
        Self { status: Status::Warning, fix: Some(fix.into()), ..Self::ok(name, found) }
    }

    pub(super) fn failed(name: &'static str, found: impl Into<String>, fix: &str) -> Self {
        Self { status: Status::Failed, ..Self::warning(name, found, fix) }
    }

    pub(super) fn skipped(name: &'static str) -> Self {
        Self { status: Status::Skipped, ..Self::ok(name, "not tried, for what is lacking above") }
    }

    /// Passed with the text, or failed with the error and `fix`.
    pub(super) fn of(name: &'static str, outcome: anyhow::Result<String>, fix: &str) -> Self {
        match outcome {
            Ok(found) => Self::ok(name, found),
            Err(error) => Self::failed(name, format!("{error:#}"), fix),
        }
    }
}

/// A line for each, with its fix below it.
pub(super) fn list(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
            Status::Skipped => "skipped",
        };
        let mut label = format!("{status:7}  {:width$}", check.name);
        let fix = check.fix.as_ref().map(|fix| format!("Fix: {fix}")).unwrap_or_default();
        for line in check.found.lines().chain(fix.lines()) {
            text += &format!("{label}  {line}\n");
            label = " ".repeat(label.len());
        }
    }
    text
}
