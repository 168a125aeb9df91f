//! Measures how much of the time each busy instance wants a core.
//!
//! The scheduler learns which instances only wait, on a timer or an upstream. Edges learn which are saturated.

use std::{
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tindra_protocol::link::MIN_BUSY_PERCENT;
use tindra_scheduler::InstanceKey;
use tokio::{task::spawn_blocking, time::sleep};

use super::driver::Lifecycle;
use crate::{host, instance::Instance};

const INTERVAL: Duration = Duration::from_millis(200);
/// An instance that wants a core for less of the time is waiting.
const WAITING_BELOW_PERCENT: u8 = 50;

/// When it was taken, and the time that the instance had wanted a core by then.
type Sample = (Instant, Duration);

impl Lifecycle {
    pub(crate) fn watch_activity(self: &Arc<Self>) {
        tokio::spawn(watch(Arc::downgrade(self)));
    }

    /// Those that have a request now, and those that edges are still told are busy.
    fn active(self: &Arc<Self>) -> Vec<(InstanceKey, Arc<Instance>)> {
        let now = Instant::now();
        self.update(now, |state| {
            self.repay_loans(state, now);
            let active = state.instances.iter().filter(|(key, instance)| {
                state.scheduler.is_working(**key)
                    || instance.busy_percent.load(Relaxed) >= MIN_BUSY_PERCENT / 2
            });
            active.map(|(key, instance)| (*key, instance.clone())).collect()
        })
    }
}

/// Only the host's own counts are used, and an instance that cannot be counted is taken to compute.
async fn watch(lifecycle: Weak<Lifecycle>) {
    let mut earlier = HashMap::<InstanceKey, Sample>::default();
    loop {
        sleep(INTERVAL).await;
        let Some(lifecycle) = lifecycle.upgrade() else { return };
        let active = lifecycle.active();
        if active.is_empty() {
            earlier.clear();
            continue;
        }
        let take = |(key, instance): (_, Arc<Instance>)| {
            let sample = host::runnable_time(instance.pid).map(|time| (Instant::now(), time));
            (key, instance, sample)
        };
        let Ok(samples) =
            spawn_blocking(move || Vec::from_iter(active.into_iter().map(take))).await
        else {
            return;
        };
        lifecycle.tell(|scheduler, now| {
            for (key, instance, sample) in &samples {
                let Some(sample) = sample else {
                    instance.busy_percent.store(0, Relaxed);
                    scheduler.set_waiting(*key, false, now);
                    continue;
                };
                let Some(percent) = earlier.get(key).map(|earlier| percent(*earlier, *sample))
                else {
                    continue;
                };
                scheduler.set_waiting(*key, percent < WAITING_BELOW_PERCENT, now);
                // An average over about a second, so that one slow request is not saturation.
                let average = instance.busy_percent.load(Relaxed);
                instance.busy_percent.store(average - average.div_ceil(4) + percent / 4, Relaxed);
            }
        });
        earlier = samples.into_iter().filter_map(|(key, _, sample)| Some((key, sample?))).collect();
    }
}

fn percent((then, before): Sample, (now, after): Sample) -> u8 {
    let percent = 100 * after.saturating_sub(before).as_micros() / (now - then).as_micros().max(1);
    u8::try_from(percent).map_or(100, |percent| percent.min(100))
}
