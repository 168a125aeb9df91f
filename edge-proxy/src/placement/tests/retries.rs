use std::collections::BTreeSet;

use super::*;

const FIVE: [&str; 5] = ["a", "b", "c", "d", "e"];

#[test]
fn a_request_tries_three_different_nodes_at_most() {
    let tried = Rig::new(&FIVE).request(0, false, |_| (Outcome::Unsent, MILLI));
    assert_eq!((tried.len(), BTreeSet::from_iter(&tried).len()), (3, 3));
    assert_eq!(Rig::new(&["a"]).request(0, true, |_| (Outcome::Unsent, MILLI)), ["a"]);
}

#[test]
fn a_request_that_may_have_run_moves_only_if_it_is_repeatable() {
    let mut rig = Rig::new(&FIVE);
    let (mut retries, attempt) = rig.begin(0);
    rig.placer.finish(&mut retries, attempt, Outcome::Interrupted, rig.now);
    rig.probe(&rig.id(attempt.node), None);
    assert!(rig.placer.retry(&retries, false, rig.now).is_none());
    assert!(rig.placer.retry(&retries, true, rig.now).is_some());
}

#[test]
fn an_overloaded_fleet_is_asked_a_tenth_more_at_most() {
    for services in [1u32, 5000] {
        let mut rig = Rig::new(&FIVE);
        let shed = |n: u32| rig.request(n % services, true, |_| (Outcome::Shed, MILLI)).len();
        let attempts: usize = (0..10_000).map(shed).sum();
        assert!((10_990..=11_100).contains(&attempts), "{attempts}");
    }
}

#[test]
fn one_service_cannot_spend_the_others_retries() {
    let mut rig = Rig::new(&FIVE);
    (0..5000).for_each(|_| _ = rig.request(0, true, |_| (Outcome::Shed, MILLI)));
    for service in 1..20 {
        assert_eq!(rig.request(service, true, |_| (Outcome::Shed, MILLI)).len(), 3);
    }
}

#[test]
fn every_request_on_a_dead_node_may_move() {
    let mut rig = Rig::new(&FIVE);
    let open: Vec<_> = (0..1000).map(|_| rig.begin(0)).collect();
    rig.probe(&rig.id(open[0].1.node), None);
    for (mut retries, attempt) in open {
        rig.placer.finish(&mut retries, attempt, Outcome::Interrupted, rig.now);
        assert_ne!(rig.placer.retry(&retries, true, rig.now).unwrap().node, attempt.node);
    }
}

#[test]
fn a_request_outlives_its_nodes_listing() {
    let mut rig = Rig::new(&["a"]);
    let (mut retries, attempt) = rig.begin(0);
    rig.set(&["g home green"], &[("green", 100)], &[]);
    rig.placer.finish(&mut retries, attempt, Outcome::Interrupted, rig.now);
    let retry = rig.placer.retry(&retries, true, rig.now).unwrap();
    assert_eq!(rig.id(retry.node), "g");
    assert!(rig.placer.probed(attempt.node, false, MILLI, rig.now).evacuate);
}

#[test]
fn a_request_that_went_to_a_lone_node_unplaced_is_counted_and_can_move_to_a_newcomer() {
    let mut rig = Rig::new(&["a"]);
    rig.begin(1);
    let (attempt, route) = rig.placer.lone(rig.now).unwrap();
    assert_eq!(route, "a");
    rig.placer.count_unplaced(job(1), 99, rig.now);
    assert_eq!(rig.placer.hot(rig.now), [(&1, 10.0)]);

    let retries = rig.placer.failed_unplaced(job(1), attempt, Outcome::Unsent).unwrap();
    assert!(rig.placer.retry(&retries, true, rig.now).is_none());
    rig.set(&["a", "b"], &[], &[]);
    assert!(rig.placer.lone(rig.now).is_none());
    let next = rig.placer.retry(&retries, true, rig.now).unwrap();
    assert_eq!(rig.id(next.node), "b");

    let draining = Candidate { weight: 0, ..candidate("a") };
    rig.placer.set_nodes(vec![draining], &BTreeMap::new(), &[], rig.now);
    assert!(rig.placer.lone(rig.now).is_none());
}
