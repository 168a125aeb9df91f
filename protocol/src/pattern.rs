//! Regular expressions that site owners write, run under a step limit.

/// Backtracking steps that one match may take.
const STEP_LIMIT: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("{0}")]
    Invalid(String),
    #[error("the pattern took more than {STEP_LIMIT} steps")]
    TooManySteps,
}

/// A regex in JavaScript's syntax, lookaround included.
#[derive(Clone, Debug)]
pub struct Pattern(fancy_regex::Regex);

impl Pattern {
    pub fn new(regex: &str) -> Result<Self, PatternError> {
        let built = fancy_regex::RegexBuilder::new(regex).backtrack_limit(STEP_LIMIT).build();
        built.map(Self).map_err(|error| PatternError::Invalid(error.to_string()))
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
