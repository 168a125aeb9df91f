//! The invocations in progress: the edge's own record, from which it answers their callbacks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use foldhash::HashMap;
use tindra_net::{BriefLock, unix_seconds};

use super::token::Claims;
use crate::{
    request::{Request, RequestContext},
    stage::{History, Stage},
};

const SHARDS: u64 = 64;

#[derive(Clone)]
pub(crate) struct Invocation {
    pub context: Arc<RequestContext>,
    pub request: Request,
    /// What `next()` reaches.
    pub behind: Stage,
    pub history: History,
}

pub(crate) struct Invocations {
    next: AtomicU64,
    shards: Vec<BriefLock<HashMap<u64, Arc<Invocation>>>>,
    /// In seconds.
    background: u64,
    /// When each invocation ended that took so long that its token's age says too little.
    long: BriefLock<HashMap<u64, u64>>,
}

/// Keeps an invocation on record. It travels with the response's body.
pub(crate) struct InvocationGuard {
    invocations: Arc<Invocations>,
    pub number: u64,
    pub issued: u64,
    pub invocation: Arc<Invocation>,
}

impl Invocations {
    pub(super) fn new(background: Duration) -> Self {
        Self {
            // The key may outlive the process, and an old token must not name a new invocation.
            next: fastrand::u64(..).into(),
            shards: (0..SHARDS).map(|_| BriefLock::default()).collect(),
            background: background.as_secs(),
            long: BriefLock::default(),
        }
    }

    fn shard(&self, number: u64) -> &BriefLock<HashMap<u64, Arc<Invocation>>> {
        &self.shards[usize::try_from(number % SHARDS).unwrap_or(0)]
    }

    pub(crate) fn enter(self: &Arc<Self>, invocation: Invocation) -> InvocationGuard {
        let (number, invocation) =
            (self.next.fetch_add(1, Ordering::Relaxed), Arc::new(invocation));
        self.shard(number).lock().insert(number, invocation.clone());
        InvocationGuard { invocations: self.clone(), number, issued: unix_seconds(), invocation }
    }

    pub(crate) fn get(&self, number: u64) -> Option<Arc<Invocation>> {
        self.shard(number).lock().get(&number).cloned()
    }

    /// Whether an ended invocation may still call back. It may for at least the background time after its
    /// end, and for at most twice that.
    pub(crate) fn lingers(&self, claims: &Claims, now: u64) -> bool {
        now < claims.issued + 2 * self.background
            || self
                .long
                .lock()
                .get(&claims.invocation)
                .is_some_and(|ended| now < ended + self.background)
    }

    fn leave(&self, number: u64, issued: u64, now: u64) {
        if now > issued + self.background {
            let mut long = self.long.lock();
            if long.len() == long.capacity() {
                long.retain(|_, ended| now < *ended + self.background);
            }
            long.insert(number, now);
        }
        self.shard(number).lock().remove(&number);
    }
}

impl Drop for InvocationGuard {
    fn drop(&mut self) {
        self.invocations.leave(self.number, self.issued, unix_seconds());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::{Client, Host};

    #[test]
    fn a_token_lingers_from_the_end_of_its_invocation() {
        let invocations = Invocations::new(Duration::from_secs(100));
        let client = Client { ip: [127, 0, 0, 1].into(), https: false };
        let host = Host::parse(&"site".parse().unwrap()).unwrap();
        for (invocation, ended, last_good) in [(1, 0, 199), (2, 100, 199), (3, 5000, 5099)] {
            let claims = Claims {
                invocation,
                issued: 0,
                deploy: 0,
                depth: 0,
                is_confined: false,
                client,
                host: host.clone(),
            };
            invocations.leave(invocation, 0, ended);
            assert!(
                invocations.lingers(&claims, last_good)
                    && !invocations.lingers(&claims, last_good + 1)
            );
        }
    }
}
