//! The platform image: the TypeScript in `images/platform`, as JavaScript, so that no start transpiles.

use std::{env, fs, path::Path, process::Command};

use tindra_protocol::{Digest, guest::PLATFORM_ENTRY};

use crate::{
    Tree,
    error::{Context, Result},
    tools::output_of,
};

/// Each module's file name and text.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/platform.rs"));

pub(super) fn fingerprint(deno: &Path) -> Result<Digest> {
    let mut inputs = Tree::new();
    inputs.add_file("deno", deno)?;
    inputs.add_bytes("entry", PLATFORM_ENTRY)?;
    for (name, text) in SOURCES {
        inputs.add_bytes(name, *text)?;
    }
    Ok(inputs.fingerprint())
}

pub(super) fn tree(deno: &Path) -> Result<Tree> {
    let work = tempfile::tempdir().cannot("write in", env::temp_dir())?;
    let work = work.path();
    for (name, text) in SOURCES {
        fs::write(work.join(name), text.replace("\"../common/", "\"./"))
            .cannot("write in", work)?;
    }
    let mut transpile = Command::new(deno);
    transpile.current_dir(work).env_clear().env("DENO_DIR", work.join("cache"));
    transpile.envs([("NO_COLOR", "1"), ("DENO_NO_UPDATE_CHECK", "1")]);
    transpile.args(["transpile", "--no-config", "--no-lock", "--no-remote", "--no-npm"]);
    output_of(transpile.args(["--outdir", "out"]).args(SOURCES.iter().map(|(name, _)| name)))?;

    // Every module lies beside the entry, and has its extension.
    let entry = Path::new(PLATFORM_ENTRY);
    let extension = entry.extension().unwrap_or_default().display();
    let stems = || SOURCES.iter().filter_map(|(name, _)| name.strip_suffix(".ts"));
    let mut tree = Tree::new();
    for stem in stems() {
        let path = work.join(format!("out/{stem}.js"));
        let text = fs::read_to_string(&path).cannot("read", path)?;
        // `deno fmt` holds the sources to double quotes.
        let relink = |text: String, to| {
            text.replace(&format!("\"./{to}.ts\""), &format!("\"./{to}.{extension}\""))
        };
        let name = entry.with_file_name(format!("{stem}.{extension}"));
        tree.add_bytes(name, stems().fold(text, relink))?;
    }
    Ok(tree)
}
