//! Regular expressions that site owners write, run under a step limit.

mod dialect;

/// Steps that one match may take. A pattern that the linear-time engine runs takes none.
const STEP_LIMIT: usize = 100_000;
/// The longest regex.
const MAX_BYTES: usize = 8 * 1024;
/// The memory that one compiled automaton may take.
const AUTOMATON_BYTES: usize = 2 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("{0}")]
    Invalid(String),
    #[error("the pattern took more than {STEP_LIMIT} steps")]
    TooManySteps,
}

/// A regex in JavaScript's syntax with no flags. Lookbehind must have a fixed length.
#[derive(Clone, Debug)]
pub struct Pattern(fancy_regex::Regex);

impl Pattern {
    pub fn new(regex: &str) -> Result<Self, PatternError> {
        if regex.len() > MAX_BYTES {
            return Err(PatternError::Invalid(format!("it is longer than {MAX_BYTES} bytes")));
        }
        let translated =
            dialect::translate(regex).map_err(|cause| PatternError::Invalid(cause.into()))?;
        fancy_regex::RegexBuilder::new(&translated)
            .backtrack_limit(STEP_LIMIT)
            .delegate_size_limit(AUTOMATON_BYTES)
            .build()
            .map(Self)
            .map_err(|error| PatternError::Invalid(error.to_string()))
    }

    pub fn is_match(&self, text: &str) -> Result<bool, PatternError> {
        self.0.is_match(text).map_err(|_| PatternError::TooManySteps)
    }

    /// What each capture group took, from group 1 on, if `text` matches.
    pub fn captures<'t>(
        &self,
        text: &'t str,
    ) -> Result<Option<Vec<Option<&'t str>>>, PatternError> {
        let found = self.0.captures(text).map_err(|_| PatternError::TooManySteps)?;
        Ok(found.map(|groups| groups.iter().skip(1).map(|group| Some(group?.as_str())).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(regex: &str, text: &str) -> Result<bool, PatternError> {
        Pattern::new(regex).unwrap_or_else(|error| panic!("{regex}: {error}")).is_match(text)
    }

    #[test]
    fn syntax_means_what_it_means_in_javascript() {
        for (regex, matching, other) in [
            (r"^\d$", "7", "٣"),
            (r"^\w$", "_", "é"),
            (r"^[^\W\d]$", "a", "1"),
            (r"a\b", "aé", "ab"),
            (r"a\B", "ab", "a-"),
            (r"^\/a\-\_\e\z\A$", "/a-_ezA", "/a"),
            (r"^[^]$", "\n", ""),
            (r"a[]|b", "b", "a"),
            (r"^.$", "é", "\r"),
            (r"^{a}x{,2}]$", "{a}x{,2}]", "{a}x]"),
            (r"^a{2}b{1,}c{0,1}?$", "aab", "ab"),
            (r"^[[a&&b~~]+$", "[&~", "c"),
            (r"^[\w-.]+$", "a-.", "/"),
            (r"^[\b]$", "\x08", "b"),
            (r"^\x41\u00e9\cJ\0\101\ud83d\ude00$", "Aé\n\0A😀", "A"),
            (r"^\p{L}$", "p{L}", "a"),
            (r"^(?<$x>a|b)\k<$x>\1$", "bbb", "aab"),
            (r"^(?i:a)b$", "Ab", "AB"),
            (r"^/(?!api)(?=.*x)", "/box", "/apix"),
            (r"(?<=a)b(?<!cb)", "ab", "cb"),
            (r"^(?:)*(|a)+(?=b)?$", "a", "b"),
            ("^a #b$", "a #b", "a"),
        ] {
            assert!(run(regex, matching).unwrap(), "{regex} should match {matching:?}");
            assert!(!run(regex, other).unwrap(), "{regex} should not match {other:?}");
        }
    }

    #[test]
    fn what_javascript_refuses_is_refused() {
        for regex in [
            "(",
            ")",
            "[a",
            "*a",
            "a**",
            "a++",
            "^*",
            "a{2,1}",
            "[b-a]",
            "\\",
            "(?i)a",
            "(?>a)",
            "(?P<n>a)",
            "(?<n>a)\\k<m>",
        ] {
            assert!(Pattern::new(regex).is_err(), "{regex}");
        }
    }

    #[test]
    fn named_groups_are_numbered_like_others() {
        let pattern = Pattern::new("^(?<first>a)(?:b)(c)?(?!x)(.*)$").unwrap();
        assert_eq!(pattern.captures("abd").unwrap().unwrap(), [Some("a"), None, Some("d")]);
    }

    #[test]
    fn size_and_nesting_are_bounded() {
        assert!(Pattern::new(&"a".repeat(MAX_BYTES)).is_ok());
        assert!(Pattern::new(&"a".repeat(MAX_BYTES + 1)).is_err());
        assert!(Pattern::new(&format!("{}{}", "(".repeat(4000), ")".repeat(4000))).is_err());
    }

    #[test]
    fn ordinary_patterns_take_the_longest_path() {
        let path = format!("/{}", "a/".repeat(8000));
        for regex in [r"^/((?!api).*)$", r"^/(?!.*\.css$).*$", r"^(?:/(.*))(?:/(.*))(?:/(.*))/?$"] {
            assert!(run(regex, &path).unwrap(), "{regex}");
        }
        assert!(!run("^/(a+/?)+b$", &path).unwrap());
    }

    #[test]
    fn more_than_linear_work_meets_the_step_limit() {
        let text = "a".repeat(8000);
        for regex in [
            "^(?=a)(a+)+b",
            "^(?:(?=.*$).)*$",
            "^(?:(?!.*x).)*$",
            "^.*(?=a).*x",
            "(?:a{1,1000}){1,1000}b",
            "(?:(?:(?:a?){1000}){1000}){1000}b",
        ] {
            assert!(matches!(run(regex, &text), Err(PatternError::TooManySteps)), "{regex}");
        }
    }
}
