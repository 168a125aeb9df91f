//! What an instance sends. An input's first line says what the rest is:
//!
//! - `reports`: the control channel.
//! - `link`: the frames that answer invocations.
//! - `calls`: the frames of its callbacks.
//! - `relay`: a connection to the relay port.
//! - `outcome`, `onward` or `stored`: the JSON of the header with that name.

use std::net::IpAddr;

use futures_util::FutureExt;
use http::uri::PathAndQuery;
use serde::{Serialize, de::DeserializeOwned};
use tindra_edge::fuzzing as edge;
use tindra_net::{
    Lines,
    relay::{read_frame, write_frame},
};
use tindra_protocol::{
    EgressPolicy,
    call::{HeaderList, Onward, Outcome, Stored},
    guest::{Relay, Report, Source, to_line},
};
use url::Url;

/// Far under the real limit, so that inputs reach it.
const LINE_BYTES: usize = 256;

pub(crate) fn check(input: &[u8]) -> bool {
    match crate::input::split(input, b'\n') {
        (b"reports", channel) => reports(channel),
        (b"link", frames) => crate::link::check(frames),
        (b"calls", frames) => crate::calls::check(frames),
        (b"relay", connection) => relay(connection),
        (b"outcome", json) => match serde_json::from_slice(json) {
            Ok(Outcome::Onward { request, cookies }) => {
                let cookies = cookies.into_iter().map(|line| ("set-cookie".into(), line));
                onward(&request) & headers(&cookies.collect())
            }
            other => other.is_ok(),
        },
        (b"onward", json) => serde_json::from_slice(json).is_ok_and(|it| onward(&it)),
        (b"stored", json) => {
            serde_json::from_slice(json).is_ok_and(|it: Stored| headers(&it.headers))
        }
        _ => false,
    }
}

/// Reading from memory never waits.
fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().unwrap()
}

fn reports(channel: &[u8]) -> bool {
    let mut expected = Vec::new();
    for line in channel.split_inclusive(|&byte| byte == b'\n') {
        match line.strip_suffix(b"\n").unwrap_or(line) {
            [] => expected.push(&[][..]),
            line => expected.extend(line.chunks(LINE_BYTES)),
        }
    }
    let mut reader = Lines::new(channel, LINE_BYTES);
    let lines: Vec<_> = std::iter::from_fn(|| now(reader.next()).unwrap()).collect();
    assert_eq!(lines, expected);

    let reports: Vec<Report> = lines.iter().filter_map(|line| message(line)).collect();
    for report in &reports {
        if let Report::Log(line) = report {
            let is_own = line.source == Source::Function && line.site_id.is_none();
            assert!(is_own, "an instance spoke for the platform: {line:?}");
        }
    }
    reports.len() == lines.len()
}

/// Init relays messages, so each must stay one line, and the same, when it is written again.
fn message<T: Serialize + DeserializeOwned + std::fmt::Debug>(line: &[u8]) -> Option<T> {
    let message: T = serde_json::from_slice(line).ok()?;
    let written = to_line(&message);
    assert_eq!(written.iter().position(|&byte| byte == b'\n'), Some(written.len() - 1));
    let again: T = serde_json::from_slice(&written).unwrap();
    assert_eq!(format!("{again:?}"), format!("{message:?}"));
    Some(message)
}

fn relay(connection: &[u8]) -> bool {
    let mut lines = Lines::new(connection, LINE_BYTES);
    let first = now(lines.next()).unwrap().unwrap_or_default();
    let Some(relay) = message::<Relay>(&first) else { return false };
    if let Relay::Tcp { to } = relay {
        let ip = to.ip().to_canonical();
        let is_inner = match ip {
            IpAddr::V4(ip) => ip.is_private() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unique_local() || ip.is_unicast_link_local(),
        };
        let is_inner = is_inner || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
        assert!(!(is_inner && EgressPolicy::default().allows(to.ip())), "{to} is allowed");
    }

    let rest = &connection[first.len()..];
    let rest = rest.strip_prefix(b"\n").unwrap_or(rest);
    let (mut stream, mut written) = (lines.into_inner(), Vec::new());
    while let Ok(frame) = now(read_frame(&mut stream)) {
        now(write_frame(&mut written, &frame)).unwrap();
    }
    let left = rest.strip_prefix(&written[..]).expect("the frames are not what was sent");
    if let [high, low, cut @ ..] = left {
        assert!(cut.len() < u16::from_be_bytes([*high, *low]).into(), "a whole frame was lost");
    }
    true
}

fn onward(onward: &Onward) -> bool {
    onward.url.as_deref().is_none_or(target) & onward.headers.as_ref().is_none_or(headers)
}

/// Functions, routes and origins must all take it for the same path on the same site.
fn target(text: &str) -> bool {
    let Some(target) = edge::target(text) else { return false };
    assert_eq!(edge::target(&target).as_ref(), Some(&target), "it is not yet normal");
    let sent: PathAndQuery = target.parse().unwrap_or_else(|error| panic!("{target}: {error}"));
    assert_eq!(sent.as_str(), target);
    let url = Url::parse("https://site.test/").unwrap().join(&target).unwrap();
    assert_eq!(url.host_str(), Some("site.test"));
    // This parser escapes a caret. Deno's does not, and neither does the edge.
    assert_eq!(url.path(), sent.path().replace('^', "%5E"));
    true
}

fn headers(list: &HeaderList) -> bool {
    let Some(headers) = edge::headers(list) else { return false };
    for (name, value) in &headers {
        let (name, value) = (name.as_str(), value.as_bytes());
        let frames = ["content-length", "transfer-encoding", "connection", "upgrade"];
        let is_platform = name.starts_with("tindra-") || name.starts_with("x-tindra-");
        assert!(!is_platform && !frames.contains(&name), "an instance set {name}");
        assert!(!value.iter().any(|byte| b"\r\n\0".contains(byte)), "{name} breaks its line");
        let text: String = value.iter().copied().map(char::from).collect();
        assert!(list.iter().any(|line| line.0.eq_ignore_ascii_case(name) && line.1 == text));
    }
    true
}
