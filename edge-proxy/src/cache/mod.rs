//! The response cache, in memory, shared by all sites under one byte limit.
//!
//! `policy` says what may be kept and for how long, `vary` under which key, and `store` keeps it. This
//! file answers from it for cached functions and proxy rules; `api` does for the `caches` global.

pub(crate) mod api;
pub(crate) mod fill;
mod policy;
pub(crate) mod purge;
pub(crate) mod purge_call;
mod status;
mod store;
mod vary;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use http::{HeaderValue, Method, header};
use parking_lot::Mutex;
use tindra_net::body;
use tindra_protocol::{
    SiteName,
    api::{Purge, PurgeNews},
};

pub(crate) use self::store::Source;
use self::{
    fill::{Fill, Locks, Recorder},
    purge::Purges,
    status::{HIT, HIT_STALE, METHOD, MISS, STALE, STATUS},
    store::{Entry, Found, Scope, Store},
};
use crate::{
    Config, Response,
    coding::{self, Coding},
    headers,
    lifecycle::Lifecycle,
    origin::{
        conditional::{self, Part},
        objects::{self, Objects},
    },
    request::{Request, RequestContext},
};

/// Fills that one request waits for. The first may only teach what the URL varies by.
const MAX_WAITS: usize = 3;

pub(crate) struct Cache {
    store: Arc<Store>,
    recorder: Arc<Recorder>,
    objects: Arc<Objects>,
    fill_timeout: Duration,
    locks: Arc<Locks>,
    purges: Mutex<HashMap<SiteName, Weak<Purges>>>,
}

impl Cache {
    pub(crate) fn new(config: &Config, objects: Arc<Objects>, lifecycle: Arc<Lifecycle>) -> Self {
        let store = Arc::new(Store::new(&config.sizes));
        let recorder =
            Recorder { store: store.clone(), lifecycle, abandon_after: config.timeouts.invoke };
        Self {
            store,
            recorder: Arc::new(recorder),
            objects,
            fill_timeout: config.timeouts.cache_fill,
            locks: Arc::default(),
            purges: Mutex::default(),
        }
    }

    /// The record of purges that all of a site's deploys share.
    pub(crate) fn purges_of(&self, site: &SiteName) -> Arc<Purges> {
        let mut sites = self.purges.lock();
        if sites.len() == sites.capacity() {
            sites.retain(|_, purges| purges.strong_count() > 0);
        }
        sites.get(site).and_then(Weak::upgrade).unwrap_or_else(|| {
            let purges = Arc::new(Purges::new());
            sites.insert(site.clone(), Arc::downgrade(&purges));
            purges
        })
    }

    pub(crate) fn apply_purges(&self, news: &PurgeNews) {
        if news.everything {
            self.purges.lock().values().filter_map(Weak::upgrade).for_each(|site| site.purge(None));
        }
        for Purge { site, tags } in &news.purges {
            self.purges_of(site).purge(tags.as_deref());
        }
    }
}

pub(crate) enum Lookup {
    /// With a fill, the response is stale and the caller is the one to refresh it.
    Hit(Response, Option<Fill>),
    Miss(Fill),
}

/// Looks for a response, waiting for it if another request is already fetching it.
pub(crate) async fn look_up(
    cache: &Cache,
    context: &RequestContext,
    request: &Request,
    source: Source,
    coding: Option<Coding>,
    may_wait: bool,
) -> Lookup {
    if !request.only_reads() || request.websocket {
        return Lookup::Miss(Fill::passing(METHOD));
    }
    let (scope, facts) =
        (Scope::of_response(context, &request.target, &source), context.facts(request));
    let fill =
        |status, lock| Fill::new(&cache.recorder, context, request, source.clone(), status, lock);
    let mut waits = if may_wait { MAX_WAITS } else { 0 };
    loop {
        let now = Instant::now();
        let (key, found) = cache.store.find(&scope, &facts, now);
        let status = match found {
            Found::Fresh(entry) => {
                return Lookup::Hit(
                    respond(&cache.objects, request, &entry, coding, HIT).await,
                    None,
                );
            }
            Found::Stale(entry) => {
                let refresh = cache.locks.take(key).ok().map(|lock| fill(STALE, Some(lock)));
                return Lookup::Hit(
                    respond(&cache.objects, request, &entry, coding, HIT_STALE).await,
                    refresh,
                );
            }
            _ if request.method == Method::HEAD => return Lookup::Miss(Fill::passing(MISS)),
            Found::Uncacheable => return Lookup::Miss(fill(MISS, None)),
            Found::Expired => STALE,
            // Most of what is proxied or rendered is never stored, and a long poll must not hold up the next.
            Found::Nothing if !matches!(source, Source::Functions) => {
                return Lookup::Miss(fill(MISS, None));
            }
            Found::Nothing => MISS,
        };
        match cache.locks.take(key) {
            // A fill may have ended between the look and the lock.
            Ok(_) if matches!(cache.store.find(&scope, &facts, now).1, Found::Fresh(_)) => {}
            Ok(lock) => return Lookup::Miss(fill(status, Some(lock))),
            Err(_) if waits == 0 => return Lookup::Miss(fill(status, None)),
            Err(other) => {
                let ended = Box::pin(tokio::time::timeout(cache.fill_timeout, other.cancelled()));
                waits = if ended.await.is_ok() { waits - 1 } else { 0 };
            }
        }
    }
}

async fn respond(
    objects: &Objects,
    request: &Request,
    entry: &Entry,
    coding: Option<Coding>,
    cache_status: &'static str,
) -> Response {
    let (mut status, mut headers) = (entry.status, entry.headers.clone());
    headers.insert(header::AGE, entry.age(Instant::now()).as_secs().into());
    headers.append(STATUS, HeaderValue::from_static(cache_status));
    let length = entry.body.len() as u64;
    let negotiable = coding::negotiable(&mut headers, Some(length));
    let coding =
        coding.filter(|_| negotiable && objects.fits(length) && request.method == Method::GET);
    let content = match (conditional::select(request, &mut status, &mut headers, length), coding) {
        (Part::Nothing, _) => Default::default(),
        (Part::Range(range), _) => objects::slice(&entry.body, range),
        (Part::Whole, None) => entry.body.clone(),
        (Part::Whole, Some(coding)) => {
            let compressed =
                objects.compressed(entry.digest(), coding, async { Ok(entry.body.clone()) }).await;
            compressed
                .inspect(|_| coding.label(&mut headers))
                .unwrap_or_else(|_| entry.body.clone())
        }
    };
    headers::response(status, headers, body::full(content))
}
