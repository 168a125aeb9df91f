//! Divides a site's visitors between its published deploy and a canary, and counts what each side gives them.
//!
//! A visitor has a number below 10,000, and gets the canary once its share covers that. So a visitor changes
//! sides at most once, and on every edge alike.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, StatusCode, header};
use parking_lot::RwLock;
use tindra_net::BriefLock;
use tindra_protocol::{
    Digest, StartKind,
    api::DeployId,
    fleet::{CanaryCounts, CanaryView},
};

use crate::{client::Client, counts::Observed, headers};

const COOKIE: &str = "tindra-canary";
const NUMBERS: u32 = 10_000;
const COOKIE_SECONDS: u32 = 24 * 3600;

#[derive(Default)]
pub(crate) struct Canaries {
    /// Saves every request the lock while there is none.
    any: AtomicBool,
    by_site: RwLock<HashMap<String, Running>>,
}

#[derive(Clone)]
pub(crate) struct Running {
    view: CanaryView,
    counts: Arc<BriefLock<CanaryCounts>>,
}

/// Where one request goes.
pub(crate) struct Side {
    pub is_new: bool,
    counts: Arc<BriefLock<CanaryCounts>>,
    /// For a visitor who has none yet.
    cookie: Option<HeaderValue>,
}

impl Canaries {
    pub(crate) fn set(&self, views: &BTreeMap<String, CanaryView>) {
        let mut by_site = self.by_site.write();
        let running = |(site, &view): (&String, &CanaryView)| {
            let same = by_site.get(site).filter(|known| known.view.started_at == view.started_at);
            let fresh = || {
                Arc::new(BriefLock::new(CanaryCounts {
                    started_at: view.started_at,
                    ..CanaryCounts::default()
                }))
            };
            (
                site.clone(),
                Running { view, counts: same.map_or_else(fresh, |known| known.counts.clone()) },
            )
        };
        *by_site = views.iter().map(running).collect();
        self.any.store(!views.is_empty(), Relaxed);
    }

    pub(crate) fn of(&self, site_id: &str) -> Option<Running> {
        self.any.load(Relaxed).then(|| self.by_site.read().get(site_id).cloned())?
    }

    pub(crate) fn counts(&self) -> BTreeMap<String, CanaryCounts> {
        self.by_site
            .read()
            .iter()
            .map(|(site, running)| (site.clone(), running.counts.lock().clone()))
            .collect()
    }
}

impl Running {
    pub(crate) fn deploy(&self) -> DeployId {
        self.view.deploy
    }

    /// It takes the cookie out of `headers`, so that neither the site nor the cache sees it.
    pub(crate) fn assign(&self, client: Client, headers: &mut HeaderMap) -> Side {
        let CanaryView { percent, started_at, .. } = self.view;
        let read = |value: &[u8]| {
            let (canary, number) = str::from_utf8(value).ok()?.split_once('.')?;
            number
                .parse()
                .ok()
                .filter(|number| *number < NUMBERS && canary.parse() == Ok(started_at))
        };
        let kept = headers::cookies(headers, COOKIE).find_map(read);
        headers::remove_cookie(headers, COOKIE);
        let number = kept.unwrap_or_else(|| draw(started_at, client, headers));
        let cookie = kept.is_none().then(|| {
            let secure = if client.https { "; Secure" } else { "" };
            headers::ascii(format!("{COOKIE}={started_at}.{number}; Path=/; Max-Age={COOKIE_SECONDS}; HttpOnly; SameSite=Lax{secure}"))
        });
        Side { is_new: number < percent * (NUMBERS / 100), counts: self.counts.clone(), cookie }
    }
}

/// From the address and the browser, so that one who keeps no cookies stays on a side too. A loopback address is
/// a proxy's, and tells no visitors apart.
fn draw(canary: u64, client: Client, headers: &HeaderMap) -> u32 {
    if client.ip.to_canonical().is_loopback() {
        return fastrand::u32(..NUMBERS);
    }
    let browser = headers::text(headers, header::USER_AGENT).unwrap_or_default();
    let [a, b, c, d, ..] = *Digest::of(format!("{canary} {} {browser}", client.ip)).as_bytes();
    u32::from_be_bytes([a, b, c, d]) % NUMBERS
}

impl Side {
    pub(crate) fn count(&self, status: StatusCode, observed: Observed, took: Duration) {
        let mut counts = self.counts.lock();
        let side = if self.is_new { &mut counts.new } else { &mut counts.old };
        side.requests += 1;
        side.site_errors += u64::from(status.as_u16() >= 500);
        // A new deploy has an empty cache and, with few visitors, sleeps more. Neither makes it slower.
        let was_cold = observed.start.is_some_and(|kind| kind > StartKind::Thawed);
        if status.as_u16() < 500 && !was_cold && observed.cache_hit != Some(true) {
            side.add_latency(took);
        }
    }

    pub(crate) fn mark(self, headers: &mut HeaderMap) {
        // For caches between the edge and the visitor.
        headers.append(header::VARY, HeaderValue::from_static("Cookie"));
        if let Some(cookie) = self.cookie {
            headers.append(header::SET_COOKIE, cookie);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitor_with_no_cookie_keeps_a_side_and_only_ever_moves_to_the_new_one() {
        let canaries = Canaries::default();
        let on_new = |percent| {
            canaries.set(
                &[("id".into(), CanaryView { deploy: DeployId([1; 6]), percent, started_at: 7 })]
                    .into(),
            );
            let is_new = |number: &u32| {
                let client = Client {
                    ip: std::net::Ipv4Addr::from(0xc612_0000 + number).into(),
                    https: true,
                };
                canaries.of("id").unwrap().assign(client, &mut HeaderMap::new()).is_new
            };
            (0..2000).filter(is_new).collect::<Vec<_>>()
        };
        let [few, again, more, all] = [5, 5, 25, 100].map(on_new);
        assert!(few == again && few.iter().all(|visitor| more.contains(visitor)));
        assert!(
            (70..130).contains(&few.len()) && (440..560).contains(&more.len()) && all.len() == 2000
        );
    }
}
