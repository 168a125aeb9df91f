//! The notices of the libraries that are linked into the programs, which their licences have us pass on.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell;

const NOTICE_NAMES: [&str; 5] = ["COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE"];

/// Each distinct text once, under the libraries that have it.
pub(super) fn text() -> Result<String> {
    let mut cargo = shell::cargo();
    cargo.args(["metadata", "--locked", "--format-version=1"]);
    cargo.arg("--filter-platform=x86_64-unknown-linux-gnu");
    let metadata: Value = serde_json::from_str(&shell::output(&mut cargo)?)?;
    let linked = linked(&metadata)?;

    let mut users = BTreeMap::<String, Vec<String>>::new();
    let is_theirs = |package: &&Value| !package["source"].is_null();
    for package in items(&metadata["packages"]).filter(is_theirs) {
        if linked.contains(word(&package["id"])) {
            let [name, version, licence] =
                ["name", "version", "license"].map(|key| word(&package[key]));
            for notice in notices(Path::new(word(&package["manifest_path"])))? {
                users.entry(notice).or_default().push(format!("{name} {version}: {licence}\n"));
            }
        }
    }
    let rule = "=".repeat(79);
    Ok(users
        .iter()
        .map(|(notice, names)| format!("{rule}\n{}\n{notice}\n\n", names.concat()))
        .collect())
}

/// The IDs of the package `tindra` and of all that it depends on, other than for tests and build scripts.
fn linked(metadata: &Value) -> Result<BTreeSet<&str>> {
    let tindra = items(&metadata["packages"]).find(|package| package["name"] == "tindra");
    let mut waiting = vec![word(&tindra.context("there is no package tindra")?["id"])];
    let mut found = BTreeSet::new();
    while let Some(id) = waiting.pop() {
        if found.insert(id) {
            let node = items(&metadata["resolve"]["nodes"]).filter(|node| node["id"] == id);
            let is_normal =
                |need: &&Value| items(&need["dep_kinds"]).any(|it| it["kind"].is_null());
            let needs = node.flat_map(|node| items(&node["deps"])).filter(is_normal);
            waiting.extend(needs.map(|need| word(&need["pkg"])));
        }
    }
    Ok(found)
}

fn notices(manifest: &Path) -> Result<BTreeSet<String>> {
    let mut texts = BTreeSet::new();
    for entry in fs::read_dir(manifest.parent().context("a manifest has no folder")?)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_uppercase();
        if NOTICE_NAMES.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
            texts.insert(String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned());
        }
    }
    if texts.is_empty() {
        texts.insert("These are published with the licence's name, and no text.".into());
    }
    Ok(texts)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn word(text: &Value) -> &str {
    text.as_str().unwrap_or_default()
}
