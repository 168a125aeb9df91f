//! Frames that are written together.

use std::{collections::VecDeque, io::IoSlice};

use bytes::{Buf, Bytes};

use super::frame::{self, Kind, LONG_BYTES};

/// The most that it keeps allocated after a burst.
const KEPT_BYTES: usize = 1 << 20;

/// Short frames are copied into one buffer. Long payloads stay where they are, and go out by vectored writes.
#[derive(Default)]
pub(super) struct Batch {
    bytes: Vec<u8>,
    /// How many of `bytes` have been written.
    written: usize,
    /// Each with the place in `bytes` that it follows.
    long: VecDeque<(usize, Bytes)>,
    long_bytes: usize,
}

impl Batch {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    pub(super) fn put(&mut self, kind: Kind, stream: u32, fill: impl FnOnce(&mut Vec<u8>)) {
        frame::put(&mut self.bytes, kind, stream, fill);
    }

    pub(super) fn put_data(&mut self, stream: u32, data: Bytes) {
        if data.len() < LONG_BYTES {
            return self.put(Kind::Data, stream, |output| output.extend_from_slice(&data));
        }
        frame::put_prefix(&mut self.bytes, data.len(), Kind::Data, stream);
        self.long_bytes += data.len();
        self.long.push_back((self.bytes.len(), data));
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.long.is_empty()
    }

    /// Readies one that has been written for more.
    pub(super) fn reset(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.written = 0;
    }

    fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut from = self.written;
        let long = self.long.iter().map(|(at, data)| (*at, &data[..]));
        let pairs = long
            .chain([(self.bytes.len(), &[][..])])
            .flat_map(move |(at, data)| [&self.bytes[std::mem::replace(&mut from, at)..at], data]);
        pairs.filter(|piece| !piece.is_empty())
    }
}

impl Buf for Batch {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.written + self.long_bytes
    }

    fn chunk(&self) -> &[u8] {
        self.pieces().next().unwrap_or_default()
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        slices
            .iter_mut()
            .zip(self.pieces())
            .map(|(slice, piece)| *slice = IoSlice::new(piece))
            .count()
    }

    fn advance(&mut self, mut count: usize) {
        while let Some((at, data)) = self.long.front_mut() {
            let before = count.min(*at - self.written);
            let within = (count - before).min(data.len());
            data.advance(within);
            (self.written, self.long_bytes) = (self.written + before, self.long_bytes - within);
            count -= before + within;
            if !data.is_empty() {
                return;
            }
            self.long.pop_front();
        }
        self.written += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_of_any_size_give_the_frames_in_order() {
        for seed in 0..100 {
            let (mut rng, mut batch, mut expected) =
                (fastrand::Rng::with_seed(seed), Batch::default(), Vec::new());
            for stream in 0..rng.u8(1..8) {
                let data = vec![stream; rng.usize(..2 * LONG_BYTES)];
                frame::put(&mut expected, Kind::Data, stream.into(), |output| output.extend(&data));
                batch.put_data(stream.into(), data.into());
            }
            let mut written = Vec::<u8>::new();
            while batch.has_remaining() {
                let mut slices = [IoSlice::new(&[]); 3];
                let filled = batch.chunks_vectored(&mut slices);
                let offered =
                    slices[..filled].iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
                let count = rng.usize(1..=offered.len());
                written.extend(&offered[..count]);
                batch.advance(count);
            }
            assert!(written == expected, "seed {seed}");
        }
    }
}
