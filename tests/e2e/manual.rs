//! The manual's links.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages_in(dir: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(root().join(dir)).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.map(|path| if path.is_dir() { path.join("README.md") } else { path });
    pages
        .filter(|path| path.exists() && path.extension().is_some_and(|ending| ending == "md"))
        .collect()
}

/// A page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap_or_else(|error| panic!("{page:?}: {error}"));
    text.split("\n```").step_by(2).collect()
}

/// Where a page's links and images lead, other than to the web.
fn targets(page: &Path) -> Vec<String> {
    let outside_code: String = prose(page).split('`').step_by(2).collect();
    let targets = outside_code.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).map(Into::into).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let heading = line.strip_prefix('#')?.trim_start_matches('#').trim().to_lowercase();
        let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        Some(kept.collect::<String>().replace(' ', "-"))
    };
    prose(page).lines().filter_map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    let mut count = 0;
    for page in [pages_in("."), pages_in("docs"), pages_in("examples")].concat() {
        for target in targets(&page) {
            let (file, anchor) = target.split_once('#').unwrap_or((&target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchor.is_empty() || anchors(&file).iter().any(|it| it == anchor);
            if !(file.exists() && has_anchor()) {
                broken.push(format!("{}: {target}", page.strip_prefix(root()).unwrap().display()));
            }
            count += 1;
        }
    }
    assert!(count > 50, "only {count} links were found");
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn the_readme_lists_every_page() {
    let listed = targets(&root().join("README.md"));
    let mut pages = pages_in("docs");
    pages.retain(|page| !listed.iter().any(|target| root().join(target) == *page));
    assert!(pages.is_empty(), "README.md does not link {pages:?}");
}
