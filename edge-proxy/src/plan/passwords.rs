//! `Basic-Auth` rules.

use tindra_protocol::manifest::PasswordRule;

use super::{glob::Glob, prefix::PrefixIndex};

pub(super) struct PasswordRules {
    rules: Vec<(Glob, PasswordRule)>,
    index: PrefixIndex,
}

impl PasswordRules {
    pub(super) fn new(declared: &[PasswordRule]) -> Self {
        let rules: Vec<_> =
            declared.iter().map(|rule| (Glob::new(&rule.path, true), rule.clone())).collect();
        Self { index: PrefixIndex::new(rules.iter().map(|(path, _)| path.prefix())), rules }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The rules that a request must pass. `asked` are the spellings of its path, and `served` those of what a
    /// rewrite gives it. Each has its last rule, unless that also covers the other and is overridden there.
    pub(super) fn required(&self, asked: &[&str], served: &[&str]) -> Vec<&PasswordRule> {
        let (asked, served) = (self.matching(asked), self.matching(served));
        let mut required = Vec::new();
        for (own, other) in [(&asked, &served), (&served, &asked)] {
            let stands = |last: &&usize| !other.contains(last) || other.last() == Some(last);
            required.extend(own.last().filter(stands));
        }
        required.dedup();
        required.into_iter().map(|&number| &self.rules[number].1).collect()
    }

    /// In order.
    fn matching(&self, paths: &[&str]) -> Vec<usize> {
        let covers = |glob: &Glob| paths.iter().any(|path| glob.captures(path).is_some());
        let candidates = self.index.candidates(paths.iter().copied()).into_iter();
        candidates.filter(|&number| covers(&self.rules[number].0)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewrite_never_trades_a_rule_for_another() {
        let rule = |path: &str| PasswordRule {
            path: path.into(),
            credentials: Vec::new(),
            declared_at: String::new(),
        };
        let rules = PasswordRules::new(&["/*", "/staff/*", "/en/*"].map(rule));
        for (asked, served, required) in [
            ("/", &[][..], &["/*"][..]),
            ("/STAFF/a", &[], &["/staff/*"]),
            ("/staff/a", &["/index.html"], &["/staff/*"]),
            ("/team", &["/staff/a"], &["/staff/*"]),
            ("/en/staff/a", &["/staff/a"], &["/en/*", "/staff/*"]),
            ("/a", &["/b"], &["/*"]),
        ] {
            let found = rules.required(&[asked], served);
            assert_eq!(
                found.iter().map(|rule| &*rule.path).collect::<Vec<_>>(),
                required,
                "{asked}"
            );
        }
    }
}
