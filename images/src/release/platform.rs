//! The platform image: the TypeScript in `images/platform`, as JavaScript, so that no start transpiles.

use std::{env, fs, path::Path, process::Command};

use tindra_protocol::{Digest, Runtime};

use crate::{
    Tree,
    error::{Context, Result},
    tools::output_of,
};

/// Each module's folder, its name with no extension, and its text.
const SOURCES: &[(&str, &str, &str)] = include!(concat!(env!("OUT_DIR"), "/platform.rs"));
const NODE_ADDON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/addon.node"));

pub(super) fn fingerprint(deno: &Path) -> Result<Digest> {
    let mut inputs = Tree::new();
    inputs.add_file("transpiler", deno)?;
    inputs.add_bytes("addon", NODE_ADDON)?;
    for (folder, stem, text) in SOURCES {
        inputs.add_bytes(format!("{folder}/{stem}"), *text)?;
    }
    Ok(inputs.fingerprint())
}

pub(super) fn tree(deno: &Path) -> Result<Tree> {
    let mut tree = Tree::new();
    for runtime in [Runtime::Deno, Runtime::Node] {
        add_modules(&mut tree, runtime, deno)?;
    }
    tree.add_bytes(format!("{}/addon.node", Runtime::Node.platform_folder()), NODE_ADDON)?;
    Ok(tree)
}

/// Puts the core and the part for `runtime` side by side in one folder.
fn add_modules(tree: &mut Tree, runtime: Runtime, deno: &Path) -> Result<()> {
    let work = tempfile::tempdir().cannot("write in", env::temp_dir())?;
    let (work, own) = (work.path(), runtime.to_string());
    let sources = || SOURCES.iter().filter(|(folder, ..)| ["common", &own].contains(folder));
    for (_, stem, text) in sources() {
        // `deno fmt` holds the sources to double quotes.
        let text = text.replace("\"../common/", "\"./").replace("\"#runtime\"", "\"./runtime.ts\"");
        fs::write(work.join(format!("{stem}.ts")), text).cannot("write in", work)?;
    }
    let mut transpile = Command::new(deno);
    transpile.current_dir(work).env_clear().env("DENO_DIR", work.join("cache"));
    transpile.envs([("NO_COLOR", "1"), ("DENO_NO_UPDATE_CHECK", "1")]);
    transpile.args(["transpile", "--no-config", "--no-lock", "--no-remote", "--no-npm"]);
    transpile.args(["--outdir", "out"]).args(sources().map(|(_, stem, _)| format!("{stem}.ts")));
    output_of(&mut transpile)?;

    for (_, stem, _) in sources() {
        let path = work.join(format!("out/{stem}.js"));
        let text = fs::read_to_string(&path).cannot("read", path)?;
        let text = sources().fold(text, |text, (_, to, _)| {
            text.replace(&format!("\"./{to}.ts\""), &format!("\"./{to}.mjs\""))
        });
        tree.add_bytes(format!("{}/{stem}.mjs", runtime.platform_folder()), text)?;
    }
    Ok(())
}
