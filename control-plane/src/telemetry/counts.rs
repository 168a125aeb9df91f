//! The table of counts, which has each of them twice: by the minute, and for longer by the hour.

use tindra_protocol::{
    api::Stats,
    fleet::{Counted, SiteCounts},
};

use crate::{
    Error, Result,
    store::{Db, Int, JsonText, Tx, args, json},
};

const MINUTE: u64 = 60_000;
pub(super) const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const MINUTES_KEPT: u64 = 2 * DAY;
const HOURS_KEPT: u64 = 90 * DAY;

const MAX_POINTS: u64 = 1500;
/// The default step is the first of these that gives no more than [`USUAL_POINTS`].
const USUAL_STEPS: [u64; 7] = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 2 * HOUR, 6 * HOUR, DAY];
const USUAL_POINTS: u64 = 120;

/// The points of a time series.
#[derive(Debug, PartialEq)]
pub(super) struct Window {
    start: u64,
    step: u64,
    points: u64,
}

impl Window {
    /// From the step that holds `since`, or the oldest that is kept, to the one that holds `now`.
    pub(super) fn new(since: u64, step: Option<u64>, now: u64) -> Result<Self> {
        let since = since.clamp(now.saturating_sub(HOURS_KEPT), now);
        let usual = USUAL_STEPS.into_iter().find(|step| now - since <= step * USUAL_POINTS);
        let step = step.or(usual).unwrap_or(DAY);
        let invalid = |advice: &str| Err(Error::Invalid(advice.into()));
        if !(MINUTE..=HOURS_KEPT).contains(&step) || !step.is_multiple_of(MINUTE) {
            return invalid("`step` is a whole number of minutes, from one minute to 90 days");
        }
        if !step.is_multiple_of(HOUR) && now - since > MINUTES_KEPT + MINUTE {
            return invalid("minutes are kept for 2 days: give a `step` of whole hours");
        }
        let points = now / step - since / step + 1;
        if points > MAX_POINTS {
            return invalid(&format!("that is over {MAX_POINTS} points: give a longer `step`"));
        }
        Ok(Self { start: since - since % step, step, points })
    }
}

impl Db {
    pub(super) async fn stats(
        &mut self,
        site: &str,
        window: &Window,
        of_previews: bool,
    ) -> Result<Stats> {
        let &Window { start, step, points } = window;
        let stored = if step.is_multiple_of(HOUR) { HOUR } else { MINUTE };
        let sql = "SELECT at, CASE WHEN $4 = 1 THEN preview_counts ELSE counts END FROM log_counts
                   WHERE site = $1 AND step = $2 AND at >= $3 ORDER BY at";
        let rows = self.all(sql, args![site, stored, start, of_previews]).await?.into_iter();
        let mut rows =
            rows.map(|(Int(at), JsonText::<SiteCounts>(counts))| (at, counts)).peekable();

        let mut total = SiteCounts::default();
        let point = |number| {
            let (at, mut sum) = (start + number * step, SiteCounts::default());
            while let Some((_, counts)) = rows.next_if(|row| row.0 < at + step) {
                sum.add(&counts);
            }
            total.add(&sum);
            sum.traffic(at)
        };
        let points = (0..points).map(point).collect();
        Ok(Stats { step_ms: step, points, total: total.traffic(start) })
    }
}

impl Tx {
    /// The site must be locked.
    pub(super) async fn add_counts(&mut self, counted: &Counted) -> Result<()> {
        let Counted { site_id: site, is_preview, at, counts, .. } = counted;
        for step in [MINUTE, HOUR] {
            let at = at - at % step;
            let sql = "SELECT counts, preview_counts FROM log_counts WHERE site = $1 AND step = $2 AND at = $3";
            let row = self.first(sql, args![site, step, at]).await?;
            let mut sums: [SiteCounts; 2] = row
                .map(|(JsonText(production), JsonText(previews))| [production, previews])
                .unwrap_or_default();
            sums[usize::from(*is_preview)].add(counts);
            let sql = "INSERT INTO log_counts (site, step, at, counts, preview_counts) VALUES ($1, $2, $3, $4, $5)
                       ON CONFLICT (site, step, at) DO UPDATE SET counts = $4, preview_counts = $5";
            self.execute(sql, args![site, step, at, json(&sums[0]), json(&sums[1])]).await?;
        }
        Ok(())
    }

    pub(super) async fn trim_counts(&mut self, site: &str, now: u64) -> Result<()> {
        for (step, kept) in [(MINUTE, MINUTES_KEPT), (HOUR, HOURS_KEPT)] {
            let sql = "DELETE FROM log_counts WHERE site = $1 AND step = $2 AND at < $3";
            self.execute(sql, args![site, step, now.saturating_sub(kept + step)]).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1000 * DAY + 1;

    #[test]
    fn the_default_step_suits_the_range_and_what_is_kept() {
        let step = |ago| Window::new(NOW - ago, None, NOW).unwrap().step;
        assert_eq!([HOUR, DAY, 2 * DAY, 7 * DAY].map(step), [MINUTE, 15 * MINUTE, HOUR, 2 * HOUR]);
        let all = Window { start: 910 * DAY, step: DAY, points: 91 };
        assert_eq!(Window::new(0, None, NOW).unwrap(), all);
        assert_eq!(Window::new(u64::MAX, None, NOW).unwrap().points, 1);
    }

    #[test]
    fn a_step_that_cannot_be_served_is_refused_with_advice() {
        let window = |ago, step| Window::new(NOW - ago, Some(step), NOW);
        assert_eq!(window((MAX_POINTS - 1) * MINUTE, MINUTE).unwrap().points, MAX_POINTS);
        for (ago, step, advice) in [
            (MAX_POINTS * MINUTE, MINUTE, "longer"),
            (3 * DAY, 30 * MINUTE, "whole hours"),
            (HOUR, 0, "number of minutes"),
            (HOUR, MINUTE + 1, "number of minutes"),
            (HOUR, u64::MAX, "number of minutes"),
        ] {
            assert!(window(ago, step).unwrap_err().to_string().contains(advice), "{step}");
        }
    }
}
