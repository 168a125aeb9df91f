//! Joins a trace's three files into one record for each function.

use std::collections::HashMap;
use std::io::Read;

use super::table::{Row, Source, Table, TraceError};

/// A function's calls in one minute, and its memory in MB, are at most this.
const MAX_COUNT: f64 = 1e7;
/// A run lasts a day at most.
const MAX_RUN_MS: f64 = 86_400_000.0;
/// A trace spans a year at most.
const MAX_MINUTES: u32 = 366 * 24 * 60;
const PERCENTILES: [u8; 7] = [0, 1, 25, 50, 75, 99, 100];

#[derive(Debug, PartialEq)]
pub(super) struct Function {
    pub(super) owner: u64,
    pub(super) on_timer: bool,
    pub(super) memory_mib: u32,
    /// Minutes from the start of the trace, in order, with the calls in each. Zeroes are left out.
    pub(super) calls: Vec<(u32, u32)>,
    /// Points of the run time's distribution: a share from 0 to 1, and milliseconds.
    pub(super) run_ms: Vec<(f64, f64)>,
}

/// Functions, with their calls by minute, their run times and their memory.
#[derive(Debug, PartialEq)]
pub struct Trace {
    pub(super) functions: Vec<Function>,
    pub(super) minutes: u32,
    skipped: usize,
}

impl Trace {
    /// Memory may be given by function or, as in the original dataset, by application. An
    /// application's memory is then divided among its functions.
    pub fn read(
        invocations: Source<impl Read>,
        durations: Source<impl Read>,
        memory: Source<impl Read>,
    ) -> Result<Self, TraceError> {
        let (invocations, durations, memory) =
            (Table::read(invocations)?, Table::read(durations)?, Table::read(memory)?);
        let minutes = minute_columns(&invocations)?;
        let (function_id, calls_id) =
            (Id::shared(&durations, &invocations)?, Id::shared(&invocations, &durations)?);
        durations.required("HashFunction")?;
        invocations.required("HashFunction")?;
        let run_times = read_run_times(&durations, &function_id)?;
        let memory_id = Id::shared(&invocations, &memory)?;
        let mut sizes = read_sizes(&memory, &Id::shared(&memory, &invocations)?)?;
        let (owner, trigger) = (invocations.column("HashOwner")?, invocations.column("Trigger")?);

        let mut owners = HashMap::new();
        let (mut found, mut skipped) = (Vec::new(), 0);
        invocations.for_each(|row| {
            let calls = read_calls(&row, &minutes, &invocations)?;
            let size_id = memory_id.of(&row)?;
            let (Some(run_ms), Some((_, sharers))) =
                (run_times.get(&calls_id.of(&row)?), sizes.get_mut(&size_id))
            else {
                skipped += 1;
                return Ok(());
            };
            *sharers += 1;
            let next_owner = owners.len() as u64;
            let owner = *owners
                .entry(owner.map(|column| row.text(column).to_lowercase()))
                .or_insert(next_owner);
            let on_timer =
                trigger.is_some_and(|column| row.text(column).eq_ignore_ascii_case("timer"));
            found.push((
                size_id,
                Function { owner, on_timer, memory_mib: 0, calls, run_ms: run_ms.clone() },
            ));
            Ok(())
        })?;
        if found.is_empty() {
            let problem = match skipped {
                0 => "there are no functions below the header",
                _ => {
                    "none of these functions has both a run time and a memory size in the other two files"
                }
            };
            return Err(invocations.header_error(problem.to_owned()));
        }
        let functions = found.into_iter().map(|(id, function)| {
            let (megabytes, sharers) = sizes[&id];
            Function {
                memory_mib: whole((megabytes / f64::from(sharers)).ceil()).max(1),
                ..function
            }
        });
        Ok(Self {
            functions: functions.collect(),
            minutes: minutes.last().map_or(0, |last| last.0 + 1),
            skipped,
        })
    }

    pub fn functions(&self) -> usize {
        self.functions.len()
    }

    /// Functions left out for want of a run time or a memory size.
    pub fn skipped(&self) -> usize {
        self.skipped
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "callers pass whole numbers that were checked against a limit"
)]
fn whole(number: f64) -> u32 {
    number as u32
}

/// The columns that tie one file's rows to another's.
struct Id(Vec<(usize, &'static str)>);

impl Id {
    fn shared(table: &Table, other: &Table) -> Result<Self, TraceError> {
        let mut columns = Vec::new();
        for name in ["HashOwner", "HashApp", "HashFunction"] {
            if let (Some(column), Some(_)) = (table.column(name)?, other.column(name)?) {
                columns.push((column, name));
            }
        }
        if columns.iter().all(|&(_, name)| name == "HashOwner") {
            return Err(table.header_error(
                "the files have no HashFunction or HashApp column in common".to_owned(),
            ));
        }
        Ok(Self(columns))
    }

    fn of(&self, row: &Row<'_>) -> Result<Vec<String>, TraceError> {
        let part = |&(column, name)| match row.text(column) {
            "" => Err(row.error(format!("{name} is empty"))),
            text => Ok(text.to_lowercase()),
        };
        self.0.iter().map(part).collect()
    }
}

/// Minutes from the first, in order, with their columns.
fn minute_columns(table: &Table) -> Result<Vec<(u32, usize)>, TraceError> {
    let mut minutes: Vec<(u32, usize)> = Vec::new();
    let header = table.header();
    let minute = |name: &String| name.strip_suffix(".0").unwrap_or(name).parse::<u32>().ok();
    let is_label = |name: &String| {
        matches!(name.as_str(), "hashowner" | "hashapp" | "hashfunction" | "trigger")
    };
    let after_labels = header.iter().rposition(is_label).map_or(0, |last| last + 1);
    let counts = after_labels..header.iter().rposition(|name| minute(name).is_some()).unwrap_or(0);
    for (column, name) in header.iter().enumerate() {
        match minute(name) {
            Some(minute) => minutes.push((minute, column)),
            // Other columns may stand beside the counts, but skipping a misspelt minute would lose calls.
            None if counts.contains(&column) || name.starts_with(char::is_numeric) => {
                return Err(table.header_error(format!(
                    "column {} is named {name:?}; expected a minute's number",
                    column + 1
                )));
            }
            None => {}
        }
    }
    minutes.sort_unstable();
    let Some(&(first, _)) = minutes.first() else {
        return Err(
            table.header_error("there are no columns named by minute, such as 1, 2, 3".to_owned())
        );
    };
    if let Some(pair) = minutes.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(table.header_error(format!("there are two columns for minute {}", pair[0].0)));
    }
    if let Some((minute, _)) = minutes.iter().find(|(minute, _)| minute - first >= MAX_MINUTES) {
        return Err(
            table.header_error(format!("minute {minute} is more than a year after minute {first}"))
        );
    }
    Ok(minutes.into_iter().map(|(minute, column)| (minute - first, column)).collect())
}

fn read_calls(
    row: &Row<'_>,
    minutes: &[(u32, usize)],
    table: &Table,
) -> Result<Vec<(u32, u32)>, TraceError> {
    let mut calls = Vec::new();
    for &(minute, column) in
        minutes.iter().filter(|&&(_, column)| !matches!(row.text(column), "0" | ""))
    {
        let what = format!("the count for minute {}", table.header()[column]);
        let count = row.number(column, &what, MAX_COUNT)?;
        // "1.000" is a thousand in some locales.
        let grouped =
            row.text(column).rsplit_once('.').is_some_and(|(_, digits)| digits.len() == 3);
        if count.fract() != 0.0 || grouped {
            return Err(row.error(format!(
                "{what} is {:?}; expected a whole number in plain digits",
                row.text(column)
            )));
        }
        if count > 0.0 {
            calls.push((minute, whole(count)));
        }
    }
    Ok(calls)
}

type RunTimes = HashMap<Vec<String>, Vec<(f64, f64)>>;

/// Straight lines between percentiles overstate a long tail, so each curve is scaled to its
/// stated average. Where a function has several rows, the first counts.
fn read_run_times(table: &Table, id: &Id) -> Result<RunTimes, TraceError> {
    let average = table.required("Average")?;
    let mut percentiles = Vec::new();
    for percent in PERCENTILES {
        let name = format!("percentile_Average_{percent}");
        percentiles
            .extend(table.column(&name)?.map(|column| (f64::from(percent) / 100.0, column, name)));
    }
    let mut run_times = HashMap::new();
    table.for_each(|row| {
        let average = row.number(average, "Average", MAX_RUN_MS)?;
        let mut curve = Vec::new();
        for (share, column, name) in
            percentiles.iter().filter(|(_, column, _)| !row.text(*column).is_empty())
        {
            curve.push((*share, row.number(*column, name, MAX_RUN_MS)?));
        }
        if let (Some(&(_, least)), Some(&(_, most))) = (curve.first(), curve.last()) {
            curve.insert(0, (0.0, least));
            curve.push((1.0, most));
            curve.dedup();
        }
        let mean: f64 = curve
            .windows(2)
            .map(|pair| (pair[1].0 - pair[0].0) * (pair[0].1 + pair[1].1) / 2.0)
            .sum();
        if mean > 0.0 {
            curve.iter_mut().for_each(|(_, ms)| *ms *= average / mean);
        } else {
            curve = vec![(0.0, average), (1.0, average)];
        }
        run_times.entry(id.of(&row)?).or_insert(curve);
        Ok(())
    })?;
    Ok(run_times)
}

/// Megabytes, each with a count of the functions that share them, to be filled in.
fn read_sizes(table: &Table, id: &Id) -> Result<HashMap<Vec<String>, (f64, u32)>, TraceError> {
    let column = table.required("AverageAllocatedMb")?;
    let mut sizes = HashMap::new();
    table.for_each(|row| {
        let megabytes = row.number(column, "AverageAllocatedMb", MAX_COUNT)?;
        sizes.entry(id.of(&row)?).or_insert((megabytes, 0));
        Ok(())
    })?;
    Ok(sizes)
}
