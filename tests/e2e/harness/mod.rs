//! Starts `tindra dev` on a temporary site and talks to it.
//!
//! ```ignore
//! let site = Site::new().function("hello", "/hello", r#"export default () => new Response("hi");"#);
//! let dev = site.serve(&["--idle-timeout", "1s"]);
//! assert_eq!(dev.get("/hello").ok(), "hi");
//! ```
//!
//! A start is slow in the lab, so one test should check many things on one server.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TINDRA_TEST_ISOLATION` | `process` (the default) or `firecracker` |
//! | `TINDRA_TEST_ARGS` | more flags for `tindra dev`; a test's own flags override them |
//! | `TINDRA_TEST_TIMEOUT` | multiplies every deadline here |
//! | `TINDRA_TEST_ECHO` | if set, servers' logs are printed as they come |
//! | `TINDRA_TEST_SEED_DIR` | a data folder that each fresh one starts as a linked copy of |

mod client;
mod cluster;
mod daemon;
mod load;
mod metrics;
mod postgres;
mod process;
mod s3;
mod server;
mod site;
#[path = "../../skip.rs"]
mod skip;

use std::{
    env, thread,
    time::{Duration, Instant},
};

pub(crate) use client::{Reply, Request, Streaming};
pub(crate) use cluster::{Cluster, Plan};
pub(crate) use daemon::Daemon;
pub(crate) use load::{Load, Tally};
pub(crate) use metrics::METRICS;
pub(crate) use postgres::Postgres;
pub(crate) use process::Process;
pub(crate) use s3::S3Server;
pub(crate) use server::{Dev, Ended, tindra};
pub(crate) use site::Site;
pub(crate) use skip::skip;

/// How long anything may take. Only a failing test waits this long.
pub(crate) fn deadline() -> Duration {
    scaled(Duration::from_secs(90))
}

/// `time`, stretched for a slow machine.
pub(crate) fn scaled(time: Duration) -> Duration {
    let factor = env::var("TINDRA_TEST_SLOWDOWN").map_or(1.0, |factor| factor.parse().unwrap());
    time.mul_f64(factor)
}

/// [`patient`] for a flag's value.
pub(crate) fn scaled_flag(millis: u64) -> String {
    format!("{}ms", scaled(Duration::from_millis(millis)).as_millis())
}

pub(crate) fn isolation() -> String {
    env::var("TINDRA_TEST_ISOLATION").unwrap_or_else(|_| "process".into())
}

pub(crate) fn in_microvm() -> bool {
    isolation() == "firecracker"
}

/// Asks `probe` until it gives something.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + deadline();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        thread::sleep(scaled(Duration::from_millis(20)));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
