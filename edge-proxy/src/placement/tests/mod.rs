//! The whole policy, in virtual time.

mod breakers;
mod retries;
mod routing;

use super::*;

const MILLI: Duration = Duration::from_millis(1);

/// An edge in the region `home`. A node's route is its ID, and a service's handle is its number.
struct Rig {
    placer: Placer<String, u32>,
    now: Instant,
}

fn job(service: u32) -> Job {
    Job {
        service: Seed::of(&format!("service-{service}")),
        site: Seed::of(&format!("site-{service}")),
    }
}

/// From `ID` or `ID REGION FLEET`.
fn candidate(text: &str) -> Candidate<String> {
    let mut words = text.split(' ').chain(["home", "blue"]).map(String::from);
    let [id, region, fleet] = std::array::from_fn(|_| words.next().unwrap());
    Candidate { route: id.clone(), id, region, fleet, weight: 1 }
}

impl Rig {
    fn new(nodes: &[&str]) -> Self {
        let settings = Placement { spill_above: 32, ..Placement::default() };
        let now = Instant::now();
        let mut rig = Self { placer: Placer::new(settings, "home", Rng::with_seed(1), now), now };
        rig.set(nodes, &[], &[]);
        rig
    }

    fn set(
        &mut self,
        nodes: &[&str],
        shares: &[(&str, u32)],
        shifts: &[(&str, &str, u32)],
    ) -> Vec<NodeKey> {
        let shares = shares.iter().map(|&(fleet, share)| (fleet.into(), share)).collect();
        let shift = |&(from, to, percent): &(&str, &str, u32)| RegionShift {
            from: from.into(),
            to: to.into(),
            percent,
        };
        let shifts: Vec<_> = shifts.iter().map(shift).collect();
        let nodes = nodes.iter().map(|text| candidate(text)).collect();
        self.placer.set_nodes(nodes, &shares, &shifts, self.now)
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn id(&self, node: NodeKey) -> String {
        self.placer.route(node).unwrap().clone()
    }

    fn key(&self, id: &str) -> NodeKey {
        self.placer.nodes().find(|(_, is)| is.id == id).unwrap().0
    }

    fn state(&self, id: &str) -> NodeState {
        self.placer.state(self.key(id), self.now).unwrap()
    }

    fn ejected(&self) -> Vec<String> {
        let ids = self.placer.nodes().map(|(_, is)| is.id.clone());
        ids.filter(|id| self.state(id).ejected).collect()
    }

    fn begin(&mut self, service: u32) -> (RetryState, Attempt) {
        self.placer.begin(job(service), || service, self.now).unwrap()
    }

    /// One request to its end, with each node doing as `node` says. Gives the nodes tried.
    fn request(
        &mut self,
        service: u32,
        repeatable: bool,
        mut node: impl FnMut(&str) -> (Outcome, Duration),
    ) -> Vec<String> {
        let (mut retries, attempt) = self.begin(service);
        let (mut tried, mut next) = (Vec::new(), Some(attempt));
        while let Some(attempt) = next {
            tried.push(self.id(attempt.node));
            let (outcome, took) = node(&self.id(attempt.node));
            self.now += took;
            self.placer.finish(&mut retries, attempt, outcome, self.now);
            let again = outcome.allows_retry(repeatable);
            next = again.then(|| self.placer.retry(&retries, repeatable, self.now)).flatten();
        }
        tried
    }

    /// Where a request goes that is answered at once.
    fn serve(&mut self, service: u32) -> String {
        self.request(service, true, |_| (Outcome::Answered, Duration::ZERO)).remove(0)
    }

    fn homes(&mut self, services: u32) -> Vec<String> {
        (0..services).map(|service| self.serve(service)).collect()
    }

    fn services_of(&mut self, id: &str, count: usize) -> Vec<u32> {
        (0..).filter(|&service| self.serve(service) == id).take(count).collect()
    }

    /// A probe answered after so many milliseconds, or not at all.
    fn probe(&mut self, id: &str, millis: Option<u32>) -> health::Verdict {
        let took = MILLI * millis.unwrap_or(1000);
        self.now += took;
        self.placer.probed(self.key(id), millis.is_some(), took, self.now)
    }

    /// Probes a healthy node until it is readmitted, and gives the whole seconds that took.
    fn recover(&mut self, id: &str) -> u64 {
        let began = self.now;
        while !self.probe(id, Some(100)).returned {}
        (self.now - began).as_secs()
    }
}

fn count(nodes: &[String], id: &str) -> usize {
    nodes.iter().filter(|node| *node == id).count()
}

#[test]
fn settings_refuse_what_they_do_not_know() {
    let parse =
        |json: &str| serde_json::from_str::<Placement>(json).map_err(|error| error.to_string());
    assert_eq!(parse(r#"{"ramp": " 1m "}"#).unwrap().ramp, Duration::from_secs(60));
    for (json, says) in [
        (r#"{"ramp": "soon"}"#, "is not a time"),
        (r#"{"probe_timeout": "0s"}"#, "over zero"),
        (r#"{"eject_for": "99999years"}"#, "30 days"),
        (r#"{"spill": 3}"#, "spill_above"),
    ] {
        assert!(parse(json).unwrap_err().contains(says), "{json}");
    }
}

#[test]
fn remembered_services_are_bounded_and_the_active_ones_stay() {
    let mut rig = Rig::new(&["a"]);
    for service in 1..=u32::try_from(MAX_SERVICES).unwrap() + 10 {
        rig.now += MILLI;
        rig.serve(if service % 1000 == 0 { 0 } else { service });
        rig.serve(service);
        assert!(rig.placer.services.len() <= MAX_SERVICES);
    }
    assert_eq!(*rig.placer.hot(rig.now)[0].0, 0);
    rig.wait(2 * FORGET_AFTER.as_secs());
    rig.serve(0);
    assert_eq!(rig.placer.services.len(), 1);
}

#[test]
#[ignore = "a measurement, for an optimised build"]
fn measure_the_cost_of_a_request() {
    for (nodes, services) in [(1, 1), (200, 1), (1, 10_000), (200, 10_000)] {
        let ids: Vec<_> = (0..nodes).map(|node| format!("node-{node}")).collect();
        let mut rig = Rig::new(&Vec::from_iter(ids.iter().map(String::as_str)));
        let jobs: Vec<_> = (0..services).map(job).collect();
        let round = |_| {
            let started = Instant::now();
            for &job in jobs.iter().cycle().take(100_000) {
                let (mut retries, attempt) = rig.placer.begin(job, || 0, rig.now).unwrap();
                rig.now += MILLI / 100;
                rig.placer.finish(&mut retries, attempt, Outcome::Answered, rig.now);
            }
            started.elapsed() / 100_000
        };
        println!("{nodes} nodes, {services} services: {:?}", (0..10).map(round).min().unwrap());
    }
}
