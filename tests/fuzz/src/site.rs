//! Site files. An input's first line is `KIND REQUEST`, and the rest is a file.
//!
//! The kind is the file's path in the site, or `export` for the JSON of a function's `config`, or `path` or
//! `regex` for one bare pattern. The request is a path with which to try the outcome.

use std::fmt::Display;

use serde_json::Value;
use tindra_protocol::manifest::Manifest;
use tindra_site::fuzzing::{self as site, IMPORT_MAP};
use url::Url;

use crate::{input::split, route};

pub(crate) fn check(input: &[u8]) -> bool {
    let (head, file) = split(input, b'\n');
    let (kind, request) = split(head, b' ');
    let (Ok(kind), Ok(request)) = (str::from_utf8(kind), str::from_utf8(request)) else {
        return false;
    };
    let line = || str::from_utf8(split(file, b'\n').0);
    match kind {
        "regex" => line().is_ok_and(|regex| route::regex(regex, request)),
        "path" => line().is_ok_and(|path| route::url_pattern(path, request)),
        ".env" => variables(file),
        _ => site::FILES.contains(&kind) && configuration(kind, file, request),
    }
}

fn configuration(name: &str, file: &[u8], request: &str) -> bool {
    let reading = site::read(name, file);
    if let Some(saved) = saved_on_windows(file) {
        assert_eq!(site::read(name, &saved), reading, "the encoding matters");
    }
    let Ok(reading) = reading.inspect_err(|error| message(error, file)) else { return false };
    reading.warnings.iter().for_each(|warning| message(warning, file));

    let json = serde_json::to_vec(&reading.manifest).unwrap();
    assert_eq!(serde_json::from_slice::<Manifest>(&json).unwrap(), reading.manifest);
    route::serve(&reading.manifest, request);
    if name == IMPORT_MAP {
        import_map(&reading.import_map);
    }
    reading.warnings.is_empty()
}

/// As UTF-16, with a byte order mark and CRLF.
fn saved_on_windows(file: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(file).ok().filter(|text| !text.contains(['\r', '\0']))?;
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect())
}

/// It names the file and a line that the file has, and cannot steer a terminal.
fn message(message: &impl Display, file: &[u8]) {
    let text = message.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    assert!(text.lines().skip(1).all(|line| line.starts_with(' ')), "{text:?}");
    let lines = 1 + file.iter().filter(|byte| b"\r\n".contains(byte)).count();
    let line = text.split(':').nth(1).and_then(|number| number.parse().ok());
    let is_about_a_function = text.starts_with(site::FUNCTION);
    assert!(is_about_a_function || line.is_some_and(|it| (1..=lines).contains(&it)), "{text}");
}

/// The bundler reads the merged map from another folder, where it must mean the same.
fn import_map(merged: &Value) {
    let scopes = merged["scopes"].as_object().unwrap();
    for specifiers in scopes.values().chain([&merged["imports"]]) {
        for address in specifiers.as_object().unwrap().values() {
            assert!(Url::parse(address.as_str().unwrap()).is_ok(), "{address} is relative");
        }
    }
    let again = site::read(IMPORT_MAP, merged.to_string().as_bytes());
    assert!(again.is_ok(), "{merged} is not an import map: {again:?}");
}

fn variables(file: &[u8]) -> bool {
    let variables = site::variables(file);
    if let Some(saved) = saved_on_windows(file) {
        assert_eq!(site::variables(&saved), variables, "the encoding matters");
    }
    let variables = match variables {
        Ok(variables) => variables,
        Err(error) => {
            message(&error, file);
            let text = error.to_string();
            let quoted = text.lines().nth(1).and_then(|line| line.split_once(" | "));
            let value = quoted.and_then(|(_, line)| line.split_once(['=', ':', ' ']));
            assert!(value.is_none_or(|(_, value)| value == "…"), "a value is shown: {text}");
            return false;
        }
    };
    let mut written = String::new();
    for (name, value) in &variables {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\r', r"\r");
        written += &format!("{name}=\"{value}\"\n");
    }
    assert_eq!(site::variables(written.as_bytes()), Ok(variables));
    true
}
