//! Judges a run by its history alone: no I/O, and no clock.

#[cfg(test)]
mod tests;

use std::{collections::HashSet, time::Duration};

use super::{
    cluster::POOL,
    history::{History, Holding, Outcome, Publication, Visit},
    schedule::Role,
    site::{Kind, echo, read_stamp},
    traffic::MAX_IN_FLIGHT,
};
use crate::usage::Usage;

/// What a node may hold beyond its role's baseline. A pool keeps a connection for each request that it has
/// had at once, and a node has a few pools. The database's keeps two files for each of eight. The
/// allocator keeps some of what a burst took.
const SLACK: Usage = Usage {
    processes: 0,
    descriptors: 16,
    connections: 3 * MAX_IN_FLIGHT as u64,
    memory_kib: 32 << 10,
};
/// The codes which promise that the function did not run.
const NOT_RUN: [&str; 3] = ["no_node", "node_unreachable", "unknown_site"];

/// Gives a line for each breach.
type Check = fn(&History) -> Vec<String>;

pub(super) const CHECKS: [(&str, Check); 7] = [
    ("every request has one outcome", one_outcome),
    ("no POST runs twice", posts_run_once),
    ("every response is whole, and of one deploy of its own site", own_and_whole),
    ("no acknowledged deploy is lost", deploys_stay),
    ("everything is served once the faults stop", all_is_served),
    ("processes, descriptors and memory return to baseline", back_at_baseline),
    ("no node ends, panics or hangs by itself", |history| history.mishaps.clone()),
];

fn each(visits: &[Visit], breach: impl Fn(&Visit) -> Option<String>) -> Vec<String> {
    let line = |visit: &Visit| {
        let Visit { number, ask, began, .. } = visit;
        let (kind, site, edge, breach) = (ask.kind, ask.site, ask.edge, breach(visit)?);
        let of = ask.preview.as_ref().map(|(_, version)| format!("'s preview of v{version}"));
        let of = of.unwrap_or_default();
        Some(format!(
            "request {number} ({kind:?} of {site}{of}, edge-{edge}, {began:.1?}) {breach}"
        ))
    };
    visits.iter().filter_map(line).collect()
}

/// An answer, an error that has a code, or a break that the visitor can see.
fn one_outcome(history: &History) -> Vec<String> {
    let mut breaches = each(&history.visits, |visit| match visit.outcome {
        Outcome::Hung => Some("was left hanging".into()),
        Outcome::Twice => Some("got two responses".into()),
        Outcome::Refused { status, code: None } => Some(format!("got a {status} with no code")),
        _ => None,
    });
    let mut outcomes = vec![0; history.sent];
    history.visits.iter().for_each(|visit| outcomes[visit.number] += 1);
    let wrong = outcomes.iter().enumerate().filter(|&(_, &count)| count != 1);
    breaches.extend(wrong.map(|(number, count)| format!("request {number} has {count} outcomes")));
    breaches
}

fn posts_run_once(history: &History) -> Vec<String> {
    each(&history.visits, |visit| {
        let runs = history.runs.get(&visit.number).map_or(0, HashSet::len);
        match (&visit.outcome, runs) {
            (_, 2..) => Some(format!("ran {runs} times")),
            (Outcome::Answered(_), 0) if visit.ask.kind == Kind::Post => {
                Some("was answered, and never ran".into())
            }
            (Outcome::Refused { code: Some(code), .. }, 1) if NOT_RUN.contains(&&**code) => {
                Some(format!("ran, and got {code}"))
            }
            _ => None,
        }
    })
}

fn own_and_whole(history: &History) -> Vec<String> {
    each(&history.visits, |visit| version(visit)?.err())
}

/// The one version that an answer is made of, or what is wrong with it.
fn version(visit: &Visit) -> Option<Result<u32, String>> {
    let Outcome::Answered(lines) = &visit.outcome else { return None };
    let stamps: Vec<_> = lines.iter().filter_map(|(line, _)| read_stamp(line)).collect();
    let kind = visit.ask.kind;
    let end = Vec::from_iter(kind.echoes().then(|| (echo(visit.number), 1)));
    let wrong = match stamps[..] {
        _ if stamps.iter().any(|&(site, _)| site != visit.ask.site) => "is another site's",
        [(_, first), ..] if stamps.iter().any(|&(_, other)| other != first) => "mixes deploys",
        [(_, version)] if lines[0].1 == kind.stamps() && lines[1..] == end => {
            return Some(Ok(version));
        }
        _ => "is damaged, or another request's",
    };
    Some(Err(format!("{wrong}: {:.200}", format!("{lines:?}"))))
}

/// The versions that a site may answer with at some time between `from` and `to`. A publication ends those
/// before it when it is acknowledged, if it `counts`.
fn possible(
    history: &History,
    site: &str,
    (from, to): (Duration, Duration),
    counts: impl Fn(bool) -> bool,
) -> Vec<u32> {
    let own: Vec<_> = history.publications.iter().filter(|one| one.site == site).collect();
    let in_force = |one: &&Publication| {
        one.acknowledged.as_ref().is_some_and(|said| said.at <= from && counts(said.everywhere))
    };
    let latest = own.iter().rposition(in_force).unwrap_or(0);
    let open = own.iter().enumerate().filter(|(n, one)| *n >= latest || one.acknowledged.is_none());
    open.filter(|(_, one)| one.began <= to).map(|(_, one)| one.version).collect()
}

/// Once every edge has confirmed a publication, nothing older is served.
fn deploys_stay(history: &History) -> Vec<String> {
    each(&history.visits, |visit| {
        let Visit { ask, began, ended, outcome, .. } = visit;
        if matches!(outcome, Outcome::Refused { code: Some(code), .. } if code == "unknown_site") {
            // An edge that restarts with a manifest lost needs the control plane for it.
            let corrupted = |&(edge, at): &(usize, Duration)| edge == ask.edge && at <= *ended;
            let excused = ask.preview.is_some() || history.corrupted.iter().any(corrupted);
            return (!excused).then(|| "found no such site".into());
        }
        let found = version(visit)?.ok()?;
        let allowed = match ask.preview {
            Some((_, version)) => vec![version],
            None => possible(history, ask.site, (*began, *ended), |everywhere| everywhere),
        };
        (!allowed.contains(&found)).then(|| format!("got v{found}, and not one of {allowed:?}"))
    })
}

/// Whether `visit` got what a cluster that has caught up with every acknowledgement gives.
pub(super) fn is_served(history: &History, visit: &Visit) -> bool {
    version(visit).and_then(Result::ok).is_some_and(|found| match visit.ask.preview {
        Some((_, version)) => found == version,
        None => {
            possible(history, visit.ask.site, (visit.began, visit.ended), |_| true).contains(&found)
        }
    })
}

fn all_is_served(history: &History) -> Vec<String> {
    let outcome = |visit: &Visit| format!("still got {:.200}", format!("{:?}", visit.outcome));
    each(&history.recovery, |visit| (!is_served(history, visit)).then(|| outcome(visit)))
}

/// The most processes that a node with no request has.
pub(super) fn resting_processes(role: Role) -> u64 {
    if matches!(role, Role::Agent | Role::Up) { POOL } else { 0 }
}

/// Rollouts replace agents, so each node is held to the most that any of its role had.
pub(super) fn baseline(history: &History, role: Role) -> Usage {
    let peers = history.before.iter().filter(|holding| holding.role == role);
    let least = Usage { processes: resting_processes(role), ..Usage::default() };
    peers.map(|holding| holding.usage).fold(least, Usage::most)
}

pub(super) fn back_at_baseline(history: &History) -> Vec<String> {
    let mut breaches = Vec::from_iter(history.orphans.iter().map(|name| format!("{name} is left")));
    for Holding { name, role, usage } in &history.after {
        let limits = baseline(history, *role).figures().into_iter().zip(SLACK.figures());
        for ((what, now), ((_, before), (_, slack))) in usage.figures().into_iter().zip(limits) {
            if now > before + slack {
                breaches.push(format!("{name} holds {now} {what}, against {before} before"));
            }
        }
    }
    breaches
}
