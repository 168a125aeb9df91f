//! The deploy manifest: everything an edge needs to know about one deploy.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Digest, Runtime, Schedule, finding::Finding};

/// It also covers what the function image exports.
pub const FORMAT: u64 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// It stays first, so that a later one is refused before the rest is read.
    #[serde(deserialize_with = "crate::format::check_field::<_, FORMAT>")]
    pub format: u64,
    /// The image of all edge functions. Absent when no route names one.
    pub image: Option<Digest>,
    pub functions: BTreeMap<String, Function>,
    /// In the order that they run, uncached routes first.
    pub routes: Vec<Route>,
    #[serde(default)]
    pub edge_runtime: Runtime,
    #[serde(default)]
    pub serverless: BTreeMap<String, Serverless>,
    /// Of the serverless functions. The first match wins.
    #[serde(default)]
    pub serverless_routes: Vec<Route>,
    /// Keyed by the decoded path under the publish folder, with a leading slash.
    pub files: BTreeMap<String, File>,
    /// The first match wins.
    pub redirects: Vec<Redirect>,
    /// A later rule overrides an earlier one's header of the same name.
    pub headers: Vec<HeaderRule>,
    /// `Basic-Auth` rules. A later one overrides an earlier one.
    #[serde(default)]
    pub passwords: Vec<PasswordRule>,
    /// By name.
    #[serde(default)]
    pub forms: BTreeMap<String, Form>,
    /// Regular expressions for [`crate::Pattern`]. The image service fetches a URL only if one matches it.
    #[serde(default)]
    pub remote_images: Vec<String>,
    /// What the build put in the deploy's own store, by key. Edges do not fetch these.
    #[serde(default)]
    pub blobs: BTreeMap<String, DeployBlob>,
    #[serde(default)]
    pub skew_protection: Option<SkewProtection>,
    pub pretty_urls: bool,
    /// Serve `/index.html` with status 200 where the 404 page would be.
    pub spa_fallback: bool,
    /// What the build found. Each must be accepted before the deploy is stored.
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// The settings that production's context would resolve otherwise, each like `netlify.toml:7: redirects`.
    /// Absent from a deploy that was stored before this was recorded.
    #[serde(default)]
    pub unlike_production: Option<Vec<String>>,
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            format: FORMAT,
            image: None,
            functions: BTreeMap::new(),
            routes: Vec::new(),
            edge_runtime: Runtime::default(),
            serverless: BTreeMap::new(),
            serverless_routes: Vec::new(),
            files: BTreeMap::new(),
            redirects: Vec::new(),
            headers: Vec::new(),
            passwords: Vec::new(),
            forms: BTreeMap::new(),
            remote_images: Vec::new(),
            blobs: BTreeMap::new(),
            skew_protection: None,
            pretty_urls: true,
            spa_fallback: false,
            findings: Vec::new(),
            unlike_production: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub digest: Digest,
    pub size: u64,
}

/// What holds for an edge function on all of its routes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub on_error: OnError,
    pub rate_limit: Option<RateLimit>,
}

/// A serverless function. As on Netlify, each has an image and instances of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Serverless {
    pub image: Digest,
    pub trigger: Trigger,
    /// Its routes yield to files and rules.
    pub prefer_static: bool,
    pub rate_limit: Option<RateLimit>,
    /// Its own time limit, which counts if it is below the site's.
    pub timeout_seconds: Option<u32>,
}

/// What makes a serverless function run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trigger {
    /// A request, which waits for the answer.
    Request,
    /// A request, which is answered 202 before the function runs.
    Background,
    Schedule(Schedule),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    #[default]
    Fail,
    Bypass,
    /// Serve this path from the origin.
    Page(String),
}

impl OnError {
    pub(crate) fn is_fail(&self) -> bool {
        *self == Self::Fail
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    /// Requests allowed in one window.
    pub limit: u32,
    pub window_seconds: u32,
    pub by_ip: bool,
    pub by_domain: bool,
    /// The path to serve over the limit, in place of a 429.
    pub rewrite_to: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub function: String,
    pub path: PathPattern,
    /// The `context.params` key for each capture group of `path`, in order. Empty for a `pattern` route.
    pub params: Vec<String>,
    /// The route's own exclusions and its function's.
    pub excluded: Vec<PathPattern>,
    /// Upper case. Empty means any method.
    pub methods: Vec<String>,
    /// Keyed by lower-case name. All must hold.
    pub headers: BTreeMap<String, HeaderCondition>,
    /// `cache: "manual"`: runs behind the cache.
    pub cached: bool,
    /// Where the owner wrote it, such as `netlify.toml:12`.
    pub declared_at: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathPattern {
    /// As the owner wrote it.
    pub source: String,
    /// For [`crate::Pattern`], over the percent-encoded path.
    pub regex: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderCondition {
    Present,
    Absent,
    /// An unanchored regex for [`crate::Pattern`].
    Matches(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Redirect {
    /// The scheme and host, when the rule's source was a full URL.
    pub origin: Option<String>,
    /// A path as written, with `:name` segments and perhaps a final `*`.
    pub from: String,
    /// Each parameter's name, and its value or a `:placeholder`.
    pub query: BTreeMap<String, String>,
    /// A path or URL as written, with placeholders.
    pub to: String,
    pub status: u16,
    pub force: bool,
    /// Lower case. Empty means any.
    pub countries: Vec<String>,
    /// Lower case. Empty means any.
    pub languages: Vec<String>,
    /// Cookie names, of which one must be present. Empty means any.
    pub cookies: Vec<String>,
    /// Added to a proxied request.
    pub headers: BTreeMap<String, String>,
    /// The variable that holds the secret with which a proxied request is signed.
    pub signed: Option<String>,
    /// It stands for a rule with a `Role` condition, and closes what that rule covers.
    #[serde(default)]
    pub role: bool,
    pub rate_limit: Option<RateLimit>,
    pub declared_at: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeaderRule {
    /// A path as written, with `*` and `:name`.
    pub path: String,
    /// Keyed by lower-case name.
    pub values: BTreeMap<String, String>,
    pub declared_at: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PasswordRule {
    /// As in a [`HeaderRule`].
    pub path: String,
    /// Of each `user:password`.
    pub credentials: Vec<Digest>,
    pub declared_at: String,
}

/// All the HTML forms of one name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Form {
    pub fields: BTreeSet<String>,
    /// Fields that only a robot fills in.
    pub honeypots: BTreeSet<String>,
    /// The success pages, each a path with perhaps a query.
    pub actions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeployBlob {
    pub file: File,
    /// As the Blobs protocol sends it, or empty.
    pub metadata: String,
}

/// How a request names the deploy that its page came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkewProtection {
    /// Regular expressions for [`crate::Pattern`], of the paths that it covers.
    pub patterns: Vec<String>,
    /// The first that the request has counts.
    pub sources: Vec<SkewSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "name", rename_all = "lowercase")]
pub enum SkewSource {
    Cookie(String),
    Header(String),
    Query(String),
}

/// The serverless function that is run for each form submission. Its name may also end in `-background`.
pub const SUBMISSION_FUNCTION: &str = "submission-created";

impl Manifest {
    /// Those of both kinds of function.
    pub fn images(&self) -> impl Iterator<Item = Digest> {
        self.image.into_iter().chain(self.serverless.values().map(|function| function.image))
    }

    pub fn needs_node(&self) -> bool {
        !self.serverless.is_empty() || (self.image.is_some() && self.edge_runtime == Runtime::Node)
    }

    /// The finding if it is served by an edge that has no geo database.
    pub fn finding_without_geo(&self) -> Option<Finding> {
        let rule = self.redirects.iter().find(|rule| !rule.countries.is_empty())?;
        let message = format!(
            "{}: this `Country` rule would never match, because the server has no geo database\n    \
             Have the operator give it one with --geo-db, or remove the rule",
            rule.declared_at
        );
        Some(Finding::new("no-geo-database", message))
    }
}

impl Redirect {
    /// Whether it only says what to serve where nothing else is, as `/* /index.html 200` does.
    pub fn is_fallback(&self) -> bool {
        self.from == "/*"
            && !self.force
            && self.status / 100 != 3
            && self.to.starts_with('/')
            && !self.to.contains(':')
    }
}
