//! The sites whose wakes are measured. They are deployed outside the lab, where building is quick.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    bench::{astro, up::Up, workloads::FUNCTION},
    shell,
};

pub(super) const GREETING: &str = "Hello, world!";
pub(super) const KINDS: [&str; 3] = ["hello", "large", "astro"];
/// The services in a burst.
pub(super) const SLEEPERS: usize = 20;
/// The large function has this many pages of 10 kB.
const PAGES: usize = 2000;

/// Each copy is a site of its own, and so a service of its own.
pub(super) fn host(kind: &str, copy: usize) -> String {
    format!("{kind}-{copy}.localhost")
}

/// A folder with the data of a `tindra up` that has every site.
pub(crate) fn prepare(tindra: &Path) -> Result<TempDir> {
    let dir = tempfile::tempdir_in(tindra_images::cache_dir())?;
    let up = Up::start(tindra, dir.path(), "--isolation process --idle-timeout 1s")?;
    let edge_site = |name: &str, function: String| {
        let source = format!("{function}\nexport const config = {{ path: '/' }};");
        let files =
            [("netlify.toml", "build.publish = 'public'"), ("public/x", ""), (FUNCTION, &source)];
        shell::write_files(&dir.path().join(name), &files).map(|()| dir.path().join(name))
    };
    let folders = [
        (
            edge_site("hello", format!("export default () => new Response('{GREETING}');"))?,
            SLEEPERS + 2,
        ),
        (edge_site("large", large_function())?, 1),
        (astro::site()?, 2),
    ];
    for (kind, (folder, copies)) in KINDS.into_iter().zip(folders) {
        for name in (0..copies).map(|copy| format!("{kind}-{copy}")) {
            up.api.call("POST", "/v1/sites", &json!({ "name": name }))?;
            up.show_timings(&name)?;
            up.deploy(&folder, &name, &["--prod"]).context(name)?;
        }
    }
    drop(up);
    fs::remove_dir_all(dir.path().join("data/agent"))?;
    Ok(dir)
}

pub(super) fn copy(prepared: &Path) -> Result<TempDir> {
    let dir = tempfile::tempdir()?;
    shell::output(Command::new("cp").arg("-a").arg(prepared.join("data")).arg(dir.path()))?;
    Ok(dir)
}

/// Shaped like a framework's server bundle: a function for each page, all of them reachable.
fn large_function() -> String {
    let page = |number| {
        let text = format!("<p>page {number:04}</p> abc").repeat(500);
        format!("'{number}': (name) => '{text}' + name,\n")
    };
    format!(
        "const pages = {{\n{}}};\nexport default (request) =>\n  \
         new Response(pages[request.headers.get('page')]?.(request.url) ?? '{GREETING}');",
        (0..PAGES).map(page).collect::<String>()
    )
}
