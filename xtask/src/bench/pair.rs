//! Two servers, measured in turns.

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;

use super::{
    Bench,
    report::Figures,
    wrk::{self, CONNECTIONS},
};
use crate::http::Connection;

/// What is asked for, and the key of its figure.
pub(super) struct Entrant<'a> {
    pub(super) key: &'a str,
    pub(super) address: SocketAddr,
    pub(super) host: &'a str,
    pub(super) path: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Measure {
    RequestsPerSecond,
    /// On one connection, in microseconds.
    Median,
}

impl Entrant<'_> {
    /// Fails unless its answer has status 200 and holds `text`. Returns the answer's length.
    fn check(&self, text: &[u8]) -> Result<usize> {
        let response = Connection::open(self.address)?.get(self.host, self.path)?;
        let has_text = response.body.windows(text.len()).any(|part| part == text);
        anyhow::ensure!(
            response.status == 200 && has_text,
            "{} is wrong:\n{}{:.200}",
            self.key,
            response.head,
            response.text()
        );
        Ok(response.body.len())
    }
}

/// Every answer must hold `text`.
pub(super) fn run(
    bench: &Bench,
    figures: &mut Figures,
    measure: Measure,
    text: &[u8],
    mut entrants: [Entrant<'_>; 2],
) -> Result<()> {
    let load = |entrant: &Entrant<'_>, time: Duration| {
        let (length, hosts) = (entrant.check(text)?, [entrant.host.to_owned()]);
        let run = |connections| {
            wrk::run_at(entrant.address, &hosts, entrant.path, length, connections, time)
        };
        anyhow::Ok(match measure {
            Measure::RequestsPerSecond => run(CONNECTIONS)?.per_second,
            Measure::Median => run(1)?.p50_micros,
        })
    };
    // V8 takes some thousands of requests to optimise a framework.
    for entrant in &entrants {
        load(entrant, bench.flags.seconds * 8)?;
    }
    for _ in 0..bench.flags.rounds {
        bench.check_stop()?;
        for entrant in &entrants {
            figures.push(entrant.key, load(entrant, bench.flags.seconds * 2)?);
        }
        entrants.reverse();
    }
    Ok(())
}
