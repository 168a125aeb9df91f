//! What a run prints at its end.

use std::collections::BTreeMap;

use super::{
    check::{CHECKS, baseline},
    history::{History, Outcome},
};

/// For each check.
const MAX_SHOWN: usize = 5;

/// Returns whether every check passed.
pub(super) fn print(history: &History) -> bool {
    let outcomes = history.visits.iter().map(|visit| match &visit.outcome {
        Outcome::Answered(_) => "answered",
        Outcome::Refused { code, .. } => code.as_deref().unwrap_or("with no code"),
        Outcome::GaveUp => "given up by the function",
        Outcome::Broken => "broken",
        Outcome::Hung => "hung",
        Outcome::Twice => "answered twice",
    });
    let publications = history.publications.iter().map(|one| match &one.acknowledged {
        Some(said) if said.everywhere => "confirmed by every edge",
        Some(_) => "acknowledged",
        None => "failed",
    });
    println!("\nFaults:       {}", history.faults);
    println!("Requests:     {}", tally(outcomes));
    println!("POSTs run:    {}", history.runs.len());
    println!("Publications: {}", tally(publications));
    println!("Rollouts:     {}", tally(history.rollouts.iter().map(String::as_str)));
    for one in &history.after {
        println!("{:13} {} (before: {})", one.name, one.usage, baseline(history, one.role));
    }

    println!();
    let mut passed = true;
    for (promise, check) in CHECKS {
        let breaches = check(history);
        passed &= breaches.is_empty();
        println!("{:7}{promise}", if breaches.is_empty() { "ok" } else { "FAILED" });
        breaches.iter().take(MAX_SHOWN).for_each(|breach| println!("         {breach}"));
        if breaches.len() > MAX_SHOWN {
            println!("         and {} more", breaches.len() - MAX_SHOWN);
        }
    }
    passed
}

fn tally<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    let parts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    if parts.is_empty() { "none".into() } else { parts.join(", ") }
}
