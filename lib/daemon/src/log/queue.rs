//! Text that waits for its reader.

use std::mem;

/// Past this, messages are dropped and counted.
const MAX_QUEUED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Out,
    Err,
}

pub(super) struct Queue {
    pub(super) messages: Vec<(Stream, String)>,
    /// Including those being written.
    pub(super) bytes: usize,
    pub(super) dropped: u64,
    /// How many of those the reader has yet to be told of.
    untold: u64,
}

impl Queue {
    pub(super) const fn new() -> Self {
        Self { messages: Vec::new(), bytes: 0, dropped: 0, untold: 0 }
    }

    pub(super) fn push(&mut self, stream: Stream, text: String) {
        if self.bytes >= MAX_QUEUED_BYTES {
            self.dropped += 1;
            self.untold += 1;
        } else {
            self.bytes += text.len();
            self.messages.push((stream, text));
        }
    }

    /// Returns how many messages were lost, once there is room to say so.
    pub(super) fn written(&mut self, bytes: usize) -> Option<u64> {
        self.bytes -= bytes;
        (self.untold > 0 && self.bytes < MAX_QUEUED_BYTES).then(|| mem::take(&mut self.untold))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_messages_and_says_how_many() {
        let mut queue = Queue::new();
        for text in ["x".repeat(MAX_QUEUED_BYTES), "a".into(), "b".into()] {
            queue.push(Stream::Out, text);
        }
        assert_eq!(queue.messages.len(), 1);
        assert_eq!([queue.written(MAX_QUEUED_BYTES), queue.written(0)], [Some(2), None]);
    }
}
