//! The committed OpenAPI document.

use std::fs;

use serde_json::Value;

use crate::api;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/openapi.json");

#[test]
fn the_committed_document_is_what_the_routes_give() {
    let document = serde_json::to_value(api::routes().into_openapi()).unwrap();
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(FILE, format!("{document:#}\n")).unwrap();
    }
    assert!(
        serde_json::from_slice::<Value>(&fs::read(FILE).unwrap()).unwrap() == document,
        "the API has changed: run `UPDATE_OPENAPI=1 cargo test -p tindra-control openapi`"
    );
}

#[test]
fn every_reference_in_it_resolves() {
    let document = serde_json::to_value(api::routes().into_openapi()).unwrap();
    let text = document.to_string();
    let targets: Vec<_> = text.split(r##""$ref":"#"##).skip(1).collect();
    assert!(!targets.is_empty());
    for target in targets {
        let pointer = target.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}
