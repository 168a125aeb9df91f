//! `cargo xtask fuzz`: runs the targets in `tests/fuzz/` under libFuzzer.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    packages,
    shell::{self, cargo, root},
};

const MAX_INPUT_BYTES: usize = 2048;
/// By the wall clock, for an input that never ends. The program itself limits CPU time.
const HANG_SECONDS: u32 = 300;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// site, image, guest or spec [default: each in turn]
    target: Option<String>,
    /// CPU time for each target
    #[arg(long, value_name = "N", default_value_t = 10)]
    minutes: u32,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let seeds = root().join("tests/fuzz/seeds");
    let mut targets = names(&seeds)?;
    if let Some(wanted) = &flags.target {
        ensure!(targets.contains(wanted), "no such target; choose from {}", targets.join(", "));
        targets = vec![wanted.clone()];
    }
    packages::ensure(&[("c++", "g++")])?;
    let mut build = cargo();
    build.args("build --locked --package tindra-fuzz --profile fuzz".split(' '));
    build.args(["--features", "libfuzzer,libfuzzer-sys/default"]);
    shell::run(build.env("RUSTC_WORKSPACE_WRAPPER", root().join("tests/fuzz/instrument")))?;

    let built = shell::target_dir("fuzz")?;
    for target in targets {
        let dir = built.join("runs").join(&target);
        prepare(&dir, &seeds.join(&target))?;
        let mut fuzzer = Command::new(built.join("tindra-fuzz"));
        fuzzer.current_dir(&dir).env("TMPDIR", "/tmp").env("TINDRA_FUZZ_TARGET", &target);
        fuzzer.env("TINDRA_FUZZ_SECONDS", (u64::from(flags.minutes) * 60).to_string());
        fuzzer.args([format!("-max_len={MAX_INPUT_BYTES}"), format!("-timeout={HANG_SECONDS}")]);
        fuzzer.args(["-dict=words", "-artifact_prefix=found/", "-print_final_stats=1", "corpus"]);
        shell::run(&mut fuzzer).with_context(|| {
            format!(
                "`{target}` failed. To repeat that, copy the input from {} to tests/fuzz/seeds/{target}, and \
                 run `cargo test -p tindra-fuzz`",
                dir.join("found").display()
            )
        })?;
    }
    Ok(())
}

/// Adds the seeds to the corpus of earlier runs, and makes a dictionary of their words.
fn prepare(dir: &Path, seeds: &Path) -> Result<()> {
    for folder in ["corpus", "found"] {
        fs::create_dir_all(dir.join(folder))?;
    }
    let mut dictionary = BTreeSet::new();
    for name in names(seeds)? {
        let seed = fs::read(seeds.join(&name))?;
        fs::write(dir.join("corpus").join(name), &seed)?;
        let text = String::from_utf8_lossy(&seed);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-%".contains(c));
        let words = words.filter(|word| (2..=32).contains(&word.len()));
        dictionary.extend(words.map(|word| format!("\"{word}\"\n")));
    }
    Ok(fs::write(dir.join("words"), String::from_iter(dictionary))?)
}

fn names(dir: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}
