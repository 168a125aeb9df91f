use std::collections::{BTreeSet, VecDeque};

use super::*;

#[test]
fn edges_agree_whatever_their_order_of_nodes_and_their_luck() {
    let (mut one, mut other) = (Rig::new(&["a", "b", "c"]), Rig::new(&["c", "a", "b"]));
    other.placer.rng = Rng::with_seed(2);
    let homes = one.homes(300);
    assert_eq!((&homes, &homes), (&other.homes(300), &one.homes(300)));
    assert!(["a", "b", "c"].iter().all(|id| count(&homes, id).abs_diff(100) < 30));
}

#[test]
fn a_ranking_is_kept_until_its_group_changes() {
    let mut rig = Rig::new(&["a", "b"]);
    let ranking = |rig: &mut Rig| {
        rig.serve(0);
        rig.placer.services[&job(0).service].places[0].ranking.as_ptr()
    };
    let first = ranking(&mut rig);
    rig.set(&["b", "a", "c away blue"], &[], &[]);
    assert_eq!(ranking(&mut rig), first);
    rig.set(&["a", "b", "g home green"], &[("blue", 100)], &[]);
    assert_eq!(ranking(&mut rig), first);
    rig.set(&["a", "b", "d"], &[], &[]);
    assert_ne!(ranking(&mut rig), first);
}

#[test]
fn a_draining_node_gets_nothing_new() {
    let mut rig = Rig::new(&["a", "b"]);
    let nodes = vec![Candidate { weight: 0, ..candidate("a") }, candidate("b")];
    rig.placer.set_nodes(nodes, &BTreeMap::new(), &[], rig.now);
    assert_eq!(count(&rig.homes(100), "b"), 100);
    rig.set(&[], &[], &[]);
    assert!(rig.placer.begin(job(0), || 0, rig.now).is_none());
}

/// Sends service 0 a request each `gap` for `seconds`, each taking `took(node)`. Gives their nodes.
fn stream(
    rig: &mut Rig,
    gap: Duration,
    seconds: u64,
    took: impl Fn(&str) -> Duration,
) -> Vec<String> {
    let (end, mut open, mut nodes) =
        (rig.now + Duration::from_secs(seconds), VecDeque::new(), Vec::new());
    while rig.now < end || !open.is_empty() {
        if rig.now < end {
            let (retries, attempt) = rig.begin(0);
            nodes.push(rig.id(attempt.node));
            open.push_back((rig.now + took(&rig.id(attempt.node)), retries, attempt));
        }
        rig.now += gap;
        open.retain_mut(|(due, retries, attempt)| {
            if *due <= rig.now {
                rig.placer.finish(retries, *attempt, Outcome::Answered, rig.now);
            }
            *due > rig.now
        });
    }
    nodes
}

const SEVEN: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];

/// Service 0's nodes, best first.
fn order() -> Vec<String> {
    let mut left = SEVEN.to_vec();
    let best = |_| {
        let best = Rig::new(&left).serve(0);
        left.retain(|id| *id != best);
        best
    };
    SEVEN.map(best).into()
}

#[test]
fn a_hot_service_spills_in_rank_order_and_shrinks_back() {
    let (mut rig, order) = (Rig::new(&SEVEN), order());
    let hot = stream(&mut rig, MILLI, 10, |_| 80 * MILLI);
    assert_eq!(BTreeSet::from_iter(&hot), BTreeSet::from_iter(&order[..3]));
    assert!(order[..3].iter().all(|id| count(&hot[7000..], id).abs_diff(1000) < 200));
    assert_eq!(rig.placer.owners(job(0).service, None, &[], rig.now).len(), 3);

    let calm = stream(&mut rig, 20 * MILLI, 30, |_| 80 * MILLI);
    assert!(count(&calm[..500], &order[0]) < 400, "it holds its width for a while");
    assert_eq!(count(&calm[1000..], &order[0]), 500);
}

#[test]
fn the_slower_node_of_a_slice_gets_less() {
    let (mut rig, order) = (Rig::new(&SEVEN), order());
    let nodes = stream(&mut rig, MILLI, 10, |id| if id == order[0] { 200 } else { 40 } * MILLI);
    assert!(count(&nodes[5000..], &order[0]) * 5 < count(&nodes[5000..], &order[1]));
}

#[test]
fn one_request_waits_for_the_start_on_a_node_spilled_to() {
    let (mut rig, order) = (Rig::new(&SEVEN), order());
    let nodes = stream(&mut rig, MILLI, 5, |id| if id == order[0] { 50 } else { 9000 } * MILLI);
    assert_eq!(count(&nodes, &order[1]), 1);
}

#[test]
fn a_cold_start_is_not_load() {
    let nodes = stream(&mut Rig::new(&SEVEN), MILLI, 2, |_| 3000 * MILLI);
    assert_eq!(count(&nodes, &order()[0]), 2000);
}

#[test]
fn a_new_node_takes_its_share_evenly_and_each_service_moves_once() {
    let mut rig = Rig::new(&["a", "b", "c"]);
    let mut homes = rig.homes(2000);
    let ramping = rig.set(&["a", "b", "c", "d"], &[], &[]);
    assert_eq!((ramping, &rig.homes(2000)), (vec![rig.key("d")], &homes));
    for due in [130, 315, 500] {
        rig.wait(10);
        let next = rig.homes(2000);
        assert!(homes.iter().zip(&next).all(|(was, is)| was == is || is == "d"));
        assert!(count(&next, "d").abs_diff(due) < 50);
        homes = next;
    }
    assert_eq!(homes, Rig::new(&["a", "b", "c", "d"]).homes(2000));
}

#[test]
fn nodes_that_join_an_idle_group_do_not_ramp() {
    let mut rig = Rig::new(&["a"]);
    assert_eq!(rig.set(&["a", "b"], &[], &[]), []);
    assert!(count(&rig.homes(100), "b") > 30);
}

#[test]
fn a_new_node_is_warmed_with_the_hot_services_that_it_will_own_as_they_move() {
    let mut rig = Rig::new(&["a", "b"]);
    rig.homes(200);
    rig.wait(50);
    rig.homes(60);
    rig.set(&["a", "b", "c"], &[], &[]);
    let warmed = rig.placer.coming_to(rig.key("c"), rig.now);
    let first = job(warmed[0]).service;
    assert_eq!(rig.placer.owners(first, None, &[], rig.now).len(), 2, "a load goes to both homes");

    let mut moved = Vec::new();
    for _ in 0..3000 {
        rig.now += 10 * MILLI;
        let new = |service: &u32| !moved.contains(service) && rig.serve(*service) == "c";
        moved.extend((0..60).filter(new).collect::<Vec<_>>());
    }
    assert_eq!(warmed, moved);
}

const TWO_FLEETS: [&str; 3] = ["b1", "b2", "g home green"];

#[test]
fn fleets_get_their_shares() {
    for green in [0, 5, 50, 100] {
        let mut rig = Rig::new(&[]);
        rig.set(&TWO_FLEETS, &[("blue", 100 - green), ("green", green)], &[]);
        let nodes: Vec<_> = (0..4000).map(|_| rig.serve(0)).collect();
        let (got, green) = (count(&nodes, "g"), green as usize);
        assert!(got.abs_diff(40 * green) <= if green % 100 == 0 { 0 } else { 90 }, "{got}");
        assert!(count(&nodes, "b1") == 0 || count(&nodes, "b2") == 0);
    }
}

#[test]
fn a_fleet_with_no_share_can_be_warmed_and_serves_only_as_the_last_resort() {
    let mut rig = Rig::new(&[]);
    rig.set(&TWO_FLEETS, &[("blue", 100)], &[]);
    assert_eq!(rig.placer.owners(job(0).service, Some("green"), &[], rig.now), [rig.key("g")]);
    assert!(!rig.placer.owners(job(0).service, None, &[], rig.now).contains(&rig.key("g")));
    assert_eq!(count(&rig.request(0, true, |_| (Outcome::Shed, MILLI)), "g"), 0);

    rig.probe("b1", None);
    rig.probe("b2", None);
    assert_eq!(rig.serve(0), "g");
}

const REGIONS: [&str; 4] = ["h1", "h2", "east east blue", "west west blue"];

#[test]
fn a_shift_moves_its_share_of_this_regions_traffic() {
    let mut rig = Rig::new(&[]);
    rig.set(&REGIONS, &[], &[("home", "east", 30), ("east", "west", 100)]);
    let nodes = rig.homes(2000);
    assert!(count(&nodes, "east").abs_diff(600) < 70);
    assert_eq!(count(&nodes, "west"), 0);
    assert_eq!(rig.placer.owners(job(0).service, None, &[], rig.now).len(), 2);

    rig.set(&REGIONS, &[], &[("home", "nowhere", 500)]);
    assert!(rig.homes(100).iter().all(|id| id.starts_with('h')));
}

#[test]
fn an_empty_or_dead_region_fails_over_to_all_the_others() {
    let empty = Rig::new(&REGIONS[2..]).homes(400);
    assert!(count(&empty, "east").abs_diff(200) < 40);

    let mut rig = Rig::new(&REGIONS);
    rig.probe("h1", None);
    assert_eq!(count(&rig.homes(400), "h2"), 400);
    rig.probe("h2", None);
    assert_eq!(rig.homes(400), empty);
}
