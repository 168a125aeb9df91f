//! Waking, reuse, freezing, going to zero and shutting down.

use std::time::Duration;

use tindra_scheduler::{Arrival, Config, KeepAlive, Refusal};

use crate::node::{End, TestNode, Work, cpu, io, ms, secs};

#[test]
fn a_service_is_cold_then_warm_then_thawed_then_gone() {
    for &keep_alive in KeepAlive::ALL {
        let mut node =
            TestNode::new(Config { idle_timeout: secs(5), keep_alive, ..Config::default() });
        let service = node.service(1);
        assert!(node.call(service, io(ms(1))).cold);
        let warm = node.call(service, io(ms(1)));
        assert!(!warm.cold && !warm.thawed && warm.waited().is_zero());
        node.run(secs(2));
        assert_eq!(node.scheduler.stats().frozen, 1);
        assert!(node.call(service, io(ms(1))).thawed);
        node.run(secs(5) - ms(1));
        assert_eq!(node.live(service), 1);
        node.run(ms(1));
        assert_eq!((node.live(service), node.started.len()), (0, 1));
    }
}

#[test]
fn the_warm_path_emits_no_action_and_leaves_the_deadline_alone() {
    let mut node = TestNode::new(Config {
        max_requests: Some(1_000_000),
        max_age: Some(secs(600)),
        ..Config::default()
    });
    let service = node.service(1);
    node.call(service, io(ms(1)));
    let deadline = node.scheduler.deadline();
    for step in 0..900 {
        let now = node.instant() + ms(step);
        let Arrival::Run(mut grant) = node.scheduler.arrive(service, false, now, || unreachable!())
        else {
            panic!()
        };
        node.scheduler.responded(&mut grant, now);
        node.scheduler.finished(grant, now);
        assert!(node.scheduler.poll_action().is_none());
        assert_eq!(node.scheduler.deadline(), deadline);
    }
}

#[test]
fn a_crowd_at_a_sleeping_service_shares_one_start() {
    let mut node = TestNode::new(Config { start_slots: 16, ..Config::default() });
    node.start_time = secs(200);
    let service = node.service(1);
    (0..1000).for_each(|_| _ = node.send(service, cpu(Duration::from_micros(200))));
    node.wind_down();
    node.assert_all_served();
    assert_eq!(node.peak_starting, 1);
    assert!(node.started.len() <= 2, "{} starts", node.started.len());
}

#[test]
fn a_service_grows_with_concurrency_up_to_its_limit_and_spares_age_out() {
    let mut node = TestNode::new(Config {
        concurrency: 10,
        max_instances: 4,
        idle_timeout: secs(5),
        ..Config::default()
    });
    let service = node.service(1);
    (0..50).for_each(|_| _ = node.send(service, io(secs(1))));
    node.run(ms(500));
    let stats = node.scheduler.stats();
    assert_eq!((stats.busy, stats.in_flight, stats.waiting), (4, 40, 10));
    node.plan(service, io(ms(1)), 100, secs(10));
    node.run(secs(10));
    assert_eq!((node.live(service), node.started.len()), (1, 4));
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn requests_racing_the_idle_deadline_lose_no_stream_or_background_work() {
    for offset in 0..120 {
        let mut node = TestNode::new(Config {
            idle_timeout: ms(40),
            freeze_after: Some(ms(20)),
            ..Config::default()
        });
        let service = node.service(1);
        let work = Work { stream: ms(60), background: ms(offset % 3 * 35), ..io(ms(1)) };
        for _ in 0..3 {
            node.call(service, work);
            node.run(ms(offset));
        }
        node.wind_down();
        node.assert_all_served();
    }
}

#[test]
fn a_request_that_comes_while_an_expired_instance_settles_reuses_it() {
    let mut node = TestNode::new(Config { idle_timeout: secs(1), ..Config::default() });
    let service = node.service(1);
    node.call(service, Work { background: secs(10), ..io(ms(1)) });
    node.run(secs(5));
    assert!(!node.call(service, Work { background: secs(20), ..io(ms(1)) }).cold);
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn a_service_can_fetch_itself_at_a_concurrency_of_one() {
    let mut node = TestNode::new(Config { concurrency: 1, max_instances: 1, ..Config::default() });
    let service = node.service(1);
    node.send(service, io(secs(5)));
    node.run(secs(1));
    let queued = node.send(service, io(ms(1)));
    assert!(node.call(service, Work { nested: true, ..io(ms(1)) }).waited().is_zero());
    assert!(node.requests[queued].ran.is_none());
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn a_shutdown_finishes_accepted_and_nested_work_and_refuses_the_rest() {
    let mut node = TestNode::new(Config::default());
    let (busy, waking) = (node.service(1), node.service(2));
    node.send(busy, Work { stream: secs(3), background: secs(1), ..io(ms(1)) });
    node.run(secs(1));
    node.send(waking, io(ms(1)));
    node.drain();
    assert!(node.call(busy, Work { nested: true, ..io(ms(1)) }).served());
    assert!(matches!(
        node.call(busy, io(ms(1))).end,
        Some((_, End::Refused(Refusal::Overloaded { .. })))
    ));
    node.run(ms(3100));
    assert_eq!(node.scheduler.stats().instances(), 0);
    node.requests.pop();
    node.assert_all_served();
}

#[test]
fn sleeping_services_are_forgotten_by_number_and_by_age() {
    let mut node =
        TestNode::new(Config { max_services: 3, forget_after: secs(100), ..Config::default() });
    let [awake, first, second] = [1, 2, 3].map(|tenant| node.service(tenant));
    node.call(awake, io(ms(1)));
    let third = node.service(4);
    assert_eq!(node.forgotten, [first]);
    assert!(!node.call(first, io(ms(1))).served());
    node.run(secs(200));
    assert_eq!(node.forgotten, [first, second, third, awake]);
    assert_eq!((node.scheduler.stats().services, node.scheduler.deadline()), (0, None));
}

#[test]
fn the_histogram_lets_go_early_and_prewarms_only_when_asked() {
    let pause_then_call = |prewarm, idle_timeout| {
        let mut node = TestNode::new(Config {
            keep_alive: KeepAlive::Histogram,
            prewarm,
            idle_timeout,
            ..Config::default()
        });
        let service = node.service(1);
        for _ in 0..12 {
            node.run(secs(60));
            node.call(service, io(ms(1)));
        }
        node.run(secs(20));
        let kept = node.live(service) == 1;
        node.run(secs(40));
        let cold = node.call(service, io(ms(1))).cold;
        node.run(secs(75));
        assert_eq!(node.live(service), 0, "it stays past the longest pause seen");
        (kept, cold)
    };
    assert_eq!(pause_then_call(false, secs(600)), (true, false));
    assert_eq!(pause_then_call(true, secs(600)), (false, false));
    assert_eq!(pause_then_call(true, secs(30)), (false, true));
}
