//! The one spelling of a path that routes, rules, files, functions and origins all see.

use std::{borrow::Cow, fmt};

/// The longest path, once normalised.
pub(crate) const MAX_PATH_BYTES: usize = 8 * 1024;

/// A normalised path, and a query that is ASCII and safe in a request line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    text: String,
    path_end: usize,
    /// The path with its doubled slashes, if it had some and no dot segment.
    uncollapsed: Option<Box<str>>,
}

impl Target {
    /// `None` unless `text` starts with a slash and its path is within [`MAX_PATH_BYTES`].
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.split_once('#').map_or(text, |(before, _)| before);
        let (path, query) = text.split_at(text.find('?').unwrap_or(text.len()));
        if !path.starts_with('/') {
            return None;
        }
        let uncollapsed = path.contains("//").then(|| respell(path).into_boxed_str());
        let uncollapsed =
            uncollapsed.filter(|it| !has_dot_segment(it) && it.len() <= MAX_PATH_BYTES);
        let path = normalise(path);
        let mut text = String::with_capacity(path.len() + query.len());
        text.push_str(&path);
        push_encoded(&mut text, query, |byte| byte.is_ascii_graphic() && !b"\"<>".contains(&byte));
        (path.len() <= MAX_PATH_BYTES).then_some(Self { text, path_end: path.len(), uncollapsed })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn path(&self) -> &str {
        &self.text[..self.path_end]
    }

    /// `ending`, with which the path ends, and the doubled slashes that it had inside.
    pub(crate) fn as_sent<'a>(&'a self, ending: &'a str) -> &'a str {
        let Some(sent) = self.uncollapsed.as_deref().filter(|_| !ending.is_empty()) else {
            return ending;
        };
        let bytes = sent.as_bytes();
        let is_kept = |&at: &usize| !matches!(bytes[at..], [b'/', b'/', ..]);
        let start = (0..bytes.len()).rev().filter(is_kept).nth(ending.len() - 1);
        start.map_or(ending, |start| &sent[start..])
    }

    /// Without its question mark.
    pub(crate) fn query(&self) -> &str {
        self.text.get(self.path_end + 1..).unwrap_or("")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

pub(crate) fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// Whether a URL parser leaves `byte` as it is inside a path.
fn stays_raw(byte: u8) -> bool {
    byte.is_ascii_graphic()
        && !matches!(byte, b'"' | b'#' | b'<' | b'>' | b'?' | b'`' | b'{' | b'}' | b'%' | b'\\')
}

/// Whether `byte` has two normal spellings, as `@` and `%40` are. URLs tell them apart; file names cannot.
fn has_two_spellings(byte: u8) -> bool {
    stays_raw(byte) && !is_unreserved(byte) && byte != b'/'
}

/// The byte for which the escape at the start of `bytes` stands.
pub(crate) fn escaped(bytes: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *bytes else { return None };
    u8::try_from(char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?).ok()
}

fn push_byte(out: &mut String, byte: u8, raw: bool) {
    let digit = |half: u8| char::from(b"0123456789ABCDEF"[usize::from(half)]);
    if raw {
        out.push(char::from(byte));
    } else {
        out.extend(['%', digit(byte >> 4), digit(byte & 15)]);
    }
}

/// Appends a byte of a name as a normalised path spells it.
pub(crate) fn push_normal(out: &mut String, byte: u8) {
    push_byte(out, byte, stays_raw(byte) && byte != b'/');
}

/// Appends `text`, escaping each byte that is not `raw`. `raw` must refuse bytes outside ASCII.
pub(crate) fn push_encoded(out: &mut String, text: &str, raw: impl Fn(u8) -> bool) {
    text.bytes().for_each(|byte| push_byte(out, byte, raw(byte)));
}

/// Decodes escapes of unreserved characters and upper-cases the others, encodes what a URL parser would,
/// reads a backslash as a slash, resolves dot segments and collapses doubled slashes.
pub(crate) fn normalise(path: &str) -> Cow<'_, str> {
    let bytes = path.as_bytes();
    let starts_oddly = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.']);
    if bytes.iter().all(|&byte| stays_raw(byte)) && !bytes.windows(2).any(starts_oddly) {
        return Cow::Borrowed(path);
    }
    Cow::Owned(resolve_segments(&respell(path)))
}

/// The part of [`normalise`] that works character by character.
pub(crate) fn respell(path: &str) -> String {
    let mut out = String::with_capacity(path.len());
    let mut rest = path.as_bytes();
    while let Some(&byte) = rest.first() {
        let escape = escaped(rest);
        match escape {
            Some(byte) => push_byte(&mut out, byte, is_unreserved(byte)),
            None if byte == b'\\' => out.push('/'),
            None => push_byte(&mut out, byte, stays_raw(byte)),
        }
        rest = &rest[if escape.is_some() { 3 } else { 1 }..];
    }
    out
}

fn resolve_segments(path: &str) -> String {
    let mut out = String::with_capacity(path.len());
    let mut ends_in_folder = true;
    for segment in path.split('/') {
        ends_in_folder = matches!(segment, "" | "." | "..");
        if segment == ".." {
            out.truncate(out.rfind('/').unwrap_or(0));
        } else if !ends_in_folder {
            out.extend(["/", segment]);
        }
    }
    if ends_in_folder {
        out.push('/');
    }
    out
}

pub(crate) fn has_dot_segment(path: &str) -> bool {
    path.split('/').any(|segment| matches!(segment, "." | ".."))
}

/// The file name that a normalised path stands for. An escaped slash or backslash names no file.
pub(crate) fn file_name(path: &str) -> Option<Cow<'_, str>> {
    if !path.contains('%') {
        return Some(Cow::Borrowed(path));
    }
    if ["%2F", "%5C", "%00"].iter().any(|escape| path.contains(escape)) {
        return None;
    }
    percent_encoding::percent_decode_str(path).decode_utf8().ok()
}

/// The normalised paths of a file name: with the fewest escapes, and, if that differs, with the most.
pub(crate) fn spellings(name: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let spell = |raw: fn(u8) -> bool| {
        if name.bytes().all(raw) {
            return Cow::Borrowed(name);
        }
        let mut out = String::new();
        push_encoded(&mut out, name, raw);
        Cow::Owned(out)
    };
    let most = name.bytes().any(has_two_spellings);
    let most = most.then(|| spell(|byte| is_unreserved(byte) || byte == b'/'));
    std::iter::once(spell(stays_raw)).chain(most)
}

/// What another server might take a normalised path for: many decode escapes before they route, and some
/// drop `;parameters`. Dot segments are left in, for the caller to refuse.
pub(crate) fn loose_readings(path: &str) -> Vec<String> {
    if !path.contains(['%', ';']) {
        return Vec::new();
    }
    let mut decoded = String::with_capacity(path.len());
    for byte in percent_encoding::percent_decode_str(path) {
        let byte = if byte == b'\\' { b'/' } else { byte };
        push_byte(&mut decoded, byte, stays_raw(byte));
    }
    let bare = decoded.split('/').map(|segment| segment.split(';').next().unwrap_or(""));
    let bare = bare.collect::<Vec<_>>().join("/");
    let mut readings = vec![decoded, bare];
    readings.dedup();
    readings.retain(|reading| reading != path);
    readings
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_alias_has_the_one_spelling() {
        for (alias, normal) in [
            ("/%61dmin/%73ecret", "/admin/secret"),
            ("//admin///x", "/admin/x"),
            ("/x/%2e%2E/admin/./y", "/admin/y"),
            ("/../..", "/"),
            ("/a/b/..", "/a/"),
            ("/a\\b", "/a/b"),
            ("/a%2fb%5c", "/a%2Fb%5C"),
            ("/é x{}", "/%C3%A9%20x%7B%7D"),
            ("/%2561", "/%2561"),
            ("/100%", "/100%25"),
            ("/%%36%31", "/%2561"),
            ("/.well-known/a@b+c", "/.well-known/a@b+c"),
        ] {
            assert_eq!(normalise(alias), normal, "{alias}");
        }
    }

    #[test]
    fn a_target_keeps_its_query_and_drops_its_fragment() {
        let target = Target::parse("//a?q=%2f/../å b#top").unwrap();
        assert_eq!((target.path(), target.query()), ("/a", "q=%2f/../%C3%A5%20b"));
        assert_eq!(Target::parse("*"), None);
        assert_eq!(Target::parse("http://other/"), None);
    }

    #[test]
    fn an_ending_gets_its_doubled_slashes_back_unless_a_dot_segment_hides_among_them() {
        let sent = |text, ending| Target::parse(text).unwrap().as_sent(ending).to_owned();
        assert_eq!(sent("//f//https://a.test//?q", "https:/a.test/"), "https://a.test//");
        assert_eq!(sent("/f/a//../b//c", "b/c"), "b/c");
    }

    #[test]
    fn a_path_may_be_as_long_as_the_limit() {
        let longest = format!("/{}", "a".repeat(MAX_PATH_BYTES - 1));
        assert!(Target::parse(&longest).is_some());
        assert!(Target::parse(&format!("{longest}a")).is_none());
    }

    fn awkward_path() -> impl Strategy<Value = String> {
        r"/(/|\.|\.\.|%2[eEfF5]|%5[cC]|%40|%61|%|\\|[a-c@;+ é{\x00]|\PC){0,14}"
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn normalising_twice_changes_nothing(path in awkward_path()) {
            let once = normalise(&path);
            prop_assert_eq!(normalise(&once), once.clone());
            prop_assert!(!once.contains("//") && !has_dot_segment(&once));
        }

        #[test]
        fn a_url_parser_sees_the_same_path(path in awkward_path()) {
            let target = Target::parse(&path).unwrap();
            let url = url::Url::parse(&format!("http://site{target}")).unwrap();
            prop_assert_eq!(url.path(), target.path());
            prop_assert!(target.as_str().parse::<http::Uri>().is_ok());
        }

        #[test]
        fn decoding_makes_no_new_segments(path in awkward_path()) {
            let normal = normalise(&path);
            if let Some(name) = file_name(&normal) {
                prop_assert_eq!(name.matches('/').count(), normal.matches('/').count());
                prop_assert!(!has_dot_segment(&name));
                for spelling in spellings(&name) {
                    prop_assert_eq!(normalise(&spelling), spelling.clone());
                    prop_assert_eq!(file_name(&spelling), Some(name.clone()));
                }
            }
        }
    }
}
