//! Weighted rendezvous hashing. Every edge must compute the same order, whatever its version, so the
//! functions here never change.

use tindra_protocol::Digest;

/// A well-mixed number that stands for a service, a site, a node or a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Seed(u64);

impl Seed {
    pub(crate) fn of(name: &str) -> Self {
        let digest = Digest::of(name);
        Self(u64::from_be_bytes(*digest.as_bytes().first_chunk().expect("a digest has 32 bytes")))
    }

    /// A point strictly between 0 and 1.
    pub(super) fn fraction(self) -> f64 {
        ((self.0 >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// SplitMix64's finaliser, over both seeds.
    pub(super) fn with(self, other: Self) -> Self {
        let mut mixed = self.0 ^ other.0;
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(mixed ^ (mixed >> 31))
    }
}

/// The positions in `nodes`, each a seed and a weight, best for `service` first. Two bytes a node keep
/// the rankings of 10,000 services over 200 nodes in 4 MB; nodes past the 65,536th are never ranked.
pub(super) fn rank(service: Seed, nodes: impl Iterator<Item = (Seed, u32)>) -> Box<[u16]> {
    let score = |(node, weight)| -f64::from(weight) / service.with(node).fraction().ln();
    let mut scored: Vec<_> = nodes.map(score).zip(0..=u16::MAX).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, position)| position).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranked(service: usize, weights: &[u32]) -> Box<[u16]> {
        let nodes = weights.iter().enumerate().map(|(n, &w)| (Seed::of(&format!("node-{n}")), w));
        rank(Seed::of(&format!("service-{service}")), nodes)
    }

    #[test]
    fn shares_follow_weights() {
        let mut owned = [0usize; 3];
        for service in 0..8000 {
            owned[usize::from(ranked(service, &[1, 2, 5])[0])] += 1;
        }
        for (owned, due) in owned.into_iter().zip([1000, 2000, 5000]) {
            assert!(owned.abs_diff(due) < 150, "{owned} for {due}");
        }
    }

    #[test]
    fn a_new_node_leaves_the_order_of_the_others_alone() {
        for service in 0..500 {
            let mut after = ranked(service, &[1, 2, 3, 4, 2]).into_vec();
            after.retain(|&node| node != 4);
            assert_eq!(*after, *ranked(service, &[1, 2, 3, 4]));
        }
    }

    #[test]
    fn one_nodes_services_have_their_second_choices_everywhere() {
        let mut second = [0usize; 5];
        for order in (0..5000).map(|service| ranked(service, &[1; 5])).filter(|order| order[0] == 0)
        {
            second[usize::from(order[1])] += 1;
        }
        assert!(second[1..].iter().all(|count| count.abs_diff(250) < 60), "{second:?}");
    }

    #[test]
    fn the_order_is_the_one_that_other_versions_compute() {
        assert_eq!(*ranked(0, &[1, 2, 3, 1, 2, 3, 1, 2]), [2, 4, 7, 6, 3, 5, 1, 0]);
    }
}
