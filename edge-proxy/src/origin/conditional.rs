//! Conditional and range requests, for files and for cached responses.

use std::ops::Range;

use http::{HeaderMap, HeaderName, Method, StatusCode, header};

use crate::{headers, request::Request};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Range(Range<u64>),
    Nothing,
}

/// Decides how much of a response of `length` bytes the request gets, and makes its head say so.
pub(crate) fn select(
    request: &Request,
    status: &mut StatusCode,
    response: &mut HeaderMap,
    length: u64,
) -> Part {
    let asked = &request.headers;
    let narrows = |name: &HeaderName| name == header::RANGE || name.as_str().starts_with("if-");
    if *status != StatusCode::OK || !asked.keys().any(narrows) {
        return Part::Whole;
    }
    let etag = headers::text(response, header::ETAG);
    let date = |headers, name| httpdate::parse_http_date(headers::text(headers, name)?).ok();
    let changed_since = |name| Some(date(asked, name)? < date(response, header::LAST_MODIFIED)?);
    let lists_it = |name, same: fn(&str, &str) -> bool| {
        let mut tags = headers::items(asked, name).peekable();
        tags.peek()?;
        Some(tags.any(|tag| tag == "*" || etag.is_some_and(|etag| same(tag, etag))))
    };
    let failed = lists_it(header::IF_MATCH, same_strongly).map(|listed| !listed);
    let unchanged = lists_it(header::IF_NONE_MATCH, same_weakly);
    if failed.or_else(|| changed_since(header::IF_UNMODIFIED_SINCE)) == Some(true) {
        *status = StatusCode::PRECONDITION_FAILED;
        return Part::Nothing;
    }
    if unchanged.or_else(|| changed_since(header::IF_MODIFIED_SINCE).map(|changed| !changed))
        == Some(true)
    {
        *status = StatusCode::NOT_MODIFIED;
        return Part::Nothing;
    }
    let still_valid = |validator: &str| {
        etag.is_some_and(|etag| same_strongly(validator, etag))
            || Some(validator) == headers::text(response, header::LAST_MODIFIED)
    };
    let range = headers::text(asked, header::RANGE)
        .filter(|_| request.method == Method::GET)
        .filter(|_| headers::text(asked, header::IF_RANGE).is_none_or(still_valid));
    let Some(range) = range.and_then(|range| parse_range(range, length)) else {
        return Part::Whole;
    };
    let (code, bytes, part) = if range.is_empty() {
        (StatusCode::RANGE_NOT_SATISFIABLE, "*".to_owned(), Part::Nothing)
    } else {
        (
            StatusCode::PARTIAL_CONTENT,
            format!("{}-{}", range.start, range.end - 1),
            Part::Range(range),
        )
    };
    *status = code;
    response.insert(header::CONTENT_RANGE, headers::ascii(format!("bytes {bytes}/{length}")));
    part
}

fn same_strongly(a: &str, b: &str) -> bool {
    a == b && !a.starts_with("W/")
}

fn same_weakly(a: &str, b: &str) -> bool {
    a.trim_start_matches("W/") == b.trim_start_matches("W/")
}

/// The bytes asked for, which are none if they lie past the end. `None` for several ranges or a malformed
/// one: the header is then ignored.
fn parse_range(text: &str, length: u64) -> Option<Range<u64>> {
    let (unit, range) = text.split_once('=')?;
    let (first, last) =
        range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let number = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(u64::MAX))
    };
    if first.is_empty() {
        return Some(length.saturating_sub(number(last)?)..length);
    }
    let (first, last) = (number(first)?, if last.is_empty() { u64::MAX } else { number(last)? });
    (first <= last).then(|| first.min(length)..last.saturating_add(1).min(length))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::path::Target;

    #[test]
    fn conditions_and_ranges_give_the_standard_statuses() {
        const MONDAY: &str = "Mon, 05 Jan 2026 00:00:00 GMT";
        const SUNDAY: &str = "Sun, 04 Jan 2026 00:00:00 GMT";
        for (asked, expected, part) in [
            (&[("if-none-match", r#""x", W/"a""#)][..], 304, Part::Nothing),
            (&[("if-none-match", r#""x""#), ("if-modified-since", MONDAY)], 200, Part::Whole),
            (&[("if-modified-since", MONDAY)], 304, Part::Nothing),
            (&[("if-modified-since", SUNDAY)], 200, Part::Whole),
            (&[("if-unmodified-since", SUNDAY)], 412, Part::Nothing),
            (&[("if-match", r#"W/"a""#)], 412, Part::Nothing),
            (&[("range", "bytes=2-99999999999999999999")], 206, Part::Range(2..10)),
            (&[("range", "bytes=-3"), ("if-range", r#""a""#)], 206, Part::Range(7..10)),
            (&[("range", "bytes=-3"), ("if-range", r#""old""#)], 200, Part::Whole),
            (&[("range", "bytes=10-")], 416, Part::Nothing),
            (&[("range", "bytes=5-2")], 200, Part::Whole),
            (&[("range", "bytes=0-1,4-5")], 200, Part::Whole),
        ] {
            let request = Request {
                headers: headers::map(asked),
                ..Request::get(Target::parse("/").unwrap())
            };
            let mut response = headers::map(&[("etag", r#""a""#), ("last-modified", MONDAY)]);
            let mut status = StatusCode::OK;
            let found = select(&request, &mut status, &mut response, 10);
            assert_eq!((status.as_u16(), found), (expected, part), "{asked:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_range_never_leaves_the_file(text in "bytes=[0-9+ ]{0,3}(9{20})?-[0-9,-]{0,3}", length in 0..500_u64) {
            if let Some(range) = parse_range(&text, length) {
                prop_assert!(range.start <= range.end && range.end <= length);
            }
        }
    }
}
