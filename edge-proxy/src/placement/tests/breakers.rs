use super::*;

const FOUR: [&str; 4] = ["a", "b", "c", "d"];
const FINE: (Outcome, Duration) = (Outcome::Answered, MILLI);

#[test]
fn a_silent_node_loses_only_its_own_services_and_gets_them_back_gradually() {
    let mut rig = Rig::new(&FOUR);
    let before = rig.homes(400);
    assert!(rig.probe("b", None).evacuate);
    let during = rig.homes(400);
    assert!(before.iter().zip(&during).all(|(was, is)| (was == "b") == (was != is)));

    assert_eq!(rig.recover("b"), 2);
    assert_eq!(rig.homes(400), during);
    rig.wait(30);
    assert_eq!(rig.homes(400), before);
}

#[test]
fn a_node_that_answers_requests_is_not_silent() {
    let mut rig = Rig::new(&FOUR);
    rig.homes(20);
    let verdict = rig.placer.probed(rig.key("a"), false, 1000 * MILLI, rig.now + 100 * MILLI);
    assert!(!verdict.silent && rig.ejected().is_empty());
}

#[test]
fn a_node_that_takes_no_connections_is_ejected_between_probes() {
    let mut rig = Rig::new(&FOUR);
    let service = rig.services_of("a", 1)[0];
    let refusing = |id: &str| if id == "a" { (Outcome::Unsent, MILLI) } else { FINE };
    let tried: Vec<_> = (0..7).map(|_| rig.request(service, false, refusing).len()).collect();
    assert_eq!((tried, rig.ejected()), (vec![2, 2, 2, 2, 2, 1, 1], vec!["a".into()]));
}

#[test]
fn relapses_lengthen_ejections_until_the_node_is_reported_and_a_steady_spell_forgives() {
    let mut rig = Rig::new(&FOUR);
    let relapse = |rig: &mut Rig| {
        rig.probe("a", None);
        (rig.placer.failing(rig.now).len(), rig.recover("a"))
    };
    let seen: Vec<_> = (0..8).map(|_| relapse(&mut rig)).collect();
    assert_eq!(seen, [(0, 2), (0, 4), (0, 8), (0, 16), (0, 32), (0, 64), (0, 64), (1, 64)]);
    rig.wait(100);
    assert_eq!(relapse(&mut rig), (0, 2));
}

#[test]
fn a_node_that_stays_dead_is_reported_unless_most_look_dead() {
    let mut rig = Rig::new(&FOUR);
    rig.probe("a", None);
    rig.wait(299);
    assert!(rig.placer.failing(rig.now).is_empty());
    rig.wait(1);
    assert_eq!(rig.placer.failing(rig.now), ["a"]);
    rig.probe("b", None);
    rig.probe("c", None);
    assert!(rig.placer.failing(rig.now).is_empty());
}

#[test]
fn flapping_probes_never_eject_more_than_the_cap_nor_refuse_a_request() {
    let (mut rig, mut rng) = (Rig::new(&FOUR), Rng::with_seed(7));
    let mut most = 0;
    for service in 0..2000 {
        rig.probe(FOUR[rng.usize(..4)], rng.bool().then_some(1));
        rig.serve(service);
        most = most.max(rig.ejected().len());
    }
    assert_eq!(most, 2);
}

#[test]
fn with_no_node_up_nothing_is_evacuated() {
    let mut rig = Rig::new(&["a", "b"]);
    assert!(rig.probe("a", None).evacuate);
    assert!(!rig.probe("b", None).evacuate);
}

#[test]
fn slow_probes_eject_a_node_only_if_its_peers_are_quick() {
    for (peers, ejected) in [(2, 1), (400, 0)] {
        let mut rig = Rig::new(&FOUR);
        for _ in 0..4 {
            assert!(rig.ejected().is_empty());
            FOUR[1..].iter().for_each(|id| _ = rig.probe(id, Some(peers)));
            assert!(!rig.probe("a", Some(600)).evacuate);
        }
        assert_eq!(rig.ejected().len(), ejected);
    }
}

/// A rig in which `sites` of node `a`'s sites, once warm, meet `trouble` there and nowhere else.
fn troubled(sites: usize, trouble: (Outcome, Duration)) -> Rig {
    let mut rig = Rig::new(&FOUR);
    let services = rig.services_of("a", sites);
    services.iter().for_each(|&service| _ = rig.request(service, true, |_| FINE));
    for _ in 0..4 {
        for &service in &services {
            rig.request(service, true, |id| if id == "a" { trouble } else { FINE });
        }
        rig.wait(5);
    }
    rig
}

#[test]
fn a_node_that_passes_probes_is_ejected_when_several_sites_crawl_or_cannot_start() {
    for (trouble, symptom) in [
        ((Outcome::Answered, 2000 * MILLI), Symptom::Slow),
        ((Outcome::Hung, 2000 * MILLI), Symptom::Slow),
        ((Outcome::Refused, MILLI), Symptom::Failing),
    ] {
        let rig = troubled(3, trouble);
        assert_eq!((rig.state("a").symptom, rig.ejected()), (Some(symptom), vec!["a".into()]));
    }
}

#[test]
fn nothing_that_one_site_does_ejects_or_throttles_a_node() {
    use Outcome::*;
    for outcome in [Answered, SiteFault, Shed, Refused, Interrupted, Hung, Cancelled] {
        for took in [MILLI, 5000 * MILLI] {
            let mut rig = Rig::new(&FOUR);
            rig.homes(20);
            rig.request(0, true, |_| FINE);
            for _ in 0..1000 {
                rig.request(0, true, |_| (outcome, took));
            }
            for id in FOUR {
                let state = rig.state(id);
                assert_eq!((state.symptom, state.throttled), (None, 0.0), "{outcome:?}");
            }
        }
    }
}

#[test]
fn many_bad_deploys_eject_no_node() {
    for outcome in [Outcome::SiteFault, Outcome::Refused, Outcome::Shed] {
        let mut rig = Rig::new(&FOUR);
        (0..3000).for_each(|n| _ = rig.request(n % 50, true, |_| (outcome, MILLI)));
        assert!(rig.ejected().is_empty(), "{outcome:?}");
    }
}

#[test]
fn a_service_keeps_off_a_node_that_alone_cannot_start_it() {
    let mut rig = Rig::new(&FOUR);
    let home = rig.serve(0);
    let broken = |id: &str| if id == home { (Outcome::Refused, MILLI) } else { FINE };
    assert_eq!((0..100).map(|_| rig.request(0, false, broken).len()).sum::<usize>(), 101);
    rig.wait(5);
    assert_eq!(rig.serve(0), home);
}

#[test]
fn a_node_that_fails_half_of_several_sites_requests_is_throttled_until_it_mends() {
    let (mut rig, mut rng) = (Rig::new(&FOUR), Rng::with_seed(3));
    let services = rig.services_of("a", 10);
    let mut first_tries_on_a = |failing: f64, requests: usize| {
        let mut node = |id: &str| match id {
            "a" if rng.f64() < failing => (Outcome::Interrupted, MILLI),
            _ => (Outcome::Answered, 5 * MILLI),
        };
        let turns = services.iter().cycle().take(requests);
        let tried: Vec<_> = turns.map(|&it| rig.request(it, false, &mut node).remove(0)).collect();
        assert!(rig.ejected().is_empty());
        count(&tried[requests - 1000..], "a")
    };
    assert_eq!(first_tries_on_a(0.05, 3000), 1000);
    assert!((50..200).contains(&first_tries_on_a(0.5, 6000)));
    assert_eq!(first_tries_on_a(0.0, 9000), 1000);
}

#[test]
fn by_default_a_partition_is_noticed_with_time_to_retry_inside_two_seconds() {
    let Placement { probe_interval, probe_timeout, .. } = Placement::default();
    assert!(probe_interval + probe_timeout <= 1500 * MILLI);
}
