//! Every command's `--help`, held against `tests/fixtures/help.txt`.

use std::{env, fs};

use regex::Regex;

use crate::harness::tindra;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/help.txt");

/// The help of the command that `words` name, then that of each command below it.
fn all_help(words: &[&str]) -> String {
    let output = tindra().env_clear().args(words).arg("--help").output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{words:?}: {output:?}");
    let help = String::from_utf8(output.stdout).unwrap();

    let mut text = format!("$ {}\n", [&["tindra"], words, &["--help"]].concat().join(" "));
    text.extend(help.lines().map(|line| format!("{}\n", line.trim_end())));
    let lists = help.split("\n\n").filter_map(|part| Some(part.split_once("ommands:\n")?.1));
    let names = lists.flat_map(str::lines).filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        text += "\n";
        text += &all_help(&[words, &[name]].concat());
    }
    text
}

#[test]
fn every_commands_help_is_what_is_committed() {
    let by_host =
        Regex::new(r"(--(?:workers|node-memory-mib) <N>[^\[]*\[default: )[0-9]+").unwrap();
    let help = by_host.replace_all(&all_help(&[]), "${1}this host's").into_owned();
    assert!(help.contains("$ tindra env import --help"), "the walk misses nested commands");
    if env::var_os("UPDATE_HELP").is_some() {
        fs::write(FILE, &help).unwrap();
    }
    let committed = fs::read_to_string(FILE).unwrap();
    let difference = (1..).zip(committed.lines().zip(help.lines())).find(|(_, (a, b))| a != b);
    assert!(
        committed == help,
        "the help has changed, first at {difference:#?}\n\
         If that is meant, run `UPDATE_HELP=1 cargo test -p tindra --test e2e help::`"
    );
}

#[test]
fn completions_know_nested_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let output = tindra().args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(script.contains("import") && script.contains("server-timing"), "{shell}");
    }
}
