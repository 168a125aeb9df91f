//! The entries themselves.
//!
//! Under a URL's key lies what its responses vary by; under that key and the varying values lies a response.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use tindra_protocol::Digest;

use super::{
    policy::Policy,
    purge::Purges,
    vary::{Vary, push},
};
use crate::{
    Sizes,
    bounded::{Bounded, bounded},
    path::Target,
    plan::Facts,
    request::RequestContext,
};

/// How long requests stop waiting for one another after a response that could not be kept.
const UNCACHEABLE_FOR: Duration = Duration::from_secs(30);
/// What one header line costs beyond its text.
const LINE_BYTES: usize = 128;

/// What makes the responses that are looked up.
#[derive(Clone)]
pub(crate) enum Source {
    Functions,
    /// The serverless function of this name.
    Serverless(Arc<str>),
    /// A proxy rule's target, at this URL. Rules with conditions may send one path to several.
    Proxy(Arc<str>),
}

/// One URL of one site, as one deploy sees it.
pub(super) struct Scope<'v> {
    key: Vec<u8>,
    deploy: u64,
    purges: &'v Purges,
}

impl<'v> Scope<'v> {
    pub(super) fn of_response(
        context: &'v RequestContext,
        target: &Target,
        source: &Source,
    ) -> Self {
        let source = match source {
            Source::Functions => "",
            Source::Serverless(name) | Source::Proxy(name) => name,
        };
        Self::new(
            context,
            context.deploy.serial,
            [context.client.scheme(), context.host.as_str(), target.path(), source],
        )
    }

    pub(super) fn new(context: &'v RequestContext, deploy: u64, parts: [&str; 4]) -> Self {
        let mut key = Vec::with_capacity(192);
        push(&mut key, context.deploy.site.as_str().as_bytes());
        let apart = if context.deploy.shares_hosts { &*context.deploy.about.deploy_id } else { "" };
        push(&mut key, apart.as_bytes());
        parts.into_iter().for_each(|part| push(&mut key, part.as_bytes()));
        Self { key, deploy, purges: &context.deploy.purges }
    }
}

/// When something was stored, which decides whether a purge or a deploy has since removed it.
struct Stamp {
    deploy: Option<u64>,
    /// No purge up to this one concerns it.
    checked: AtomicU64,
}

impl Stamp {
    fn holds(&self, scope: &Scope<'_>, tags: &[String]) -> bool {
        self.deploy.is_none_or(|deploy| deploy == scope.deploy)
            && scope
                .purges
                .spared(self.checked.load(Relaxed), tags)
                .inspect(|&latest| {
                    if self.checked.load(Relaxed) != latest {
                        self.checked.store(latest, Relaxed);
                    }
                })
                .is_some()
    }
}

/// A response on its way into the store.
pub(super) struct Draft {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub policy: Policy,
    pub vary: Vary,
    /// The latest purge when the response was asked for. One that came since may concern it.
    pub asked_at: u64,
}

pub(super) struct Entry {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    digest: OnceLock<Digest>,
    policy: Policy,
    stored: Instant,
    stamp: Stamp,
}

impl Entry {
    pub(super) fn age(&self, now: Instant) -> Duration {
        self.policy.age + now.saturating_duration_since(self.stored)
    }

    pub(super) fn digest(&self) -> &Digest {
        self.digest.get_or_init(|| Digest::of(&self.body))
    }
}

struct Variants {
    vary: Vary,
    /// Part of each variant's key, so that none is found under another `vary` than it was stored under.
    edition: u64,
    until: Instant,
    stamp: Stamp,
}

#[derive(Clone)]
enum Item {
    Variants(Arc<Variants>),
    Response(Arc<Entry>),
    Uncacheable { until: Instant, deploy: u64 },
}

pub(super) enum Found {
    Fresh(Arc<Entry>),
    /// It may be served while it is refreshed.
    Stale(Arc<Entry>),
    Expired,
    /// The latest response could not be kept.
    Uncacheable,
    Nothing,
}

pub(super) struct Store {
    /// Each item with its size.
    items: Bounded<Vec<u8>, (Item, usize)>,
    pub largest_body: usize,
}

impl Store {
    pub(super) fn new(sizes: &Sizes) -> Self {
        let largest_body = sizes.cache_entry_bytes.min(sizes.cache_bytes / 2);
        let weigh = |key: &Vec<u8>, item: &(Item, usize)| key.capacity() + item.1;
        Self { items: bounded(sizes.cache_bytes, largest_body, weigh), largest_body }
    }

    fn variants(&self, scope: &Scope<'_>) -> Option<Arc<Variants>> {
        let (Item::Variants(variants), _) = self.items.get(&scope.key)? else { return None };
        variants.stamp.holds(scope, &[]).then_some(variants)
    }

    /// What there is for a request, and the key that it is or would be under.
    pub(super) fn find(
        &self,
        scope: &Scope<'_>,
        facts: &Facts<'_>,
        now: Instant,
    ) -> (Vec<u8>, Found) {
        let key = variant_key(scope, self.variants(scope).as_deref(), facts);
        let found = match self.items.get(&key).map(|(item, _)| item) {
            Some(Item::Response(entry)) if entry.stamp.holds(scope, &entry.policy.tags) => {
                match entry.age(now).checked_sub(entry.policy.fresh_for) {
                    None => Found::Fresh(entry),
                    Some(overdue) if overdue < entry.policy.stale_for => Found::Stale(entry),
                    Some(_) => Found::Expired,
                }
            }
            Some(Item::Uncacheable { until, deploy }) if now < until && deploy == scope.deploy => {
                Found::Uncacheable
            }
            _ => Found::Nothing,
        };
        (key, found)
    }

    pub(super) fn put(
        &self,
        scope: &Scope<'_>,
        facts: &Facts<'_>,
        draft: Draft,
        body: Vec<u8>,
        now: Instant,
    ) {
        let Draft { status, headers, policy, vary, asked_at } = draft;
        let stamp = |outlives_deploy: bool| Stamp {
            deploy: (!outlives_deploy).then_some(scope.deploy),
            checked: asked_at.into(),
        };
        let until = now + policy.fresh_for + policy.stale_for;
        let variants = match self.variants(scope).filter(|known| now < known.until) {
            Some(known) => {
                let vary = known.vary.and(vary);
                let edition = if vary == known.vary { known.edition } else { edition(&vary) };
                let stamp = stamp(policy.outlives_deploy || known.stamp.deploy.is_none());
                Variants { vary, edition, until: until.max(known.until), stamp }
            }
            None => Variants {
                edition: edition(&vary),
                vary,
                until,
                stamp: stamp(policy.outlives_deploy),
            },
        };
        let key = variant_key(scope, Some(&variants), facts);
        let headers = kept_headers(&headers);
        let lines =
            headers.iter().map(|(name, value)| name.as_str().len() + value.len() + LINE_BYTES);
        let size = body.len()
            + lines.sum::<usize>()
            + policy.tags.iter().map(|tag| tag.len() + 32).sum::<usize>();
        let (body, stamp) = (body.into_boxed_slice().into(), stamp(policy.outlives_deploy));
        let entry =
            Entry { status, headers, body, digest: OnceLock::new(), policy, stored: now, stamp };
        self.items.insert(key, (Item::Response(Arc::new(entry)), size));
        let size = variants.vary.bytes();
        self.items.insert(scope.key.clone(), (Item::Variants(Arc::new(variants)), size));
    }

    /// Replaces what there is for a request with a note that its response cannot be kept.
    pub(super) fn mark_uncacheable(&self, scope: &Scope<'_>, facts: &Facts<'_>, now: Instant) {
        let note = Item::Uncacheable { until: now + UNCACHEABLE_FOR, deploy: scope.deploy };
        self.items.insert(variant_key(scope, self.variants(scope).as_deref(), facts), (note, 0));
    }

    pub(super) fn remove(&self, key: &Vec<u8>) {
        self.items.remove(key);
    }
}

fn edition(vary: &Vary) -> u64 {
    let digest = Digest::of(format!("{vary:?}"));
    u64::from_le_bytes(std::array::from_fn(|index| digest.as_bytes()[index]))
}

fn variant_key(scope: &Scope<'_>, variants: Option<&Variants>, facts: &Facts<'_>) -> Vec<u8> {
    let mut key = Vec::with_capacity(scope.key.len() + facts.target.query().len() + 16);
    key.extend(&scope.key);
    key.extend(variants.map_or(0, |variants| variants.edition).to_le_bytes());
    variants.map_or(&Vary::default(), |variants| &variants.vary).extend_key(&mut key, facts);
    key
}

/// Copies the values, as each would otherwise keep alive the whole buffer that it was read into.
fn kept_headers(headers: &HeaderMap) -> HeaderMap {
    let dropped = [header::SET_COOKIE, header::CONTENT_LENGTH, header::DATE, header::AGE];
    let kept = headers.iter().filter(|(name, _)| !dropped.contains(name));
    let mut copy = HeaderMap::with_capacity(headers.keys_len() + 4);
    for (name, value) in kept {
        copy.append(
            name,
            HeaderValue::from_bytes(value.as_bytes()).unwrap_or_else(|_| value.clone()),
        );
    }
    copy
}
