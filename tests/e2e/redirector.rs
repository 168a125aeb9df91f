//! A seeded differential test of redirect rules against `netlify-redirector`, Netlify's own matcher.
//!
//! Each difference must be one of those that `docs/netlify.md` lists as meant. The generator leaves out the
//! others that are listed there: a `*` that is not last or follows a name, extra query parameters, and names of which one begins
//! with another.

use std::{fs, process::Command};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{frameworks::installed, operations::up::succeed};

const RULE_SETS: usize = 2000;
const REQUESTS_EACH: usize = 12;
const WORDS: [&str; 7] = ["docs", "v2", "jp", "jpeg", "Docs", "a.html", "a-b"];

fn pick<'a>(rng: &mut Rng, from: &[&'a str]) -> &'a str {
    from[rng.usize(..from.len())]
}

fn path(rng: &mut Rng, segments: Vec<String>) -> String {
    let slash = if segments.is_empty() || rng.u8(..5) == 0 { "/" } else { "" };
    segments.iter().map(|segment| format!("/{segment}")).collect::<String>() + slash
}

fn rule(rng: &mut Rng) -> String {
    let (mut names, mut unused) = (Vec::new(), vec![":os", ":page-id", ":x_y"]);
    let mut segment = |rng: &mut Rng| match rng.u8(..4) {
        0 => *names.push_mut(unused.pop().unwrap()),
        _ => pick(rng, &WORDS),
    };
    let segments: Vec<String> = (0..rng.usize(..3)).map(|_| segment(rng).into()).collect();
    let (mut from, has_splat) = (path(rng, segments.clone()), rng.bool());
    if has_splat {
        from = format!(
            "{}{}",
            from.trim_end_matches('/'),
            if segments.last().is_none_or(|last| last.starts_with(':')) || rng.u8(..8) > 0 {
                "/*"
            } else {
                "*"
            }
        );
    }
    let query = pick(rng, &["", "", "", "", " id=:id", " id=1"]);
    names.extend(query.contains(':').then_some(":id"));

    let mut target = if rng.bool() { segments } else { Vec::new() };
    for _ in 0..rng.usize(..3) {
        target.push(match rng.u8(..3) {
            0 if !names.is_empty() => format!(
                "{}{}{}",
                pick(rng, &["", "t_"]),
                pick(rng, &names),
                pick(rng, &["", "_z", ".tgz"])
            ),
            _ => pick(rng, &WORDS).into(),
        });
    }
    let mut to = path(rng, target);
    if has_splat && rng.u8(..4) > 0 {
        to = format!("{}/:splat", to.trim_end_matches('/'));
    }
    let status = pick(rng, &["301", "302", "301!", "200"]);
    let host = if status == "200" {
        "https://other.test"
    } else {
        pick(rng, &["", "", "", "https://other.test"])
    };
    let condition =
        pick(rng, &["", "", "", "", " Language=fr", " Language=en-GB,de", " Country=se,NO"]);
    format!("{from}{query} {host}{to}{} {status}{condition}", pick(rng, &["", "", "", "?k=v"]))
}

fn request(rng: &mut Rng, rules: &str) -> Value {
    // Most are near a rule's source or target, where the hard cases are.
    let near: Vec<_> = rules.split_whitespace().filter(|word| word.starts_with('/')).collect();
    let near = pick(rng, &near).split('?').next().unwrap().split('/').filter(|it| !it.is_empty());
    let mut segments: Vec<_> = near
        .map(|it| if it.contains([':', '*']) { pick(rng, &WORDS) } else { it }.to_owned())
        .collect();
    match rng.u8(..4) {
        0 => _ = segments.pop(),
        1 => segments.push(pick(rng, &WORDS).into()),
        _ => {}
    }
    json!({
        "path": path(rng, segments),
        "query": pick(rng, &["", "", "id=1", "id=2", "id=2&id=1"]),
        "language": pick(rng, &["fr", "fr-CA", "en-gb", "en", "DE"]),
        "country": pick(rng, &["SE", "no", "us"]),
    })
}

/// As [`installed`]'s `match.js` prints it.
fn ours(manifest: &tindra_protocol::manifest::Manifest, request: &Value) -> Value {
    let text = |key: &str| request[key].as_str().unwrap();
    let mut question = tindra_edge::Question {
        url: target(request),
        country: Some(text("country").into()),
        ..Default::default()
    };
    question.headers.insert("accept-language", text("language").parse().unwrap());
    let origin = json!(tindra_edge::explain(manifest, &question).unwrap())["origin"].take();
    match origin["kind"].as_str().unwrap() {
        "redirect" => json!({ "to": origin["location"], "status": origin["status"] }),
        "proxy" => json!({ "to": origin["url"], "status": 200 }),
        _ => Value::Null,
    }
}

fn target(request: &Value) -> String {
    with_query(request["path"].as_str().unwrap(), request)
}

/// Netlify's proxy adds the request's query after its matcher has run.
fn with_query(to: &str, request: &Value) -> String {
    match request["query"].as_str().unwrap() {
        query if query.is_empty() || to.contains('?') => to.into(),
        query => format!("{to}?{query}"),
    }
}

/// Why Tindra means to differ here, if it does.
fn meant(rule: &str, request: &Value, theirs: &Value, ours: &Value) -> Option<&'static str> {
    let asked = request["path"].as_str().unwrap();
    let words: Vec<_> = rule.split(' ').collect();
    let to = words[1..].iter().find(|word| word.starts_with('/'))?.split('?').next()?;
    match theirs["to"].as_str() {
        Some(sent) if ours.is_null() && sent == target(request) => Some("a redirect to itself"),
        Some(sent)
            if ours.is_null()
                && to.contains(':')
                && words[0].ends_with('*')
                && to.matches(':').count() > usize::from(to.ends_with(":splat"))
                && shared_segments(sent, asked)
                    >= to.trim_end_matches("/:splat").matches('/').count() =>
        {
            Some("already under a target with a placeholder")
        }
        Some(_)
            if ours.is_null()
                && rule.contains("/:splat?")
                && asked.starts_with(to.strip_suffix("/:splat")?) =>
        {
            Some("already under a target with a query")
        }
        None if asked
            .strip_prefix(to.strip_suffix("/:splat").unwrap_or(to))
            .is_some_and(|rest| !rest.is_empty() && !rest.starts_with('/')) =>
        {
            Some("/jpeg is not under /jp/")
        }
        None if to.ends_with("/:splat")
            && asked
                .split('/')
                .skip(words[0].split('/').count() - 1)
                .any(|segment| !segment.is_empty() && rule.contains(&format!("/{segment}"))) =>
        {
            Some("a splat that repeats a name in the rule")
        }
        _ => None,
    }
}

fn shared_segments(one: &str, other: &str) -> usize {
    let segments =
        |path: &'_ str| path.split(['/', '?']).skip(1).map(String::from).collect::<Vec<_>>();
    segments(one).into_iter().zip(segments(other)).take_while(|(one, other)| one == other).count()
}

#[test]
fn rules_match_as_netlifys_own_matcher_does_but_for_the_listed_differences() {
    let Some(folder) = installed("redirector") else { return };
    let rng = &mut Rng::with_seed(1);
    let mut cases = Vec::new();
    for _ in 0..RULE_SETS {
        let rules = rule(rng);
        let requests: Vec<_> = (0..REQUESTS_EACH).map(|_| request(rng, &rules)).collect();
        cases.push(json!({ "rules": rules, "requests": requests }));
    }
    folder.write("cases.json", json!(cases).to_string());
    let mut node = Command::new("node");
    node.arg("match.js")
        .current_dir(folder.path())
        .stdin(fs::File::open(folder.path().join("cases.json")).unwrap());
    let answers: Vec<Vec<Value>> = serde_json::from_str(&succeed(&mut node)).unwrap();

    let (mut matches, mut unexplained) = (0, Vec::new());
    for (case, answers) in cases.iter().zip(answers) {
        let rules = case["rules"].as_str().unwrap();
        let manifest = tindra_site::fuzzing::read("_redirects", rules.as_bytes()).unwrap().manifest;
        for (request, mut theirs) in case["requests"].as_array().unwrap().iter().zip(answers) {
            if let Some(to) = theirs["to"].as_str() {
                theirs["to"] = with_query(to, request).into();
                matches += 1;
            }
            let ours = ours(&manifest, request);
            if ours != theirs && meant(rules, request, &theirs, &ours).is_none() {
                unexplained.push(format!(
                    "{rules}   at {}: theirs {theirs}, ours {ours}",
                    target(request)
                ));
            }
        }
    }
    assert!(matches > RULE_SETS, "only {matches} requests matched a rule");
    unexplained.sort_by_key(String::len);
    assert!(
        unexplained.is_empty(),
        "{} differ:\n{}",
        unexplained.len(),
        unexplained[..unexplained.len().min(40)].join("\n")
    );
}
