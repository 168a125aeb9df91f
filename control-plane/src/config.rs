//! What an operator decides about a control plane, and its TOML form.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error as _};
use tindra_daemon::log;
use tindra_protocol::format::{self, Mark};

use crate::{Acme, Error, Result, Rollouts, duration::duration};

const MIB: u64 = 1024 * 1024;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Of the file.
    pub format: u64,
    /// Holds `admin.token`, and by default the key, the database and the objects.
    pub data_dir: PathBuf,
    /// For the caller to bind: the public API.
    pub api_listen: SocketAddr,
    /// For the caller to bind: where edges and agents call.
    pub listen: SocketAddr,
    /// For the caller to bind: metrics, health and readiness.
    pub metrics_listen: Option<SocketAddr>,
    /// For the caller too.
    pub log_format: Option<log::Format>,
    /// Without it the API is plain HTTP.
    pub api_tls: Option<ApiTls>,
    /// A proxy or a tunnel protects the API, so it may be plain HTTP off loopback. For the caller.
    pub allow_plain_api: bool,
    /// The key that seals secrets in the database, in place of `master.key`. Replicas share it.
    pub key_file: Option<PathBuf>,
    /// A PostgreSQL URL, in place of SQLite.
    #[serde(deserialize_with = "postgres_url")]
    pub database: Option<String>,
    /// A bucket, in place of a folder.
    pub s3: Option<S3>,
    pub sites: Sites,
    pub limits: DeployLimits,
    pub retention: Retention,
    pub logs: Logs,
    pub rollout: Rollouts,
    pub acme: Option<Acme>,
    pub timing: Timing,
    /// The name of an edge and an agent in this process, which cannot be removed.
    #[serde(skip)]
    pub own_node: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            format: 1,
            data_dir: "control".into(),
            api_listen: (Ipv4Addr::LOCALHOST, 0).into(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            metrics_listen: None,
            log_format: None,
            api_tls: None,
            allow_plain_api: false,
            key_file: None,
            database: None,
            s3: None,
            sites: Sites::default(),
            limits: DeployLimits::default(),
            retention: Retention::default(),
            logs: Logs::default(),
            rollout: Rollouts::default(),
            acme: None,
            timing: Timing::default(),
            own_node: None,
        }
    }
}

impl Config {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), ..Self::default() }
    }

    /// Paths in the file are relative to its folder.
    pub fn from_file(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|error| Error::file("read", path, error))?;
        Self::parse(&bytes, path)
    }

    fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let text = &*encoding_rs::UTF_8.decode(bytes).0;
        let located = |error: toml::de::Error| {
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            let line = before.filter(|&byte| byte == b'\n').count() + 1;
            Error::Invalid(format!("{}:{line}: {}", path.display(), error.message()))
        };
        format::check(toml::from_str::<Mark>(text).map_err(located)?.format, format::SETTINGS)
            .map_err(|newer| Error::file("read", path, newer))?;
        let mut config: Self = toml::from_str(text).map_err(located)?;
        let tls = config.api_tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]);
        let root = config.acme.iter_mut().flat_map(|acme| &mut acme.root);
        for relative in tls.chain(root).chain([&mut config.data_dir]).chain(&mut config.key_file) {
            *relative = path.parent().unwrap_or(Path::new("")).join(&relative);
        }
        // A bare name is looked up in PATH.
        if let Some(program) = config.rollout.provider.first_mut().filter(|it| it.contains('/')) {
            *program = path.parent().unwrap_or(Path::new("")).join(&program).display().to_string();
        }
        Ok(config)
    }
}

/// PEM files.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiTls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// What is left out comes from the usual `AWS_*` variables.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct S3 {
    pub bucket: String,
    /// A folder in it, so that it can hold other things too.
    #[serde(default)]
    pub prefix: String,
    pub endpoint: Option<String>,
    pub region: Option<String>,
    pub access_key_id: Option<String>,
    pub secret_access_key: Option<String>,
}

/// Each site is at `SCHEME://NAME.DOMAIN:PORT`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sites {
    #[serde(deserialize_with = "domain")]
    pub domain: String,
    #[serde(deserialize_with = "scheme")]
    pub scheme: String,
    pub port: Option<u16>,
}

impl Default for Sites {
    fn default() -> Self {
        Self { domain: "localhost".into(), scheme: "http".into(), port: None }
    }
}

impl Sites {
    pub(crate) fn url(&self, host: &str) -> String {
        match (self.scheme.as_str(), self.port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => {
                format!("{}://{host}", self.scheme)
            }
            (scheme, Some(port)) => format!("{scheme}://{host}:{port}"),
        }
    }
}

/// The bounds that the server puts on a deploy, whatever built it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DeployLimits {
    pub files: usize,
    pub file_bytes: u64,
    /// All static files together.
    pub site_bytes: u64,
    /// The function image, or one of a release.
    pub image_bytes: u64,
    pub routes: usize,
    /// Redirect and header rules together.
    pub rules: usize,
    /// Kept for one site, finished or not.
    pub deploys: usize,
    /// The files and images of all that one site's deploys have, each counted once.
    pub stored_bytes: u64,
}

impl Default for DeployLimits {
    fn default() -> Self {
        Self {
            files: 250_000,
            file_bytes: 2048 * MIB,
            site_bytes: 20 * 1024 * MIB,
            image_bytes: 1024 * MIB,
            routes: 5_000,
            rules: 60_000,
            deploys: 1_000,
            stored_bytes: 50 * 1024 * MIB,
        }
    }
}

/// What is kept besides each site's published deploy and the one before it.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Each site's newest finished deploys.
    pub deploys: usize,
    /// And any deploy younger than this.
    #[serde(deserialize_with = "duration")]
    pub age: Duration,
    /// Entries of the audit log younger than this.
    #[serde(deserialize_with = "duration")]
    pub audit: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { deploys: 10, age: 24 * HOUR, audit: 400 * 24 * HOUR }
    }
}

/// How much of each site's log is kept. The oldest lines go first.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Logs {
    #[serde(deserialize_with = "duration")]
    pub age: Duration,
    /// A line counts for its text and 200 bytes more.
    pub site_bytes: u64,
    /// Of all sites together. Past it, the largest logs are cut first.
    pub total_bytes: u64,
}

impl Default for Logs {
    fn default() -> Self {
        Self { age: 7 * 24 * HOUR, site_bytes: 32 * MIB, total_bytes: 4096 * MIB }
    }
}

impl Logs {
    /// The time of the oldest line that is kept.
    pub(crate) fn oldest(&self, now: u64) -> u64 {
        now.saturating_sub(crate::clock::millis(self.age))
    }
}

/// Declares the durations with their defaults.
macro_rules! timing {
    ($($(#[$help:meta])* $name:ident = $default:expr,)+) => {
        #[derive(Clone, Copy, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct Timing {$(
            $(#[$help])*
            #[serde(deserialize_with = "duration")]
            pub $name: Duration,
        )+}

        impl Default for Timing {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }
    };
}

timing! {
    /// Between an agent's heartbeats.
    heartbeat = Duration::from_secs(2),
    /// The silence after which a node is evicted, and the pause between two batches of evictions.
    node_timeout = Duration::from_secs(15),
    /// That silence, while the registry protects itself.
    protection = Duration::from_secs(15 * 60),
    /// The silence after which deploys stop waiting for an edge.
    edge_timeout = Duration::from_secs(10),
    /// Between a replica's exchanges with the database, and so how far it lags behind the others.
    tick = Duration::from_millis(250),
    /// How long a dead replica holds up background work.
    lease = Duration::from_secs(10),
    /// The life of an internal certificate. It is renewed a third of the way through, and the rest is
    /// how long a cluster can go without its control plane.
    certificate = 30 * 24 * HOUR,
    /// For a deploy's functions to load.
    load = Duration::from_secs(300),
    /// For every edge to confirm a change.
    confirm = Duration::from_secs(60),
    /// Between collections of unused deploys and old logs.
    collect = Duration::from_secs(600),
}

fn postgres_url<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let url = String::deserialize(from)?.trim().to_owned();
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Ok(Some(url)),
        _ => Err(D::Error::custom("write postgres://USER@HOST/NAME, or leave it out for SQLite")),
    }
}

fn domain<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    crate::names::host_name(&String::deserialize(from)?).map_err(D::Error::custom)
}

fn scheme<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    let scheme = String::deserialize(from)?;
    let known = ["http", "https"].contains(&scheme.as_str());
    known.then_some(scheme).ok_or_else(|| D::Error::custom("the scheme is \"http\" or \"https\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text.as_bytes(), Path::new("/etc/control.toml"))
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_any_other() {
        let config = parse("\u{feff}data_dir = \"d\"\r\n[timing]\r\ntick = \"1s\"\r\n").unwrap();
        assert_eq!(config.data_dir, Path::new("/etc/d"));
        assert_eq!(config.timing.tick, Duration::from_secs(1));
    }

    #[test]
    fn each_mistake_names_its_file_and_line() {
        for (text, expected) in [
            ("\nlisen = 1", ":2: unknown field `lisen`"),
            ("\n\nlisten = \"x\"", ":3: invalid socket address"),
            ("database = \"mysql://x\"", ":1: write postgres://"),
            ("[timing]\ntick = \"0s\"", ":2: \"0s\" is not a duration"),
            ("[sites]\n\ndomain = \"a b\"", ":3: \"a b\" is not a host name"),
            ("[sites]\nscheme = \"ftp\"", ":2: the scheme"),
            ("\n[s3]\nregion = \"x\"", ":2: missing field `bucket`"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(error.starts_with(&format!("/etc/control.toml{expected}")), "{error}");
        }
    }
}
