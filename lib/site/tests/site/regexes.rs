//! Route patterns beside Deno's own `RegExp` and `URLPattern`.

use std::{collections::BTreeMap, process::Command};

use serde_json::{Value, json};
use tindra_protocol::Pattern;

use crate::support::Site;

/// Strings of up to `most` of `pieces`, the same on every run.
fn sample(pieces: &[&str], most: usize, count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut one =
        || (0..random.usize(1..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect();
    (0..count).map(|_| one()).collect()
}

/// For each pattern, null if `make` throws, and else what `test` gives for each text.
fn ask_deno(patterns: &[String], texts: &[String], make: &str, test: &str) -> Vec<Value> {
    let site = Site::new();
    let script = format!(
        "console.log(JSON.stringify({}.map((source) => {{
            try {{ const pattern = {make}; return {}.map((text) => {test}); }} catch {{ return null; }} }})));",
        json!(patterns),
        json!(texts),
    );
    let script = site.file("ask.js", script).path("ask.js");
    let output =
        Command::new(&site.options.deno).args(["run", "--no-config"]).arg(script).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn regexes_agree_with_javascript() {
    let pieces: Vec<_> = r"a a b 1 - . * + ? | ^ $ ( (?: (?= (?! ) ) (a|b) (?!a) [ [^ ] [a-b] { } {2} {1,} \ \d \W \b \/ \c \x é"
        .split(' ')
        .collect();
    let (regexes, texts) =
        (sample(&pieces, 6, 1500), sample(&["a", "a", "b", "1", "-", "/", "{", "]", "é"], 4, 20));
    let answers = ask_deno(&regexes, &texts, "new RegExp(source)", "pattern.test(text)");
    assert!(answers.iter().filter(|answer| !answer.is_null()).count() > 300);
    for (regex, answer) in regexes.iter().zip(answers) {
        let ours = Pattern::new(regex)
            .ok()
            .map(|it| texts.iter().map(|text| it.is_match(text).unwrap()).collect::<Vec<_>>());
        assert_eq!(json!(ours), answer, "{regex} on {texts:?}");
    }
}

#[test]
fn params_agree_with_url_pattern() {
    let pieces = [
        "/a",
        "/b",
        ".a",
        "/:x",
        "/:y?",
        "/:z+",
        "/:w*",
        "/*",
        "/(a|b)",
        "{/a}?",
        "{/:v.a}?",
        r"/:n(\d+)",
    ];
    let paths: Vec<_> =
        sample(&pieces, 3, 300).into_iter().filter(|path| path.starts_with('/')).collect();
    let texts = sample(&["/a", "/b", "/1", "/b.a"], 4, 40);
    let answers = ask_deno(
        &paths,
        &texts,
        "new URLPattern({ pathname: source })",
        "pattern.exec({ pathname: text })?.pathname.groups",
    );
    let valid: Vec<_> = paths.iter().zip(answers).filter(|(_, answer)| !answer.is_null()).collect();
    assert!(valid.len() > 100);
    let config = json!({ "path": valid.iter().map(|(path, _)| path).collect::<Vec<_>>() });
    let routes = Site::new().declared("f.js", &config.to_string()).manifest().routes;
    for (route, (path, answer)) in routes.iter().zip(valid) {
        let pattern = Pattern::new(&route.path.regex).unwrap();
        let params = |text| {
            let groups = route.params.iter().zip(pattern.captures(text).unwrap()?);
            Some(
                groups.filter_map(|(name, value)| Some((name, value?))).collect::<BTreeMap<_, _>>(),
            )
        };
        assert_eq!(
            json!(texts.iter().map(|text| params(text)).collect::<Vec<_>>()),
            answer,
            "{path}"
        );
    }
}
