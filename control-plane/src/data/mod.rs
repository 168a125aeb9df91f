//! What sites store as they run: Netlify Blobs, and form submissions, which are kept as blobs too.
//!
//! It has its own connections, and under SQLite its own file. So no write waits for a deploy, nor a deploy for it.

mod blobs;
mod export;
mod forms;
mod listing;
mod local;
mod state;
mod wire;
mod writes;

pub(crate) use forms::SubmissionJson;
pub use local::LocalData;
pub(crate) use state::{Owner, SiteData};
pub(crate) use wire::decode;
