//! What sites store as they run: Netlify Blobs, and form submissions. An edge passes both to the control plane.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::api::Submission;

/// Followed by a site's ID, and then by [`BLOBS`] or [`SUBMISSIONS`].
pub const PATH: &str = "/data/";
/// Netlify's Blobs protocol: this, then perhaps `/STORE`, then perhaps `/KEY`.
pub const BLOBS: &str = "/blobs";
/// `POST` a [`NewSubmission`]. Answers 204 once it is stored, and is safe to repeat.
pub const SUBMISSIONS: &str = "/submissions";

/// Begins the name of a store that belongs to one deploy. The deploy's ID follows.
pub const DEPLOY_STORE: &str = "deploy:";
pub const MAX_KEY_BYTES: usize = 600;
/// As it is sent: `b64;` and JSON in Base64.
pub const MAX_METADATA_BYTES: usize = 2048;
/// A form's whole request, with its files.
pub const MAX_SUBMISSION_BYTES: usize = 8 << 20;

/// The variable from which `@netlify/blobs` configures itself.
///
/// The platform code turns requests for this URL into callbacks. The callback's token is the real credential.
pub fn blobs_variable(site_id: &str, deploy_id: &str) -> (String, String) {
    const URL: &str = "http://blobs.tindra.invalid";
    let context = serde_json::json!({
        "edgeURL": URL,
        "uncachedEdgeURL": URL,
        "token": "tindra",
        "siteID": site_id,
        "deployID": deploy_id,
        // The client needs one, and Tindra ignores it.
        "primaryRegion": "us-east-2",
    });
    ("NETLIFY_BLOBS_CONTEXT".into(), BASE64_STANDARD.encode(context.to_string()))
}

#[derive(Serialize, Deserialize)]
pub struct NewSubmission {
    pub submission: Submission,
    /// Of each of its files, in Base64.
    pub contents: Vec<String>,
}
