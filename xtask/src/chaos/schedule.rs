//! Which faults strike, and when. The seed alone decides.

use std::{fmt, time::Duration};

use fastrand::Rng;

pub(super) const EDGES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Control,
    Edge,
    Agent,
    /// All three. A fault for any of them may strike it.
    Up,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    /// SIGKILL, and a restart at the end.
    Kill,
    /// SIGSTOP, and SIGCONT at the end.
    Pause,
    /// Its packets to and from the rest of the cluster are dropped.
    Partition,
    /// Its disk has no room left.
    Fill,
    /// Files that it has cached are altered or removed, for good.
    Corrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) at: Duration,
    pub(super) lasts: Duration,
    pub(super) harm: Harm,
    pub(super) role: Role,
    /// Which edge; or which agent, counting from the one that then has the most instances.
    pub(super) rank: usize,
    /// For choices that depend on what is found, such as which files to corrupt.
    pub(super) seed: u64,
}

/// Every harm to every role. The control plane's files are not a cache, and so are not corrupted.
fn deck() -> Vec<(Harm, Role)> {
    let harms = [Harm::Kill, Harm::Pause, Harm::Partition, Harm::Fill, Harm::Corrupt];
    let all = harms.map(|harm| [Role::Control, Role::Edge, Role::Agent].map(|role| (harm, role)));
    all.into_iter().flatten().filter(|&pair| pair != (Harm::Corrupt, Role::Control)).collect()
}

/// Faults are dealt from a shuffled deck, so that 30 seconds hold one of every kind. They often overlap.
pub(super) fn draw(seed: u64, length: Duration) -> Vec<Fault> {
    let (mut rng, mut left) = (Rng::with_seed(seed), Vec::new());
    let (mut faults, mut at) = (Vec::new(), Duration::ZERO);
    loop {
        at += Duration::from_millis(100 * rng.u64(12..=21));
        if at > length {
            return faults;
        }
        if left.is_empty() {
            left = deck();
        }
        let (harm, role) = left.swap_remove(rng.usize(..left.len()));
        let tenths = if harm == Harm::Corrupt { 0 } else { rng.u64(5..=45) };
        let rank = match role {
            Role::Control | Role::Up => 0,
            Role::Edge => rng.usize(..EDGES),
            Role::Agent => usize::from(rng.u8(..4) == 0),
        };
        let lasts = Duration::from_millis(100 * tenths);
        faults.push(Fault { at, lasts, harm, role, rank, seed: rng.u64(..) });
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.harm {
            Harm::Kill => "kill",
            Harm::Pause => "pause",
            Harm::Partition => "partition",
            Harm::Fill => "fill the disk of",
            Harm::Corrupt => "corrupt the files of",
        };
        match (self.role, self.rank) {
            (Role::Control | Role::Up, _) => write!(f, "{verb} the control plane"),
            (Role::Edge, rank) => write!(f, "{verb} edge-{rank}"),
            (Role::Agent, 0) => write!(f, "{verb} the busiest agent"),
            (Role::Agent, _) => write!(f, "{verb} the second busiest agent"),
        }?;
        if self.lasts.is_zero() { Ok(()) } else { write!(f, " for {:.1?}", self.lasts) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_has_one_schedule_and_half_a_minute_has_every_kind_of_fault() {
        let length = Duration::from_secs(30);
        for seed in 0..100 {
            let faults = draw(seed, length);
            assert_eq!(faults, draw(seed, length));
            assert_ne!(faults, draw(seed + 1, length));
            let kinds: Vec<_> = faults.iter().map(|fault| (fault.harm, fault.role)).collect();
            assert!(deck().iter().all(|kind| kinds.contains(kind)), "{seed}");
        }
    }
}
