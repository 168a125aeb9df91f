//! Takes the sites' log lines and counts to the control plane.
//!
//! Writing a line only queues it. One task ships what is queued, at once if it has been idle, and repeats
//! each shipment under the same number until it is answered, so that none is stored twice.

mod queues;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tindra_net::unix_millis;
use tindra_protocol::{
    SiteName,
    fleet::{self, Counted, Line, Shipment},
    guest::LogLine,
};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{sleep, timeout},
};

use self::queues::Queues;
use crate::{Backoff, CallError, ControlClient};

const MAX_MESSAGE_BYTES: usize = 32 << 10;
/// Of a function's name, or a request ID.
const MAX_LABEL_BYTES: usize = 255;
/// After each shipment, so that a busy node makes few and large ones.
const GATHER: Duration = Duration::from_millis(20);
const COUNT_INTERVAL: Duration = Duration::from_secs(2);
const SHIP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How long a control plane that is down may hold up a node's end.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Where lines are written. Cheap to clone.
#[derive(Clone, Default)]
pub struct Outbox(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    filled: Notify,
    /// Each time that all has been shipped.
    emptied: Notify,
}

impl Shared {
    /// It tells under the lock, so that nobody who has queued more since takes it for an answer.
    fn tell_if_empty(&self) -> bool {
        let queues = self.queues.lock();
        let empty = queues.is_empty();
        if empty {
            self.emptied.notify_waiters();
        }
        empty
    }
}

impl Outbox {
    /// It never waits for the control plane.
    pub fn log(&self, site: &SiteName, line: LogLine) {
        let LogLine { level, message, function, request, deploy, source, site_id } = line;
        let label = |label| clip(label, MAX_LABEL_BYTES);
        let line = Line {
            at: unix_millis(),
            level,
            source,
            function: function.map(label),
            request: request.map(label),
            deploy: deploy.and_then(|id| id.parse().ok()),
            message: clip(message, MAX_MESSAGE_BYTES),
            dropped: 0,
        };
        let writer = (site.clone(), site_id.map(label));
        self.0.queues.lock().push(writer, line);
        self.0.filled.notify_one();
    }

    /// How many lines have been dropped since the start.
    pub fn dropped(&self) -> u64 {
        self.0.queues.lock().dropped
    }
}

fn clip(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())])
}

/// Ships until it is dropped.
pub struct Shipper {
    outbox: Outbox,
    /// Queues the counts so far.
    tally: Option<Arc<dyn Fn() + Send + Sync>>,
    tasks: JoinSet<()>,
}

impl Shipper {
    pub fn start(client: ControlClient) -> Self {
        let (outbox, mut tasks) = (Outbox::default(), JoinSet::new());
        tasks.spawn(ship(outbox.0.clone(), client));
        Self { outbox, tally: None, tasks }
    }

    pub fn outbox(&self) -> Outbox {
        self.outbox.clone()
    }

    /// Ships an edge's counts too. `take` gives those since it was last called.
    pub fn count(&mut self, take: impl Fn() -> Vec<Counted> + Send + Sync + 'static) {
        let outbox = self.outbox();
        let tally = self.tally.insert(Arc::new(move || {
            for counted in take() {
                outbox.0.queues.lock().count(counted);
                outbox.0.filled.notify_one();
            }
        }));
        let tally = tally.clone();
        self.tasks.spawn(async move {
            loop {
                sleep(COUNT_INTERVAL).await;
                tally();
            }
        });
    }

    /// Waits, briefly, until all so far is stored.
    pub async fn flush(&self) {
        self.tally.iter().for_each(|tally| tally());
        let emptied = self.outbox.0.emptied.notified();
        self.outbox.0.filled.notify_one();
        if timeout(FLUSH_TIMEOUT, emptied).await.is_err() {
            tracing::warn!("some of the sites' last log lines and counts were not stored");
        }
    }
}

async fn ship(shared: Arc<Shared>, client: ControlClient) {
    let mut backoff = Backoff::new("store the sites' logs", MAX_BACKOFF);
    let (run, began, mut number) = (fastrand::u64(..), Instant::now(), 0);
    loop {
        if shared.tell_if_empty() {
            shared.filled.notified().await;
            continue;
        }
        let now = began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        let due = shared.queues.lock().take(now);
        if let Some(due) = due {
            number += 1;
            let shipment = Shipment { run, number, ..due };
            if !deliver(&client, &shipment, &mut backoff).await {
                shared.queues.lock().lose(shipment.logs);
            }
        }
        sleep(GATHER).await;
    }
}

/// `false` if it is refused.
async fn deliver(client: &ControlClient, shipment: &Shipment, backoff: &mut Backoff) -> bool {
    loop {
        let sent = client.post::<IgnoredAny>(fleet::SHIPMENTS_PATH, shipment, SHIP_TIMEOUT).await;
        let Err(error) = sent else {
            backoff.succeeded();
            return true;
        };
        let refused = matches!(error, CallError::Refused(_));
        sleep(backoff.failed(anyhow::Error::new(error))).await;
        if refused {
            return false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fullest_shipment_fits_what_the_control_plane_takes() {
        let outbox = Outbox::default();
        let worst = |bytes| "\u{1}".repeat(bytes);
        for number in 0..100 {
            let line = LogLine {
                message: worst(2 * MAX_MESSAGE_BYTES),
                function: Some(worst(1000)),
                request: Some(worst(1000)),
                ..LogLine::default()
            };
            outbox.log(&format!("site-{}", number % 20).parse().unwrap(), line);
        }
        let shipment = outbox.0.queues.lock().take(0).unwrap();
        assert_eq!(shipment.logs[0].lines[0].message.len(), MAX_MESSAGE_BYTES);
        assert!(serde_json::to_vec(&shipment).unwrap().len() < fleet::MAX_SHIPMENT_BYTES / 2);
    }

    #[test]
    fn text_is_clipped_between_characters_and_only_past_its_limit() {
        assert_eq!(clip("åååå".into(), 8), "åååå");
        assert_eq!(clip("ååååa".into(), 8), "åå…");
    }
}
