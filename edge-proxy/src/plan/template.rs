//! A rule's target, into which a visitor's text goes as text: it cannot change the host or climb the path.

use super::glob::Glob;
use crate::path;

pub(super) struct Template {
    /// The scheme and host. Empty for a path on the site.
    origin: Vec<Piece>,
    path: Vec<Piece>,
    /// The query and fragment, with their marks.
    tail: Vec<Piece>,
}

enum Piece {
    Text(String),
    /// The value with this number.
    Value(usize),
}

impl Template {
    /// Only `names` are placeholders, so a port or a time in the target stays as it is.
    pub(super) fn new(to: &str, names: &[String]) -> Self {
        let (front, tail) = to.split_at(to.find(['?', '#']).unwrap_or(to.len()));
        let host_start = match front.split_once("//") {
            Some((scheme, _)) if scheme.is_empty() || is_scheme(scheme) => Some(scheme.len() + 2),
            _ => None,
        };
        let path_start = match host_start {
            Some(start) => front[start..].find('/').map_or(front.len(), |slash| start + slash),
            // Such as `mailto:`.
            None if front.split_inclusive(':').next().is_some_and(is_scheme) => front.len(),
            None => 0,
        };
        let (origin, path) = front.split_at(path_start);
        let path = match origin.is_empty() && !path.starts_with('/') {
            true => format!("/{path}"),
            false => path.to_owned(),
        };
        Self {
            origin: pieces(origin, names),
            path: pieces(&path, names),
            tail: pieces(tail, names),
        }
    }

    /// Whether a visitor's text goes into its path.
    pub(super) fn has_variable_path(&self) -> bool {
        self.path.iter().any(|piece| matches!(piece, Piece::Value(_)))
    }

    /// For a target on the site: a pattern for the paths that it can become, and the number of the value that
    /// each of that pattern's stars stands for.
    pub(super) fn as_pattern(&self) -> Option<(Glob, Vec<usize>)> {
        let (mut source, mut numbers) = (String::new(), Vec::new());
        for piece in &self.path {
            match piece {
                Piece::Text(text) => source.push_str(&text.replace('*', "%2A").replace(':', "%3A")),
                Piece::Value(number) => {
                    source.push('*');
                    numbers.push(*number);
                }
            }
        }
        self.is_on_site().then(|| (Glob::new(&source, false), numbers))
    }

    fn is_on_site(&self) -> bool {
        matches!(&self.origin[..], [Piece::Text(text)] if text.is_empty())
    }

    /// The target, in visible ASCII, with `query` if it has none of its own.
    ///
    /// Each value is text that is safe in a path. `None` if one would reach outside its place.
    pub(super) fn fill(&self, values: &[&str], query: &str) -> Option<String> {
        let mut out = String::new();
        for piece in &self.origin {
            let is_label = |value: &&str| {
                value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
            };
            out.push_str(match piece {
                Piece::Text(text) => text,
                Piece::Value(number) => Some(values[*number]).filter(is_label)?,
            });
        }
        let path_start = out.len();
        for piece in &self.path {
            out.push_str(match piece {
                Piece::Text(text) => text,
                Piece::Value(number) if out.ends_with('/') => {
                    values[*number].trim_start_matches('/')
                }
                Piece::Value(number) => values[*number],
            });
        }
        if self.has_variable_path() {
            if path::has_dot_segment(&path::respell(&out[path_start..])) {
                return None;
            }
            // An empty first value must not leave `//host`.
            while path_start == 0 && out.starts_with("//") {
                out.remove(0);
            }
        }
        let has_query =
            matches!(self.tail.first(), Some(Piece::Text(text)) if text.starts_with('?'));
        if !has_query && !query.is_empty() {
            out.extend(["?", query]);
        }
        for piece in &self.tail {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Value(number) => {
                    path::push_encoded(&mut out, values[*number], |byte| !b"&=+;".contains(&byte));
                }
            }
        }
        Some(out)
    }
}

fn is_scheme(text: &str) -> bool {
    let name = text.strip_suffix(':').unwrap_or("");
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte))
}

fn pieces(text: &str, names: &[String]) -> Vec<Piece> {
    let text_piece = |text: &str| {
        let mut encoded = String::new();
        path::push_encoded(&mut encoded, text, |byte| {
            byte.is_ascii_graphic() && !b"\"<>\\`".contains(&byte)
        });
        Piece::Text(encoded)
    };
    let (mut pieces, mut start) = (Vec::new(), 0);
    for (colon, _) in text.match_indices(':') {
        // The longest name that fits, so that `:os_:arch` has two and `:id2` wins over `:id`.
        let fits =
            |(_, name): &(usize, &String)| !name.is_empty() && text[colon + 1..].starts_with(*name);
        let longest = names.iter().enumerate().filter(fits).max_by_key(|(_, name)| name.len());
        if let Some((number, name)) = longest.filter(|_| colon >= start) {
            pieces.extend([text_piece(&text[start..colon]), Piece::Value(number)]);
            start = colon + 1 + name.len();
        }
    }
    pieces.push(text_piece(&text[start..]));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(to: &str, value: &str, query: &str) -> Option<String> {
        Template::new(to, &["x".into()]).fill(&[value], query)
    }

    #[test]
    fn values_and_the_query_land_in_their_places() {
        for (to, value, query, filled) in [
            ("/new/:x", "a/b", "q=1", "/new/a/b?q=1"),
            ("/new/:x#top", "a", "q=1", "/new/a?q=1#top"),
            ("/s?term=:x", "a&b=c", "q=1", "/s?term=a%26b%3Dc"),
            ("http://:x.example:8080/:x_:y", "eu", "", "http://eu.example:8080/eu_:y"),
            ("sms::x?body=hi", "123", "", "sms:123?body=hi"),
            ("å b", "", "", "/%C3%A5%20b"),
        ] {
            assert_eq!(fill(to, value, query).unwrap(), filled);
        }
    }

    #[test]
    fn a_value_cannot_choose_the_host_or_leave_its_folder() {
        assert_eq!(fill("/:x", "/evil.example", "").unwrap(), "/evil.example");
        assert_eq!(fill("/:x/evil.example", "", "").unwrap(), "/evil.example");
        assert_eq!(fill("https://:x.example/", "evil.test/", ""), None);
        assert_eq!(fill("/public/:x", "../admin", ""), None);
    }
}
