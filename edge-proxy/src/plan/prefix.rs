//! Finds the few patterns that could match a path, among thousands, by how they start.

/// A trie from each pattern's literal start to its number.
pub(super) struct PrefixIndex(Vec<TrieNode>);

#[derive(Default)]
struct TrieNode {
    children: Vec<(u8, usize)>,
    patterns: Vec<usize>,
}

/// Only this much of a prefix is indexed, which bounds the trie's size.
const MAX_DEPTH: usize = 64;

impl PrefixIndex {
    /// Patterns are numbered in the order of their prefixes. Case is ignored.
    pub(super) fn new<P: AsRef<[u8]>>(prefixes: impl IntoIterator<Item = P>) -> Self {
        let mut index = Self(vec![TrieNode::default()]);
        for (pattern, prefix) in prefixes.into_iter().enumerate() {
            let mut at = 0;
            for &byte in prefix.as_ref().iter().take(MAX_DEPTH) {
                at = index.child(at, byte).unwrap_or_else(|| {
                    let child = index.0.len();
                    index.0[at].children.push((byte.to_ascii_lowercase(), child));
                    index.0.push(TrieNode::default());
                    child
                });
            }
            index.0[at].patterns.push(pattern);
        }
        index
    }

    fn child(&self, parent: usize, byte: u8) -> Option<usize> {
        let byte = byte.to_ascii_lowercase();
        self.0[parent].children.iter().find(|child| child.0 == byte).map(|child| child.1)
    }

    /// In order, each pattern that could match one of `paths`.
    pub(super) fn candidates<'p>(&self, paths: impl IntoIterator<Item = &'p str>) -> Vec<usize> {
        let mut found = self.0[0].patterns.clone();
        for path in paths {
            let mut at = 0;
            for byte in path.bytes() {
                let Some(child) = self.child(at, byte) else { break };
                found.extend_from_slice(&self.0[child].patterns);
                at = child;
            }
        }
        found.sort();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_patterns_leave_only_those_that_start_alike() {
        let pages = (0..1000).map(|number| format!("/page/{number}/"));
        let index = PrefixIndex::new(pages.chain(["".into(), "/page".into()]));
        assert_eq!(index.candidates(["/page/417/x"]), [417, 1000, 1001]);
        assert_eq!(index.candidates(["/other", "/page/3/"]), [3, 1000, 1001]);
    }
}
