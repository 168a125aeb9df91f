//! Embeds the platform's TypeScript and Node's addon, so that an installed binary needs no checkout.

use std::{env, fs, io, path::Path, process::Command};

fn main() -> io::Result<()> {
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    list_sources(Path::new(&out))?;
    compile_addon(Path::new(&out))
}

fn list_sources(out: &Path) -> io::Result<()> {
    let mut entries = Vec::new();
    for folder in ["common", "deno", "node"] {
        println!("cargo::rerun-if-changed=platform/{folder}");
        for entry in fs::read_dir(Path::new("platform").join(folder))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if let Some(stem) = name.strip_suffix(".ts").filter(|_| !name.starts_with('.')) {
                let path = format!("/platform/{folder}/{name}");
                let text =
                    format!(r#"include_str!(concat!(env!("CARGO_MANIFEST_DIR"), {path:?}))"#);
                entries.push(format!("({folder:?}, {stem:?}, {text}),"));
            }
        }
    }
    entries.sort();
    fs::write(out.join("platform.rs"), format!("&[{}]", entries.concat()))
}

/// Cargo cannot make one crate's shared library an input of another.
fn compile_addon(out: &Path) -> io::Result<()> {
    let mut rustc = Command::new(env::var_os("RUSTC").expect("cargo sets it"));
    rustc.args(["platform/node/addon.rs", "--edition=2024", "--crate-type=cdylib", "-O"]);
    rustc.args(["-Cpanic=abort", "-Cstrip=symbols", "-o"]).arg(out.join("addon.node"));
    match rustc.status()? {
        status if status.success() => Ok(()),
        status => Err(io::Error::other(format!("cannot compile Node's addon: {status}"))),
    }
}
