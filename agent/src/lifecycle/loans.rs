//! The places that the scheduler has lent to one worker. Only a recall contends with that worker for them.

use std::{sync::Arc, time::Instant};

use foldhash::HashMap;
use slotmap::SlotMap;
use tindra_scheduler::{Grant, Loan, Scheduler, Served};

use crate::instance::Instance;

slotmap::new_key_type! { pub(super) struct PlaceKey; }

struct Account {
    loan: Loan,
    instance: Arc<Instance>,
    running: u32,
    served: Served,
}

enum Place {
    Lent {
        account: usize,
        began: Instant,
        has_responded: bool,
    },
    /// Its loan has been repaid, and its request has yet to learn of that.
    Granted(Grant),
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Loans {
    /// Indices into `accounts`, by the spec's text.
    by_spec: HashMap<Box<[u8]>, usize>,
    accounts: Vec<Account>,
    places: SlotMap<PlaceKey, Place>,
}

impl Loans {
    pub(super) fn has(&self, spec: &[u8]) -> bool {
        self.by_spec.contains_key(spec)
    }

    pub(super) fn add(&mut self, spec: &[u8], loan: Loan, instance: Arc<Instance>) {
        self.by_spec.insert(spec.into(), self.accounts.len());
        self.accounts.push(Account { loan, instance, running: 0, served: Served::default() });
    }

    /// A place for a request that came at `began`, if one is free.
    pub(super) fn take(
        &mut self,
        spec: &[u8],
        began: Instant,
    ) -> Option<(PlaceKey, Arc<Instance>)> {
        let index = *self.by_spec.get(spec)?;
        let account = Some(&mut self.accounts[index]).filter(|it| it.running < it.loan.places)?;
        account.running += 1;
        let place = Place::Lent { account: index, began, has_responded: false };
        Some((self.places.insert(place), account.instance.clone()))
    }

    /// If the place has become a grant, this gives that, and the scheduler is still to be told.
    pub(super) fn responded(&mut self, key: PlaceKey, now: Instant) -> Option<Grant> {
        let Place::Lent { account, began, has_responded } = &mut self.places[key] else {
            return self.ended(key, now);
        };
        *has_responded = true;
        let served = &mut self.accounts[*account].served;
        served.responses += 1;
        served.latency += now - *began;
        None
    }

    /// As [`Self::responded`].
    pub(super) fn ended(&mut self, key: PlaceKey, now: Instant) -> Option<Grant> {
        match self.places.remove(key)? {
            Place::Granted(grant) => Some(grant),
            Place::Lent { account, began, .. } => {
                let Account { running, served, .. } = &mut self.accounts[account];
                *running -= 1;
                served.ended += 1;
                served.run_time += now - began;
                served.last_end = Some(now);
                None
            }
        }
    }

    pub(super) fn repay<W>(&mut self, scheduler: &mut Scheduler<W>, now: Instant) {
        if self.accounts.is_empty() {
            return;
        }
        for place in self.places.values_mut() {
            if let Place::Lent { account, began, has_responded } = *place {
                let loan = &mut self.accounts[account].loan;
                *place = Place::Granted(scheduler.adopt(loan, began, has_responded));
            }
        }
        self.by_spec.clear();
        for Account { loan, served, .. } in self.accounts.drain(..) {
            scheduler.repay(loan, &served, now);
        }
    }
}
