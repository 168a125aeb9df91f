//! Purging. A purge is only noted; each entry is held against the notes when it is next asked for. So a
//! purge costs the same however full the cache is, and it also catches a fill that was under way.
//!
//! A function's purge also waits here to be passed on to the other edges.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use tindra_net::{Body, body};
use tindra_protocol::{
    Digest, SiteName,
    api::{Purge, PurgeNews},
};

use super::policy::{MAX_TAG_BYTES, MAX_TAGS};
use crate::{Edge, Response, headers, request::Visit};

/// Purged tags remembered for one site. One more purges the whole site, which lets them all be forgotten.
const MAX_NOTES: usize = 10_000;
const MAX_REQUEST_BYTES: usize = 2 * MAX_TAGS * MAX_TAG_BYTES;
/// One tag, or one whole site, may be purged this often within [`WINDOW`].
const PURGES_PER_WINDOW: u32 = 2;
const WINDOW: Duration = Duration::from_secs(5);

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

    pub(super) fn latest(&self) -> u64 {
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
    fn purge(&self, tags: Option<&[String]>) {
        let mut notes = self.notes.lock();
        let number = SEQUENCE.fetch_add(1, SeqCst);
        notes.tags.extend(tags.unwrap_or_default().iter().map(|tag| (Digest::of(tag), number)));
        if tags.is_none() || notes.tags.len() > MAX_NOTES {
            *notes = Notes { all: number, tags: HashMap::new() };
        }
        self.latest.store(number, SeqCst);
    }

    /// More tags than one entry of the log can hold become a purge of everything.
    fn share(&self, tags: Option<Vec<String>>) {
        let mut unshared = self.unshared.lock();
        unshared.all |= tags.is_none();
        unshared.tags.extend(tags.unwrap_or_default());
        if unshared.all || !Purge::fits(unshared.tags.iter()) {
            *unshared = Unshared { all: true, tags: BTreeSet::new() };
        }
    }

    fn take_unshared(&self, site: SiteName) -> Option<Purge> {
        let Unshared { all, tags } = std::mem::take(&mut *self.unshared.lock());
        (all || !tags.is_empty())
            .then(|| Purge { site, tags: (!all).then(|| Vec::from_iter(tags)) })
    }
}

impl Edge {
    /// What functions have purged on this edge since the last call: one entry for each site at most.
    pub fn take_purges(&self) -> Vec<Purge> {
        let sites = self.purged_sites().into_iter();
        sites.filter_map(|(site, purges)| purges.take_unshared(site)).collect()
    }

    /// Carries out purges that were made elsewhere.
    pub fn apply_purges(&self, news: &PurgeNews) {
        if news.everything {
            self.purged_sites().iter().for_each(|(_, purges)| purges.purge(None));
        }
        for Purge { site, tags } in &news.purges {
            self.0.cache.purges_of(site).purge(tags.as_deref());
        }
    }

    fn purged_sites(&self) -> Vec<(SiteName, Arc<Purges>)> {
        let sites = self.0.cache.purges.lock();
        sites.iter().filter_map(|(site, purges)| Some((site.clone(), purges.upgrade()?))).collect()
    }
}

/// Of Netlify's purge request, the part that counts. The site is always the caller's own.
#[derive(Deserialize)]
struct Order {
    cache_tags: Option<Vec<String>>,
}

pub(crate) async fn answer(visit: &Visit, request: Body) -> Response {
    let (status, text) = match carry_out(visit, request).await {
        Ok(()) => (StatusCode::ACCEPTED, String::new()),
        Err(refusal) => refusal,
    };
    headers::text_response(status, body::full(text))
}

async fn carry_out(visit: &Visit, request: Body) -> Result<(), (StatusCode, String)> {
    let malformed = |problem: String| (StatusCode::BAD_REQUEST, problem);
    let json = body::collect(request, MAX_REQUEST_BYTES)
        .await
        .map_err(|error| malformed(error.to_string()))?;
    let Order { cache_tags } =
        serde_json::from_slice(&json).map_err(|error| malformed(error.to_string()))?;
    let tags = cache_tags.map(|tags| {
        let mut tags: Vec<_> = tags.iter().map(|tag| tag.trim().to_lowercase()).collect();
        tags.sort();
        tags.dedup();
        tags
    });
    let admit = |tag: Option<&String>| {
        visit
            .edge
            .limiter
            .count(("purge", &visit.deploy.site, tag), PURGES_PER_WINDOW, WINDOW)
            .is_ok()
    };
    let admitted = match &tags {
        Some(tags) if tags.len() > MAX_TAGS => {
            return Err(malformed(format!("more than {MAX_TAGS} tags")));
        }
        Some(tags) => tags.iter().all(|tag| admit(Some(tag))),
        None => admit(None),
    };
    if !admitted {
        let problem =
            format!("a tag or a site can be purged {PURGES_PER_WINDOW} times in {WINDOW:?}");
        return Err((StatusCode::TOO_MANY_REQUESTS, problem));
    }
    visit.deploy.purges.purge(tags.as_deref());
    visit.deploy.purges.share(tags);
    Ok(())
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
