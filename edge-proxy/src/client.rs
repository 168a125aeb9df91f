//! Who is asking, for which host, and under which request ID.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderValue};
use ipnet::IpNet;

use crate::headers::{self, FORWARDED_FOR, FORWARDED_PROTO};

const MAX_HOST_BYTES: usize = 253 + ":65535".len();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Client {
    pub ip: IpAddr,
    pub https: bool,
}

impl Client {
    pub(crate) fn scheme(self) -> &'static str {
        if self.https { "https" } else { "http" }
    }

    /// The visitor behind this peer, if it is a trusted proxy. Each proxy appends the address that it
    /// heard from, so the list is believed from its end back to the first stranger.
    pub(crate) fn behind(self, trusted: &[IpNet], headers: &HeaderMap) -> Option<Self> {
        let trusts = |ip: IpAddr| trusted.iter().any(|range| range.contains(&ip));
        if !trusts(self.ip) {
            return None;
        }
        let mut ip = self.ip;
        for hop in headers::items(headers, FORWARDED_FOR).rev() {
            let with_port = || hop.parse().ok().map(|address: SocketAddr| address.ip());
            let Some(hop) = hop.parse().ok().or_else(with_port) else { break };
            ip = hop.to_canonical();
            if !trusts(ip) {
                break;
            }
        }
        let scheme = headers::items(headers, FORWARDED_PROTO).next_back();
        let https = scheme.map_or(self.https, |scheme| scheme.eq_ignore_ascii_case("https"));
        Some(Self { ip, https })
    }
}

/// A host with its port, in lower case, that can stand in a URL.
#[derive(Clone, Debug)]
pub(crate) struct Host(HeaderValue);

impl Host {
    pub(crate) fn parse(value: &HeaderValue) -> Option<Self> {
        let text = value.to_str().ok().filter(|text| text.len() <= MAX_HOST_BYTES)?;
        let (name, port) = split_port(text);
        let name_is_valid = match name.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']')?.parse::<std::net::Ipv6Addr>().is_ok(),
            None => name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)),
        };
        let port_is_valid = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
        if name.is_empty() || !name_is_valid || !port.is_none_or(port_is_valid) {
            return None;
        }
        let is_lower = !text.bytes().any(|byte| byte.is_ascii_uppercase());
        Some(Self(if is_lower { value.clone() } else { headers::ascii(text.to_ascii_lowercase()) }))
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.0.clone()
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.0.as_bytes()).unwrap_or_default()
    }

    /// Without the port or a final dot.
    pub(crate) fn name(&self) -> &str {
        split_port(self.as_str()).0.trim_end_matches('.')
    }
}

fn split_port(host: &str) -> (&str, Option<&str>) {
    match host.bytes().rposition(|byte| byte == b':') {
        Some(at) if !host.ends_with(']') => (&host[..at], Some(&host[at + 1..])),
        _ => (host, None),
    }
}

/// A ULID.
#[derive(Clone, Debug)]
pub(crate) struct RequestId(HeaderValue);

impl RequestId {
    pub(crate) fn new() -> Self {
        let bits = u128::from(tindra_net::unix_millis()) << 80 | fastrand::u128(..) >> 48;
        let digits: [u8; 26] = std::array::from_fn(|index| {
            b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"[(bits >> (125 - 5 * index) & 31) as usize]
        });
        Self(HeaderValue::from_bytes(&digits).expect("the digits are ASCII"))
    }

    /// For a request that this one makes to its own site. It ends in the same 8 digits, by which logs are searched.
    pub(crate) fn nested(&self) -> Self {
        let digits = [&Self::new().0.as_bytes()[..18], &self.0.as_bytes()[18..]].concat();
        Self(HeaderValue::from_bytes(&digits).expect("the digits are ASCII"))
    }

    pub(crate) fn header(&self) -> HeaderValue {
        self.0.clone()
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(self.0.as_bytes()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn visitor(peer: &str, forwarded: &str) -> Option<String> {
        let peer = Client { ip: peer.parse().unwrap(), https: false };
        let headers = headers::map(&[("x-forwarded-for", forwarded)]);
        peer.behind(&["10.0.0.0/8".parse().unwrap()], &headers).map(|client| client.ip.to_string())
    }

    #[test]
    fn only_trusted_proxies_are_believed() {
        assert_eq!(visitor("192.0.2.1", "192.0.2.9"), None);
        assert_eq!(visitor("10.0.0.1", "192.0.2.66, 192.0.2.9:80, 10.0.0.2").unwrap(), "192.0.2.9");
        assert_eq!(visitor("10.0.0.1", "192.0.2.66, unknown").unwrap(), "10.0.0.1");
    }

    #[test]
    fn a_host_cannot_carry_a_path_or_a_user() {
        let parse = |text: &str| Host::parse(&text.parse().unwrap());
        for host in ["", "a/b", "a@b", "a:x", "a:99999", ":80", "[x]", "a b", "a?b", "a:1:2"] {
            assert!(parse(host).is_none(), "{host}");
        }
        assert_eq!(parse("Blog.Example.:8080").unwrap().name(), "blog.example");
        assert_eq!(parse("[::1]").unwrap().name(), "[::1]");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_that_a_visitor_prepends_changes_the_address(forged in "[0-9a-f.:, é]{0,30}") {
            let found = visitor("10.0.0.1", &format!("{forged}, 192.0.2.9"));
            prop_assert_eq!(found.unwrap(), "192.0.2.9");
        }
    }
}
