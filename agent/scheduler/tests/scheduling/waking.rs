//! Speculative starts, and sleeping services that are kept frozen.

use tindra_scheduler::{Config, Speculation};

use crate::node::{MIB, TestNode, io, ms, secs};

fn with_room_for(instances: u64) -> Config {
    Config { memory_mib: instances * u64::from(MIB), ..Config::default() }
}

#[test]
fn a_speculative_start_hides_the_wait_or_ends_early() {
    let mut node = TestNode::new(Config::default());
    let (wanted, unwanted) = (node.service(1), node.service(2));
    [wanted, unwanted, wanted].into_iter().for_each(|service| node.speculate(service));
    node.run(ms(20));
    assert_eq!(node.call(wanted, io(ms(1))).waited(), ms(0));
    node.run(secs(11));
    assert_eq!((node.live(wanted), node.live(unwanted)), (1, 0));
    assert_eq!(node.scheduler.speculation(), Speculation { used: 1, wasted: 1, refused: 0 });
}

#[test]
fn a_scanner_gets_two_starts_a_second_and_a_part_of_the_memory() {
    for (room, most_starts) in [(1000, 16 + 2 * 30), (8, 3 * 3)] {
        let mut node = TestNode::new(with_room_for(room));
        for tenant in 0..3000 {
            let service = node.service(tenant);
            node.speculate(service);
            node.run(ms(10));
        }
        assert!((3..=most_starts).contains(&node.started.len()), "{}", node.started.len());
        assert!(node.peak_memory_mib <= (room / 4 + 1) * u64::from(MIB));
    }
}

#[test]
fn a_speculative_instance_evicts_none_and_is_evicted_first() {
    let mut node = TestNode::new(with_room_for(2));
    let [idle, guessed, refused, asked] = [1, 2, 3, 4].map(|tenant| node.service(tenant));
    node.call(idle, io(ms(1)));
    node.run(secs(5));
    node.speculate(guessed);
    node.run(ms(20));
    node.speculate(refused);
    node.call(asked, io(ms(1)));
    assert_eq!([idle, guessed, refused, asked].map(|service| node.live(service)), [1, 0, 0, 1]);
}

#[test]
fn the_services_that_wake_most_often_are_kept_frozen_within_the_budget() {
    let frozen_memory_mib = u64::from(MIB) / 32;
    let mut node =
        TestNode::new(Config { frozen_memory_mib, idle_timeout: secs(1), ..Config::default() });
    let (often, once) = (node.service(1), node.service(2));
    let mut wake = |service| {
        node.call(service, io(ms(1)));
        node.run(secs(5));
        Vec::from_iter(node.frozen.clone())
    };
    assert_eq!([often, often, often, once].map(&mut wake), [[often]; 4]);

    node.run(secs(3600));
    assert!(node.frozen.is_empty());
    node.call(once, io(ms(1)));
    node.run(secs(5));
    assert!(node.frozen.contains(&once));
    node.memory_short = true;
    node.run(secs(1));
    assert!(node.frozen.is_empty());
}
