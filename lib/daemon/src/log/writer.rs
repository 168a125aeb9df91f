//! Writes the log on a thread of its own, so that a terminal or pipe that stalls never holds up a request.
//!
//! Unlike `tracing-appender`, it keeps both streams in one order, bounds its queue in bytes, and can be flushed.

use std::{
    io::{self, Write},
    mem, thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

/// Past this, messages are dropped and counted.
const MAX_QUEUED_BYTES: usize = 16 << 20;
/// How long a slow reader may hold up the program's end.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static CHANGED: Condvar = Condvar::new();

/// Each write is one whole message.
#[derive(Clone, Copy)]
pub(super) enum Stream {
    Out,
    Err,
}

impl Write for Stream {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        QUEUE.lock().push(*self, message);
        CHANGED.notify_all();
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.bytes > 0, FLUSH_TIMEOUT);
        Ok(())
    }
}

/// Messages that were lost to a slow reader.
pub(crate) fn dropped() -> u64 {
    QUEUE.lock().dropped
}

pub(super) fn start() {
    thread::spawn(|| {
        let mut reported = 0;
        loop {
            let mut queue = QUEUE.lock();
            CHANGED.wait_while(&mut queue, |queue| queue.messages.is_empty());
            let messages = mem::take(&mut queue.messages);
            drop(queue);
            for (stream, message) in &messages {
                // A reader that has left is no reason to stop serving.
                _ = match stream {
                    Stream::Out => io::stdout().write_all(message),
                    Stream::Err => io::stderr().write_all(message),
                };
            }
            let mut queue = QUEUE.lock();
            queue.bytes -= messages.iter().map(|(_, message)| message.len()).sum::<usize>();
            let lost = if queue.bytes < MAX_QUEUED_BYTES { queue.dropped - reported } else { 0 };
            drop(queue);
            if lost > 0 {
                reported += lost;
                tracing::warn!("output is read too slowly; {lost} messages lost");
            }
            CHANGED.notify_all();
        }
    });
}

struct Queue {
    messages: Vec<(Stream, Vec<u8>)>,
    /// Including those being written.
    bytes: usize,
    dropped: u64,
}

impl Queue {
    const fn new() -> Self {
        Self { messages: Vec::new(), bytes: 0, dropped: 0 }
    }

    fn push(&mut self, stream: Stream, message: &[u8]) {
        if self.bytes >= MAX_QUEUED_BYTES {
            self.dropped += 1;
        } else {
            self.bytes += message.len();
            self.messages.push((stream, message.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_messages_and_counts_them() {
        let mut queue = Queue::new();
        for message in [&vec![0; MAX_QUEUED_BYTES][..], b"a", b"b"] {
            queue.push(Stream::Out, message);
        }
        assert_eq!((queue.messages.len(), queue.dropped), (1, 2));
    }
}
