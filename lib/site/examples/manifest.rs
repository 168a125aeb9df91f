//! Prints a site's manifest and warnings: `cargo run -p tindra-site --example manifest DIR`.

use std::{env, error::Error, path::PathBuf, process::ExitCode};

use tindra_site::{Options, build, parse_env};

fn run() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(env::args_os().nth(1).unwrap_or_else(|| ".".into()));
    let objects = tempfile::tempdir()?;
    let mut options =
        Options::new(tindra_images::deno(None)?, objects.path(), tindra_images::cache_dir());
    options.variables = parse_env(&dir.join(".env"))?;
    let build = build(&dir, &options)?;
    for warning in &build.warnings {
        eprintln!("warning: {warning}");
    }
    println!("{}", serde_json::to_string_pretty(&build.manifest)?);
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
