//! What happens when memory, start slots or queue places run out.

use tindra_scheduler::{Config, KeepAlive, Order, Refusal};

use crate::node::{End, MIB, TestNode, Work, io, ms, secs};

fn room_for(instances: u64) -> Config {
    Config { memory_mib: instances * u64::from(MIB), ..Config::default() }
}

#[test]
fn ten_thousand_services_wake_within_the_slots_and_the_memory() {
    let mut node = TestNode::new(Config { start_slots: 8, ..room_for(32) });
    for tenant in 0..10_000 {
        let service = node.service(tenant);
        node.send(service, io(ms(1)));
    }
    node.wind_down();
    node.assert_all_served();
    assert_eq!((node.peak_starting, node.peak_memory_mib), (8, 32 * u64::from(MIB)));
}

#[test]
fn queues_are_bounded_by_service_by_tenant_and_by_node() {
    let mut node = TestNode::new(Config { max_waiting: 40, ..Config::default() });
    let mut accepted = |tenant, work| {
        let (service, before) = (node.service(tenant), node.scheduler.stats().waiting);
        (0..15).for_each(|_| _ = node.send(service, work));
        node.scheduler.stats().waiting - before
    };
    assert_eq!(
        [1, 1, 1, 2, 3, 4].map(|tenant| accepted(tenant, io(ms(1)))),
        [10, 10, 0, 10, 10, 0]
    );
    assert_eq!(accepted(1, Work { nested: true, ..io(ms(1)) }), 15);
    node.wind_down();
}

#[test]
fn a_wait_for_memory_times_out_but_a_wait_for_a_start_does_not() {
    let mut node = TestNode::new(Config { queue_timeout: secs(2), ..room_for(1) });
    node.start_time = secs(300);
    let (first, second) = (node.service(1), node.service(2));
    node.send(first, io(ms(1)));
    let refused = node.call(second, io(ms(1)));
    assert!(matches!(refused.end, Some((_, End::Refused(Refusal::Overloaded { .. })))));
    assert_eq!(refused.took().as_millis(), 2000);
    node.wind_down();
    assert!(node.requests[0].served());
}

#[test]
fn a_cancelled_waiter_causes_no_start() {
    let mut node = TestNode::new(Config { start_slots: 1, ..Config::default() });
    let (first, second) = (node.service(1), node.service(2));
    node.send(first, io(ms(1)));
    let left = node.send(second, io(ms(1)));
    node.cancel(left);
    node.wind_down();
    assert_eq!(node.started.len(), 1);
}

/// With room for one instance, and that taken for `blocked` seconds, which of a slow service and a
/// quick one that asks a little later runs first?
fn quick_goes_first(order: Order, blocked: u64) -> bool {
    let mut node = TestNode::new(Config { order, starvation: secs(5), ..room_for(1) });
    let [slow, quick, blocker] = [1, 2, 3].map(|tenant| node.service(tenant));
    node.call(slow, io(secs(2)));
    node.call(quick, io(ms(5)));
    node.send(blocker, io(secs(blocked)));
    node.run(ms(100));
    let slow = node.send(slow, io(secs(2)));
    node.run(ms(100));
    let quick = node.send(quick, io(ms(5)));
    node.wind_down();
    node.assert_all_served();
    node.requests[quick].end.unwrap().0 < node.requests[slow].end.unwrap().0
}

#[test]
fn funcsched_takes_the_cheapest_until_a_request_starves_and_fcfs_the_oldest() {
    assert!(quick_goes_first(Order::FuncSched, 1));
    assert!(!quick_goes_first(Order::FuncSched, 8));
    assert!(!quick_goes_first(Order::Fcfs, 1));
}

#[test]
fn a_service_that_is_never_idle_cannot_keep_the_memory_for_ever() {
    let mut node = TestNode::new(Config { starvation: secs(2), ..room_for(1) });
    let (hog, other) = (node.service(1), node.service(2));
    for _ in 0..8 {
        node.send(hog, Work { repeats: true, ..io(ms(20)) });
        node.run(ms(13));
    }
    assert!(node.call(other, io(ms(1))).waited() < ms(2200));
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn background_work_is_not_cut_short_for_memory_and_another_instance_goes_instead() {
    let mut node = TestNode::new(room_for(2));
    let [working, idle, new] = [1, 2, 3].map(|tenant| node.service(tenant));
    node.call(working, Work { background: secs(100), ..io(ms(1)) });
    node.call(idle, io(ms(1)));
    assert!(node.call(new, io(ms(1))).waited() < ms(1100));
    assert_eq!((node.live(working), node.live(idle)), (1, 0));
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn ttl_evicts_the_least_recent_and_greedy_dual_the_least_used() {
    for (keep_alive, survivors) in [(KeepAlive::Ttl, (0, 1)), (KeepAlive::GreedyDual, (1, 0))] {
        let mut node = TestNode::new(Config { keep_alive, ..room_for(2) });
        let [popular, recent, new] = [1, 2, 3].map(|tenant| node.service(tenant));
        (0..20).for_each(|_| _ = node.call(popular, io(ms(1))));
        node.call(recent, io(ms(1)));
        node.run(secs(2));
        node.call(new, io(ms(1)));
        assert_eq!((node.live(popular), node.live(recent)), survivors, "{keep_alive}");
    }
}

#[test]
fn a_nested_request_overdraws_the_memory_that_its_parent_holds() {
    let mut node = TestNode::new(room_for(1));
    let (parent, child) = (node.service(1), node.service(1));
    node.send(parent, io(secs(60)));
    node.run(secs(1));
    assert_eq!(node.call(child, Work { nested: true, ..io(ms(1)) }).waited(), ms(10));
}

#[test]
fn a_service_larger_than_the_budget_runs_alone() {
    let mut node = TestNode::new(room_for(2));
    let (small, huge) = (node.service(1), node.sized_service(2, 100 * MIB));
    node.call(small, io(ms(1)));
    assert!(node.call(huge, io(ms(1))).served());
    assert_eq!(node.live(small), 0);
}

#[test]
fn a_host_short_of_memory_sheds_idle_instances_and_stops_scaling_out() {
    let mut node = TestNode::new(Config { concurrency: 1, ..Config::default() });
    for tenant in 0..8 {
        let service = node.service(tenant);
        node.call(service, io(ms(1)));
    }
    node.run(secs(2));
    node.memory_short = true;
    node.run(ms(250));
    assert_eq!(node.scheduler.stats().frozen, 6);
    let busy = node.service(9);
    (0..3).for_each(|_| _ = node.send(busy, io(secs(10))));
    node.run(secs(3));
    assert_eq!((node.scheduler.stats().instances(), node.live(busy)), (1, 1));
    node.memory_short = false;
    node.run(secs(1));
    assert_eq!(node.live(busy), 3);
    node.wind_down();
    node.assert_all_served();
}

#[test]
fn streams_take_no_places_and_end_only_for_a_service_that_has_no_instance() {
    let mut node = TestNode::new(room_for(2));
    let [live, chat, asleep] = [1, 2, 3].map(|tenant| node.service(tenant));
    let stream = Work { stream: secs(600), is_event_stream: true, ..io(ms(1)) };
    node.plan(live, stream, 500, secs(2));
    node.send(chat, stream);
    node.run(secs(30));
    assert_eq!((node.live(live), node.scheduler.stats().in_flight), (1, 1001));

    assert!(node.call(asleep, io(ms(1))).waited() < ms(2200));
    assert_eq!((node.live(live), node.live(chat)), (1, 0), "the one with the fewest goes");
    node.wind_down();
}

#[test]
fn a_service_cannot_keep_a_whole_node_by_never_answering() {
    let mut node = TestNode::new(Config { concurrency: 1, ..room_for(3) });
    let (hog, other) = (node.service(1), node.service(2));
    (0..3).for_each(|_| _ = node.send(hog, io(secs(600))));
    node.run(secs(5));
    assert!(node.call(other, io(ms(1))).served());
    assert_eq!(node.live(hog), 2);
    node.wind_down();
}
