//! One request's place on an instance: from its worker's loan if that has one free, or else from the scheduler.

use std::{sync::Arc, time::Instant};

use http::HeaderValue;
use tindra_protocol::{ErrorCode, StartKind};
use tindra_scheduler::{Arrival, Grant, Ticket};
use tokio::sync::oneshot;

use super::{
    driver::{Assignment, Lifecycle},
    loans::PlaceKey,
};
use crate::{edges::Edge, failure::Failure, instance::Instance};

enum Place {
    /// With the worker whose loan it is.
    Lent(usize, PlaceKey),
    Granted(Grant),
}

/// Freed when dropped.
pub(crate) struct Lease {
    lifecycle: Arc<Lifecycle>,
    place: Option<Place>,
    pub(crate) instance: Arc<Instance>,
    pub(crate) start: StartKind,
}

impl Lifecycle {
    /// A place on an instance of `spec`'s service, which is created if it is new.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        spec: &HeaderValue,
        edge: Arc<Edge>,
        nested: bool,
        now: Instant,
    ) -> Result<Lease, Failure> {
        let worker = tindra_net::lane() % self.loans.len();
        let lent = self.loans[worker].lock().take(spec.as_bytes(), now);
        let (place, instance, start) = match lent {
            Some((key, instance)) => (Place::Lent(worker, key), instance, StartKind::Warm),
            None => {
                let (grant, instance, start) = self.ask(spec, edge, nested, worker, now).await?;
                (Place::Granted(grant), instance, start)
            }
        };
        Ok(Lease { lifecycle: self.clone(), place: Some(place), instance, start })
    }

    async fn ask(
        self: &Arc<Self>,
        spec: &HeaderValue,
        edge: Arc<Edge>,
        nested: bool,
        worker: usize,
        now: Instant,
    ) -> Result<Assignment, Failure> {
        let mut receiver = None;
        let found = self.update(now, |state| {
            let key = self.service_key(state, spec, &edge, now)?;
            if state.scheduler.lacks_lent_places(key) {
                self.repay_loans(state, now);
            }
            let wait = || {
                let (sender, waiting) = oneshot::channel();
                receiver = Some(waiting);
                sender
            };
            match state.scheduler.arrive(key, nested, now, wait) {
                Arrival::Run(grant) => {
                    let assignment = state.assign(grant, false);
                    let mut loans = self.loans[worker].lock();
                    if !loans.has(spec.as_bytes())
                        && let Some(loan) = state.scheduler.lend(&assignment.0, self.lent_places)
                    {
                        loans.add(spec.as_bytes(), loan, assignment.1.clone());
                    }
                    Ok(Ok(assignment))
                }
                Arrival::Refuse(refusal) => Err(Failure::from(refusal)),
                Arrival::Wait(ticket) => {
                    state.services[&key].set_edge(edge);
                    Ok(Err(ticket))
                }
            }
        })?;
        let ticket = match found {
            Ok(assignment) => return Ok(assignment),
            Err(ticket) => ticket,
        };
        let receiver = receiver.expect("a waiting request has a waiter");
        let mut waiting = Waiting { lifecycle: self, ticket, receiver };
        let answer = (&mut waiting.receiver).await;
        self.node.metrics.queue.record(now.elapsed());
        answer.map_err(|_| Failure::new(ErrorCode::Overloaded, "the node is stopping"))?
    }
}

/// Gives up its place in the queue, or the place that it was just given, if the client leaves.
struct Waiting<'a> {
    lifecycle: &'a Arc<Lifecycle>,
    ticket: Ticket,
    receiver: oneshot::Receiver<Result<Assignment, Failure>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.receiver.is_terminated() {
            self.lifecycle.tell(|scheduler, now| match self.receiver.try_recv() {
                Ok(Ok((grant, ..))) => scheduler.finished(grant, now),
                _ => scheduler.cancel(self.ticket, now),
            });
        }
    }
}

impl Lease {
    pub(crate) fn responded(&mut self) {
        if let Some(Place::Lent(worker, key)) = self.place
            && let Some(grant) = self.lifecycle.loans[worker].lock().responded(key, Instant::now())
        {
            self.place = Some(Place::Granted(grant));
        }
        if let Some(Place::Granted(grant)) = &mut self.place {
            self.lifecycle.tell(|scheduler, now| scheduler.responded(grant, now));
        }
    }

    /// The response is an event stream or a WebSocket.
    pub(crate) fn streaming(&mut self) {
        let (lifecycle, now) = (&self.lifecycle, Instant::now());
        lifecycle.update(now, |state| {
            if let Some(Place::Lent(worker, key)) = self.place {
                lifecycle.repay_loans(state, now);
                self.place = lifecycle.loans[worker].lock().ended(key, now).map(Place::Granted);
            }
            if let Some(Place::Granted(grant)) = &mut self.place {
                state.scheduler.streaming(grant, now);
            }
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let grant = self.place.take().and_then(|place| match place {
            Place::Lent(worker, key) => {
                self.lifecycle.loans[worker].lock().ended(key, Instant::now())
            }
            Place::Granted(grant) => Some(grant),
        });
        if let Some(grant) = grant {
            self.lifecycle.tell(|scheduler, now| scheduler.finished(grant, now));
        }
    }
}
