//! Embeds the platform's TypeScript, so that an installed binary needs no checkout.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    let mut names = Vec::new();
    for folder in ["common", "deno"] {
        println!("cargo::rerun-if-changed=platform/{folder}");
        for entry in fs::read_dir(Path::new("platform").join(folder))? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name.ends_with(".ts") && !name.starts_with('.') {
                names.push((name.clone(), format!("/platform/{folder}/{name}")));
            }
        }
    }
    names.sort();
    let entry = |(name, path): &(String, String)| {
        format!(r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), {path:?}))),"#)
    };
    let out = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("platform.rs");
    fs::write(out, format!("&[{}]", names.iter().map(entry).collect::<String>()))
}
