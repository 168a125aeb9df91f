//! Compiles a URLPattern pathname to a regex over the path as the edge normalises it.
//!
//! The grammar and the shape of the regex are the URL Pattern standard's. Custom groups are passed
//! through as they are, so that lookahead works in them.

use std::{fmt::Write, iter::Peekable, str::Chars};

const SEGMENT: &str = "[^/]+?";
const ANYTHING: &str = ".*";

#[derive(Debug, Default)]
pub(super) struct Compiled {
    pub regex: String,
    /// The name of each capture group.
    pub params: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Token {
    Char(char),
    Escaped(char),
    Name(String),
    Regex(String),
    Asterisk,
    /// `?` or `+`.
    Modifier(char),
    Open,
    Close,
}

pub(super) fn compile(path: &str) -> Result<Compiled, String> {
    let mut parser = Parser {
        tokens: tokenize(path)?.into_iter().peekable(),
        compiled: Compiled { regex: "^".into(), params: Vec::new() },
        fixed: String::new(),
        unnamed: 0,
    };
    while parser.tokens.peek().is_some() {
        parser.part()?;
    }
    let mut compiled = parser.compiled;
    compiled.regex += &literal(&parser.fixed, true);
    compiled.regex += "/?$";
    Ok(compiled)
}

fn tokenize(path: &str) -> Result<Vec<Token>, String> {
    let mut chars = path.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(c) = chars.next() {
        tokens.push(match c {
            '*' => Token::Asterisk,
            '?' | '+' => Token::Modifier(c),
            '{' => Token::Open,
            '}' => Token::Close,
            '\\' => Token::Escaped(chars.next().ok_or("it ends in a backslash")?),
            '(' => Token::Regex(group(&mut chars)?),
            ':' => {
                let in_name = |c: &char| c.is_alphanumeric() || matches!(c, '_' | '$');
                let name: String = std::iter::from_fn(|| chars.next_if(in_name)).collect();
                if !name.starts_with(|c: char| !c.is_numeric()) {
                    return Err("`:` must be followed by a name; write `\\:` for a colon".into());
                }
                Token::Name(name)
            }
            c => Token::Char(c),
        });
    }
    Ok(tokens)
}

/// The regex up to the matching `)`. Groups inside it capture nothing, so that each param has one.
fn group(chars: &mut Peekable<Chars<'_>>) -> Result<String, String> {
    const UNCLOSED: &str = "a `(` is never closed";
    let (mut regex, mut depth, mut in_class) = (String::new(), 1, false);
    loop {
        let c = chars.next().ok_or(UNCLOSED)?;
        match c {
            _ if !c.is_ascii() => {
                return Err(format!("write `{c}` percent-encoded inside a group"));
            }
            '?' if regex.is_empty() => {
                return Err("a group cannot start with `?`; write `((?!a).*)`".into());
            }
            '\\' => {
                regex.extend([c, chars.next().ok_or(UNCLOSED)?]);
                continue;
            }
            '[' | ']' => in_class = c == '[',
            ')' if !in_class && depth == 1 && regex.is_empty() => {
                return Err("a group is empty".into());
            }
            ')' if !in_class && depth == 1 => return Ok(regex),
            ')' if !in_class => depth -= 1,
            '(' if !in_class => {
                depth += 1;
                let ahead: String = chars.clone().take(3).collect();
                let is_named = ahead.starts_with("?<") && !ahead.ends_with(['=', '!']);
                if is_named {
                    chars.find(|&c| c == '>');
                }
                if is_named || !ahead.starts_with('?') {
                    regex += "(?:";
                    continue;
                }
            }
            _ => {}
        }
        regex.push(c);
    }
}

struct Parser {
    tokens: Peekable<std::vec::IntoIter<Token>>,
    compiled: Compiled,
    /// Literal text that is not in the regex yet.
    fixed: String,
    unnamed: usize,
}

impl Parser {
    fn part(&mut self) -> Result<(), String> {
        if self.tokens.next_if_eq(&Token::Open).is_some() {
            let (prefix, capture, suffix) = (self.text(), self.capture()?, self.text());
            self.tokens
                .next_if_eq(&Token::Close)
                .ok_or("a `{` is never closed, or holds more than one group")?;
            self.emit(&prefix, capture, &suffix);
            return Ok(());
        }
        let first =
            self.tokens.next_if(|token| matches!(token, Token::Char(_) | Token::Escaped(_)));
        let capture = self.capture()?;
        match (first, capture) {
            (Some(Token::Char('/')), Some(capture)) => self.emit("/", Some(capture), ""),
            (Some(Token::Char(c) | Token::Escaped(c)), capture) => {
                self.fixed.push(c);
                if capture.is_some() {
                    self.emit("", capture, "");
                }
            }
            (_, Some(capture)) => self.emit("", Some(capture), ""),
            (_, None) => {
                return Err(match self.tokens.next() {
                    Some(Token::Modifier('?')) => {
                        "`?` must follow a group; a query cannot be matched".into()
                    }
                    Some(Token::Modifier(c)) => {
                        format!("`{c}` must follow a group; write `\\{c}` for the character")
                    }
                    _ => "a `}` has no `{`".into(),
                });
            }
        }
        Ok(())
    }

    fn text(&mut self) -> String {
        let mut text = String::new();
        while let Some(Token::Char(c) | Token::Escaped(c)) = self.tokens.peek() {
            text.push(*c);
            self.tokens.next();
        }
        text
    }

    /// Takes `:name`, `:name(regex)`, `(regex)` or `*`, records its param, and returns its regex.
    fn capture(&mut self) -> Result<Option<String>, String> {
        let name = match self.tokens.next_if(|token| matches!(token, Token::Name(_))) {
            Some(Token::Name(name)) => Some(name),
            _ => None,
        };
        let fits = |token: &Token| {
            matches!(token, Token::Regex(_)) || name.is_none() && *token == Token::Asterisk
        };
        let regex = match self.tokens.next_if(fits) {
            Some(Token::Regex(regex)) => regex,
            Some(_) => ANYTHING.into(),
            None if name.is_some() => SEGMENT.into(),
            None => return Ok(None),
        };
        let name = name.unwrap_or_else(|| {
            self.unnamed += 1;
            (self.unnamed - 1).to_string()
        });
        if self.compiled.params.contains(&name) {
            return Err(format!("`:{name}` appears twice"));
        }
        self.compiled.params.push(name);
        Ok(Some(regex))
    }

    /// Takes the modifier that follows a part, and writes the part.
    fn emit(&mut self, prefix: &str, capture: Option<String>, suffix: &str) {
        let modifier =
            match self.tokens.next_if(|it| matches!(it, Token::Modifier(_) | Token::Asterisk)) {
                Some(Token::Modifier('?')) => "?",
                Some(Token::Modifier(_)) => "+",
                Some(_) => "*",
                None if capture.is_none() => return self.fixed += prefix,
                None => "",
            };
        let (before, after) = (literal(prefix, false), literal(suffix, false));
        let (bare, repeats) =
            (before.is_empty() && after.is_empty(), matches!(modifier, "+" | "*"));
        let part = match capture {
            None => format!("(?:{before}){modifier}"),
            Some(regex) if bare && repeats => format!("((?:{regex}){modifier})"),
            Some(regex) if bare => format!("({regex}){modifier}"),
            Some(regex) if repeats => {
                let optional = if modifier == "*" { "?" } else { "" };
                format!("(?:{before}((?:{regex})(?:{after}{before}(?:{regex}))*){after}){optional}")
            }
            Some(regex) => format!("(?:{before}({regex}){after}){modifier}"),
        };
        let mut fixed = std::mem::take(&mut self.fixed);
        if prefix.starts_with('/') {
            fixed.truncate(fixed.trim_end_matches('/').len());
        }
        self.compiled.regex += &literal(&fixed, false);
        self.compiled.regex += &part;
    }
}

/// A regex for literal text. Punctuation matches escaped too, since both spellings name one file.
fn literal(text: &str, ends_path: bool) -> String {
    let text = resolve_segments(text, ends_path);
    let mut regex = String::new();
    let mut rest = text.as_bytes();
    while let [first, later @ ..] = rest {
        let digits =
            later.get(..2).filter(|it| *first == b'%' && it.iter().all(u8::is_ascii_hexdigit));
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
        rest = if escaped.is_some() { &later[2..] } else { later };
        let byte = escaped.unwrap_or(*first);
        let c = char::from(byte);
        _ = match c {
            '/' if escaped.is_none() => write!(regex, "/"),
            '.' => write!(regex, "\\."),
            'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '_' | '~' => write!(regex, "{c}"),
            '$' | '(' | ')' | '*' | '+' | '[' | ']' | '^' | '{' | '|' | '}' => {
                write!(regex, "(?:\\{c}|%{byte:02X})")
            }
            '!' | '"' | '&' | '\'' | ',' | ':' | ';' | '=' | '@' => {
                write!(regex, "(?:{c}|%{byte:02X})")
            }
            _ => write!(regex, "%{byte:02X}"),
        };
    }
    regex
}

/// Drops doubled slashes and dot segments, escaped or not. Text before the first slash, and after the last
/// unless the path ends there, is only part of a segment.
fn resolve_segments(text: &str, ends_path: bool) -> String {
    let mut segments = text.split('/').peekable();
    let mut kept = vec![segments.next().unwrap_or_default()];
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        let dots = segment.replace("%2e", ".").replace("%2E", ".");
        if !matches!(&*dots, "" | "." | "..") || is_last && !ends_path {
            kept.push(segment);
            continue;
        }
        if dots == ".." && kept.len() > 1 {
            kept.pop();
        }
        if is_last {
            kept.push("");
        }
    }
    kept.join("/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tindra_protocol::Pattern;

    use super::*;

    #[test]
    fn regexes_have_the_standard_shape() {
        for (path, regex) in [
            ("/a", "^/a/?$"),
            ("/a/", "^/a//?$"),
            ("/*", "^(?:/(.*))/?$"),
            ("/a/*", "^/a(?:/(.*))/?$"),
            ("/a*", "^/a(.*)/?$"),
            ("/*.css", r"^(?:/(.*))\.css/?$"),
            ("/a/:id", "^/a(?:/([^/]+?))/?$"),
            ("/a/:id?", "^/a(?:/([^/]+?))?/?$"),
            ("/a/:r+", "^/a(?:/((?:[^/]+?)(?:/(?:[^/]+?))*))/?$"),
            ("/a/:r*", "^/a(?:/((?:[^/]+?)(?:/(?:[^/]+?))*))?/?$"),
            (r"/a/:id(\d+)", r"^/a(?:/(\d+))/?$"),
            ("/a{/b}?", "^/a(?:/b)?/?$"),
            ("/((?!api).*)", "^(?:/((?!api).*))/?$"),
            ("/é x", "^/%C3%A9%20x/?$"),
            ("/%c3%a9%61%2f", "^/%C3%A9a%2F/?$"),
            ("/a//b/./c/../d", "^/a/b/d/?$"),
            ("/a/%2e/b/.%2E/c", "^/a/c/?$"),
            ("/a//:b", "^/a(?:/([^/]+?))/?$"),
            ("/.:ext", r"^/\.([^/]+?)/?$"),
            ("/@me", "^/(?:@|%40)me/?$"),
        ] {
            assert_eq!(compile(path).unwrap().regex, regex, "{path}");
        }
    }

    #[test]
    fn params_line_up_with_groups_despite_inner_ones() {
        let compiled = compile("/:a((?<x>p|q)(r)[(])/*/{:b.}?(z)").unwrap();
        assert_eq!(compiled.params, ["a", "0", "b", "1"]);
        let groups = Pattern::new(&compiled.regex).unwrap().captures("/qr(/m/n/z").unwrap();
        assert_eq!(groups.unwrap(), [Some("qr("), Some("m/n"), None, Some("z")]);
    }

    #[test]
    fn malformed_paths_are_refused() {
        for path in [
            "/a?b", "/a+", "/:", "/:1", "/(", "/()", "/(?!a)", "/{a", "/a}", "/:a/:a", "/\\",
            "/(é)",
        ] {
            assert!(compile(path).is_err(), "{path}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_group_has_a_param(path in "(/|/|a|é|\\.|%|:b|:c|\\*|\\?|\\+|\\{|\\}|\\(|\\)|\\(x\\)|\\\\){0,8}") {
            let Ok(compiled) = compile(&path) else { return Ok(()) };
            // The empty alternative makes every text match, so that the groups can be counted.
            let Ok(pattern) = Pattern::new(&format!("{}|", compiled.regex)) else { return Ok(()) };
            prop_assert_eq!(pattern.captures("").unwrap().unwrap().len(), compiled.params.len());
        }

        #[test]
        fn literal_path_matches_its_url(path in "(/[a-z][ -$&-.0-\\[\\]-~é]{0,5}[a-z]){1,3}") {
            let escaped: String = path.chars().flat_map(|c| ['\\', c]).collect();
            let mut url = url::Url::parse("http://site/").unwrap();
            url.set_path(&path);
            prop_assert!(Pattern::new(&compile(&escaped).unwrap().regex).unwrap().is_match(url.path()).unwrap());
        }
    }
}
