//! Health probes. Each node has a task, which lasts until the node is unlisted and its last request ends.

use std::{
    pin::pin,
    sync::{Arc, Weak, atomic::Ordering},
    time::{Duration, Instant, SystemTime},
};

use http::{Request, StatusCode, header::HOST};
use tindra_net::{Endpoint, Pool, SendError, body};
use tindra_protocol::link::HEALTH_PATH;
use tokio::time::{sleep, timeout};

use super::{Nodes, client::NodeClient};
use crate::placement::{NodeKey, NodeState};

/// The least pause between two probes, however many requests fail.
const MIN_PAUSE: Duration = Duration::from_millis(25);
/// Probes leave together, so many times in an interval. Waking for one costs more than the probe does.
const BEATS: u32 = 16;

/// Starts a client's prober, unless it has one.
pub(super) fn watch(nodes: &Arc<Nodes>, node: NodeKey, client: &Arc<NodeClient>) {
    if !client.watched.swap(true, Ordering::Relaxed) {
        // A connection of its own keeps a full accept queue from looking like a dead node.
        let pool = Pool::new(client.endpoint().clone());
        let (nodes, client) = (Arc::downgrade(nodes), Arc::downgrade(client));
        tokio::spawn(Prober { nodes, client, node, pool, silent_since: None, logged: None }.run());
    }
}

struct Prober {
    nodes: Weak<Nodes>,
    client: Weak<NodeClient>,
    node: NodeKey,
    pool: Pool<Endpoint>,
    silent_since: Option<Instant>,
    logged: Option<NodeState>,
}

impl Prober {
    async fn run(mut self) -> Option<()> {
        let settings = self.nodes.upgrade()?.settings.clone();
        let suspected = self.client.upgrade()?.suspected.clone();
        loop {
            let sent = Instant::now();
            let answered = self.ask_within(settings.probe_timeout).await;
            self.conclude(answered, sent)?;

            let concluded = Instant::now();
            let interval = settings.probe_interval;
            if self.silent_since.is_some() {
                sleep(interval.saturating_sub(sent.elapsed())).await;
            } else {
                let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                _ = timeout(pause(interval, clock, fastrand::f64()), suspected.notified()).await;
            }
            if let Some(rest) = MIN_PAUSE.checked_sub(concluded.elapsed()) {
                sleep(rest).await;
            }
        }
    }

    /// The time is given in two parts. If it was this process that stalled, the first has run out when
    /// it wakes, and the answer is read during the second.
    async fn ask_within(&self, limit: Duration) -> bool {
        let mut answer = pin!(self.ask());
        for part in [0.8, 0.2] {
            if let Ok(answered) = timeout(limit.mul_f64(part), &mut answer).await {
                return answered;
            }
        }
        false
    }

    /// A kept connection may have outlived the agent that it led to, so a break gets a second try.
    async fn ask(&self) -> bool {
        for _ in 0..2 {
            let request = Request::get(HEALTH_PATH).header(HOST, "agent").body(body::empty());
            match self.pool.send(request.expect("the path is ours")).await {
                Ok(response) => return response.status() == StatusCode::NO_CONTENT,
                Err(SendError::Unsent(_)) => break,
                Err(SendError::Interrupted(_)) => {}
            }
        }
        false
    }

    fn conclude(&mut self, answered: bool, sent: Instant) -> Option<()> {
        let (nodes, client, now) = (self.nodes.upgrade()?, self.client.upgrade()?, Instant::now());
        let mut placer = nodes.placer.lock();
        // What becomes of a node's old address says nothing about its new one.
        if placer.route(self.node).is_some_and(|route| !Arc::ptr_eq(&route.client, &client)) {
            self.node = NodeKey::default();
        }
        let verdict = placer.probed(self.node, answered, now - sent, now);
        let state = placer.state(self.node, now);
        drop(placer);

        self.silent_since = verdict.silent.then(|| self.silent_since.unwrap_or(sent));
        if let Some(since) = self.silent_since {
            client.pool.close_idle();
            if verdict.evacuate {
                client.evacuated().notify_waiters();
            }
            if now >= since + nodes.settings.give_up_after {
                client.lost.notify_waiters();
            }
        }
        if verdict.returned {
            tokio::spawn(nodes.warm(self.node));
        }
        if let Some(state) = state {
            self.log(state);
        }
        Some(())
    }

    fn log(&mut self, state: NodeState) {
        let before = self.logged.as_ref().map(|logged| (logged.symptom, logged.ejected));
        let (id, now) = (&state.id, (state.symptom, state.ejected));
        match now {
            _ if now == before.unwrap_or_default() => {}
            (Some(symptom), true) => tracing::warn!("node {id} is ejected: it is {symptom}"),
            (Some(symptom), false) => {
                tracing::warn!("node {id} is {symptom}, but no more nodes may be ejected");
            }
            (None, _) => tracing::info!("node {id} is well again"),
        }
        self.logged = Some(state);
    }
}

/// `interval`, less up to a quarter, so that it ends on a beat of `clock`. `draw` is from 0 to 1.
fn pause(interval: Duration, clock: Duration, draw: f64) -> Duration {
    let beat = interval / BEATS;
    let pause = interval.saturating_sub((interval / 4).saturating_sub(beat).mul_f64(draw));
    let past_beat = (clock + pause).as_nanos().checked_rem(beat.as_nanos()).unwrap_or(0);
    pause.saturating_sub(Duration::from_nanos_u128(past_beat))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_most_of_the_interval_and_ends_on_a_beat() {
        let (interval, mut rng) = (Duration::from_millis(400), fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let clock = Duration::from_nanos(rng.u64(..));
            let pause = pause(interval, clock, rng.f64());
            assert!((interval * 3 / 4..=interval).contains(&pause), "{pause:?}");
            assert_eq!((clock + pause).as_nanos() % 25_000_000, 0);
        }
        assert_eq!(pause(Duration::ZERO, interval, 0.5), Duration::ZERO);
    }
}
