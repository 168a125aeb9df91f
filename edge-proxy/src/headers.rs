//! Reading headers, and deciding which of them may cross the edge.

use std::borrow::Cow;

use std::fmt::Write;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use serde::Serialize;
use tindra_net::Body;
use tindra_protocol::{
    ErrorCode,
    call::{self, HeaderList},
    link::strip_headers,
};

use crate::{Response, failure::Failure};

pub(crate) const REQUEST_ID: HeaderName = tindra_protocol::link::REQUEST_ID;
pub(crate) const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(crate) const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// What browsers are told when a site says nothing.
pub(crate) const REVALIDATE: HeaderValue =
    HeaderValue::from_static("public, max-age=0, must-revalidate");

/// Header lines in a list from an instance.
const MAX_LIST_LINES: usize = 200;

/// Whether a header is the platform's own, or belongs to one connection.
pub(crate) fn is_internal(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authorization"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade"
            | "http2-settings"
            | "expect"
    ) || name.strip_prefix("x-").unwrap_or(name).starts_with(call::PREFIX)
}

/// Removes internal headers, those that `Connection` names, and those that `also` picks.
pub(crate) fn strip_internal(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    let named: Vec<HeaderName> = items(headers, header::CONNECTION)
        .filter(|item| !item.eq_ignore_ascii_case("keep-alive"))
        .filter_map(|item| item.parse().ok())
        .collect();
    strip_headers(headers, |name| {
        is_internal(name) || also(name) || named.iter().any(|named| named == name)
    });
}

pub(crate) fn strip_conditions(headers: &mut HeaderMap) {
    strip_headers(headers, |name| {
        matches!(
            name,
            "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" | "if-range"
        )
    });
}

pub(crate) fn asks_for_websocket(headers: &HeaderMap) -> bool {
    has_item(headers, header::UPGRADE, "websocket")
        && has_item(headers, header::CONNECTION, "upgrade")
}

pub(crate) fn set_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// The first value of a header, if it is text.
pub(crate) fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// All of a header's values, joined by commas.
pub(crate) fn joined(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<Cow<'_, str>> {
    let values = headers.get_all(name).into_iter();
    let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()));
    values.reduce(|all, next| Cow::Owned(all.into_owned() + "," + &next))
}

/// The trimmed, non-empty items of a comma-separated header.
pub(crate) fn items(
    headers: &HeaderMap,
    name: impl header::AsHeaderName,
) -> impl DoubleEndedIterator<Item = &str> {
    let items = headers.get_all(name).into_iter();
    let items = items.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.filter_map(|item| str::from_utf8(item.trim_ascii()).ok()).filter(|item| !item.is_empty())
}

pub(crate) fn has_item(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
}

/// The items of an `Accept-*` header, each with its weight.
pub(crate) fn weighted(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = (&str, f32)> {
    items(headers, name).map(|item| {
        let (value, parameter) = item.split_once(';').unwrap_or((item, "q=1"));
        let weight = parameter.split_once('=').and_then(|(_, weight)| weight.trim().parse().ok());
        (value.trim(), weight.filter(|weight| (0.0..=1.0).contains(weight)).unwrap_or(0.0))
    })
}

/// The languages that a visitor accepts, best first.
pub(crate) fn languages(headers: &HeaderMap) -> Vec<&str> {
    let mut accepted: Vec<_> = weighted(headers, header::ACCEPT_LANGUAGE).collect();
    accepted.retain(|&(_, weight)| weight > 0.0);
    accepted.sort_by(|a, b| b.1.total_cmp(&a.1));
    accepted.into_iter().map(|(language, _)| language).collect()
}

/// Whether `language` is `range` or a variety of it, as `en-GB` is of `en`.
pub(crate) fn language_is(language: &str, range: &str) -> bool {
    language.split_at_checked(range.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(range) && (rest.is_empty() || rest.starts_with('-'))
    })
}

/// The raw value of each cookie with this name.
pub(crate) fn cookies<'h>(headers: &'h HeaderMap, name: &str) -> impl Iterator<Item = &'h [u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs.filter_map(|pair| {
        pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b"=")
    })
}

/// A cookie's raw value. The last of several wins, as it does for functions.
pub(crate) fn cookie<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h [u8]> {
    cookies(headers, name).last()
}

/// HTTP/2 lets a client send each cookie on a line of its own; everything behind the edge expects one.
pub(crate) fn join_cookies(headers: &mut HeaderMap) {
    let lines = headers.get_all(header::COOKIE);
    if lines.iter().nth(1).is_some() {
        let line = lines.iter().map(HeaderValue::as_bytes).collect::<Vec<_>>().join(&b"; "[..]);
        if let Ok(line) = HeaderValue::from_bytes(&line) {
            headers.insert(header::COOKIE, line);
        }
    }
}

/// JSON in a header, with escapes for what is not ASCII.
pub(crate) fn ascii_json(message: &impl Serialize) -> HeaderValue {
    let mut json = Vec::with_capacity(384);
    serde_json::to_writer(&mut json, message).expect("a message has only string keys");
    if !json.is_ascii() || json.contains(&0x7f) {
        let mut escaped = String::new();
        for unit in String::from_utf8_lossy(&json).encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => escaped.push(byte.into()),
                _ => _ = write!(escaped, "\\u{unit:04x}"),
            }
        }
        json = escaped.into_bytes();
    }
    HeaderValue::try_from(json).expect("JSON escapes control characters")
}

/// A header value from JavaScript, in which each character stands for one byte.
pub(crate) fn value_from_instance(text: &str) -> Result<HeaderValue, Failure> {
    let bytes: Option<Vec<u8>> = text.chars().map(|char| u8::try_from(char).ok()).collect();
    bytes.and_then(|bytes| HeaderValue::from_bytes(&bytes).ok()).ok_or_else(|| {
        Failure::new(ErrorCode::BadOutcome, "a header value holds a forbidden character")
    })
}

/// A header list from an instance, less what only the edge may set.
pub(crate) fn from_instance(list: &HeaderList) -> Result<HeaderMap, Failure> {
    let refuse = |cause: String| Failure::new(ErrorCode::BadOutcome, cause);
    if list.len() > MAX_LIST_LINES {
        return Err(refuse(format!("there are more than {MAX_LIST_LINES} header lines")));
    }
    let mut headers = HeaderMap::with_capacity(list.len() + 4);
    for (name, value) in list {
        let name: HeaderName =
            name.parse().map_err(|_| refuse(format!("{name:.40} is not a header name")))?;
        if !is_internal(name.as_str()) && name != header::CONTENT_LENGTH {
            headers.append(name, value_from_instance(value)?);
        }
    }
    Ok(headers)
}

/// From the one line that [`join_cookies`] leaves.
pub(crate) fn remove_cookie(headers: &mut HeaderMap, name: &str) {
    let Some(line) = headers.remove(header::COOKIE) else { return };
    let is_other = |pair: &&[u8]| {
        pair.trim_ascii().strip_prefix(name.as_bytes()).is_none_or(|rest| !rest.starts_with(b"="))
    };
    let others: Vec<_> = line.as_bytes().split(|&byte| byte == b';').filter(is_other).collect();
    if let Ok(line) = HeaderValue::from_bytes(others.join(&b';').trim_ascii())
        && !line.is_empty()
    {
        headers.insert(header::COOKIE, line);
    }
}

/// A header value from text that the edge itself put together out of visible ASCII.
pub(crate) fn ascii(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("the text is visible ASCII")
}

pub(crate) fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

pub(crate) fn text_response(status: StatusCode, body: Body) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response(status, headers, body)
}

#[cfg(test)]
pub(crate) fn map(lines: &[(&str, &str)]) -> HeaderMap {
    let value = |text: &str| HeaderValue::from_bytes(text.as_bytes()).unwrap();
    lines.iter().map(|(name, text)| (name.parse().unwrap(), value(text))).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_connection_names_goes_with_it() {
        let mut headers = map(&[
            ("connection", "close, X-Hop"),
            ("x-hop", "1"),
            ("tindra-token", "1"),
            ("x-tindra-spec", "1"),
            ("x-kept", "1"),
        ]);
        strip_internal(&mut headers, |_| false);
        assert_eq!(headers, map(&[("x-kept", "1")]));
    }

    #[test]
    fn languages_are_ranked_by_weight() {
        let headers = map(&[("accept-language", "de;q=0.2, fr;q=0, en-GB, sv ; q=0.9, x;q=NaN")]);
        assert_eq!(languages(&headers), ["en-GB", "sv", "de"]);
        assert!(language_is("EN-gb", "en") && !language_is("eng", "en"));
    }

    #[test]
    fn a_list_from_an_instance_is_checked() {
        let list = |name: &str, value: &str| vec![(name.to_owned(), value.to_owned())];
        assert_eq!(from_instance(&list("x", "\u{e9}")).unwrap()["x"].as_bytes(), [0xe9]);
        assert!(from_instance(&list("x", "a\r\nb: c")).is_err());
        assert!(from_instance(&list("x", "\u{100}")).is_err());
        assert!(from_instance(&list("a b", "c")).is_err());
        assert!(from_instance(&list("X-Tindra-Nested", "1")).unwrap().is_empty());
        let lines = |count| vec![("x".to_owned(), String::new()); count];
        assert!(from_instance(&lines(MAX_LIST_LINES)).is_ok());
        assert!(from_instance(&lines(MAX_LIST_LINES + 1)).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_last_cookie_wins_however_the_lines_are_split(
            pairs in prop::collection::vec(("[ab]{1,2}", "[a-z=%é]{0,4}"), 0..6),
        ) {
            let lines: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
            let mut headers = map(&lines.iter().map(|line| ("cookie", &**line)).collect::<Vec<_>>());
            let last = pairs.iter().rfind(|(name, _)| name == "a").map(|(_, value)| value.as_bytes());
            prop_assert_eq!(cookie(&headers, "a"), last);
            join_cookies(&mut headers);
            prop_assert!(headers.len() <= 1);
            prop_assert_eq!(cookie(&headers, "a"), last);
        }

        #[test]
        fn weights_stay_between_zero_and_one(value in "([a-z*;=, .é-]|q=|[0-9]|inf|NaN){0,20}") {
            let headers = map(&[("accept-encoding", &value)]);
            for (_, weight) in weighted(&headers, header::ACCEPT_ENCODING) {
                prop_assert!((0.0..=1.0).contains(&weight));
            }
        }
    }
}
