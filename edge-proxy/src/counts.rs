//! What the edge counts: for each site's owner, and in total for the operator's metrics.

use std::{collections::HashMap, mem, time::Duration};

use http::StatusCode;
use tindra_daemon::Metrics;
use tindra_net::{PerWorker, unix_millis};
use tindra_protocol::{
    ErrorCode, Fault, SiteName, StartKind,
    call::About,
    context::PRODUCTION,
    fleet::{Counted, SiteCounts},
};

/// What a request met on its way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Observed {
    /// Whether the cache had the response, if it was asked.
    pub cache_hit: Option<bool>,
    /// The coldest start, if a function ran.
    pub start: Option<StartKind>,
    pub error: Option<ErrorCode>,
}

pub(crate) struct Counts(PerWorker<Shard>);

#[derive(Default)]
struct Shard {
    /// At most one for each site that was served since they were last taken, by its ID. Production's come
    /// first, and then the previews'.
    sites: [HashMap<String, (SiteName, SiteCounts)>; 2],
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    all: SiteCounts,
    errors: HashMap<ErrorCode, u64>,
    waited: Duration,
}

impl Counts {
    pub(crate) fn new(workers: usize) -> Self {
        Self(PerWorker::new(workers))
    }

    /// `took` is the time to the response's headers.
    pub(crate) fn count(
        &self,
        site: Option<(&SiteName, &About)>,
        status: StatusCode,
        observed: Observed,
        took: Duration,
    ) {
        let bucket = SiteCounts::latency_bucket(took);
        let Shard { sites, totals } = &mut *self.0.own();
        add(&mut totals.all, status, observed, bucket);
        totals.waited += took;
        if let Some(code) = observed.error {
            *totals.errors.entry(code).or_default() += 1;
        }
        let Some((site, about)) = site else { return };
        // A deploy that skew protection reaches is not published, and is no preview either.
        let is_preview = !about.published && about.deploy_context != PRODUCTION;
        let (sites, id) = (&mut sites[usize::from(is_preview)], &about.site_id);
        let (_, counts) = match sites.get_mut(id) {
            Some(known) => known,
            None => sites.entry(id.into()).or_insert((site.clone(), SiteCounts::default())),
        };
        add(counts, status, observed, bucket);
    }

    /// Each site's traffic since the last call.
    pub(crate) fn take(&self) -> Vec<Counted> {
        let mut merged = HashMap::<_, SiteCounts>::new();
        for sites in self.0.each().map(|mut shard| mem::take(&mut shard.sites)) {
            for (is_preview, sites) in [false, true].into_iter().zip(sites) {
                for (id, (site, counts)) in sites {
                    merged.entry((site, id, is_preview)).or_default().add(&counts);
                }
            }
        }
        let at = unix_millis();
        merged
            .into_iter()
            .map(|((site, site_id, is_preview), counts)| Counted {
                site,
                site_id,
                is_preview,
                at,
                counts,
            })
            .collect()
    }

    pub(crate) fn expose(&self, metrics: &mut Metrics) {
        let mut sum = Totals::default();
        for shard in self.0.each() {
            let Totals { all, errors, waited } = &shard.totals;
            sum.all.add(all);
            errors.iter().for_each(|(code, count)| *sum.errors.entry(*code).or_default() += count);
            sum.waited += *waited;
        }
        let Totals { all, errors, waited } = sum;

        let classes = (1..).zip(all.statuses).map(|(n, count)| (format!("{n}xx"), count));
        metrics
            .family(
                "tindra_edge_requests_total",
                "Responses to visitors, by the class of their status",
            )
            .by("status", classes);
        let by_code = metrics.family("tindra_edge_errors_total", "Responses with an error code");
        for code in ErrorCode::ALL {
            let fault = format!("{:?}", code.fault()).to_lowercase();
            let labels = vec![("code", code.to_string()), ("fault", fault)];
            by_code.labelled(labels, errors.get(code).copied().unwrap_or(0));
        }
        metrics
            .family("tindra_edge_cache_lookups_total", "Requests that reached the cache")
            .by("result", [("hit", all.cache_hits), ("miss", all.cache_misses)]);
        let (help, bounds) = ("Time to a response's headers", SiteCounts::latency_bounds());
        metrics.family("tindra_edge_response_seconds", help).histogram(
            &bounds,
            &all.latency,
            waited,
        );
    }
}

fn add(counts: &mut SiteCounts, status: StatusCode, observed: Observed, latency_bucket: usize) {
    counts.latency[latency_bucket] += 1;
    // A function may answer with a status of up to 999.
    counts.statuses[usize::from(status.as_u16() / 100).clamp(1, 5) - 1] += 1;
    match observed.error.map(ErrorCode::fault) {
        Some(Fault::Site) => counts.site_errors += 1,
        Some(Fault::Platform) => counts.platform_errors += 1,
        None if status.as_u16() >= 500 => counts.site_errors += 1,
        Some(Fault::Visitor) | None => {}
    }
    match observed.cache_hit {
        Some(true) => counts.cache_hits += 1,
        Some(false) => counts.cache_misses += 1,
        None => {}
    }
    if let Some(kind) = observed.start {
        counts.starts[kind as usize] += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_counts_are_taken_once_and_the_totals_stay() {
        let (counts, site) = (Counts::new(1), "shop".parse().unwrap());
        let failed = Observed {
            error: Some(ErrorCode::FunctionError),
            start: Some(StartKind::Pooled),
            cache_hit: None,
        };
        let hit = Observed { cache_hit: Some(true), ..Observed::default() };
        let unknown = Observed { error: Some(ErrorCode::UnknownSite), ..Observed::default() };
        let about = crate::DeploySpec::new(SiteName::clone(&site), Default::default()).about;
        for (site, status, observed, micros) in [
            (Some((&site, &about)), 999, failed, 500),
            (Some((&site, &about)), 200, hit, 501),
            (None, 404, unknown, 1),
        ] {
            counts.count(site, status.try_into().unwrap(), observed, Duration::from_micros(micros));
        }
        let [Counted { site: name, counts: taken, .. }] = &counts.take()[..] else { panic!() };
        assert_eq!((name, taken.statuses, taken.starts), (&site, [0, 1, 0, 0, 1], [0, 0, 0, 1, 0]));
        assert_eq!((taken.site_errors, taken.platform_errors, taken.cache_hits), (1, 0, 1));
        assert!(counts.take().is_empty());

        let mut metrics = Metrics::default();
        counts.expose(&mut metrics);
        let text = metrics.encode();
        for line in [
            "tindra_edge_requests_total{status=\"4xx\"} 1",
            "tindra_edge_errors_total{code=\"function_error\",fault=\"site\"} 1",
            "tindra_edge_response_seconds_bucket{le=\"0.0005\"} 2",
            "tindra_edge_response_seconds_bucket{le=\"+Inf\"} 3",
        ] {
            assert!(text.lines().any(|found| found == line), "{line}");
        }
    }
}
