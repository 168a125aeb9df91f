//! An HTTP/1.1 client that sends exactly what it is given, on a new connection each time.

use std::{
    borrow::Cow,
    io::{self, BufRead, BufReader, Cursor, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    thread,
};

use super::deadline;

#[must_use]
pub(crate) struct Request {
    to: SocketAddr,
    line: String,
    headers: Vec<(String, String)>,
    body: Option<Box<dyn Read + Send>>,
}

impl Request {
    /// `path` is sent as written.
    pub(crate) fn new(to: SocketAddr, method: &str, path: &str) -> Self {
        Self { to, line: format!("{method} {path} HTTP/1.1"), headers: Vec::new(), body: None }
    }

    pub(crate) fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    pub(crate) fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        self.header("content-length", &body.len().to_string()).body_from(Cursor::new(body))
    }

    /// Streams `source` while the response is read. It goes in chunks unless `content-length` is set.
    pub(crate) fn body_from(mut self, source: impl Read + Send + 'static) -> Self {
        self.body = Some(Box::new(source));
        self
    }

    #[track_caller]
    pub(crate) fn send(self) -> Reply {
        self.stream().finish().unwrap()
    }

    /// Returns once the response's head has come.
    #[track_caller]
    pub(crate) fn stream(self) -> Streaming {
        self.try_stream().unwrap()
    }

    pub(crate) fn try_stream(mut self) -> io::Result<Streaming> {
        let has = |name| self.headers.iter().any(|(found, _)| found == name);
        let chunked = self.body.is_some() && !has("content-length");
        if !has("host") {
            self.headers.insert(0, ("host".into(), self.to.to_string()));
        }
        if chunked {
            self = self.header("transfer-encoding", "chunked");
        }
        let lines = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!("{}\r\n{}\r\n", self.line, lines.collect::<String>());

        let mut socket = TcpStream::connect(self.to)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(deadline()))?;
        socket.write_all(head.as_bytes())?;
        if let Some(body) = self.body {
            let socket = socket.try_clone()?;
            // A server may answer without reading it all, so only the response tells of failure.
            thread::spawn(move || send_body(body, socket, chunked));
        }
        Streaming::begin(socket, self.line.starts_with("HEAD "))
    }
}

fn send_body(mut body: impl Read, mut socket: TcpStream, chunked: bool) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = body.read(&mut buffer)?;
        let piece = &buffer[..count];
        if chunked {
            socket.write_all(&[format!("{count:x}\r\n").as_bytes(), piece, b"\r\n"].concat())?;
        } else {
            socket.write_all(piece)?;
        }
        if count == 0 {
            return Ok(());
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    /// In order, with lower-case names.
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    /// The first line of that lower-case name.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.header_lines(name).first().copied()
    }

    pub(crate) fn header_lines(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(found, _)| found == name).map(|(_, value)| &**value).collect()
    }

    pub(crate) fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The body, which must have come with status 200.
    #[track_caller]
    pub(crate) fn ok(&self) -> String {
        assert_eq!(self.status, 200, "{:?}\n{}", self.headers, self.text());
        self.text().into_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// The `x-tindra-error` code.
    pub(crate) fn error(&self) -> Option<&str> {
        self.header("x-tindra-error")
    }

    /// How the instance was started, from `Server-Timing`: `warm`, `pooled`, `restored` and so on.
    #[track_caller]
    pub(crate) fn start_kind(&self) -> &str {
        let metrics =
            self.header_lines("server-timing").into_iter().flat_map(|line| line.split(','));
        let parts = metrics.filter_map(|metric| metric.trim().strip_prefix("start;"));
        let kind =
            parts.flat_map(|parts| parts.split(';')).find_map(|part| part.strip_prefix("desc="));
        let Some(kind) = kind else { panic!("no start kind in {:?}", self.headers) };
        kind.trim_matches('"')
    }
}

/// A response whose body is read through [`Read`], and fails if it is cut short. Dropping it hangs up.
pub(crate) struct Streaming {
    /// Its `body` holds what [`Self::read_until`] has read.
    pub(crate) reply: Reply,
    socket: BufReader<TcpStream>,
    framing: Framing,
}

enum Framing {
    Length(u64),
    /// What is left of the current chunk.
    Chunked(u64),
    UntilClosed,
}

impl Streaming {
    fn begin(socket: TcpStream, head_only: bool) -> io::Result<Self> {
        let socket = BufReader::new(socket);
        let mut this = Self { reply: Reply::default(), socket, framing: Framing::UntilClosed };
        while matches!(this.reply.status, 0 | 100 | 103) {
            this.reply = this.head()?;
        }
        let reply = &this.reply;
        if head_only || matches!(reply.status, 204 | 304) {
            this.framing = Framing::Length(0);
        } else if reply.header("transfer-encoding") == Some("chunked") {
            this.framing = Framing::Chunked(0);
        } else if let Some(length) = reply.header("content-length") {
            this.framing = Framing::Length(length.parse().map_err(io::Error::other)?);
        }
        Ok(this)
    }

    /// Reads until the body so far holds `text`.
    #[track_caller]
    pub(crate) fn read_until(&mut self, text: &str) {
        let mut buffer = [0; 4096];
        while !self.reply.text().contains(text) {
            let count = self.read(&mut buffer).unwrap();
            assert!(count > 0, "the body ended without {text:?}: {}", self.reply.text());
            self.reply.body.extend(&buffer[..count]);
        }
    }

    /// Reads the rest of the body.
    pub(crate) fn finish(mut self) -> io::Result<Reply> {
        let mut reply = std::mem::take(&mut self.reply);
        self.read_to_end(&mut reply.body)?;
        Ok(reply)
    }

    /// For writing after an upgrade. Reading still goes through `self`.
    pub(crate) fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    fn head(&mut self) -> io::Result<Reply> {
        let first = self.line()?;
        let status = first.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.get(..3)?.parse().ok());
        let mut reply =
            Reply { status: status.ok_or(io::Error::other(first))?, ..Reply::default() };
        while let Some((name, value)) = self.line()?.split_once(':') {
            reply.headers.push((name.to_ascii_lowercase(), value.trim().into()));
        }
        Ok(reply)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.socket.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into_owned())
    }

    fn next_chunk(&mut self) -> io::Result<Framing> {
        let mut line = self.line()?;
        // The break that ends the chunk before.
        if line.is_empty() {
            line = self.line()?;
        }
        Ok(match u64::from_str_radix(&line, 16).map_err(io::Error::other)? {
            0 => Framing::Length(0),
            size => Framing::Chunked(size),
        })
    }
}

impl Read for Streaming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Framing::Chunked(0) = self.framing {
            self.framing = self.next_chunk()?;
        }
        let (Framing::Length(left) | Framing::Chunked(left)) = &mut self.framing else {
            return self.socket.read(buffer);
        };
        let count = (&mut self.socket).take(*left).read(buffer)?;
        if count == 0 && *left > 0 && !buffer.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        *left -= count as u64;
        Ok(count)
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        // The thread that sends the request's body may still hold the socket open.
        _ = self.socket().shutdown(Shutdown::Both);
    }
}
