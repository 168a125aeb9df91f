//! Embeds the console as a browser can run it, so that neither the build nor the control plane's host
//! needs Deno or Node.

#[path = "build/erase.rs"]
mod erase;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=console");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let mut list = String::new();
    for path in files(Path::new("console"))? {
        let media_type = match path.extension().and_then(|extension| extension.to_str()) {
            Some("ts") => "text/javascript",
            Some("css") => "text/css",
            Some("html") => "text/html",
            Some("svg") => "image/svg+xml",
            _ => continue,
        };
        let source = fs::read_to_string(&path)?;
        let content = match media_type {
            "text/javascript" => erase::erase_types(&source),
            _ => Ok(source.into()),
        };
        match content {
            Ok(content) => {
                let copy = out.join(&path);
                fs::create_dir_all(copy.parent().expect("it is in a folder"))?;
                fs::write(&copy, content)?;
                let media_type = format!("{media_type}; charset=utf-8");
                list += &format!("({path:?}, {media_type:?}, include_bytes!({copy:?})),\n");
            }
            Err(cause) => println!("cargo::error=control-plane/{}:{cause}", path.display()),
        }
    }
    fs::write(out.join("console.rs"), format!("&[\n{list}]"))
}

/// At any depth, in order, without hidden ones.
fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = entry.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}
