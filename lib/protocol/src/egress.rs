//! Which addresses a site may dial, from a function or through a proxy rule.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

const fn v4(a: u8, b: u8, c: u8, d: u8, bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), bits)
}

const fn v6(a: u16, b: u16, bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

const NOT_PUBLIC_V4: [Ipv4Net; 11] = [
    v4(0, 0, 0, 0, 8),        // "this network"; Linux dials it as loopback
    v4(10, 0, 0, 0, 8),       // private
    v4(100, 64, 0, 0, 10),    // carrier NAT, and one cloud's metadata service
    v4(127, 0, 0, 0, 8),      // loopback
    v4(168, 63, 129, 16, 32), // Azure's host agent
    v4(169, 254, 0, 0, 16),   // link-local, and most metadata services
    v4(172, 16, 0, 0, 12),    // private
    v4(192, 0, 0, 0, 24),     // protocol assignments
    v4(192, 168, 0, 0, 16),   // private
    v4(198, 18, 0, 0, 15),    // benchmarking
    v4(224, 0, 0, 0, 3),      // multicast, reserved and broadcast
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
/// Teredo and 6to4, which tunnel to an IPv4 address of the sender's choice.
const TUNNELS_V6: [Ipv6Net; 2] = [v6(0x2001, 0, 32), v6(0x2002, 0, 16)];
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// Public addresses, and the ranges that the operator adds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EgressPolicy {
    pub allow: Vec<IpNet>,
}

impl EgressPolicy {
    /// Also allows the machine that Tindra runs on.
    #[must_use]
    pub fn with_loopback(mut self) -> Self {
        self.allow.extend([IpNet::V4(v4(127, 0, 0, 0, 8)), IpAddr::V6(Ipv6Addr::LOCALHOST).into()]);
        self
    }

    pub fn allows(&self, address: IpAddr) -> bool {
        let address = address.to_canonical();
        is_public(address) || self.allow.iter().any(|range| range.contains(&address))
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) if NAT64.contains(&address) => {
            let [.., a, b, c, d] = address.octets();
            is_public(Ipv4Addr::new(a, b, c, d).into())
        }
        IpAddr::V6(address) => {
            GLOBAL_V6.contains(&address) && !TUNNELS_V6.iter().any(|range| range.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(policy: &EgressPolicy, address: &str) -> bool {
        policy.allows(address.parse().unwrap())
    }

    #[test]
    fn default_refuses_every_spelling_of_an_inner_address() {
        let inner = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 169.254.169.254 172.31.255.255 \
                     192.168.0.1 168.63.129.16 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 ff02::1 \
                     ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::";
        for address in inner.split_whitespace() {
            assert!(!allows(&EgressPolicy::default(), address), "{address}");
        }
    }

    #[test]
    fn default_allows_public_addresses() {
        for address in
            ["1.1.1.1", "172.32.0.1", "2606:4700::1", "::ffff:1.1.1.1", "64:ff9b::101:101"]
        {
            assert!(allows(&EgressPolicy::default(), address), "{address}");
        }
    }

    #[test]
    fn an_allowed_range_opens_nothing_else() {
        let policy = EgressPolicy { allow: vec!["10.1.0.0/16".parse().unwrap()] }.with_loopback();
        for address in ["10.1.2.3", "::ffff:10.1.2.3", "127.0.0.1", "::1"] {
            assert!(allows(&policy, address), "{address}");
        }
        for address in ["10.2.0.1", "169.254.169.254"] {
            assert!(!allows(&policy, address), "{address}");
        }
    }
}
