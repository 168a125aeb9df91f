//! `tindra doctor --bench`: the time to the first byte for each kind of start.

use std::{fmt, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::trial::{Answer, Isolation, Trials};

/// Slowest first.
const KINDS: [&str; 4] = ["booted", "pooled", "restored", "warm"];
const IDLE: &str = "--idle-timeout=200ms";
/// Before each wake, for the last instance to stop and the pool to refill. A slow host gets longer.
const REST: Duration = Duration::from_millis(600);
const BOOTS: usize = 3;
const WARM_REQUESTS: usize = 200;

#[derive(Serialize)]
pub(super) struct Figures {
    isolation: Isolation,
    /// From connecting, by kind of start.
    first_byte: Vec<Row>,
    /// Within the kind that wakes a site from zero, by `Server-Timing`.
    wake_stages: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: String,
    samples: usize,
    median_ms: f64,
    least_ms: f64,
    most_ms: f64,
}

impl Row {
    fn of(name: &str, millis: impl Iterator<Item = f64>) -> Option<Self> {
        let mut millis: Vec<_> = millis.collect();
        millis.sort_by(f64::total_cmp);
        let (samples, least_ms, most_ms) = (millis.len(), *millis.first()?, *millis.last()?);
        let median_ms = millis[(samples - 1) / 2].midpoint(millis[samples / 2]);
        Some(Self { name: name.into(), samples, median_ms, least_ms, most_ms })
    }
}

fn waking_kind(isolation: Isolation) -> &'static str {
    if isolation == Isolation::Firecracker { "restored" } else { "pooled" }
}

pub(super) fn run(trials: &Trials, isolation: Isolation, wakes: usize) -> Result<Figures> {
    tracing::info!("Timing starts under {isolation} isolation");
    let mut answers = Vec::new();
    // A new variable makes a new service, which has no snapshot yet.
    for boot in 0..BOOTS.min(wakes) {
        let variable = format!("--env=BOOT={boot}");
        answers.push(trials.start(isolation, &["--pool-size=0", &variable])?.request()?);
    }

    let waking = waking_kind(isolation);
    let trial = trials.start(isolation, &[IDLE, "--env=BOOT=none"])?;
    let (mut rest, mut woken) = (REST, 0);
    // Under Firecracker the first is pooled, and has the service's snapshot made.
    let mut first = true;
    while woken < wakes {
        sleep(rest);
        let answer = trial.request()?;
        if answer.kind == waking {
            woken += 1;
        } else if !first {
            ensure!(rest < trials.timeout, "the site is {}, and never {waking}", answer.kind);
            rest = (rest * 2).max(answer.first_byte);
        }
        first = false;
        answers.push(answer);
    }
    for _ in 0..WARM_REQUESTS {
        answers.push(trial.request()?);
    }
    Ok(summarise(isolation, &answers))
}

/// Each answer counts under the kind that the server gave it, whatever was intended.
fn summarise(isolation: Isolation, answers: &[Answer]) -> Figures {
    let of_kind = |kind| answers.iter().filter(move |answer| answer.kind == kind);
    let row = |kind| Row::of(kind, of_kind(kind).map(|it| it.first_byte.as_secs_f64() * 1e3));
    let stages = || of_kind(waking_kind(isolation)).map(|answer| &answer.stages);
    let stage = |(name, _): &(String, f64)| {
        Row::of(name, stages().flatten().filter(|(of, _)| of == name).map(|&(_, millis)| millis))
    };
    Figures {
        isolation,
        first_byte: KINDS.into_iter().filter_map(row).collect(),
        wake_stages: stages().take(1).flatten().filter_map(stage).collect(),
    }
}

/// Tables in Markdown, with their columns lined up.
impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let isolation = self.isolation;
        writeln!(out, "A hello-world function under {isolation} isolation, over loopback, in ms.")?;
        if isolation == Isolation::Process {
            writeln!(out, "This isolation has no snapshots, so there is no restore to time.")?;
        }
        let inside = format!("Inside {}", waking_kind(isolation));
        for (head, rows) in [("To first byte", &self.first_byte), (&inside, &self.wake_stages)] {
            writeln!(out, "\n| {head:15} |   Median |    Least |     Most | Samples |")?;
            writeln!(out, "|-----------------|---------:|---------:|---------:|--------:|")?;
            for Row { name, samples, median_ms, least_ms, most_ms } in rows {
                let times = format!("{median_ms:8.2} | {least_ms:8.2} | {most_ms:8.2}");
                writeln!(out, "| {name:15} | {times} | {samples:7} |")?;
            }
        }
        writeln!(out, "\nStages overlap: edge holds invoke, which holds start and function.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_start_of_another_kind_is_not_counted_as_a_restore() {
        let answer = |(kind, millis): (&str, u32)| Answer {
            kind: kind.into(),
            first_byte: Duration::from_millis(millis.into()),
            stages: vec![("start".into(), f64::from(millis) - 1.0)],
        };
        let answers = [("restored", 9), ("pooled", 40), ("restored", 5), ("warm", 2)].map(answer);
        let Figures { first_byte, wake_stages, .. } = summarise(Isolation::Firecracker, &answers);
        let rows: Vec<_> =
            first_byte.iter().map(|row| (&*row.name, row.samples, row.median_ms.round())).collect();
        assert_eq!(rows, [("pooled", 1, 40.0), ("restored", 2, 7.0), ("warm", 1, 2.0)]);
        assert_eq!((wake_stages[0].least_ms, wake_stages[0].most_ms), (4.0, 8.0));
    }
}
