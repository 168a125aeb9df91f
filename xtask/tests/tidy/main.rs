//! The shape of the repository, as `docs/architecture.md` gives it.

mod imports;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

const SERVICES: [&str; 3] = ["tindra-edge", "tindra-agent", "tindra-control"];
/// The crates that do no I/O and read no clock, each with all the libraries that it may use.
const PURE: [(&str, &str); 2] = [
    (
        "tindra-protocol",
        "base64 chrono croner encoding_rs fancy-regex hex http ipnet serde serde_json sha2 thiserror utoipa",
    ),
    ("tindra-scheduler", "csv encoding_rs fastrand slotmap thiserror"),
];
/// How the standard library's I/O and clocks appear in source.
const IMPURE: [&str; 9] = [
    "fs::",
    "env::",
    "process::",
    "thread::",
    "TcpStream",
    "UdpSocket",
    "println!",
    "::now()",
    ".elapsed()",
];
/// A longer file has more than one job.
const MAX_LINES: usize = 500;

struct Crate {
    name: String,
    /// `lib.rs`, or else `main.rs`.
    root: PathBuf,
    /// Without those for tests and build scripts.
    needs: Vec<String>,
}

fn crates() -> Vec<Crate> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let word = |value: &Value| value.as_str().unwrap().to_owned();
    let read = |package: &Value| {
        let src = Path::new(&word(&package["manifest_path"])).with_file_name("src");
        let root = ["lib.rs", "main.rs"].map(|name| src.join(name));
        let needs = package["dependencies"].as_array().unwrap().iter();
        Crate {
            name: word(&package["name"]),
            root: root.into_iter().find(|file| file.exists()).unwrap(),
            needs: needs
                .filter(|need| need["kind"].is_null())
                .map(|need| word(&need["name"]))
                .collect(),
        }
    };
    metadata["packages"].as_array().unwrap().iter().map(read).collect()
}

fn named<'a>(crates: &'a [Crate], name: &str) -> &'a Crate {
    crates.iter().find(|one| one.name == name).unwrap_or_else(|| panic!("there is no {name}"))
}

/// The workspace's crates that `name` links, directly or not.
fn linked<'a>(crates: &'a [Crate], name: &str) -> BTreeSet<&'a str> {
    let needs = &named(crates, name).needs;
    let ours = crates.iter().filter(|one| needs.contains(&one.name));
    ours.flat_map(|one| linked(crates, &one.name).into_iter().chain([&*one.name])).collect()
}

/// Each file beside or below a crate's root, with its text up to its tests. Files of tests are left out.
fn sources(of: &Crate) -> Vec<(PathBuf, String)> {
    let (mut waiting, mut found) = (vec![of.root.parent().unwrap().to_owned()], Vec::new());
    while let Some(path) = waiting.pop() {
        if path.file_stem().unwrap().to_string_lossy().ends_with("tests") {
            continue;
        } else if path.is_dir() {
            waiting.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            found.push((path, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    found
}

#[test]
fn only_the_program_and_the_fuzzer_link_a_service() {
    let crates = crates();
    assert!(linked(&crates, "tindra").is_superset(&SERVICES.into()));
    for Crate { name, .. } in
        crates.iter().filter(|one| !["tindra", "tindra-fuzz"].contains(&&*one.name))
    {
        let linked = linked(&crates, name);
        assert!(linked.is_disjoint(&SERVICES.into()), "{name} links {linked:?}");
    }
}

#[test]
fn the_protocol_and_the_scheduler_do_no_io() {
    let crates = crates();
    for (name, allowed) in PURE {
        let pure = named(&crates, name);
        for need in &pure.needs {
            let listed = allowed.split(' ').any(|one| one == need);
            assert!(listed, "{name} needs {need}: list it here if it does no I/O");
        }
        for (path, text) in sources(pure) {
            let found = IMPURE.iter().find(|sign| text.contains(*sign));
            assert_eq!(found, None, "in {}", path.display());
        }
    }
}

#[test]
fn each_crate_says_what_it_must_not_know() {
    for Crate { root, .. } in crates() {
        let text = fs::read_to_string(&root).unwrap();
        let comment: String = text.lines().map_while(|line| line.strip_prefix("//!")).collect();
        assert!(comment.contains("must not"), "{} does not", root.display());
    }
}

#[test]
fn each_file_says_what_it_is_for_and_is_short() {
    for (path, text) in crates().iter().flat_map(sources) {
        assert!(text.starts_with("//! "), "begin {} with a //! comment", path.display());
        assert!(text.lines().count() <= MAX_LINES, "split {}", path.display());
    }
}

#[test]
fn inside_a_crate_imports_point_one_way() {
    for one in crates() {
        let circle = imports::find_circle(one.root.parent().unwrap(), &sources(&one));
        assert_eq!(circle, None, "these modules of {} import each other", one.name);
    }
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "fn f() { crate::b::g() }"),
        ("b.rs", "use crate::A;"),
    ];
    let files = files.map(|(name, text)| (PathBuf::from(name), text.to_owned()));
    assert_eq!(imports::find_circle(Path::new(""), &files), Some(vec!["a".into(), "b".into()]));
    assert_eq!(imports::find_circle(Path::new(""), &files[..2]), None);
}

#[test]
fn the_top_level_has_ten_folders() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let entries = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let names = entries
        .filter(|path| path.is_dir())
        .map(|path| path.file_name().unwrap().display().to_string());
    let found: BTreeSet<_> =
        names.filter(|name| !name.starts_with('.') && name != "target").collect();
    let wanted = "agent cli control-plane docs edge-proxy examples images lib tests xtask";
    assert_eq!(found, wanted.split(' ').map(String::from).collect());
}
