//! Runs `tests/conformance/cases.toml` against the site beside it.
//!
//! In a step's text, `${token}` is a string unique to the case, `${origin}` is the server's scheme and
//! host, and `${etag}` is the previous response's `ETag`.

use std::{collections::BTreeMap, fmt::Debug, io::Read, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use regex::Regex;
use serde::Deserialize;
use tindra_protocol::Digest;

use crate::harness::{Dev, Reply, Site};

const CASES: &str = include_str!("../fixtures/conformance/cases.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    group: String,
    evidence: String,
    /// Each is a [`Step`] once its placeholders are filled in.
    step: Vec<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Step {
    method: Option<String>,
    path: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    body_repeat: Option<usize>,
    /// Seconds to let pass first, for a cache entry to expire.
    #[serde(default)]
    wait: f64,
    /// Hang up after this many bytes of the body.
    read: Option<u64>,
    expect: Expect,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expect {
    /// One status, or a list of those allowed.
    status: serde_json::Value,
    body: Option<String>,
    body_contains: Vec<String>,
    body_lacks: Vec<String>,
    body_sha256: Option<Digest>,
    json: Option<serde_json::Value>,
    /// Exact values, with repeated lines joined by a comma and a space.
    headers: BTreeMap<String, String>,
    /// Regular expressions to search the values for.
    headers_match: BTreeMap<String, String>,
    absent_headers: Vec<String>,
    /// Every `Set-Cookie` line, in order.
    set_cookie: Option<Vec<String>>,
    /// Whether the body equals the previous step's.
    same_body: Option<bool>,
    /// Decode the body first, if it is labelled gzip.
    gunzip: bool,
}

impl Step {
    fn send(&self, dev: &Dev) -> Result<Reply> {
        thread::sleep(Duration::from_secs_f64(self.wait));
        let mut request = dev.request(self.method.as_deref().unwrap_or("GET"), &self.path);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if let Some(body) = &self.body {
            request = request.body(body.repeat(self.body_repeat.unwrap_or(1)));
        }
        let response = request.try_stream()?;
        let mut reply = response.reply.clone();
        let mut body: Box<dyn Read> = Box::new(response.take(self.read.unwrap_or(u64::MAX)));
        if self.expect.gunzip && reply.header("content-encoding") == Some("gzip") {
            body = Box::new(GzDecoder::new(body));
        }
        body.read_to_end(&mut reply.body)?;
        Ok(reply)
    }
}

impl Expect {
    fn check(&self, reply: &Reply, previous: Option<&Reply>) -> Result<()> {
        let text = reply.text();
        let header = |name: &str| {
            let lines = reply.header_lines(&name.to_ascii_lowercase());
            (!lines.is_empty()).then(|| lines.join(", "))
        };
        let statuses = self.status.as_array().map_or(std::slice::from_ref(&self.status), |all| all);
        ensure!(statuses.contains(&reply.status.into()), "expected status {}", self.status);
        if let Some(body) = &self.body {
            ensure!(body.as_bytes() == reply.body, "expected the body {body:?}");
        }
        for part in &self.body_contains {
            ensure!(text.contains(part), "expected {part:?} in the body");
        }
        for part in &self.body_lacks {
            ensure!(!text.contains(part), "expected no {part:?} in the body");
        }
        if let Some(digest) = self.body_sha256 {
            same("body's SHA-256", digest, Digest::of(&reply.body))?;
        }
        if let Some(json) = &self.json {
            same("JSON", json, &serde_json::from_str(&text)?)?;
        }
        for (name, value) in &self.headers {
            same(name, Some(value), header(name).as_ref())?;
        }
        for (name, pattern) in &self.headers_match {
            let regex = Regex::new(pattern)?;
            let matches = header(name).is_some_and(|value| regex.is_match(&value));
            ensure!(matches, "expected {name} to match {pattern:?}");
        }
        for name in &self.absent_headers {
            same(name, None, header(name))?;
        }
        if let Some(cookies) = &self.set_cookie {
            let cookies = cookies.iter().map(String::as_str).collect();
            same("set-cookie", cookies, reply.header_lines("set-cookie"))?;
        }
        if let Some(expected) = self.same_body {
            let previous = previous.context("`same_body` needs a step before it")?;
            same("same_body", expected, previous.body == reply.body)?;
        }
        Ok(())
    }
}

fn same<T: PartialEq + Debug>(what: &str, expected: T, got: T) -> Result<()> {
    let brief = |value: &T| format!("{value:?}").chars().take(300).collect::<String>();
    ensure!(expected == got, "{what}: expected {}, got {}", brief(&expected), brief(&got));
    Ok(())
}

fn fill(value: &mut toml::Value, name: &str, with: &str) {
    match value {
        toml::Value::String(text) => *text = text.replace(&format!("${{{name}}}"), with),
        toml::Value::Array(items) => items.iter_mut().for_each(|item| fill(item, name, with)),
        toml::Value::Table(table) => table.iter_mut().for_each(|(_, item)| fill(item, name, with)),
        _ => {}
    }
}

fn run(dev: &Dev, case: &Case) -> Result<()> {
    ensure!(!case.step.is_empty(), "it has no steps");
    let mut previous: Option<Reply> = None;
    for (number, mut step) in (1..).zip(case.step.clone()) {
        fill(&mut step, "token", &Digest::of(&case.name).short());
        fill(&mut step, "origin", &dev.url(""));
        fill(
            &mut step,
            "etag",
            previous.as_ref().and_then(|reply| reply.header("etag")).unwrap_or(""),
        );
        let step: Step = step.try_into()?;
        let place = format!("step {number}, {}", step.path);
        let reply = step.send(dev).context(place.clone())?;
        step.expect.check(&reply, previous.as_ref()).with_context(|| {
            format!("{place}, answered {} {:?} {:.200}", reply.status, reply.headers, reply.text())
        })?;
        previous = Some(reply);
    }
    Ok(())
}

#[test]
fn every_case_passes() {
    run_all_cases("deno");
}

#[test]
fn every_case_passes_on_node() {
    run_all_cases("node");
}

fn run_all_cases(runtime: &str) {
    let cases = toml::from_str::<Cases>(CASES).unwrap().case;
    let dev = Site::copy_of("fixtures/conformance/site").serve(&[
        "--env",
        "GREETING=hej",
        "--edge-runtime",
        runtime,
    ]);
    let failure = |case: &Case| {
        let error = run(&dev, case).err()?;
        Some(format!("{}/{} [{}] {error:#}\n", case.group, case.name, case.evidence))
    };
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    println!("{} of {} cases passed", cases.len() - failures.len(), cases.len());
    assert!(!cases.is_empty() && failures.is_empty(), "\n{}", failures.concat());
}

#[test]
fn each_kind_of_expectation_can_fail() {
    let headers = vec![("etag".into(), "one".into()), ("set-cookie".into(), "a=1".into())];
    let reply = Reply { status: 200, headers, body: b"[1]".into() };
    let check = |text: &str| toml::from_str::<Expect>(text).unwrap().check(&reply, Some(&reply));
    check("status = [200, 204]").unwrap();
    assert!(check("status = 404").is_err() && check("").is_err());
    for wrong in [
        "body = '[2]'",
        "body_contains = ['2']",
        "body_lacks = ['1']",
        &format!("body_sha256 = '{}'", Digest::of("[2]")),
        "json = [2]",
        "headers = { etag = 'two' }",
        "headers_match = { etag = '^n' }",
        "absent_headers = ['ETag']",
        "set_cookie = []",
        "same_body = false",
    ] {
        assert!(check(&format!("status = 200\n{wrong}")).is_err(), "{wrong}");
    }
}
