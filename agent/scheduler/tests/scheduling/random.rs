//! Random settings and events. The pretend node checks each action, and that each request has one
//! outcome; `wind_down` checks that every counter returns to zero.

use std::time::Duration;

use fastrand::Rng;
use tindra_scheduler::{Config, KeepAlive, Order, Overload};

use crate::node::{MIB, TestNode, Work, ms, secs};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn span(rng: &mut Rng) -> Duration {
    ms(pick(rng, &[0, 0, 1, 3, 10, 40, 300, 2500]))
}

fn config(rng: &mut Rng) -> Config {
    Config {
        memory_mib: u64::from(MIB) * rng.u64(1..10),
        start_slots: rng.usize(1..4),
        concurrency: pick(rng, &[1, 2, 100]),
        max_instances: rng.u32(1..4),
        idle_timeout: span(rng) * 3,
        freeze_after: rng.bool().then(|| span(rng)),
        max_requests: rng.bool().then(|| rng.u64(1..20)),
        max_age: rng.bool().then(|| span(rng)),
        extension: span(rng),
        queue_timeout: pick(rng, &[ms(0), ms(500), secs(30), Duration::MAX]),
        starvation: span(rng),
        max_waiting: pick(rng, &[8, 1000]),
        forget_after: pick(rng, &[secs(5), Duration::MAX]),
        order: pick(rng, Order::ALL),
        keep_alive: pick(rng, KeepAlive::ALL),
        prewarm: rng.bool(),
        frozen_memory_mib: rng.u64(..20),
        overload: rng.bool().then(|| Overload { allowance: rng.u32(0..4), ..Overload::default() }),
        ..Config::default()
    }
}

#[test]
fn every_request_has_one_outcome_and_every_counter_returns_to_zero() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let config = config(rng);
        println!("seed {seed}");
        let faults = rng.bool();
        let mut node = TestNode::new(config.clone());
        node.lent_places = pick(rng, &[0, 1, 30]);
        let mut services: Vec<_> =
            (0..5).map(|index| node.sized_service(index % 3, rng.u32(1..=2 * MIB))).collect();
        for _ in 0..500 {
            match rng.u32(..100) {
                0..55 => {
                    let (cpu, io, stream, background) =
                        (span(rng) / 20, span(rng), span(rng), span(rng));
                    let (nested, crashes) = (rng.u32(..10) == 0, faults && rng.u32(..10) == 0);
                    let is_event_stream = faults && rng.u32(..5) == 0;
                    node.send(
                        pick(rng, &services),
                        Work {
                            cpu,
                            io,
                            stream,
                            background,
                            nested,
                            crashes,
                            is_event_stream,
                            repeats: false,
                        },
                    );
                }
                55..60 => node.speculate(pick(rng, &services)),
                60..80 => node.run(span(rng)),
                80..88 if !node.requests.is_empty() => {
                    node.cancel(node.requests.len().saturating_sub(rng.usize(1..9)))
                }
                88..90 => node.start_time = span(rng),
                90..92 => node.memory_short = rng.u32(..4) == 0,
                92..94 => node.other_cpu_per_mille = pick(rng, &[0, 1000]),
                94..96 => node.starts_fail = faults && rng.bool(),
                96..98 if faults && !node.started.is_empty() => {
                    let victim = node.started[node.started.len().saturating_sub(rng.usize(1..5))];
                    if node.instances[&victim].ready {
                        node.kill(victim);
                    }
                }
                98 => services[rng.usize(..5)] = node.service(rng.u64(..3)),
                99 if rng.u32(..20) == 0 => node.drain(),
                _ => {}
            }
        }
        node.wind_down();
        assert!(node.peak_starting <= config.start_slots);
        assert!(
            node.peak_memory_mib <= config.memory_mib + u64::from(3 * 2 * MIB),
            "more than three instances overdrawn"
        );
        // Only a request that is about to time out may have another's ended for it.
        assert!(
            faults
                || config.queue_timeout == secs(30)
                || node.instances.values().all(|instance| !instance.cut_short)
        );
        node.other_cpu_per_mille = 1000;
        node.run(secs(1));
        assert_eq!(
            node.scheduler.stats().limit,
            config.overload.map(|overload| overload.allowance.into())
        );
    }
}
