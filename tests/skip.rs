//! How a check says that it did not run. Each crate's tests, and `cargo xtask`, include this file.

use std::{env, io::Write, thread};

const ALLOWED: &str = include_str!("allowed-skips.txt");

/// Says so, around the test runner's capture so that it is seen. Under `.ci/run` it fails unless `why` is listed.
#[track_caller]
pub(crate) fn skip(why: &str) {
    let mut reasons = ALLOWED.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    assert!(
        env::var_os("TINDRA_STRICT_SKIPS").is_none()
            || reasons.any(|reason| why.starts_with(reason)),
        "this skip is not in tests/allowed-skips.txt: {why}"
    );
    _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: {why}",
        thread::current().name().unwrap_or("a test")
    );
}
