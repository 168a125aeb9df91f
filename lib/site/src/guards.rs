//! Notices a guard in what a build cannot read or does not use, since losing one makes files public.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use tindra_protocol::finding::Finding;

use crate::{Error, document::Element, inputs::Site, source::Place};

/// Loose, because the line may be dropped for a typing error in just these words.
static GUARD_IN_LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(^|\s)(basic[-_ ]?auth\b|roles?\s*[=:])").expect("the pattern is valid")
});
/// With the ending that Windows adds unseen.
const RULE_FILES: [&str; 4] = ["_headers", "_redirects", "_headers.txt", "_redirects.txt"];
/// From which frameworks copy files to the publish folder.
const SOURCE_FOLDERS: [&str; 3] = ["public", "static", "src"];

/// Where `Basic-Auth`, a `Role` condition or a function's declaration stands.
pub(crate) struct Guard(Place);

impl Guard {
    /// `why` it has no effect. The line is not quoted, as it may hold passwords.
    pub(crate) fn dropped(self, why: Error) -> Finding {
        let advice = format!(
            "That drops the guard at {}, and what it covers would be public. Correct this, or remove the guard",
            self.0
        );
        why.unquoted().with_advice(&advice).into_finding("dropped-guard", self.0)
    }

    pub(crate) fn at(place: &Place) -> Self {
        Self(place.clone())
    }
}

pub(crate) fn in_line(place: &Place) -> Option<Guard> {
    let before_comment = place.line_text().split(" #").next().unwrap_or_default();
    GUARD_IN_LINE.is_match(before_comment).then(|| Guard(place.clone()))
}

pub(crate) fn in_node(node: &Element) -> Option<Guard> {
    let is_guard = |key: &str| key == "function" || GUARD_IN_LINE.is_match(&format!("{key}="));
    node.find(&is_guard).map(|found| Guard(found.place.clone()))
}

pub(crate) fn is_basic_auth(header: &str) -> bool {
    header.to_ascii_lowercase().replace(['-', '_', ' '], "").starts_with("basicauth")
}

/// Rules are read only at the top of the publish folder. `published` are the files in that.
pub(crate) fn in_misplaced_files<'a>(
    site: &mut Site,
    base: &Path,
    publish: &Path,
    published: impl Iterator<Item = &'a Path>,
) {
    let is_rule_file = |path: &&Path| RULE_FILES.iter().any(|name| path.ends_with(name));
    let mut paths: Vec<_> = published.filter(is_rule_file).map(Path::to_owned).collect();
    for name in RULE_FILES {
        paths.extend([base, &site.root].map(|folder| folder.join(name)));
        paths.extend(SOURCE_FOLDERS.map(|folder| base.join(folder).join(name)));
    }
    paths.sort();
    paths.dedup();
    for path in paths {
        let Ok(Some(file)) = site.read(&path) else { continue };
        let proper = publish.join(path.file_stem().unwrap_or_default());
        let in_use = site.read(&proper).ok().flatten();
        // The build may have copied it there, and added to it.
        let is_used = |line: &str| in_use.iter().any(|used| used.text().contains(line));
        let unused: Vec<_> = file.lines().filter(|(_, line)| !is_used(line)).collect();
        let cause = format!("this file is not read, as rules belong in {}", site.name(&proper));
        let error = Error::in_file(site.name(&path), cause);
        match unused.iter().find_map(|(place, _)| in_line(place)) {
            Some(guard) => site.findings.push(guard.dropped(error)),
            None if unused.is_empty() => {}
            None => site.warnings.push(error.into_warning()),
        }
    }
}
