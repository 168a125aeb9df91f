//! Each check passes a sound history, and fails it after one change.

use super::*;
use crate::chaos::history::{Acknowledgement, Ask};

const POST: usize = 0;
const NEXT: usize = 1;

fn at(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn answered(lines: &[(&str, usize)]) -> Outcome {
    Outcome::Answered(lines.iter().map(|&(line, count)| (line.into(), count)).collect())
}

fn refused(code: &str) -> Outcome {
    Outcome::Refused { status: 502, code: Some(code.into()) }
}

fn publication(version: u32, began: u64) -> Publication {
    let said = Acknowledgement { at: at(began + 2), id: format!("id{version}"), everywhere: true };
    Publication { site: "ash", version, began: at(began), acknowledged: Some(said) }
}

/// v1 is published by second 2 and v2 by second 12. A POST comes between them, and a GET after.
fn sound() -> History {
    let visit = |number, kind, began, outcome| {
        let ask = Ask { edge: 0, site: "ash", kind, preview: None };
        Visit { number, ask, began: at(began), ended: at(began + 1), outcome }
    };
    let visits = vec![
        visit(POST, Kind::Post, 5, answered(&[("ash v1", 1), ("request?0", 1)])),
        visit(NEXT, Kind::Next, 20, answered(&[("ash v2", 2), ("request?1", 1)])),
    ];
    let usage = Usage { processes: 1, descriptors: 20, connections: 5, memory_kib: 9000 };
    let holding = |name: &str| vec![Holding { name: name.into(), role: Role::Agent, usage }];
    History {
        sent: 2,
        recovery: visits[NEXT..].to_vec(),
        visits,
        runs: [(POST, ["first".into()].into())].into(),
        publications: vec![publication(1, 0), publication(2, 10)],
        before: holding("blue"),
        after: holding("green"),
        ..History::default()
    }
}

fn breaches(change: impl FnOnce(&mut History)) -> Vec<(&'static str, String)> {
    let mut history = sound();
    change(&mut history);
    let of = |(name, check): (_, Check)| check(&history).into_iter().map(move |line| (name, line));
    CHECKS.into_iter().flat_map(of).collect()
}

#[track_caller]
fn passes(change: impl FnOnce(&mut History)) {
    assert_eq!(breaches(change), []);
}

/// That check alone, and for that reason.
#[track_caller]
fn fails(check: &str, reason: &str, change: impl FnOnce(&mut History)) {
    let found = breaches(change);
    let expected = |(name, line): &(&str, String)| name.contains(check) && line.contains(reason);
    assert!(found.len() == 1 && expected(&found[0]), "{found:#?}");
}

fn gets(request: usize, outcome: Outcome) -> impl FnOnce(&mut History) {
    move |history| history.visits[request].outcome = outcome
}

#[test]
fn a_request_may_fail_but_not_hang_vanish_or_end_twice() {
    passes(|_| {});
    for outcome in [Outcome::Broken, Outcome::GaveUp, refused("node_interrupted")] {
        passes(gets(POST, outcome));
    }
    fails("one outcome", "hanging", gets(NEXT, Outcome::Hung));
    fails("one outcome", "two responses", gets(NEXT, Outcome::Twice));
    fails("one outcome", "no code", gets(NEXT, Outcome::Refused { status: 404, code: None }));
    fails("one outcome", "0 outcomes", |history| history.sent += 1);
    fails("one outcome", "2 outcomes", |history| history.visits.push(history.visits[0].clone()));
}

#[test]
fn a_post_runs_once_if_answered_and_never_if_said_not_to_have() {
    fails("POST", "ran 2 times", |history| {
        history.runs.entry(POST).or_default().insert("second".into());
    });
    fails("POST", "never ran", |history| history.runs.clear());
    fails("POST", "ran, and got", gets(POST, refused("node_unreachable")));
}

#[test]
fn an_answer_that_is_foreign_mixed_cut_or_misdelivered_is_caught() {
    let end = ("request?1", 1);
    for (reason, lines) in [
        ("another site's", &[("birch v2", 2), end][..]),
        ("mixes deploys", &[("ash v2", 1), ("ash v1", 1), end]),
        ("damaged", &[("ash v2", 1), end]),
        ("damaged", &[("ash v2", 2)]),
        ("damaged", &[("ash v2", 1), ("ash w2", 1), end]),
        ("damaged", &[]),
        ("another request's", &[("ash v2", 2), ("request?7", 1)]),
    ] {
        fails("whole", reason, gets(NEXT, answered(lines)));
    }
}

#[test]
fn an_old_version_is_allowed_only_until_every_edge_has_confirmed_the_next() {
    let old = || gets(NEXT, answered(&[("ash v1", 2), ("request?1", 1)]));
    fails("lost", "got v1", old());
    fails("lost", "got v2", gets(POST, answered(&[("ash v2", 1), ("request?0", 1)])));
    fails("lost", "got v2", |history| history.visits[NEXT].ask.preview = Some(("id1".into(), 1)));
    fails("lost", "no such site", gets(NEXT, refused("unknown_site")));

    let excuses: [fn(&mut History); 4] = [
        |history| history.visits[NEXT].began = at(11),
        |history| history.publications[1].acknowledged = None,
        |history| history.publications[1].acknowledged.as_mut().unwrap().everywhere = false,
        |history| history.publications.push(publication(1, 19)),
    ];
    for excuse in excuses {
        passes(|history| {
            old()(history);
            excuse(history);
        });
    }
}

#[test]
fn at_the_end_even_an_edge_that_lagged_serves_the_last_acknowledged_version() {
    fails("faults stop", "no_node", |history| history.recovery[0].outcome = refused("no_node"));
    fails("faults stop", "ash v1", |history| {
        history.publications[1].acknowledged.as_mut().unwrap().everywhere = false;
        history.recovery[0].outcome = answered(&[("ash v1", 2), ("request?1", 1)]);
    });
}

#[test]
fn each_kind_of_leak_and_mishap_is_caught() {
    passes(|history| history.after[0].usage.descriptors += SLACK.descriptors);
    fails("baseline", "2 processes", |history| history.after[0].usage.processes += 1);
    fails("baseline", "descriptors", |history| history.after[0].usage.descriptors += 17);
    fails("baseline", "connections", |history| history.after[0].usage.connections += 500);
    fails("baseline", "KiB", |history| history.after[0].usage.memory_kib += 40 << 10);
    fails("baseline", "deno is left", |history| history.orphans.push("deno".into()));
    fails("by itself", "panicked", |history| history.mishaps.push("edge-0 panicked".into()));
}
