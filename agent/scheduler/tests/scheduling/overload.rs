//! Floods are shed, and honest load is not. The node has one core.

use std::ops::Range;
use std::time::Duration;

use tindra_scheduler::{Config, Overload, ServiceKey};

use crate::node::{Request, TestNode, Work, cpu, io, ms, secs};

fn arrived(
    node: &TestNode,
    service: ServiceKey,
    seconds: Range<u64>,
) -> impl Iterator<Item = &Request> {
    node.requests.iter().filter(move |request| {
        request.service == service && seconds.contains(&request.arrived.as_secs())
    })
}

/// Requests a second that were served within `deadline`.
fn goodput(node: &TestNode, service: ServiceKey, seconds: Range<u64>, deadline: Duration) -> u64 {
    let span = seconds.end - seconds.start;
    arrived(node, service, seconds)
        .filter(|request| request.served() && request.took() <= deadline)
        .count() as u64
        / span
}

#[test]
fn closed_loops_at_full_cpu_are_never_held_back() {
    for clients in [32, 64] {
        for each in [Duration::from_micros(200), ms(5), ms(100), secs(2)] {
            let mut node = TestNode::new(Config::default());
            let service = node.service(1);
            (0..50).for_each(|_| _ = node.call(service, cpu(each)));
            (0..clients).for_each(|_| _ = node.send(service, Work { repeats: true, ..cpu(each) }));
            node.run(secs(2) + each * 500);
            assert!(node.scheduler.stats().limit.is_some());
            node.wind_down();
            node.assert_all_served();
            assert!(node.requests[1..].iter().all(|request| request.waited().is_zero()));
        }
    }
}

#[test]
fn a_large_closed_loop_of_quick_requests_queues_and_recovers_from_a_stall() {
    let mut node = TestNode::new(Config::default());
    let (service, stall) = (node.service(1), node.service(2));
    let work = cpu(Duration::from_micros(200));
    (0..2000).for_each(|_| _ = node.call(service, work));
    (0..400).for_each(|_| _ = node.send(service, Work { repeats: true, ..work }));
    node.run(secs(3));
    node.call(stall, cpu(secs(1)));
    node.run(secs(5));
    node.wind_down();
    assert!(
        arrived(&node, service, 0..3).chain(arrived(&node, service, 7..10)).all(Request::served)
    );
}

#[test]
fn streams_and_slow_upstreams_are_not_shed_on_a_saturated_node() {
    let mut node = TestNode::new(Config { concurrency: 1000, ..Config::default() });
    node.other_cpu_per_mille = 1000;
    for work in [Work { stream: secs(30), ..io(ms(1)) }, io(secs(2)), io(secs(25))] {
        let service = node.service(1);
        node.plan(service, work, 2, secs(40));
        node.run(secs(30));
        node.plan(service, work, 200, secs(15));
    }
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn at_three_times_capacity_goodput_holds_refusals_are_quick_and_it_recovers() {
    for (each, deadline, warmed) in
        [(1, ms(500), true), (5, secs(1), true), (5, secs(1), false), (20, secs(3), false)]
    {
        let capacity = 1000 / each;
        let mut node = TestNode::new(Config::default());
        let (service, work) = (node.service(1), cpu(ms(each.into())));
        node.plan(service, work, if warmed { capacity / 2 } else { 0 }, secs(5));
        node.run(secs(5));
        node.plan(service, work, 3 * capacity, secs(30));
        node.run(secs(30));
        node.plan(service, work, capacity * 7 / 10, secs(20));
        node.wind_down();

        let good = goodput(&node, service, 5..35, deadline);
        assert!(good * 100 >= u64::from(capacity) * 85, "{good} a second of {capacity}");
        let mut refused = arrived(&node, service, 10..35).filter(|request| !request.served());
        assert!(refused.all(|request| request.took() <= ms(150)));
        assert!(arrived(&node, service, 43..55).all(Request::served));
    }
}

#[test]
fn without_the_overload_control_the_same_flood_ruins_goodput() {
    let mut node = TestNode::new(Config { overload: None, ..Config::default() });
    let service = node.service(1);
    node.plan(service, cpu(ms(5)), 600, secs(30));
    node.wind_down();
    assert!(goodput(&node, service, 0..30, secs(1)) < 20);
}

#[test]
fn the_flooding_tenant_is_shed_and_its_neighbours_and_nested_requests_are_not() {
    let mut node = TestNode::new(Config::default());
    let floods = [1; 4].map(|tenant| node.service(tenant));
    let (open_loop, closed_loop) = (node.service(2), node.service(3));
    node.plan(open_loop, cpu(ms(2)), 40, secs(20));
    (0..16)
        .for_each(|_| _ = node.send(closed_loop, Work { repeats: true, io: ms(50), ..cpu(ms(2)) }));
    node.run(secs(2));
    floods.iter().for_each(|&flood| node.plan(flood, cpu(ms(2)), 400, secs(18)));
    node.run(secs(10));
    assert!(node.call(floods[0], Work { nested: true, ..cpu(ms(2)) }).waited().is_zero());
    node.run(secs(5));
    node.wind_down();
    assert!(
        node.requests.iter().all(|request| request.served() || floods.contains(&request.service))
    );
    for flood in floods {
        assert!((20..200).contains(&goodput(&node, flood, 8..18, secs(1))));
    }
}

#[test]
fn a_service_swamped_at_its_instance_limit_is_shed_though_the_cpu_has_room() {
    let mut node = TestNode::new(Config { concurrency: 4, max_instances: 2, ..Config::default() });
    let service = node.service(1);
    node.plan(service, io(ms(40)), 600, secs(20));
    node.wind_down();
    assert!(goodput(&node, service, 0..20, secs(2)) >= 190);
}

#[test]
fn requests_that_queue_inside_a_services_last_instance_count_as_its_backlog() {
    // As on a host with a second core, which stays idle.
    let overload = Some(Overload { cpu_per_mille: u32::MAX, ..Overload::default() });
    let mut node = TestNode::new(Config { max_instances: 1, overload, ..Config::default() });
    let (service, work) = (node.service(1), cpu(ms(10)));
    for (rate, seconds) in [(50, 5), (300, 40), (70, 15)] {
        node.plan(service, work, rate, secs(seconds));
        node.run(secs(seconds));
    }
    node.wind_down();
    let good = goodput(&node, service, 5..45, secs(2));
    assert!(good >= 90, "{good} a second of 100");
    assert!(arrived(&node, service, 50..60).all(Request::served));
}

#[test]
fn the_limit_stays_on_while_samples_are_late() {
    let mut node = TestNode::new(Config::default());
    let start = node.instant();
    node.scheduler.set_pressure(1000, false, start);
    node.scheduler.tick(start + secs(10));
    assert!(node.scheduler.stats().limit.is_some());
    node.scheduler.set_pressure(100, false, start + secs(10));
    node.scheduler.tick(start + secs(11));
    assert!(node.scheduler.stats().limit.is_none());
}

#[test]
fn a_service_that_queues_for_a_saturated_cpu_does_not_scale_out() {
    let mut node = TestNode::new(Config { concurrency: 8, ..Config::default() });
    node.other_cpu_per_mille = 1000;
    let service = node.service(1);
    (0..50).for_each(|_| _ = node.call(service, cpu(ms(5))));
    for clients in [7, 57] {
        (0..clients).for_each(|_| _ = node.send(service, Work { repeats: true, ..cpu(ms(5)) }));
        node.run(secs(2));
    }
    node.wind_down();
    node.assert_all_served();
    assert_eq!(node.started.len(), 1);
}

#[test]
fn the_requests_admitted_from_a_flood_are_spread_over_the_instances() {
    let mut node = TestNode::new(Config::default());
    let service = node.service(1);
    (0..200).for_each(|_| _ = node.send(service, io(ms(100))));
    node.run(secs(1));
    node.plan(service, cpu(ms(5)), 600, secs(10));
    node.wind_down();
    let places: Vec<_> = arrived(&node, service, 6..11).filter_map(|request| request.ran).collect();
    for &instance in &node.started {
        let served = places.iter().filter(|place| place.1 == instance).count();
        assert!(node.started.len() > 1 && served * 2 * node.started.len() > places.len());
    }
}
