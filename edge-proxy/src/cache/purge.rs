//! Purging. A purge is only noted; each entry is held against the notes when it is next asked for. So a
//! purge costs the same however full the cache is, and it also catches a fill that was under way.
//!
//! A function's purge also waits here to be passed on to the other edges.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tindra_protocol::{Digest, SiteName, api::Purge};

/// Purged tags remembered for one site. One more purges the whole site, which lets them all be forgotten.
const MAX_NOTES: usize = 10_000;

/// Numbers every purge of every site, so that a site's new record outranks entries from before it.
static SEQUENCE: AtomicU64 = AtomicU64::new(1);

pub(crate) struct Purges {
    latest: AtomicU64,
    notes: Mutex<Notes>,
    unshared: Mutex<Unshared>,
}

/// What the site's functions have purged here, and other edges have not been told of.
#[derive(Default)]
struct Unshared {
    all: bool,
    tags: BTreeSet<String>,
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
        Self { latest: all.into(), notes, unshared: Mutex::default() }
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

    /// More tags than one entry of the log can hold become a purge of everything.
    pub(super) fn share(&self, tags: Option<Vec<String>>) {
        let mut unshared = self.unshared.lock();
        unshared.all |= tags.is_none();
        unshared.tags.extend(tags.unwrap_or_default());
        if unshared.all || !Purge::fits(unshared.tags.iter()) {
            *unshared = Unshared { all: true, tags: BTreeSet::new() };
        }
    }

    pub(super) fn take_unshared(&self, site: SiteName) -> Option<Purge> {
        let Unshared { all, tags } = std::mem::take(&mut *self.unshared.lock());
        (all || !tags.is_empty())
            .then(|| Purge { site, tags: (!all).then(|| Vec::from_iter(tags)) })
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
    fn what_waits_for_other_edges_is_merged_bounded_and_taken_once() {
        let purges = Purges::new();
        let take = || purges.take_unshared("shop".parse().unwrap()).map(|purge| purge.tags);
        purges.share(Some(Vec::new()));
        assert_eq!(take(), None);
        for tag in ["b", "a", "b"] {
            purges.share(Some(vec![tag.into()]));
        }
        assert_eq!([take(), take()], [Some(Some(vec!["a".into(), "b".into()])), None]);
        for tag in 0..=Purge::MAX_TAGS {
            purges.share(Some(vec![tag.to_string()]));
        }
        assert_eq!(take(), Some(None));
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
