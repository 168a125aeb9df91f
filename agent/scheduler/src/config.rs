//! The operator's settings.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// Limits and policies of one node. A count of zero is read as one.
#[derive(Clone, Debug)]
pub struct Config {
    /// Budget for instances, each charged its [`Profile::memory_mib`](crate::Profile::memory_mib).
    pub memory_mib: u64,
    /// A further budget, for the clones of sleeping services that are kept restored and frozen.
    pub frozen_memory_mib: u64,
    /// Starts in progress at once.
    pub start_slots: usize,
    /// Requests one instance takes at once. Nested requests may exceed it.
    pub concurrency: u32,
    /// Instances taking requests, per service. Replacements and draining instances are extra.
    pub max_instances: u32,
    /// From a service's last request to zero instances, at most, under every keep-alive policy.
    pub idle_timeout: Duration,
    /// How long an instance is idle before it is frozen.
    pub freeze_after: Option<Duration>,
    /// Requests after which an instance retires, less up to a tenth of jitter.
    pub max_requests: Option<u64>,
    /// Time from its first request after which an instance retires, less up to a tenth of jitter.
    pub max_age: Option<Duration>,
    /// How long a spent instance goes on before its replacement may overdraw the memory budget.
    /// After twice as long it retires with no replacement, unless one is starting.
    pub extension: Duration,
    /// How long a retiring instance has for its streams and background work.
    pub drain_timeout: Duration,
    /// How long a request waits for memory, a start slot or room. Its service's starts do not count.
    pub queue_timeout: Duration,
    /// Once a second, the oldest request that has waited this long goes ahead of cheaper ones.
    /// It is cut to
    /// half of `queue_timeout`, so that a costly request gets its turn before it is refused.
    pub starvation: Duration,
    /// Requests waiting on the node. One service may have a quarter of them and one tenant half.
    pub max_waiting: usize,
    /// Services remembered. Beyond it, the one asleep the longest is forgotten.
    pub max_services: usize,
    /// How long a service with no instance is remembered.
    pub forget_after: Duration,
    /// Crashes or failed starts in a row, with no response between them, that open the breaker.
    pub crash_limit: u32,
    pub order: Order,
    pub keep_alive: KeepAlive,
    /// Lets [`KeepAlive::Histogram`] stop a punctual service between calls and start it ahead of the next.
    pub prewarm: bool,
    /// `None` admits whatever fits in the queues.
    pub overload: Option<Overload>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            memory_mib: 4096,
            frozen_memory_mib: 0,
            start_slots: 4,
            concurrency: 128,
            max_instances: 8,
            idle_timeout: Duration::from_secs(60),
            freeze_after: Some(Duration::from_secs(1)),
            max_requests: None,
            max_age: None,
            extension: Duration::from_secs(30),
            drain_timeout: Duration::from_secs(15 * 60),
            queue_timeout: Duration::from_secs(30),
            starvation: Duration::from_secs(10),
            max_waiting: 16_384,
            max_services: 65_536,
            forget_after: Duration::from_secs(6 * 3600),
            crash_limit: 5,
            order: Order::default(),
            keep_alive: KeepAlive::default(),
            prewarm: false,
            overload: Some(Overload::default()),
        }
    }
}

/// When requests are held back and shed.
#[derive(Clone, Copy, Debug)]
pub struct Overload {
    /// CPU use at and above which the in-flight limit applies.
    pub cpu_per_mille: u32,
    /// Requests that may queue inside instances. This many closed-loop clients are never held back.
    pub allowance: u32,
    /// The delay that held requests may suffer for good.
    pub target: Duration,
    /// How long the delay may stay above `target` before shedding begins.
    pub interval: Duration,
}

impl Default for Overload {
    fn default() -> Self {
        Self {
            cpu_per_mille: 800,
            allowance: 80,
            target: Duration::from_millis(100),
            interval: Duration::from_millis(500),
        }
    }
}

/// Which service goes first when memory or start slots run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The lowest (run time + start time) × memory.
    #[default]
    FuncSched,
    /// The one with the oldest request.
    Fcfs,
}

/// How long idle instances stay, and which goes first when memory is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeepAlive {
    /// Stay for the idle timeout; the least recently used goes first.
    Ttl,
    /// Stay for the idle timeout; the lowest clock + frequency × start time / memory goes first.
    #[default]
    GreedyDual,
    /// Stay as long as the service's past pauses suggest; the one needed last goes first.
    Histogram,
}

/// A name that is not one of a setting's policies.
#[derive(Debug, thiserror::Error)]
#[error("unknown policy {given:?}; choose one of {choices}")]
pub struct UnknownPolicy {
    given: String,
    choices: String,
}

macro_rules! named {
    ($policy:ident { $($variant:ident => $name:literal),+ }) => {
        impl $policy {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl fmt::Display for $policy {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl FromStr for $policy {
            type Err = UnknownPolicy;

            fn from_str(text: &str) -> Result<Self, UnknownPolicy> {
                match text.trim().to_ascii_lowercase().replace('_', "-").as_str() {
                    $($name => Ok(Self::$variant),)+
                    _ => Err(UnknownPolicy { given: text.to_owned(), choices: [$($name),+].join(", ") }),
                }
            }
        }
    };
}

named!(Order { FuncSched => "funcsched", Fcfs => "fcfs" });
named!(KeepAlive { Ttl => "ttl", GreedyDual => "greedy-dual", Histogram => "histogram" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn policies_parse_from_their_own_names_and_errors_list_the_choices() {
        for &policy in KeepAlive::ALL {
            assert_eq!(policy.to_string().parse::<KeepAlive>().unwrap(), policy);
        }
        assert_eq!(" FCFS ".parse::<Order>().unwrap(), Order::Fcfs);
        let error = "lifo".parse::<Order>().unwrap_err();
        assert_eq!(error.to_string(), r#"unknown policy "lifo"; choose one of funcsched, fcfs"#);
    }
}
