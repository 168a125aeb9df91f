//! Just enough netlink to send requests and learn whether they worked.

use std::{io, os::fd::AsRawFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};

const HEADER_BYTES: usize = 16;
const REQUEST: u16 = 1;
const ACK: u16 = 4;
const NESTED: u16 = 0x8000;
pub(crate) const CREATE: u16 = 0x400;

pub(crate) struct Message {
    bytes: Vec<u8>,
    acknowledged: bool,
}

impl Message {
    /// A request that the kernel answers. `parts` are its family's header and then its attributes.
    pub(crate) fn request(kind: u16, flags: u16, parts: &[&[u8]]) -> Self {
        Self { bytes: encode(kind, flags | ACK, &parts.concat()), acknowledged: true }
    }

    /// The start or end of a batch, which is not answered.
    pub(crate) fn marker(kind: u16, header: &[u8]) -> Self {
        Self { bytes: encode(kind, 0, header), acknowledged: false }
    }
}

fn encode(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(HEADER_BYTES + payload.len()).expect("messages are small");
    let sequence_and_port = [0; 8];
    let flags = flags | REQUEST;
    [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &sequence_and_port,
        payload,
    ]
    .concat()
}

pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = u16::try_from(4 + value.len()).expect("attributes are small");
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(crate) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &attributes.concat())
}

/// Sends `messages` in one datagram and returns the first failure.
pub(crate) fn transact(protocol: SockProtocol, messages: &[Message]) -> io::Result<()> {
    let socket = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let datagram: Vec<u8> = messages.iter().flat_map(|message| &message.bytes).copied().collect();
    send(socket.as_raw_fd(), &datagram, MsgFlags::empty())?;

    for _ in messages.iter().filter(|message| message.acknowledged) {
        // Each answer is a header and then a negated errno. The kernel has queued them all by now.
        let mut answer = [0; HEADER_BYTES + 4];
        recv(socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => {}
            code => return Err(io::Error::from_raw_os_error(-code)),
        }
    }
    Ok(())
}
