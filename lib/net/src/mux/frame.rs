//! The frames' bytes. Numbers are little-endian.
//!
//! A frame is a `u32` length of its payload, a [`Kind`] byte, a `u32` stream number, and the payload. A
//! string is a `u32` length and its bytes. Headers are a `u32` count and then names and values, as strings.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use tindra_protocol::{call, link};

use super::MAX_FRAME_BYTES;
use crate::pool::MAX_HEADERS;

const PREFIX_BYTES: usize = 9;
/// A payload this long is read into a buffer of its own, and never copied.
pub(super) const LONG_BYTES: usize = 16 * 1024;
const MAX_METHOD_BYTES: usize = 1024;
const UNKNOWN_LENGTH: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// From the client: the method, the target, the headers, and the body as the rest.
    Request = 1,
    /// From the client: a `u32` count of further bytes that the server may send.
    Credit = 2,
    /// From the client: nobody wants the response any more.
    Cancel = 3,
    /// A `u16` status, the body's `u64` length (all ones if unknown), and the headers.
    Head = 4,
    Data = 5,
    End = 6,
    /// The response has broken off, or will not come.
    Abort = 7,
}

pub(super) struct Frame {
    pub kind: Kind,
    pub stream: u32,
    pub payload: Bytes,
}

pub(super) fn invalid(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// Takes the first frame from `input`, if all of it is there.
pub(super) fn take(input: &mut BytesMut) -> io::Result<Option<Frame>> {
    let Some(mut prefix) = input.get(..PREFIX_BYTES) else { return Ok(None) };
    let (length, kind, stream) =
        (prefix.get_u32_le() as usize, prefix.get_u8(), prefix.get_u32_le());
    let kind = match kind {
        1 => Kind::Request,
        2 => Kind::Credit,
        3 => Kind::Cancel,
        4 => Kind::Head,
        5 => Kind::Data,
        6 => Kind::End,
        7 => Kind::Abort,
        _ => return Err(invalid("a frame is of an unknown kind")),
    };
    if length > MAX_FRAME_BYTES {
        return Err(invalid("a frame is too long"));
    }
    let end = PREFIX_BYTES + length;
    let payload =
        if length >= LONG_BYTES && input.capacity() == end + PREFIX_BYTES && input.len() >= end {
            let next = BytesMut::from(&input[end..]);
            input.truncate(end);
            input.advance(PREFIX_BYTES);
            std::mem::replace(input, next).freeze()
        } else if let Some(payload) = input.get(PREFIX_BYTES..end).map(Bytes::copy_from_slice) {
            // A copy, since whoever keeps a header or a piece of body would otherwise keep all of the input.
            input.advance(end);
            payload
        } else {
            return Ok(None);
        };
    Ok(Some(Frame { kind, stream, payload }))
}

/// Makes room for the next read, after [`take`] has found no whole frame. If a long one has begun, the room
/// ends with the prefix that follows it.
pub(super) fn make_room(input: &mut BytesMut, usual: usize) {
    let length = input.get(..PREFIX_BYTES).map_or(0, |mut prefix| prefix.get_u32_le() as usize);
    if length < LONG_BYTES {
        return input.reserve(usual);
    }
    if input.capacity() != length + 2 * PREFIX_BYTES {
        let begun = std::mem::replace(input, BytesMut::with_capacity(length + 2 * PREFIX_BYTES));
        input.extend_from_slice(&begun);
    }
}

/// Appends a frame whose payload `fill` writes.
pub(super) fn put(output: &mut Vec<u8>, kind: Kind, stream: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = output.len();
    put_prefix(output, 0, kind, stream);
    fill(output);
    let length = count(output.len() - start - PREFIX_BYTES);
    output[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn put_prefix(output: &mut Vec<u8>, length: usize, kind: Kind, stream: u32) {
    output.put_u32_le(count(length));
    output.put_u8(kind as u8);
    output.put_u32_le(stream);
}

/// Whether a message with these headers and the largest body is a frame that the other end takes.
pub fn fits_link(headers: &HeaderMap) -> bool {
    fits_with(headers, &Relayed::default())
}

fn fits_with(headers: &HeaderMap, relayed: &Relayed) -> bool {
    let line = |(name, value): (&HeaderName, &HeaderValue)| 8 + name.as_str().len() + value.len();
    headers.len() + relayed.lines <= MAX_HEADERS
        && headers.iter().map(line).sum::<usize>() + relayed.bytes.len() <= MAX_FRAME_BYTES / 2
}

/// As [`fits_link`], for a request, whose method and target take room too.
pub(super) fn request_fits(head: &http::request::Parts) -> bool {
    // A target is under 64 KiB.
    head.method.as_str().len() <= MAX_METHOD_BYTES && fits_with(&head.headers, Relayed::of(head))
}

pub(super) fn put_request(output: &mut Vec<u8>, head: &http::request::Parts, body: &[u8]) {
    put_string(output, head.method.as_str().as_bytes());
    put_string(output, head.uri.path_and_query().map_or("/", |target| target.as_str()).as_bytes());
    put_headers(output, &head.headers, Relayed::of(head));
    output.extend_from_slice(body);
}

pub(super) fn request(payload: Bytes) -> io::Result<Request<Bytes>> {
    request_with(payload, headers)
}

/// Header lines that were not read, in a frame's encoding.
#[derive(Clone, Default)]
struct Relayed {
    lines: usize,
    bytes: Bytes,
}

impl Relayed {
    fn of(head: &http::request::Parts) -> &Self {
        static NONE: Relayed = Relayed { lines: 0, bytes: Bytes::new() };
        head.extensions.get().unwrap_or(&NONE)
    }
}

/// Reads only the headers that are for an agent. [`put_request`] copies the others.
pub(super) fn relayed_request(payload: Bytes) -> io::Result<Request<Bytes>> {
    static FOR_AGENT: [HeaderName; 5] =
        [link::SPEC, link::EDGE, link::NESTED, link::TIMING, call::RETURN];
    let (mut lines, mut unread) = (0, Vec::new());
    let mut request = request_with(payload, |payload| {
        let mut headers = HeaderMap::with_capacity(FOR_AGENT.len());
        unread.reserve(payload.len().min(LONG_BYTES));
        for _ in 0..line_count(payload)? {
            let (name, rest) = split_string(payload)?;
            let (value, rest) = split_string(rest)?;
            let length = payload.len() - rest.len();
            if let Some(name) = FOR_AGENT.iter().find(|own| own.as_str().as_bytes() == name) {
                let value = HeaderValue::from_maybe_shared(payload.slice_ref(value));
                headers.append(name, value.map_err(io::Error::other)?);
            } else {
                unread.extend_from_slice(&payload[..length]);
                lines += 1;
            }
            payload.advance(length);
        }
        Ok(headers)
    })?;
    request.extensions_mut().insert(Relayed { lines, bytes: unread.into() });
    Ok(request)
}

/// Reads the headers that [`relayed_request`] left.
pub(super) fn read_relayed(head: &mut http::request::Parts) -> io::Result<()> {
    let Relayed { lines, mut bytes } = head.extensions.remove().unwrap_or_default();
    read_lines(&mut bytes, lines, &mut head.headers)
}

fn request_with(
    mut payload: Bytes,
    headers: impl FnOnce(&mut Bytes) -> io::Result<HeaderMap>,
) -> io::Result<Request<Bytes>> {
    let method = Method::from_bytes(&string(&mut payload)?).map_err(io::Error::other)?;
    let uri = Uri::from_maybe_shared(string(&mut payload)?).map_err(io::Error::other)?;
    let headers = headers(&mut payload)?;
    let mut request = Request::new(payload);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, uri, headers);
    Ok(request)
}

pub(super) fn put_head(output: &mut Vec<u8>, head: &http::response::Parts, length: Option<u64>) {
    output.put_u16_le(head.status.as_u16());
    output.put_u64_le(length.unwrap_or(UNKNOWN_LENGTH));
    put_headers(output, &head.headers, &Relayed::default());
}

/// A response whose body is its length.
pub(super) fn head(mut payload: Bytes) -> io::Result<Response<Option<u64>>> {
    let status = StatusCode::from_u16(payload.try_get_u16_le()?).map_err(io::Error::other)?;
    let length = Some(payload.try_get_u64_le()?).filter(|&length| length != UNKNOWN_LENGTH);
    let mut response = Response::new(length);
    (*response.status_mut(), *response.headers_mut()) = (status, headers(&mut payload)?);
    Ok(response)
}

pub(super) fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn put_string(output: &mut Vec<u8>, string: &[u8]) {
    output.put_u32_le(count(string.len()));
    output.extend_from_slice(string);
}

/// The first string, and what follows it.
fn split_string(mut payload: &[u8]) -> io::Result<(&[u8], &[u8])> {
    let length = payload.try_get_u32_le()? as usize;
    payload.split_at_checked(length).ok_or_else(|| invalid("a string outruns its frame"))
}

fn string(payload: &mut Bytes) -> io::Result<Bytes> {
    let length = split_string(payload)?.0.len();
    payload.advance(size_of::<u32>());
    Ok(payload.split_to(length))
}

fn put_headers(output: &mut Vec<u8>, headers: &HeaderMap, relayed: &Relayed) {
    output.put_u32_le(count(headers.len() + relayed.lines));
    output.extend_from_slice(&relayed.bytes);
    for (name, value) in headers {
        put_string(output, name.as_str().as_bytes());
        put_string(output, value.as_bytes());
    }
}

fn line_count(payload: &mut Bytes) -> io::Result<usize> {
    let lines = payload.try_get_u32_le()? as usize;
    if lines > MAX_HEADERS { Err(invalid("a message has too many headers")) } else { Ok(lines) }
}

fn headers(payload: &mut Bytes) -> io::Result<HeaderMap> {
    let lines = line_count(payload)?;
    // The receiver adds a few.
    let mut headers = HeaderMap::with_capacity(lines + 3);
    read_lines(payload, lines, &mut headers).map(|()| headers)
}

fn read_lines(payload: &mut Bytes, lines: usize, headers: &mut HeaderMap) -> io::Result<()> {
    for _ in 0..lines {
        let (text, rest) = split_string(payload)?;
        let name = name(text)?;
        payload.advance(payload.len() - rest.len());
        let value = HeaderValue::from_maybe_shared(string(payload)?).map_err(io::Error::other)?;
        headers.append(name, value);
    }
    Ok(())
}

/// The names that are on every invocation are not allocated each time.
fn name(text: &[u8]) -> io::Result<HeaderName> {
    static USUAL: [HeaderName; 5] =
        [call::CALL, call::ABOUT, link::SPEC, link::EDGE, link::REQUEST_ID];
    match USUAL.iter().find(|usual| usual.as_str().as_bytes() == text) {
        Some(usual) => Ok(usual.clone()),
        None => HeaderName::from_bytes(text).map_err(io::Error::other),
    }
}
