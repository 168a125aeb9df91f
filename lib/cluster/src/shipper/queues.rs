//! The lines and counts that wait for the control plane, and which of them go next.
//!
//! Each site has a queue, a limit and a rate of its own, so a flood delays and drops only its own lines.
//! The oldest go first, and one notice takes their place.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
};

use tindra_protocol::{
    SiteName,
    fleet::{Counted, Line, Shipment, SiteCounts, SiteLog},
    guest::{Level, Source},
};

const MAX_SITE_BYTES: usize = 2 << 20;
const MAX_BYTES: usize = 32 << 20;
const MAX_SITES: usize = 10_000;
/// The most that one site ships: about 1 MiB a second.
const SITE_BYTES_PER_MS: usize = 1024;
/// A shipment takes no further line once it has this much of one site's, or of all.
const SITE_SHARE_BYTES: usize = 64 << 10;
const SHIPMENT_BYTES: usize = 256 << 10;
/// Each is one site's for one minute.
const MAX_COUNTS: usize = 20_000;
const SHIPMENT_COUNTS: usize = 32;
const MINUTE_MS: u64 = 60_000;

/// A site's name, and its ID if that is known.
pub(super) type Writer = (SiteName, Option<String>);

#[derive(Default)]
pub(super) struct Queues {
    sites: BTreeMap<Writer, Queue>,
    /// The sites, from the one that has waited longest.
    turns: VecDeque<Writer>,
    bytes: usize,
    /// By minute, then by site's name and ID, and whether they are its previews'.
    counts: BTreeMap<(u64, SiteName, String, bool), SiteCounts>,
    /// Lines, since the start.
    pub(super) dropped: u64,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<Line>,
    bytes: usize,
    /// Lines dropped that the owner has not been told of, and the time of the last.
    gap: Option<(u64, u64)>,
    /// What it has shipped is paid for by then.
    not_before: u64,
}

impl Queues {
    pub(super) fn push(&mut self, writer: Writer, line: Line) {
        let bytes = line.bytes();
        let Some(queue) = self.queue(writer) else { return self.dropped += 1 };
        queue.lines.push_back(line);
        queue.bytes += bytes;
        let shed = queue.shed_to(MAX_SITE_BYTES);
        self.bytes += bytes;
        self.note(shed);
        while self.bytes > MAX_BYTES
            && let Some(longest) = self.sites.values_mut().max_by_key(|queue| queue.bytes)
        {
            // Half, so that the search is seldom made.
            let shed = longest.shed_to(longest.bytes / 2);
            self.note(shed);
        }
    }

    /// For lines that were taken and will never be stored.
    pub(super) fn lose(&mut self, logs: Vec<SiteLog>) {
        for SiteLog { site, site_id, lines } in logs {
            self.dropped += lines.iter().filter(|line| line.dropped == 0).count() as u64;
            if let Some(queue) = self.queue((site, site_id)) {
                lines.iter().for_each(|line| queue.widen_gap(line));
            }
        }
    }

    pub(super) fn count(&mut self, Counted { site, site_id, is_preview, at, counts }: Counted) {
        self.counts
            .entry((at - at % MINUTE_MS, site, site_id, is_preview))
            .or_default()
            .add(&counts);
        if self.counts.len() > MAX_COUNTS {
            self.counts.pop_first();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty() && self.sites.values().all(Queue::is_empty)
    }

    /// What is due at `now`, a count of milliseconds that never goes back. It has no number yet.
    pub(super) fn take(&mut self, now: u64) -> Option<Shipment> {
        let (mut logs, mut bytes) = (Vec::new(), 0);
        for _ in 0..self.turns.len() {
            let Some(writer) = self.turns.pop_front_if(|_| bytes < SHIPMENT_BYTES) else { break };
            let queue = self.sites.get_mut(&writer).expect("only a queue has a turn");
            if queue.not_before <= now {
                if queue.is_empty() {
                    self.sites.remove(&writer);
                    continue;
                }
                let before = queue.bytes;
                let lines = queue.take(now);
                self.bytes -= before - queue.bytes;
                bytes += lines.iter().map(Line::bytes).sum::<usize>();
                logs.push(SiteLog { site: writer.0.clone(), site_id: writer.1.clone(), lines });
            }
            self.turns.push_back(writer);
        }
        let counts = std::iter::from_fn(|| self.counts.pop_first()).take(SHIPMENT_COUNTS);
        let counts: Vec<_> = counts
            .map(|((at, site, site_id, is_preview), counts)| Counted {
                site,
                site_id,
                is_preview,
                at,
                counts,
            })
            .collect();
        (!logs.is_empty() || !counts.is_empty()).then(|| Shipment {
            logs,
            counts,
            ..Shipment::default()
        })
    }

    fn queue(&mut self, writer: Writer) -> Option<&mut Queue> {
        if !self.sites.contains_key(&writer) {
            if self.sites.len() >= MAX_SITES {
                return None;
            }
            self.turns.push_back(writer.clone());
        }
        Some(self.sites.entry(writer).or_default())
    }

    fn note(&mut self, (lines, bytes): (u64, usize)) {
        self.dropped += lines;
        self.bytes -= bytes;
    }
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.gap.is_none()
    }

    /// Returns how many lines went, and their bytes.
    fn shed_to(&mut self, limit: usize) -> (u64, usize) {
        let (mut lines, before) = (0, self.bytes);
        while self.bytes > limit
            && let Some(line) = self.lines.pop_front()
        {
            self.bytes -= line.bytes();
            self.widen_gap(&line);
            lines += 1;
        }
        (lines, before - self.bytes)
    }

    fn widen_gap(&mut self, line: &Line) {
        let (lines, at) = self.gap.unwrap_or_default();
        self.gap = Some((lines + line.dropped.max(1), at.max(line.at)));
    }

    fn take(&mut self, now: u64) -> Vec<Line> {
        let mut lines = Vec::from_iter(mem::take(&mut self.gap).map(notice));
        let mut bytes = 0;
        while let Some(line) = self.lines.pop_front_if(|_| bytes < SITE_SHARE_BYTES) {
            bytes += line.bytes();
            lines.push(line);
        }
        self.bytes -= bytes;
        self.not_before = now + (bytes / SITE_BYTES_PER_MS) as u64;
        lines
    }
}

fn notice((dropped, at): (u64, u64)) -> Line {
    let lines = if dropped == 1 { "line was" } else { "lines were" };
    Line {
        at,
        level: Level::Warn,
        source: Source::Platform,
        function: None,
        request: None,
        deploy: None,
        message: format!(
            "{dropped} {lines} dropped here: the site logged faster than its log could be stored."
        ),
        dropped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE_BYTES: usize = 1024;

    fn writer(name: impl ToString) -> Writer {
        (name.to_string().parse().unwrap(), None)
    }

    fn write(queues: &mut Queues, site: impl ToString, bytes: usize) {
        let (writer, message) = (writer(site), "x".repeat(LINE_BYTES - Line::OVERHEAD_BYTES));
        for at in 0..(bytes / LINE_BYTES) as u64 {
            let line = Line { at, message: message.clone(), dropped: 0, ..notice((0, 0)) };
            queues.push(writer.clone(), line);
        }
    }

    fn drain(queues: &mut Queues, site: &str) -> Vec<Line> {
        let shipments = (1..).map_while(|second| queues.take(second * 1000));
        let logs = shipments.flat_map(|shipment| shipment.logs);
        logs.filter(|log| log.site.as_str() == site).flat_map(|log| log.lines).collect()
    }

    #[test]
    fn past_its_limit_a_site_loses_its_oldest_lines_and_is_told_how_many() {
        for excess in [0, 3] {
            let mut queues = Queues::default();
            write(&mut queues, "loud", MAX_SITE_BYTES + excess * LINE_BYTES);
            let (gaps, kept): (Vec<_>, Vec<_>) =
                drain(&mut queues, "loud").into_iter().partition(|line| line.dropped > 0);
            let excess = excess as u64;
            assert_eq!(gaps.iter().map(|gap| gap.dropped).sum::<u64>(), excess);
            assert!(kept.iter().map(|line| line.at).eq(excess..excess + 2048));
            assert_eq!((queues.dropped, queues.bytes, queues.sites.len()), (excess, 0, 0));
        }
    }

    #[test]
    fn a_full_node_drops_from_the_longest_queue() {
        let mut queues = Queues::default();
        for site in 0..MAX_BYTES / MAX_SITE_BYTES {
            write(&mut queues, site, MAX_SITE_BYTES);
        }
        assert_eq!(queues.dropped, 0);
        write(&mut queues, "quiet", 5 * LINE_BYTES);
        assert!(queues.dropped > 0 && queues.bytes <= MAX_BYTES);
        assert!(drain(&mut queues, "quiet").iter().map(|line| line.at).eq(0..5));
    }

    #[test]
    fn a_flood_is_paced_and_holds_up_no_other_site() {
        let mut queues = Queues::default();
        write(&mut queues, "loud", MAX_SITE_BYTES);
        assert_eq!(queues.take(0).unwrap().logs[0].lines.len(), 64);
        write(&mut queues, "quiet", LINE_BYTES);
        let mut sites = |now| -> Vec<_> {
            let logs = queues.take(now).unwrap_or_default().logs;
            logs.iter().map(|log| log.site.to_string()).collect()
        };
        assert_eq!(sites(1), ["quiet"]);
        assert!(sites(63).is_empty());
        assert_eq!(sites(64), ["loud"]);
    }

    #[test]
    fn a_refused_shipment_becomes_a_gap_and_is_counted_once() {
        let mut queues = Queues::default();
        write(&mut queues, "shop", 4 * LINE_BYTES);
        for now in [0, 100] {
            let refused = queues.take(now).unwrap();
            queues.lose(refused.logs);
        }
        assert_eq!(drain(&mut queues, "shop"), [notice((4, 3))]);
        assert_eq!(queues.dropped, 4);
    }

    #[test]
    fn sites_and_counts_have_limits() {
        let mut queues = Queues::default();
        (0..=MAX_SITES).for_each(|site| write(&mut queues, site, LINE_BYTES));
        assert_eq!((queues.sites.len(), queues.dropped), (MAX_SITES, 1));

        let one = SiteCounts { cache_hits: 1, ..SiteCounts::default() };
        for minute in 0..=MAX_COUNTS as u64 {
            for now in [minute * MINUTE_MS, (minute + 1) * MINUTE_MS - 1] {
                let (site, site_id) = (writer("shop").0, "id".into());
                queues.count(Counted {
                    site,
                    site_id,
                    is_preview: false,
                    at: now,
                    counts: one.clone(),
                });
            }
        }
        assert_eq!(queues.counts.len(), MAX_COUNTS);
        let oldest = &queues.take(0).unwrap().counts[0];
        assert_eq!((oldest.at, oldest.counts.cache_hits), (MINUTE_MS, 2));
    }
}
