//! Weighted rendezvous hashing: every edge ranks the nodes for a service alike, without talking.

use tindra_protocol::{Digest, Hasher};

/// The positions of `nodes`, each an ID and a weight, best first for `key`. A weight of zero is left out.
pub(super) fn rank<'n>(
    key: &Digest,
    nodes: impl IntoIterator<Item = (&'n str, u32)>,
) -> Vec<usize> {
    let nodes = nodes.into_iter().enumerate().filter(|&(_, (_, weight))| weight > 0);
    let mut scored: Vec<_> =
        nodes.map(|(position, (id, weight))| (score(key, id, weight), id, position)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.into_iter().map(|(_, _, position)| position).collect()
}

fn score(key: &Digest, node: &str, weight: u32) -> f64 {
    // The key has a fixed length, which delimits it from the node's ID.
    let mut hasher = Hasher::default();
    hasher.update(key.as_bytes());
    hasher.update(node);
    let hash = u64::from_be_bytes(std::array::from_fn({
        let digest = hasher.finish();
        move |index| digest.as_bytes()[index]
    }));
    let uniform = ((hash >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
    -f64::from(weight) / uniform.ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn winners(nodes: &[(&'static str, u32)]) -> Vec<&'static str> {
        let winner =
            |key: u32| nodes[rank(&Digest::of(key.to_be_bytes()), nodes.iter().copied())[0]].0;
        (0..8000).map(winner).collect()
    }

    #[test]
    fn shares_follow_weights() {
        let winners = winners(&[("a", 1), ("b", 3), ("c", 4), ("drained", 0)]);
        for (node, expected) in [("a", 1000_usize), ("b", 3000), ("c", 4000), ("drained", 0)] {
            let share = winners.iter().filter(|winner| **winner == node).count();
            assert!(share.abs_diff(expected) <= expected / 10, "{node} got {share}");
        }
    }

    #[test]
    fn a_lost_node_moves_only_its_own_services() {
        let before = winners(&[("a", 1), ("b", 2), ("c", 1)]);
        let after = winners(&[("c", 1), ("a", 1)]);
        assert!(before.iter().zip(after).all(|(before, after)| *before == "b" || *before == after));
    }
}
