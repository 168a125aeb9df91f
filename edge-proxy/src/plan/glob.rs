//! The path patterns of redirect and header rules: literal text, `:name` segments and `*`.

use crate::path;

pub(super) struct Glob {
    parts: Vec<Part>,
    /// The name of each `Segment` and `Star`, in order.
    pub names: Vec<String>,
    ignore_case: bool,
}

#[derive(PartialEq)]
enum Part {
    Slash,
    /// Any spelling of this byte.
    Byte(u8),
    Segment,
    Star,
}

impl Glob {
    pub(super) fn new(source: &str, ignore_case: bool) -> Self {
        let (mut parts, mut names) = (Vec::new(), Vec::new());
        let source = if source.starts_with('*') { format!("/{source}") } else { source.to_owned() };
        for segment in path::respell(&source).split('/').filter(|segment| !segment.is_empty()) {
            parts.push(Part::Slash);
            let mut rest = segment;
            if let Some(name) =
                segment.strip_prefix(':').map(name_at_start).filter(|name| !name.is_empty())
            {
                parts.push(Part::Segment);
                names.push(name.to_owned());
                rest = &segment[1 + name.len()..];
            }
            while let Some((part, length)) = unit(rest.as_bytes()) {
                if rest.starts_with('*') {
                    parts.push(Part::Star);
                    names.push("splat".to_owned());
                } else {
                    parts.push(part);
                }
                rest = &rest[length..];
            }
        }
        Self { parts, names, ignore_case }
    }

    /// Text that every matching path starts with, but for case.
    pub(super) fn prefix(&self) -> Vec<u8> {
        let bytes = self.parts.iter().map_while(|part| match *part {
            Part::Slash => Some(b'/'),
            Part::Byte(byte) => path::is_unreserved(byte).then_some(byte),
            Part::Segment | Part::Star => None,
        });
        let mut prefix: Vec<u8> = bytes.collect();
        prefix.pop_if(|last| *last == b'/');
        prefix
    }

    /// Whether it ends in `*`, whose value is then the last.
    pub(super) fn ends_in_splat(&self) -> bool {
        self.parts.last() == Some(&Part::Star)
    }

    /// A path that matches, with these values for its names.
    pub(super) fn example(&self, values: &[&str]) -> String {
        let (mut out, mut values) = (String::new(), values.iter().copied());
        for part in &self.parts {
            match *part {
                Part::Slash => out.push('/'),
                Part::Byte(byte) => path::push_normal(&mut out, byte),
                Part::Segment | Part::Star => out.extend(values.next()),
            }
        }
        if out.is_empty() { "/".into() } else { out }
    }

    /// What each name took, if `path` matches. A final slash makes no difference, so `/a/*` matches `/a`.
    pub(super) fn captures<'p>(&self, path: &'p str) -> Option<Vec<&'p str>> {
        let bare = path.strip_suffix('/');
        let mut found = self.walk(&self.parts, path).or_else(|| self.walk(&self.parts, bare?));
        if let (None, [folder @ .., Part::Slash, Part::Star]) = (&found, &*self.parts) {
            found = self.walk(folder, path).map(|taken| [taken, vec![""]].concat());
        }
        found
    }

    /// On a mismatch only the latest star takes more, so the time is linear in the path for each part.
    fn walk<'p>(&self, parts: &[Part], path: &'p str) -> Option<Vec<&'p str>> {
        let mut taken: Vec<(usize, usize)> = Vec::new();
        let mut latest_star: Option<(usize, usize)> = None;
        let (mut part, mut at) = (0, 0);
        loop {
            let rest = &path.as_bytes()[at..];
            let length = match parts.get(part) {
                None if rest.is_empty() => {
                    return Some(taken.iter().map(|&(start, end)| &path[start..end]).collect());
                }
                None => None,
                Some(Part::Star) => {
                    latest_star = Some((part, taken.len()));
                    let length = if part + 1 == parts.len() { rest.len() } else { 0 };
                    taken.push((at, at + length));
                    Some(length)
                }
                Some(Part::Segment) => {
                    // The segment's literal ending, as in `:name.html`, is left to the parts that follow.
                    let mut ending =
                        parts[part + 1..].iter().take_while(|part| matches!(part, Part::Byte(_)));
                    let segment = rest.split(|&byte| byte == b'/').next().unwrap_or_default();
                    let length = ending.try_fold(segment.len(), |length, _| length.checked_sub(1));
                    length
                        .filter(|&length| length > 0)
                        .inspect(|length| taken.push((at, at + length)))
                }
                Some(wanted) => {
                    unit(rest).filter(|(found, _)| self.same(wanted, found)).map(|found| found.1)
                }
            };
            if let Some(length) = length {
                (part, at) = (part + 1, at + length);
            } else {
                let (star, number) = latest_star?;
                taken.truncate(number + 1);
                taken[number].1 += unit(&path.as_bytes()[taken[number].1..])?.1;
                (part, at) = (star + 1, taken[number].1);
            }
        }
    }

    fn same(&self, wanted: &Part, found: &Part) -> bool {
        match (wanted, found) {
            (Part::Byte(wanted), Part::Byte(found)) if self.ignore_case => {
                wanted.eq_ignore_ascii_case(found)
            }
            _ => wanted == found,
        }
    }
}

/// The placeholder name at the start of `text`, which is empty if there is none.
fn name_at_start(text: &str) -> &str {
    let is_word = |char: char| char.is_ascii_alphanumeric() || matches!(char, '_' | '-');
    &text[..text.find(|char| !is_word(char)).unwrap_or(text.len())]
}

/// The first character or escape of a normalised path, and its length.
fn unit(path: &[u8]) -> Option<(Part, usize)> {
    Some(match (*path.first()?, path::escaped(path)) {
        (b'/', _) => (Part::Slash, 1),
        (_, Some(byte)) => (Part::Byte(byte), 3),
        (byte, None) => (Part::Byte(byte), 1),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn patterns_match_as_their_owners_expect() {
        for (pattern, path, taken) in [
            ("/", "/", Some(vec![])),
            ("/a/", "/a", Some(vec![])),
            ("/a", "/a/", Some(vec![])),
            ("/a", "/ab", None),
            ("/a", "/A", None),
            ("/*", "/", Some(vec![""])),
            ("/a/*", "/a", Some(vec![""])),
            ("/a/*", "/a/b/c/", Some(vec!["b/c/"])),
            ("/a/*", "/ab", None),
            ("/a/:x/:y", "/a/1/2%20/", Some(vec!["1", "2%20"])),
            ("/a/:x", "/a/", None),
            ("/a/:x.html", "/a/b.c.html", Some(vec!["b.c"])),
            ("/*.css", "/a/b.css.css", Some(vec!["a/b.css"])),
            ("/å b/@x", "/%C3%A5%20b/%40x", Some(vec![])),
            ("/a/b", "/a%2Fb", None),
        ] {
            assert_eq!(Glob::new(pattern, false).captures(path), taken, "{pattern} on {path}");
        }
    }

    #[test]
    fn many_stars_do_not_blow_up() {
        let glob = Glob::new(&format!("/{}b", "*a".repeat(40)), false);
        assert_eq!(glob.captures(&format!("/{}", "a".repeat(8000))), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_index_hides_no_match(
            pattern in r"/([aB@/*]|/:x){0,5}",
            paths in prop::collection::vec("/([abB@/]|%40){0,5}", 40),
        ) {
            let glob = Glob::new(&pattern, true);
            for path in paths {
                if let Some(taken) = glob.captures(&path) {
                    prop_assert_eq!(taken.len(), glob.names.len());
                    prop_assert!(path.to_lowercase().as_bytes().starts_with(&glob.prefix().to_ascii_lowercase()));
                }
            }
        }
    }
}
