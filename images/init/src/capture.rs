//! Makes every TCP connection in the instance, which has only loopback, land on init's own port.
//!
//! It does what these commands would, as the image has neither program:
//!
//! ```text
//! ip link set lo up
//! ip route add local default dev lo
//! nft add chain inet tindra out '{ type nat hook output priority -100; }'
//! nft add rule inet tindra out meta l4proto tcp redirect to :PORT
//! ```

use std::{io, net::Ipv4Addr};

use anyhow::{Context, Result};
use nix::sys::socket::SockProtocol::{NetlinkNetFilter, NetlinkRoute};

use crate::netlink::{CREATE, Message, attribute, nested, transact};

const LOOPBACK_INDEX: u32 = 1;
const IPV4: u8 = 2;
const IPV6: u8 = 10;

pub(crate) fn redirect_tcp_to(port: u16) -> Result<()> {
    raise_loopback().context("cannot bring up loopback")?;
    let source = attribute(7 /* RTA_PREFSRC */, &Ipv4Addr::LOCALHOST.octets());
    make_every_address_local(IPV4, &source).context("cannot add a route")?;
    // A kernel may have IPv6 turned off, and then there is none to capture.
    _ = make_every_address_local(IPV6, &[]);
    add_redirect_rule(port).context(
        "cannot capture outbound connections: the kernel needs nftables with NAT \
         (as root: modprobe -a nft_chain_nat nft_redir)",
    )
}

fn raise_loopback() -> io::Result<()> {
    let up = libc::IFF_UP.to_ne_bytes();
    // struct ifinfomsg: family and type, index, flags, mask of flags to change.
    let link: &[&[u8]] = &[&[0; 4], &LOOPBACK_INDEX.to_ne_bytes(), &up, &up];
    transact(NetlinkRoute, &[Message::request(libc::RTM_NEWLINK, 0, link)])
}

fn make_every_address_local(family: u8, extra: &[u8]) -> io::Result<()> {
    let (table, protocol) = (libc::RT_TABLE_LOCAL, libc::RTPROT_BOOT);
    // struct rtmsg, with a destination prefix of no bits.
    let route =
        [family, 0, 0, 0, table, protocol, libc::RT_SCOPE_HOST, libc::RTN_LOCAL, 0, 0, 0, 0];
    let device = attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    transact(
        NetlinkRoute,
        &[Message::request(libc::RTM_NEWROUTE, CREATE, &[&route, &device, extra])],
    )
}

/// The numbers are attribute kinds from `linux/netfilter/nf_tables.h`.
fn add_redirect_rule(port: u16) -> io::Result<()> {
    const NFTABLES: u8 = 10;
    const REGISTER: i32 = 1;
    let number = |kind, value: i32| attribute(kind, &value.to_be_bytes());
    let data = |kind, value: &[u8]| nested(kind, &[attribute(1, value)]);
    let expression =
        |name: &[u8], fields: &[Vec<u8>]| nested(1, &[attribute(1, name), nested(2, fields)]);
    let add = |kind: u8, fields: &[Vec<u8>]| {
        let inet_family = [1, 0, 0, 0];
        let table = attribute(1, b"tindra\0");
        let kind = u16::from_be_bytes([NFTABLES, kind]);
        Message::request(kind, CREATE, &[&inet_family, &table, &fields.concat()])
    };

    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, libc::NF_IP_PRI_NAT_DST)]);
    let steps = [
        expression(b"meta\0", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO)]),
        expression(
            b"cmp\0",
            &[number(1, REGISTER), number(2, libc::NFT_CMP_EQ), data(3, &[6 /* TCP */])],
        ),
        expression(b"immediate\0", &[number(1, REGISTER), data(2, &port.to_be_bytes())]),
        expression(b"redir\0", &[number(1, REGISTER)]),
    ];
    let batch = [0, 0, 0, NFTABLES];
    let messages = [
        Message::marker(16 /* BATCH_BEGIN */, &batch),
        add(0 /* NEWTABLE */, &[]),
        add(3 /* NEWCHAIN */, &[attribute(3, b"out\0"), hook, attribute(7, b"nat\0")]),
        add(6 /* NEWRULE */, &[attribute(2, b"out\0"), nested(4, &steps)]),
        Message::marker(17 /* BATCH_END */, &batch),
    ];
    transact(NetlinkNetFilter, &messages)
}
