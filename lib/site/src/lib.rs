//! Turns a site folder, as written for Netlify, into a deploy: a manifest, the functions' images and the
//! static files.
//!
//! This runs on the owner's machine, and is the one place outside an instance where their code is
//! loaded. It must not know how a deploy is uploaded, placed or served.

mod builder;
mod bundle;
mod command;
mod config;
mod diagnostic;
mod document;
mod dotenv;
mod files;
mod functions;
#[doc(hidden)]
pub mod fuzzing;
mod guards;
mod headers;
mod inputs;
mod options;
mod rate_limit;
mod redirects;
mod serverless;
mod source;
mod watch;

pub use builder::{Build, Builder, build};
pub use command::{Built, run_build_command};
pub use diagnostic::{Error, Warning};
pub use dotenv::{parse_env, read_import};
pub use options::{Limits, Options};

type Result<T, E = Error> = std::result::Result<T, E>;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
