//! Embeds the platform's TypeScript, so that an installed binary needs no checkout.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=platform");
    let mut names = Vec::new();
    for entry in fs::read_dir("platform")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".ts") && !name.ends_with(".d.ts") && !name.starts_with('.') {
            names.push(name);
        }
    }
    names.sort();
    let entry = |name| {
        format!(
            r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/platform/", {name:?}))),"#
        )
    };
    let list = format!("&[{}]", names.iter().map(entry).collect::<String>());

    // An untouched file spares a rebuild when only the platform's tests have changed.
    let out = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("platform.rs");
    if fs::read_to_string(&out).ok().as_ref() != Some(&list) {
        fs::write(out, list)?;
    }
    Ok(())
}
