//! Matches a route's regex, without running it where its literal text already decides.

use tindra_protocol::{Pattern, PatternError};

pub(super) type Groups<'t> = Vec<Option<&'t str>>;

pub(super) struct PathMatcher {
    /// Every match starts with this.
    pub prefix: String,
    shape: Shape,
}

enum Shape {
    /// The prefix, and perhaps a slash: what `/page` compiles to.
    Exact,
    /// The prefix, a slash and a captured rest: what `/folder/*` compiles to.
    Tree,
    /// Every match holds `required`.
    Other { required: String, pattern: Pattern },
}

impl PathMatcher {
    pub(super) fn new(regex: &str) -> Result<Self, PatternError> {
        let Literals { prefix, rest, longest } = scan(regex).unwrap_or_default();
        let shape = match &*rest.replace(r"\/", "/") {
            "/?$" => Shape::Exact,
            "(?:/(.*))/?$" => Shape::Tree,
            _ => Shape::Other { required: longest, pattern: Pattern::new(regex)? },
        };
        Ok(Self { prefix, shape })
    }

    pub(super) fn is_match(&self, path: &str) -> Result<bool, PatternError> {
        let Some(rest) = path.strip_prefix(&self.prefix) else { return Ok(false) };
        Ok(match &self.shape {
            Shape::Exact => matches!(rest, "" | "/"),
            Shape::Tree => rest.starts_with('/'),
            Shape::Other { required, pattern } => {
                rest.contains(required) && pattern.is_match(path)?
            }
        })
    }

    /// The capture groups of a path that matches.
    pub(super) fn groups<'t>(&self, path: &'t str) -> Result<Groups<'t>, PatternError> {
        Ok(match &self.shape {
            Shape::Exact => Vec::new(),
            Shape::Tree => vec![path.get(self.prefix.len() + 1..)],
            Shape::Other { pattern, .. } => pattern.captures(path)?.unwrap_or_default(),
        })
    }
}

#[derive(Default)]
struct Literals<'r> {
    prefix: String,
    /// The regex after the prefix.
    rest: &'r str,
    /// The longest literal text in `rest` that is outside every group and is not optional.
    longest: String,
}

/// `None` for a regex that is not anchored, has alternatives, or uses syntax that is not followed here.
fn scan(regex: &str) -> Option<Literals<'_>> {
    let mut rest = regex.strip_prefix('^')?;
    let mut found: Option<Literals<'_>> = None;
    let (mut run, mut depth) = (String::new(), 0_usize);
    loop {
        let before = rest;
        let mut chars = rest.chars();
        let literal = match chars.next() {
            None | Some('.' | '^' | '$' | '?' | '*' | '+') => None,
            Some('\\') => match chars.next()? {
                'd' | 'D' | 'w' | 'W' | 's' | 'S' | 'b' | 'B' | '<' | '>' => None,
                escaped if escaped.is_ascii_punctuation() => Some(escaped),
                _ => return None,
            },
            Some('[') => {
                chars = after_class(chars.as_str())?.chars();
                None
            }
            Some('{') => {
                let (counts, after) = chars.as_str().split_once('}')?;
                counts.bytes().all(|byte| byte.is_ascii_digit() || byte == b',').then_some(())?;
                chars = after.chars();
                None
            }
            Some('(') => {
                let kind = chars.as_str().strip_prefix('?');
                kind.is_none_or(|kind| kind.starts_with([':', '=', '!', '<'])).then_some(())?;
                depth += 1;
                None
            }
            Some(')') => {
                depth = depth.checked_sub(1)?;
                None
            }
            Some('|') if depth == 0 => return None,
            Some(literal) => Some(literal),
        };
        rest = chars.as_str();
        let repeats = rest.starts_with(['?', '*', '+', '{']);
        match (literal.filter(|_| depth == 0 && !repeats), &mut found) {
            (Some(literal), _) => run.push(literal),
            (None, None) => {
                let prefix = std::mem::take(&mut run);
                found = Some(Literals { prefix, rest: before, longest: String::new() });
            }
            (None, Some(found)) if run.len() > found.longest.len() => {
                found.longest = std::mem::take(&mut run);
            }
            (None, Some(_)) => run.clear(),
        }
        if before.is_empty() {
            return found;
        }
    }
}

/// What follows a character class, given what follows its opening bracket.
fn after_class(class: &str) -> Option<&str> {
    let mut chars = class.chars();
    loop {
        match chars.next()? {
            '\\' => _ = chars.next(),
            ']' => return Some(chars.as_str()),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_commonest_routes_need_no_regex() {
        let shape = |regex| PathMatcher::new(regex).unwrap().shape;
        assert!(matches!(shape(r"^/a\.css/?$"), Shape::Exact));
        assert!(matches!(shape(r"^\/a(?:\/(.*))\/?$"), Shape::Tree));
        let other = shape("^(?:/([^/]+?))/pricing/?$");
        assert!(matches!(other, Shape::Other { required, .. } if required == "/pricing"));
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 600, ..crate::seeded() })]

        #[test]
        fn the_shortcuts_agree_with_the_regex(
            body in r"([ab/]|[ab/]|\\\.|\\w|\\x61|\.|[ab][?*+]|a\{0,2\}|\[\^/\]|\[a\|\]|\(a\|b/\)\??|\(\?!a\)|\|){0,4}",
            tail in prop::sample::select(vec!["", "$", "/?$", "(?:/(.*))/?$"]),
            paths in prop::collection::vec("[ab/.]{0,5}", 40),
        ) {
            let regex = format!("^{body}{tail}");
            let (matcher, pattern) = (PathMatcher::new(&regex).unwrap(), Pattern::new(&regex).unwrap());
            for path in &paths {
                let found = matcher.is_match(path).unwrap().then(|| matcher.groups(path).unwrap());
                prop_assert_eq!(found, pattern.captures(path).unwrap(), "{} on {}", regex, path);
            }
        }
    }
}
