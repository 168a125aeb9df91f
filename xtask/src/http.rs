//! A blocking HTTP/1.1 client on one connection, which can tell when a response began.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

const TIMEOUT: Duration = Duration::from_mins(2);
/// For a response's head, and for a chunk's size.
const MAX_HEAD: u64 = 64 * 1024;

pub(crate) struct Response {
    pub(crate) status: u16,
    /// The status line and the headers.
    pub(crate) head: String,
    pub(crate) body: Vec<u8>,
    pub(crate) first_byte: Instant,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(':'));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub(crate) fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }
}

pub(crate) struct Connection<S = TcpStream>(BufReader<S>);

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        Ok(Self::over(connect(address)?))
    }
}

/// Reads and writes fail after two minutes.
pub(crate) fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    Ok(stream)
}

impl<S: Read + Write> Connection<S> {
    pub(crate) fn over(stream: S) -> Self {
        Self(BufReader::with_capacity(64 * 1024, stream))
    }

    pub(crate) fn get(&mut self, host: &str, path: &str) -> Result<Response> {
        self.request("GET", host, path, "", &[])
    }

    /// `headers` are whole lines, each with its CRLF. A body that is cut short is an error.
    pub(crate) fn request(
        &mut self,
        method: &str,
        host: &str,
        path: &str,
        headers: &str,
        body: &[u8],
    ) -> Result<Response> {
        let length = match method {
            "GET" => String::new(),
            _ => format!("content-length: {}\r\n", body.len()),
        };
        let head = format!("{method} {path} HTTP/1.1\r\nhost: {host}\r\n{headers}{length}\r\n");
        let mut received = Vec::new();
        let response = self.exchange(&[head.as_bytes(), body].concat(), &mut received)?;
        Ok(Response { body: received, ..response })
    }

    /// Sends a whole request, and gives the response's body to `sink` as it comes.
    pub(crate) fn exchange(&mut self, request: &[u8], sink: &mut impl Write) -> Result<Response> {
        self.0.get_mut().write_all(request)?;
        ensure!(!self.0.fill_buf()?.is_empty(), "the connection closed with no response");
        let (first_byte, mut head) = (Instant::now(), String::new());
        while !head.ends_with("\r\n\r\n") {
            self.line(&mut head)?;
        }
        let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.with_context(|| format!("this is not HTTP: {head:.200}"))?;
        let response = Response { status, head, body: Vec::new(), first_byte };

        if response.header("transfer-encoding").is_some() {
            while self.chunk(sink)? > 0 {}
        } else if let Some(length) = response.header("content-length") {
            self.copy(length.parse()?, sink)?;
        } else if !matches!(status, 204 | 304) {
            io::copy(&mut self.0, sink)?;
        }
        Ok(response)
    }

    fn line(&mut self, text: &mut String) -> Result<()> {
        let room = MAX_HEAD.saturating_sub(text.len() as u64);
        let read = (&mut self.0).take(room).read_line(text)?;
        ensure!(read > 0 && text.ends_with('\n'), "the response was cut short: {text:.200}");
        Ok(())
    }

    fn chunk(&mut self, sink: &mut impl Write) -> Result<u64> {
        let mut line = String::new();
        self.line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).context("a chunk has no size")?;
        self.copy(size, sink)?;
        self.line(&mut line)?;
        Ok(size)
    }

    fn copy(&mut self, mut left: u64, sink: &mut impl Write) -> Result<()> {
        while left > 0 {
            let ready = self.0.fill_buf()?;
            ensure!(!ready.is_empty(), "the response's body was cut short");
            let count = ready.len().min(left.try_into().unwrap_or(usize::MAX));
            sink.write_all(&ready[..count])?;
            self.0.consume(count);
            left -= count as u64;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{net::Shutdown, os::unix::net::UnixStream};

    use super::*;

    fn answered_with(text: &str) -> (Connection<UnixStream>, UnixStream) {
        let (client, mut server) = UnixStream::pair().unwrap();
        server.write_all(text.as_bytes()).unwrap();
        server.shutdown(Shutdown::Write).unwrap();
        (Connection::over(client), server)
    }

    const CHUNKED: &str =
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n";
    const SIZED: &str = "HTTP/1.1 404 Not Found\r\ncontent-length: 2\r\n\r\nno";

    #[test]
    fn responses_on_one_connection_are_told_apart() {
        let (mut connection, _server) = answered_with(&[CHUNKED, SIZED].concat());
        for (status, body) in [(200, "abc"), (404, "no")] {
            let response = connection.get("localhost", "/").unwrap();
            assert_eq!((response.status, &*response.text()), (status, body));
        }
    }

    #[test]
    fn a_response_that_is_cut_short_anywhere_is_an_error() {
        for whole in [CHUNKED, SIZED] {
            for end in 0..whole.len() {
                let (mut connection, _server) = answered_with(&whole[..end]);
                assert!(connection.get("localhost", "/").is_err(), "{:?}", &whole[..end]);
            }
        }
    }
}
