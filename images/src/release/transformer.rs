//! The function image behind `/.netlify/images`: `images/transformer`, with sharp and libvips from npm.

use std::{fs, path::Path, process::Command};

use tindra_protocol::{Digest, guest::FUNCTION_ENTRY};

use crate::{
    Tree,
    error::{Context, Result},
    tools::{install_packages, output_of},
};

/// The lockfile pins each package's checksum.
const SOURCES: [(&str, &str); 3] = [
    ("main.ts", include_str!("../../transformer/main.ts")),
    ("deno.json", include_str!("../../transformer/deno.json")),
    ("deno.lock", include_str!("../../transformer/deno.lock")),
];
const ENTRY: &str = "import * as images from '../main.mjs';\nexport default { images };\n";

pub(super) fn fingerprint() -> Digest {
    Digest::of(SOURCES.map(|(_, text)| text).concat() + ENTRY)
}

/// It names files in `work`.
pub(super) fn tree(deno: &Path, work: &Path) -> Result<Tree> {
    tracing::info!("downloading sharp from npm");
    for (name, text) in SOURCES {
        fs::write(work.join(name), text).cannot("write in", work)?;
    }
    install_packages(deno, work)?;
    let mut transpile = Command::new(deno);
    transpile.args("transpile --no-config --no-lock --no-npm --outdir out main.ts".split(' '));
    output_of(transpile.current_dir(work).env("DENO_DIR", work.join("cache")))?;
    let mut tree = Tree::new();
    tree.add_file("main.mjs", work.join("out/main.js"))?;
    tree.add_bytes(FUNCTION_ENTRY, ENTRY)?;
    add_packages(&mut tree, work, Path::new("node_modules"))?;
    Ok(tree)
}

fn add_packages(tree: &mut Tree, work: &Path, folder: &Path) -> Result<()> {
    for entry in fs::read_dir(work.join(folder)).cannot("read in", work)? {
        let entry = entry.cannot("read in", work)?;
        let (name, path) = (entry.file_name(), folder.join(entry.file_name()));
        let name = name.to_string_lossy();
        // Instances have glibc.
        if name.starts_with('.') || name.contains("linuxmusl") {
            continue;
        }
        match entry.path().is_dir() {
            true => add_packages(tree, work, &path)?,
            false => tree.add_file(path, entry.path())?,
        }
    }
    Ok(())
}
