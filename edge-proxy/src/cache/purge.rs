//! Purging. A purge is only noted; each entry is held against the notes when it is next asked for. So a
//! purge costs the same however full the cache is, and it also catches a fill that was under way.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tindra_protocol::Digest;

/// Purged tags remembered for one site. One more purges the whole site, which lets them all be forgotten.
const MAX_NOTES: usize = 10_000;

/// Numbers every purge of every site, so that a site's new record outranks entries from before it.
static SEQUENCE: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Purges {
    latest: AtomicU64,
    notes: Mutex<Notes>,
}

/// The number of the latest purge of everything, and of each tag.
struct Notes {
    all: u64,
    tags: HashMap<Digest, u64>,
}

impl Purges {
    pub(super) fn new() -> Self {
        let all = SEQUENCE.fetch_add(1, SeqCst);
        let notes = Mutex::new(Notes { all, tags: HashMap::new() });
        Self { latest: all.into(), notes }
    }

    pub(crate) fn latest(&self) -> u64 {
        self.latest.load(SeqCst)
    }

    /// The latest purge, unless one after `since` has removed what has these tags.
    pub(super) fn spared(&self, since: u64, tags: &[String]) -> Option<u64> {
        let latest = self.latest();
        if latest > since {
            let notes = self.notes.lock();
            let purged = |tag| notes.tags.get(&Digest::of(tag)).is_some_and(|&purge| purge > since);
            if notes.all > since || tags.iter().any(purged) {
                return None;
            }
        }
        Some(latest)
    }

    /// Purges what has one of `tags`, or, without a list, everything.
    pub(super) fn purge(&self, tags: Option<&[String]>) {
        let mut notes = self.notes.lock();
        let number = SEQUENCE.fetch_add(1, SeqCst);
        notes.tags.extend(tags.unwrap_or_default().iter().map(|tag| (Digest::of(tag), number)));
        if tags.is_none() || notes.tags.len() > MAX_NOTES {
            *notes = Notes { all: number, tags: HashMap::new() };
        }
        self.latest.store(number, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_removes_only_what_is_older_and_tagged() {
        let (purges, news) = (Purges::new(), ["news".to_owned()]);
        let before = purges.latest();
        purges.purge(Some(&[]));
        assert!(purges.spared(before, &news).is_some());
        purges.purge(Some(&news));
        assert!(purges.spared(before, &news).is_none());
        assert!(purges.spared(before, &["sport".into()]).is_some());
        assert!(purges.spared(purges.latest(), &news).is_some());
    }

    #[test]
    fn too_many_notes_become_one_purge_of_everything() {
        let purges = Purges::new();
        let before = purges.latest();
        purges.purge(Some(&(0..MAX_NOTES).map(|tag| tag.to_string()).collect::<Vec<_>>()));
        assert!(purges.spared(before, &[]).is_some());
        purges.purge(Some(&["one more".into()]));
        assert!(purges.spared(before, &[]).is_none() && purges.notes.lock().tags.is_empty());
    }
}
