//! What an agent and an instance say to each other outside HTTP.
//!
//! An instance has one channel: vsock under Firecracker, a folder of Unix sockets under process isolation.
//! Control messages are JSON, one per line. Init relays them to and from the platform code, doing its own
//! part on the way.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, Runtime, Variables,
    format::{self, Newer},
};

/// Of all that an agent and an instance say to each other. The instance states it in [`Report::Listening`].
pub const FORMAT: u64 = 1;

/// The longest line that an instance may send.
pub const MAX_LINE_BYTES: usize = 128 * 1024;

/// Where the function image is mounted. Its [`FUNCTION_ENTRY`] default-exports an object that maps each
/// function's name to its module.
pub const FUNCTION_DIR: &str = "/function";
/// Deno parses a module itself, before V8 does, unless it lies in `node_modules`. The platform's code does too.
pub const FUNCTION_ENTRY: &str = "node_modules/.functions.mjs";
/// Where the platform image is mounted.
pub const PLATFORM_DIR: &str = "/platform";
/// In the runtime image, which is the root.
pub const INIT_PATH: &str = "/bin/tindra-init";
pub const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// The address in the runtime image's `resolv.conf`, where init listens.
pub const RESOLVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);

impl Runtime {
    /// Its program in its runtime image.
    pub fn program(self) -> String {
        format!("/bin/{self}")
    }

    /// The folder of its code in the platform image. The entry is `main.mjs`.
    pub fn platform_folder(self) -> String {
        format!("node_modules/{self}")
    }
}

/// A port on the channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// In a restored instance: init takes [`Order`]s and sends [`Report`]s.
    Control = 1024,
    /// In the instance: the platform code takes invocations, on links as an edge's.
    Invoke = 1025,
    /// At the agent: init connects once, as it boots, to take [`Order`]s and send [`Report`]s.
    Boot = 1026,
    /// At the agent: the platform code's callbacks, on one link.
    Callback = 1027,
    /// At the agent: DNS and outbound TCP. Each connection begins with a [`Relay`] line.
    Relay = 1028,
    /// In the instance: the platform code takes the invocations that a link cannot carry, in HTTP/1.1.
    Http = 1029,
    /// At the agent: the callbacks that a link cannot carry, in HTTP/1.1.
    HttpCallback = 1030,
}

impl Port {
    /// The socket's file name. It follows Firecracker's rule for connections that a guest opens.
    pub fn socket_name(self) -> String {
        format!("{CHANNEL_SOCKET}_{}", self as u32)
    }
}

/// The file name of Firecracker's end of the vsock.
pub const CHANNEL_SOCKET: &str = "v.sock";

/// On the invoke port, before any function is loaded: runs the platform's code paths once.
pub const WARM_UP_PATH: &str = "/warm-up";

/// From the agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Order {
    /// The handshake that ends every start. Answered by `Ready` or `LoadFailed`.
    Start(Start),
    /// Get ready for a snapshot. Answered by `Parked` or `Unparkable`.
    Park,
    /// Answered by `Settled` once no `waitUntil` work is left.
    Settle,
    /// Answered by `Pong` from the event loop, which shows that it is not blocked.
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Start {
    /// Microseconds since the Unix epoch.
    pub time: u64,
    /// 32 fresh random bytes.
    pub entropy: Digest,
    /// This instance's name, which becomes its host name.
    pub instance: String,
    /// Absent when the snapshot already holds the functions.
    pub load: Option<Load>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Load {
    pub image: Digest,
    pub variables: Variables,
    /// The instance is to be snapshotted once the functions have loaded.
    #[serde(default)]
    pub snapshot: bool,
    /// As in [`crate::MachineSpec`].
    #[serde(default)]
    pub timeout_seconds: Option<u32>,
}

/// From an instance. Untrusted.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Report {
    /// Its first word, but for log lines.
    Listening {
        /// The platform code leaves it out, and init, which is of the same release, fills it in.
        #[serde(default = "own_format")]
        format: u64,
    },
    Ready,
    LoadFailed {
        message: String,
    },
    Parked,
    /// The instance holds state that cannot be re-keyed.
    Unparkable {
        reason: String,
    },
    Settled,
    Pong,
    Log(LogLine),
    /// The runtime has ended, for lack of `memory` or otherwise.
    Exited {
        cause: String,
        memory: bool,
    },
}

fn own_format() -> u64 {
    FORMAT
}

/// Why a line is no [`Report`].
#[derive(Debug, thiserror::Error)]
pub enum BadReport {
    #[error("cannot read the instance's report: {0} on this node")]
    Newer(Newer),
    #[error("the instance sent nonsense")]
    Nonsense,
}

impl Report {
    pub fn from_line(line: &[u8]) -> Result<Self, BadReport> {
        let report = serde_json::from_slice(line).map_err(|_| BadReport::Nonsense)?;
        if let Self::Listening { format: found } = report {
            format::check(found, FORMAT).map_err(BadReport::Newer)?;
        }
        Ok(report)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LogLine {
    pub level: Level,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The request ID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The ID of the request's deploy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deploy: Option<String>,
    /// Never the instance's word.
    #[serde(skip)]
    pub source: Source,
    /// Nor is this, which tells the site from a deleted one of the same name.
    #[serde(skip)]
    pub site_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}

impl Level {
    /// From the least severe.
    pub const ALL: [Self; 4] = [Self::Debug, Self::Info, Self::Warn, Self::Error];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Error => "error",
        }
    }
}

impl std::str::FromStr for Level {
    type Err = crate::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|level| level.as_str().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            crate::ParseError(format!("{text:?} is not a level: use debug, info, warn or error"))
        })
    }
}

/// Who wrote a log line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The site's code, or what runs beside it in an instance.
    #[default]
    Function,
    /// An edge or an agent.
    Platform,
}

/// The first line of a connection to [`Port::Relay`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Relay {
    /// Framed bytes follow both ways. The agent hangs up if it cannot or may not connect.
    Tcp { to: SocketAddr },
    /// DNS messages follow both ways, framed as over TCP.
    Dns,
    /// The same for a query that came over UDP, whose answer is truncated if it is too long for that.
    DnsOverUdp,
}

/// Init's first argument under Firecracker. The second is the memory limit in MiB.
pub const MICROVM_MODE: &str = "microvm";
/// Init's only argument under process isolation.
pub const SANDBOX_MODE: &str = "sandbox";
/// Holds a [`Sandbox`] as JSON. Unlike an argument, it cannot be read from inside.
pub const SANDBOX_VARIABLE: &str = "TINDRA_SANDBOX";

/// The `oom_score_adj` of instances on the host, so that a host out of memory kills one before the agent.
pub const OOM_SCORE: &str = "800";

/// What init builds an instance from under process isolation. The paths are the host's.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sandbox {
    /// Holds each unpacked image, named by its digest.
    pub images: PathBuf,
    pub base: crate::BaseImages,
    /// The folder of the channel's sockets.
    pub channel: PathBuf,
    /// The host user that tenant code runs as, if not the agent's own.
    pub uid: Option<u32>,
    /// Files to write `0` to, to join the instance's cgroups.
    pub cgroups: Vec<PathBuf>,
    pub memory_mib: u32,
    pub max_tasks: u32,
}

/// One message as a line.
pub fn to_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages have only text keys");
    line.push(b'\n');
    line
}
