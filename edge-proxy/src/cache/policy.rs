//! Whether a response may be kept, for how long, and under which tags.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};

use crate::headers;

/// In order of precedence. The first that is present decides alone.
const CONTROLS: [&str; 3] = ["netlify-cdn-cache-control", "cdn-cache-control", "cache-control"];
const MAX_SECONDS: u64 = 366 * 24 * 60 * 60;
pub(super) const MAX_TAGS: usize = 500;
pub(super) const MAX_TAG_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Policy {
    pub fresh_for: Duration,
    /// How long after that it may be served while it is refreshed.
    pub stale_for: Duration,
    /// How old it already was.
    pub age: Duration,
    /// It has `public` or `s-maxage`, without which the answer to a request with `Authorization` is not kept
    /// (RFC 9111, 3.5).
    pub public: bool,
    /// Its lifetime comes from a header that only CDNs read.
    pub for_cdns: bool,
    /// In lower case.
    pub tags: Vec<String>,
    pub outlives_deploy: bool,
}

impl Policy {
    /// `None` if the response must not be kept.
    pub(super) fn of(response: &HeaderMap, now: SystemTime) -> Option<Self> {
        let control = CONTROLS.into_iter().find(|name| response.contains_key(*name));
        let (for_cdns, mut public) = (control.is_some_and(|name| name != "cache-control"), false);
        let (mut max_age, mut shared_max_age, mut stale_for) = (None, None, None);
        for directive in control.into_iter().flat_map(|name| headers::items(response, name)) {
            let (name, value) = directive.split_once('=').unwrap_or((directive, ""));
            match &*name.trim().to_ascii_lowercase() {
                "private" | "no-store" | "no-cache" => return None,
                "public" => public = true,
                "max-age" => _ = max_age.get_or_insert(seconds(value)),
                "s-maxage" => _ = shared_max_age.get_or_insert(seconds(value)),
                "stale-while-revalidate" => _ = stale_for.get_or_insert(seconds(value)),
                _ => {}
            }
        }
        let date = |name| httpdate::parse_http_date(headers::text(response, name)?).ok();
        // A CDN's own header silences `Expires` (RFC 9213, 2.2).
        let expires = || {
            let expires = date(header::EXPIRES).filter(|_| !for_cdns)?;
            expires.duration_since(date(header::DATE).unwrap_or(now)).ok()
        };
        let fresh_for = shared_max_age.or(max_age).or_else(expires).unwrap_or_default();
        let stale_for = stale_for.unwrap_or_default();
        let age = headers::text(response, header::AGE).map(seconds).unwrap_or_default();

        let tag_header = if response.contains_key("netlify-cache-tag") {
            "netlify-cache-tag"
        } else {
            "cache-tag"
        };
        let tags = headers::items(response, tag_header)
            .chain(headers::items(response, "netlify-cache-id"));
        let tags: Vec<_> = tags.map(str::to_lowercase).collect();
        // Keeping it under only some of its tags would leave it in place after a purge of another.
        let tags_fit = tags.len() <= MAX_TAGS && tags.iter().all(|tag| tag.len() <= MAX_TAG_BYTES);
        (tags_fit && age < fresh_for + stale_for).then(|| Self {
            fresh_for: fresh_for.min(Duration::from_secs(MAX_SECONDS)),
            stale_for,
            age,
            public: public || shared_max_age.is_some(),
            for_cdns,
            tags,
            outlives_deploy: headers::items(response, "netlify-cache-id").next().is_some(),
        })
    }

    /// The policy for a cached function's or a proxy target's response to a request with these headers.
    pub(super) fn of_response(
        request: &HeaderMap,
        status: StatusCode,
        response: &HeaderMap,
        now: SystemTime,
    ) -> Option<Self> {
        let lasts = matches!(status.as_u16(), 200 | 203 | 204 | 300..=303 | 307 | 308 | 404 | 410);
        // A response that sets a cookie was made for one visitor, and its body may have been too.
        let policy = Self::of(response, now)
            .filter(|_| lasts && !response.contains_key(header::SET_COOKIE))?;
        policy.allows(request).then_some(policy)
    }

    /// Whether it may be kept as the answer to a request with these headers.
    pub(super) fn allows(&self, request: &HeaderMap) -> bool {
        self.public || !request.contains_key(header::AUTHORIZATION)
    }
}

/// What is not a number of seconds counts as none.
fn seconds(text: &str) -> Duration {
    let digits = text.trim().trim_matches('"');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    Duration::from_secs(if is_number {
        digits.parse().unwrap_or(MAX_SECONDS).min(MAX_SECONDS)
    } else {
        0
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn policy(lines: &[(&str, &str)]) -> Option<Policy> {
        Policy::of(&headers::map(lines), SystemTime::UNIX_EPOCH)
    }

    #[test]
    fn the_most_specific_header_and_directive_set_the_lifetime() {
        let expires = ("expires", "Thu, 01 Jan 1970 00:00:30 GMT");
        for (lines, lifetime) in [
            (&[("cache-control", "Max-Age=5, s-maxage=\"7\""), expires][..], Some(7)),
            (&[("cache-control", "max-age=5"), expires], Some(5)),
            (&[expires], Some(30)),
            (&[("cdn-cache-control", "max-age=9"), ("cache-control", "no-store")], Some(9)),
            (&[("netlify-cdn-cache-control", "durable"), ("cdn-cache-control", "max-age=9")], None),
            (&[("cache-control", "max-age=0, stale-while-revalidate=9")], Some(0)),
            (&[("cache-control", "max-age=5"), ("age", "5")], None),
            (&[("cache-control", "max-age=-1")], None),
            (&[("cdn-cache-control", "public"), expires], None),
            (&[("expires", "0")], None),
            (&[], None),
        ] {
            assert_eq!(
                policy(lines).map(|policy| policy.fresh_for.as_secs()),
                lifetime,
                "{lines:?}"
            );
        }
    }

    #[test]
    fn what_may_be_personal_is_not_kept() {
        let keeps = |request: &[(&str, &str)], status: u16, response: &[(&str, &str)]| {
            let (request, response) = (headers::map(request), headers::map(response));
            Policy::of_response(&request, status.try_into().unwrap(), &response, SystemTime::now())
                .is_some()
        };
        let (plain, shared) = (("cache-control", "max-age=9"), ("cache-control", "s-maxage=9"));
        assert!(keeps(&[], 200, &[plain]) && keeps(&[("authorization", "x")], 404, &[shared]));
        assert!(!keeps(&[("authorization", "x")], 200, &[plain]));
        assert!(!keeps(&[("authorization", "x")], 200, &[("cdn-cache-control", "max-age=9")]));
        assert!(!keeps(&[], 200, &[shared, ("set-cookie", "a=1")]));
        assert!(!keeps(&[], 500, &[shared]) && !keeps(&[], 206, &[shared]));
    }

    #[test]
    fn tags_are_kept_up_to_their_limits() {
        let tagged = |tags: &str| policy(&[("cache-control", "max-age=9"), ("cache-tag", tags)]);
        assert_eq!(tagged("News, a b").unwrap().tags, ["news", "a b"]);
        assert!(
            tagged(&"t,".repeat(MAX_TAGS)).is_some()
                && tagged(&"t,".repeat(MAX_TAGS + 1)).is_none()
        );
        assert!(
            tagged(&"t".repeat(MAX_TAG_BYTES)).is_some()
                && tagged(&"t".repeat(MAX_TAG_BYTES + 1)).is_none()
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_store_wins_whatever_surrounds_it(noise in "(public|s-maxage=|max-age=|[0-9]{1,25}|[, =é]){0,8}") {
            let lifetime = policy(&[("cache-control", &noise)]).map(|policy| policy.fresh_for.as_secs());
            prop_assert!(lifetime.is_none_or(|seconds| (1..=MAX_SECONDS).contains(&seconds)));
            prop_assert_eq!(policy(&[("cache-control", &format!("{noise}, No-Store ,{noise}"))]), None);
        }
    }
}
