//! Instances retire, and no request notices.

use tindra_scheduler::Config;

use crate::node::{MIB, TestNode, Work, io, ms, secs};

/// A node on which one service has been woken, and has `clients` calling it back to back.
fn under_load(config: Config, clients: usize) -> TestNode {
    let mut node = TestNode::new(config);
    let service = node.service(1);
    node.call(service, io(ms(2)));
    (0..clients).for_each(|_| _ = node.send(service, Work { repeats: true, ..io(ms(2)) }));
    node
}

fn assert_unnoticed(node: &mut TestNode) {
    node.wind_down();
    node.assert_all_served();
    assert!(node.requests[1..].iter().all(|request| request.waited().is_zero() && !request.cold));
}

#[test]
fn under_load_the_request_limit_holds_with_jitter_only_downwards() {
    let mut node =
        under_load(Config { max_requests: Some(500), max_instances: 1, ..Config::default() }, 32);
    while node.requests.len() < 100_000 {
        node.run(ms(100));
    }
    assert_unnoticed(&mut node);
    let served: Vec<_> = node.started.iter().map(|key| node.instances[key].served).collect();
    let retired = &served[..served.len() - 2];
    assert!(retired.iter().all(|served| (450..=500).contains(served)), "{served:?}");
    assert!(retired.iter().any(|&served| served != retired[0]));
}

#[test]
fn tiny_limits_hold_exactly_when_requests_are_slower_than_starts() {
    for limit in [1, 2, 5] {
        let mut node = under_load(
            Config { max_requests: Some(limit), max_instances: 1, ..Config::default() },
            0,
        );
        for _ in 1..20 {
            node.run(ms(30));
            node.call(node.requests[0].service, io(ms(2)));
        }
        assert_unnoticed(&mut node);
        assert!(node.instances.values().all(|instance| instance.served <= limit));
    }
}

#[test]
fn tiny_limits_stretch_when_requests_are_faster_than_starts() {
    for limit in [1, 5] {
        let mut node = under_load(
            Config { max_requests: Some(limit), max_instances: 1, ..Config::default() },
            8,
        );
        node.run(secs(1));
        assert_unnoticed(&mut node);
        assert!(node.started.len() > 90, "{} starts", node.started.len());
    }
}

#[test]
fn an_instance_retires_by_age_and_an_idle_service_is_not_replaced_again_and_again() {
    let mut node = under_load(Config { max_age: Some(secs(2)), ..Config::default() }, 1);
    node.run(secs(9));
    assert_eq!(node.started.len(), 5);
    assert_unnoticed(&mut node);
    assert_eq!(node.started.len(), 6);
}

#[test]
fn a_waiting_replacement_does_not_outlive_the_idle_timeout() {
    for limit in [1, 3] {
        let mut node = under_load(
            Config { max_requests: Some(limit), idle_timeout: secs(2), ..Config::default() },
            0,
        );
        node.run(secs(2) + ms(5));
        assert_eq!((node.started.len(), node.scheduler.stats().instances()), (2, 0));
    }
}

#[test]
fn the_old_instance_goes_on_while_replacements_fail() {
    let mut node = under_load(Config { max_requests: Some(100), ..Config::default() }, 1);
    node.starts_fail = true;
    node.run(secs(12));
    assert!(node.started.len() < 10, "{} starts", node.started.len());
    node.starts_fail = false;
    node.run(secs(12));
    assert!(node.instances[&node.started[0]].stopped_at.is_some());
    assert_unnoticed(&mut node);
}

#[test]
fn the_extension_is_bounded() {
    let mut node =
        under_load(Config { max_requests: Some(100), extension: secs(2), ..Config::default() }, 1);
    node.starts_fail = true;
    node.run(secs(4));
    assert!(node.instances[&node.started[0]].stopped_at.is_none());
    node.run(ms(300));
    assert!(node.instances[&node.started[0]].stopped_at.is_some());
}

#[test]
fn with_no_memory_to_spare_a_replacement_overdraws_it_after_the_extension() {
    let config = Config {
        max_requests: Some(100),
        memory_mib: MIB.into(),
        extension: secs(2),
        ..Config::default()
    };
    let mut node = under_load(config, 2);
    node.run(secs(2));
    assert_eq!(node.started.len(), 1);
    node.run(secs(5));
    assert_eq!((node.started.len(), node.peak_memory_mib), (4, 2 * u64::from(MIB)));
    assert_unnoticed(&mut node);
}

#[test]
fn a_retired_instance_drains_its_streams_up_to_the_timeout() {
    for (stream, cut_short) in [(50, false), (70, true)] {
        let mut node = TestNode::new(Config {
            max_requests: Some(1),
            drain_timeout: secs(60),
            ..Config::default()
        });
        let service = node.service(1);
        node.send(service, Work { stream: secs(stream), background: secs(5), ..io(ms(1)) });
        node.run(secs(1));
        assert_eq!(node.scheduler.stats().draining, 1);
        node.wind_down();
        assert_eq!(node.instances[&node.started[0]].cut_short, cut_short);
    }
}

#[test]
fn a_burst_far_from_the_limit_starts_no_replacement() {
    let mut node = TestNode::new(Config { max_requests: Some(10_000), ..Config::default() });
    let service = node.service(1);
    (0..100).for_each(|_| _ = node.send(service, io(ms(1))));
    node.wind_down();
    assert_eq!(node.started.len(), 1);
}
