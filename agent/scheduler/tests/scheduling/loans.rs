//! Places that are lent to a worker change no decision.

use tindra_scheduler::Config;

use crate::node::{MIB, TestNode, io, ms, secs};

/// A node whose one service has an instance with a loan.
fn lending(config: Config) -> (TestNode, tindra_scheduler::ServiceKey) {
    let mut node = TestNode::new(config);
    node.lent_places = 2;
    let service = node.service(1);
    node.call(service, io(ms(1)));
    node.call(service, io(ms(1)));
    (node, service)
}

#[test]
fn a_loan_does_not_delay_scaling_to_zero() {
    let (mut node, service) = lending(Config { idle_timeout: ms(100), ..Config::default() });
    assert_eq!(node.loans.len(), 1);
    node.run(ms(105));
    assert_eq!(node.live(service), 0);
}

#[test]
fn unused_places_make_no_request_wait_and_no_instance_start() {
    let (mut node, service) = lending(Config { concurrency: 4, ..Config::default() });
    assert_eq!(node.loans.len(), 1);
    let sent = [(); 4].map(|()| node.send(service, io(secs(1))));
    assert_eq!((sent.map(|id| node.requests[id].waited()), node.started.len()), ([ms(0); 4], 1));
}

#[test]
fn a_loan_does_not_keep_memory_from_another_service() {
    let (mut node, _) = lending(Config { memory_mib: MIB.into(), ..Config::default() });
    assert_eq!(node.loans.len(), 1);
    let other = node.service(2);
    assert!(node.call(other, io(ms(1))).waited() < ms(20));
}

#[test]
fn an_instance_whose_requests_are_counted_lends_nothing() {
    assert!(lending(Config { max_requests: Some(1000), ..Config::default() }).0.loans.is_empty());
}
