//! A crash loop backs off; bad luck and bad requests do not.

use tindra_scheduler::{Config, Refusal};

use crate::node::{End, TestNode, Work, io, ms, secs};

fn crash() -> Work {
    Work { crashes: true, ..io(ms(1)) }
}

#[test]
fn crashes_with_responses_between_them_never_open_it() {
    let mut node = TestNode::new(Config::default());
    let service = node.service(1);
    for _ in 0..10 {
        (0..4).for_each(|_| assert!(node.call(service, crash()).ran.is_some()));
        assert!(node.call(service, io(ms(1))).served());
    }
}

#[test]
fn instances_that_die_together_count_once() {
    let mut node = TestNode::new(Config { concurrency: 1, ..Config::default() });
    let service = node.service(1);
    (0..8).for_each(|_| _ = node.send(service, Work { io: secs(1), ..crash() }));
    node.run(secs(1) + ms(100));
    assert_eq!((node.started.len(), node.live(service)), (8, 0));
    assert!(node.call(service, io(ms(1))).served());
}

#[test]
fn a_loop_fails_fast_backs_off_and_closes_after_a_good_probe() {
    for at_start in [false, true] {
        let mut node = TestNode::new(Config::default());
        let (service, neighbour) = (node.service(1), node.service(1));
        node.starts_fail = at_start;
        (0..4).for_each(|_| _ = node.call(service, crash()));
        for backoff in [1, 2, 4, 8, 16, 30, 30] {
            assert_eq!(node.call(service, crash()).end.unwrap().1, End::Failed);
            let refused =
                (node.now, End::Refused(Refusal::CrashLoop { retry_after: secs(backoff) }));
            assert_eq!(node.call(service, io(ms(1))).end, Some(refused));
            node.run(secs(backoff));
        }
        node.call(service, crash());
        node.starts_fail = false;
        assert!(node.call(neighbour, io(ms(1))).served());
        node.run(secs(30));
        assert!(node.call(service, io(ms(1))).served());
        node.call(service, crash());
        assert!(node.call(service, io(ms(1))).served());
    }
}

#[test]
fn a_failed_start_fails_its_waiters_unless_another_instance_can_serve_them() {
    let mut node = TestNode::new(Config { concurrency: 1, ..Config::default() });
    let (awake, asleep) = (node.service(1), node.service(2));
    node.call(awake, io(ms(1)));
    node.starts_fail = true;
    for _ in 0..3 {
        node.send(awake, io(ms(200)));
        node.send(asleep, io(ms(200)));
    }
    node.wind_down();
    assert!(node.requests.iter().all(|request| request.served() == (request.service == awake)));
    assert_eq!(node.started.len(), 3);
}
