//! What a published file's contents give away: a private key, or a need for a service that Tindra lacks.

use std::{path::Path, sync::LazyLock};

use regex::bytes::Regex;

/// A PEM or PGP header with a key's worth of Base64 after it, which a library that only reads keys lacks.
/// Line breaks may be escaped, as in JSON and JavaScript. The second form is PuTTY's.
static PRIVATE_KEY: LazyLock<Regex> = LazyLock::new(|| {
    let gap = r#"(?:\s|\\+[nr]|["'+,])*"#;
    let header = format!(r"(?:{gap}[A-Za-z-]+: [^\n\\]*)*");
    let pem = format!(
        r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----{header}{gap}[A-Za-z0-9+/\\]{{24}}"
    );
    Regex::new(&format!(r"(?-u){pem}|Private-Lines: \d+\s+[A-Za-z0-9+/]{{24}}"))
        .expect("the pattern is valid")
});
static NETLIFY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)netlify").expect("the pattern is valid"));
/// Binary formats that exist to hold private keys.
const KEY_STORES: [&str; 4] = ["p12", "pfx", "jks", "keystore"];

pub(super) fn has_private_key(bytes: &[u8]) -> bool {
    PRIVATE_KEY.is_match(bytes)
}

pub(super) fn is_key_store(path: &Path) -> bool {
    path.extension().is_some_and(|found| KEY_STORES.iter().any(|it| found.eq_ignore_ascii_case(it)))
}

/// A page that does not needs no closer look.
pub(super) fn mentions_netlify(page: &[u8]) -> bool {
    NETLIFY.is_match(page)
}

/// The line of a tag that loads Netlify Identity. A page that only writes about it does not need it.
pub(super) fn identity_widget(page: &str) -> Option<usize> {
    let is_in_tag = |&at: &usize| {
        page[..at].rfind(['<', '>']).is_some_and(|mark| page[mark..].starts_with('<'))
    };
    let at = page.match_indices("netlify-identity-widget").map(|(at, _)| at).find(is_in_tag)?;
    Some(page[..at].matches('\n').count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_found_however_it_is_wrapped_and_a_mere_marker_is_not() {
        let body = "Ab+/".repeat(16);
        for key in [
            format!("-----BEGIN PRIVATE KEY-----\n{body}"),
            format!("-----BEGIN OPENSSH PRIVATE KEY-----\r\n  {body}"),
            format!(r#"{{"private_key":"-----BEGIN PRIVATE KEY-----\n{body}"#),
            format!("'-----BEGIN EC PRIVATE KEY-----\\n' +\n '{body}"),
            format!(
                "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: A,B\n\n{body}"
            ),
            format!("-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n{body}"),
            format!("Private-Lines: 1\n{body}"),
        ] {
            assert!(has_private_key(key.as_bytes()), "{key}");
        }
        for other in [
            format!("-----BEGIN CERTIFICATE-----\n{body}"),
            format!("-----BEGIN PUBLIC KEY-----\n{body}"),
            "if (!pem.startsWith('-----BEGIN PRIVATE KEY-----')) throw new TypeError(message)"
                .into(),
        ] {
            assert!(!has_private_key(other.as_bytes()), "{other}");
        }
    }
}
