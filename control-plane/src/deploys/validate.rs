//! Validates a manifest, which any client may have written, before an edge has to serve it.

use std::collections::HashMap;

use http::{HeaderName, HeaderValue, Method};
use tindra_protocol::{
    Pattern,
    manifest::{HeaderCondition, Manifest, RateLimit, Redirect, Route},
    site_data::{MAX_KEY_BYTES, MAX_METADATA_BYTES},
};

use crate::DeployLimits;

const MAX_PATH_BYTES: usize = 4096;
const MAX_SERVERLESS: usize = 1000;
const MAX_FORMS: usize = 10_000;
const MAX_PATTERNS: usize = 200;

type Checked = Result<(), String>;

/// CPU-bound: it compiles every pattern.
pub(super) fn validate(manifest: &Manifest, limits: &DeployLimits) -> Checked {
    let rules = manifest.redirects.len() + manifest.headers.len() + manifest.passwords.len();
    let skew_patterns = manifest.skew_protection.as_ref().map_or(&[][..], |it| &it.patterns);
    for (what, count, limit) in [
        ("files", manifest.files.len() + manifest.blobs.len(), limits.files),
        ("routes", manifest.routes.len() + manifest.serverless_routes.len(), limits.routes),
        ("serverless functions", manifest.serverless.len(), MAX_SERVERLESS),
        ("forms", manifest.forms.len(), MAX_FORMS),
        ("patterns of remote images", manifest.remote_images.len(), MAX_PATTERNS),
        ("patterns of skew protection", skew_patterns.len(), MAX_PATTERNS),
        ("redirect and header rules", rules, limits.rules),
    ] {
        require(count <= limit, || format!("it has {count} {what}, and the limit is {limit}"))?;
    }
    files(manifest, limits)?;
    manifest.remote_images.iter().chain(skew_patterns).try_for_each(|regex| pattern(regex))?;
    for (name, function) in &manifest.functions {
        at(name, rate_limit(function.rate_limit.as_ref()))?;
    }
    for each in &manifest.routes {
        let exists = manifest.image.is_some() && manifest.functions.contains_key(&each.function);
        at(&each.declared_at, route(each, exists))?;
    }
    for (name, function) in &manifest.serverless {
        at(name, rate_limit(function.rate_limit.as_ref()))?;
    }
    for each in &manifest.serverless_routes {
        at(&each.declared_at, route(each, manifest.serverless.contains_key(&each.function)))?;
    }
    for each in &manifest.redirects {
        at(&each.declared_at, redirect(each))?;
    }
    for rule in &manifest.headers {
        at(&rule.declared_at, rule.values.iter().try_for_each(header))?;
    }
    Ok(())
}

fn files(manifest: &Manifest, limits: &DeployLimits) -> Checked {
    let (mut sizes, mut total) = (HashMap::new(), 0_u64);
    for path in manifest.files.keys() {
        let plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
        let parts_are_plain = path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(plain));
        require(parts_are_plain && path.len() <= MAX_PATH_BYTES, || {
            format!("{path:?} is not a path like /folder/file")
        })?;
    }
    for (key, blob) in &manifest.blobs {
        let fits = key.len() <= MAX_KEY_BYTES && blob.metadata.len() <= MAX_METADATA_BYTES;
        require(fits, || format!("the blob {key:?} has too long a key, or too much metadata"))?;
        header((&"metadata".into(), &blob.metadata))?;
    }
    let blobs = manifest.blobs.iter().map(|(key, blob)| (key, &blob.file));
    for (path, file) in manifest.files.iter().chain(blobs) {
        require(file.size <= limits.file_bytes, || {
            format!("{path:?} is over the limit of {} bytes", limits.file_bytes)
        })?;
        require(*sizes.entry(file.digest).or_insert(file.size) == file.size, || {
            format!("{path:?} has the digest of a file of another size")
        })?;
        total = total.saturating_add(file.size);
    }
    require(total <= limits.site_bytes, || {
        format!("its files are {total} bytes, and the limit is {}", limits.site_bytes)
    })
}

fn route(route: &Route, function_exists: bool) -> Checked {
    require(function_exists, || format!("the function {:?} is not in the deploy", route.function))?;
    for method in &route.methods {
        require(method.parse::<Method>().is_ok(), || format!("{method:?} is not a method"))?;
    }
    for (name, condition) in &route.headers {
        header((name, &String::new()))?;
        if let HeaderCondition::Matches(regex) = condition {
            pattern(regex)?;
        }
    }
    route.excluded.iter().chain([&route.path]).try_for_each(|path| pattern(&path.regex))
}

fn redirect(redirect: &Redirect) -> Checked {
    let status = redirect.status;
    require((200..600).contains(&status), || format!("{status} is not a final status"))?;
    redirect.headers.iter().try_for_each(header)?;
    rate_limit(redirect.rate_limit.as_ref())
}

fn rate_limit(limit: Option<&RateLimit>) -> Checked {
    require(limit.is_none_or(|limit| limit.window_seconds > 0), || {
        "a rate limit's window cannot be empty".into()
    })
}

fn header((name, value): (&String, &String)) -> Checked {
    let valid = name.parse::<HeaderName>().is_ok() && HeaderValue::from_str(value).is_ok();
    require(valid, || format!("{name:?}: {value:?} is not a header"))
}

fn pattern(regex: &str) -> Checked {
    Pattern::new(regex).map(drop).map_err(|error| format!("the pattern {regex:?}: {error}"))
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn at(place: &str, checked: Checked) -> Checked {
    checked.map_err(|cause| format!("{place}: {cause}"))
}

#[cfg(test)]
mod tests {
    use tindra_protocol::{
        Digest,
        manifest::{File, Function, HeaderRule},
    };

    use super::*;

    /// Exactly at every limit.
    fn manifest() -> (Manifest, DeployLimits) {
        let manifest = Manifest {
            image: Some(Digest::of("image")),
            functions: [("f".into(), Function::default())].into(),
            routes: vec![Route {
                function: "f".into(),
                declared_at: "f.ts:3".into(),
                ..Route::default()
            }],
            files: [("/a".into(), file("a", 4)), ("/b/c".into(), file("c", 3))].into(),
            redirects: vec![Redirect { status: 301, ..Redirect::default() }],
            headers: vec![HeaderRule::default()],
            ..Manifest::default()
        };
        let (files, file_bytes, site_bytes, routes, rules) = (2, 4, 7, 1, 2);
        (
            manifest,
            DeployLimits { files, file_bytes, site_bytes, routes, rules, ..Default::default() },
        )
    }

    fn file(text: &str, size: u64) -> File {
        File { digest: Digest::of(text), size }
    }

    #[test]
    fn a_manifest_at_every_limit_passes() {
        let (manifest, limits) = manifest();
        assert_eq!(validate(&manifest, &limits), Ok(()));
    }

    #[test]
    fn each_fault_is_named() {
        type Change = fn(&mut Manifest);
        let cases: [(Change, &str); 14] = [
            (|m| _ = m.files.insert("/d".into(), file("d", 0)), "3 files"),
            (|m| m.routes.push(Route::default()), "2 routes"),
            (|m| m.headers.push(HeaderRule::default()), "3 redirect and header rules"),
            (|m| _ = m.files.insert("/a".into(), file("a", 5)), "limit of 4 bytes"),
            (|m| _ = m.files.insert("/b/c".into(), file("c", 4)), "are 8 bytes"),
            (|m| _ = m.files.insert("/b/c".into(), file("a", 3)), "another size"),
            (|m| m.files = [("/../a".into(), file("a", 1))].into(), "not a path"),
            (|m| m.files = [("a".into(), file("a", 1))].into(), "not a path"),
            (|m| m.image = None, "f.ts:3: the function"),
            (|m| m.functions.clear(), "f.ts:3: the function"),
            (|m| m.routes[0].path.regex = "(".into(), "f.ts:3: the pattern"),
            (|m| m.routes[0].methods = vec!["G T".into()], "not a method"),
            (|m| m.redirects[0].status = 101, "101 is not"),
            (|m| m.headers[0].values = [("a".into(), "b\r\nc: d".into())].into(), "not a header"),
        ];
        for (change, expected) in cases {
            let (mut manifest, limits) = manifest();
            change(&mut manifest);
            let error = validate(&manifest, &limits).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
