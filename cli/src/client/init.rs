//! `tindra init`: starts a site in an empty folder, and has any folder remember its site's name.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::json;
use tindra_protocol::SiteName;

use super::{guess, link};
use crate::{output, project};

const STARTER: [(&str, &str); 4] = [
    ("netlify.toml", "[build]\npublish = \"public\"\n"),
    ("netlify/edge-functions/hello.ts", include_str!("starter/hello.ts")),
    ("public/index.html", include_str!("starter/index.html")),
    (".gitignore", ".env\nnode_modules/\n"),
];

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The site's folder, which is made if it is missing
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// The site's name [default: the folder's]
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let dir = fs::create_dir_all(&flags.dir).and_then(|()| flags.dir.canonicalize());
    let unusable = || format!("name another folder, as {} cannot be used", flags.dir.display());
    let dir = dir.with_context(unusable)?;
    let name = match &flags.site {
        Some(name) => name.clone(),
        None => link::read(&dir)?.unwrap_or_else(|| project::site_name(&dir)),
    };

    let mut written = Vec::new();
    if is_new(&dir).with_context(unusable)? {
        for (path, text) in STARTER {
            let created = create(&dir.join(path), text);
            if created.with_context(|| format!("cannot write {}", dir.join(path).display()))? {
                written.push(PathBuf::from(path));
            }
        }
    } else {
        tracing::info!("The folder already has files, so no starter was added");
    }
    let is_noted = link::read(&dir).ok().flatten().as_ref() == Some(&name);
    if !is_noted {
        written.push(link::write(&dir, &name)?);
    }
    if !is_noted || flags.site.is_some() {
        guess::mark(&dir, flags.site.is_none())?;
    }
    if flags.json {
        return output::json(&json!({ "site": name, "dir": dir, "written": written }));
    }
    let mut said: String =
        written.iter().map(|path| format!("Wrote {}\n", path.display())).collect();
    said += &format!("This is the site {name}. Next:\n");
    if Path::new(".").canonicalize().ok() != Some(dir) {
        let path = flags.dir.to_string_lossy();
        said += &format!("  cd {}\n", shlex::try_quote(&path)?);
    }
    output::text(said + "  tindra dev             try it here\n  tindra deploy --prod   publish it")
}

/// Whether it holds no more than a new repository does. A starter would change how any other is served.
fn is_new(dir: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name().to_string_lossy().to_ascii_lowercase();
        if ![".", "readme", "license", "licence"].iter().any(|start| name.starts_with(start)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Returns false if the file is there already.
fn create(path: &Path, text: &str) -> io::Result<bool> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        file => file?.write_all(text.as_bytes()).map(|()| true),
    }
}
