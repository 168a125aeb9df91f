//! Keeps a warning that comes with every request from flooding the log.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

/// Messages of one kind that are written in each window.
const BURST: u64 = 10;
const WINDOW: Duration = Duration::from_secs(10);
/// Kinds in their windows at once. Any more count as one kind.
const MAX_KINDS: usize = 256;
const MAX_KIND_CHARS: usize = 120;

#[derive(Default)]
pub(super) struct Repeats(BTreeMap<String, Window>);

struct Window {
    ends: Instant,
    seen: u64,
}

impl Repeats {
    /// Whether to write it. A message's kind is its text up to the first cause.
    pub(super) fn admit(&mut self, message: &str, now: Instant) -> bool {
        let lead = message.split(": ").next().unwrap_or_default();
        let mut kind: String = lead.chars().take(MAX_KIND_CHARS).collect();
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(&kind) {
            kind = "other".into();
        }
        let window = self.0.entry(kind).or_insert(Window { ends: now + WINDOW, seen: 0 });
        window.seen += 1;
        window.seen <= BURST
    }

    /// Ends the windows that are over, or with no time all of them. Returns how many of each kind they
    /// left out.
    pub(super) fn close(&mut self, now: Option<Instant>) -> Vec<(String, u64)> {
        let over = self.0.extract_if(.., |_, window| now.is_none_or(|now| window.ends <= now));
        let flooded = over.filter(|(_, window)| window.seen > BURST);
        flooded.map(|(kind, window)| (kind, window.seen - BURST)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_and_hides_no_other_message() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let written = (0..25).filter(|n| repeats.admit(&format!("no_nodes: {n}"), start)).count();
        assert_eq!(written, 10);
        assert!(repeats.admit("disk full", start));
        assert_eq!(repeats.close(Some(start + WINDOW / 2)), []);
        assert_eq!(repeats.close(Some(start + WINDOW)), [("no_nodes".into(), 15)]);
        assert!(repeats.admit("no_nodes: again", start + WINDOW));
    }

    #[test]
    fn endless_kinds_take_bounded_room() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let written = (0..1000).filter(|n| repeats.admit(&n.to_string(), now)).count();
        assert_eq!((written, repeats.0.len()), (MAX_KINDS + 10, MAX_KINDS + 1));
    }
}
