//! Lines from a peer that is not trusted to keep them short.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

pub struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    limit: usize,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::with_capacity(2048, reader), line: Vec::new(), limit }
    }

    /// The next line without its newline, or `None` at the end. A line over the limit comes in pieces.
    ///
    /// Cancelling it loses nothing.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let available = self.reader.fill_buf().await?;
            if available.is_empty() {
                return Ok(Some(std::mem::take(&mut self.line)).filter(|rest| !rest.is_empty()));
            }
            let room = self.limit - self.line.len();
            let newline = available.iter().take(room + 1).position(|&byte| byte == b'\n');
            let taken = newline.unwrap_or(available.len().min(room));
            let over = taken < available.len();
            self.line.extend_from_slice(&available[..taken]);
            self.reader.consume(taken + usize::from(newline.is_some()));
            if over {
                return Ok(Some(std::mem::take(&mut self.line)));
            }
        }
    }

    /// The stream, with whatever has been read past the last line.
    pub fn into_inner(self) -> BufReader<R> {
        self.reader
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_line_is_longer_than_the_limit() {
        let mut lines = Lines::new(&b"ab\n\nabcd\nabcdefghi\nend"[..], 4);
        let mut found = Vec::new();
        while let Some(line) = lines.next().await.unwrap() {
            found.push(String::from_utf8(line).unwrap());
        }
        assert_eq!(found, ["ab", "", "abcd", "abcd", "efgh", "i", "end"]);
    }
}
