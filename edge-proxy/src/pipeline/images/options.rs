//! What a request asks of the image service.

use std::{borrow::Cow, fmt, ops::RangeInclusive};

use http::{HeaderMap, header};

use crate::headers;

/// Of the result's width, and of its height.
const MAX_SIDE: u32 = 8192;
const FITS: [&str; 3] = ["contain", "cover", "fill"];
const POSITIONS: [&str; 5] = ["center", "top", "bottom", "left", "right"];
const FORMATS: [&str; 7] = ["avif", "jpg", "jpeg", "png", "webp", "gif", "blurhash"];

pub(super) struct Options<'a> {
    pub url: Cow<'a, str>,
    /// The format was chosen by `Accept`.
    pub is_negotiated: bool,
    width: u32,
    height: u32,
    fit: &'static str,
    position: &'static str,
    format: &'static str,
    quality: u32,
}

impl<'a> Options<'a> {
    /// Other parameters are ignored. The error is for the visitor.
    pub(super) fn parse(query: &'a str, request: &HeaderMap) -> Result<Self, String> {
        let (mut url, mut format, mut fit, mut position) = (None, None, FITS[0], POSITIONS[0]);
        let (mut width, mut height, mut quality) = (0, 0, 75);
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*name {
                _ if value.is_empty() => {}
                "url" => url = Some(value),
                "w" | "width" => width = number(&name, &value, 1..=MAX_SIDE)?,
                "h" | "height" => height = number(&name, &value, 1..=MAX_SIDE)?,
                "q" | "quality" => quality = number(&name, &value, 1..=100)?,
                "fit" => fit = one_of(&name, &value, &FITS)?,
                "position" => position = one_of(&name, &value, &POSITIONS)?,
                "fm" => format = Some(one_of(&name, &value, &FORMATS)?),
                _ => {}
            }
        }
        let accepts = |kind: &str| {
            headers::weighted(request, header::ACCEPT)
                .any(|(it, weight)| it == kind && weight > 0.0)
        };
        let negotiated = || match () {
            () if accepts("image/webp") => "webp",
            () if accepts("image/avif") => "avif",
            () => "source",
        };
        let url = url.ok_or("must provide the url param")?;
        let (is_negotiated, format) = (format.is_none(), format.unwrap_or_else(negotiated));
        Ok(Self { url, is_negotiated, width, height, fit, position, format, quality })
    }
}

/// The query that the transformer reads. A side of 0 is not given.
impl fmt::Display for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { width, height, fit, position, format, quality, .. } = self;
        write!(f, "w={width}&h={height}&fit={fit}&position={position}&fm={format}&q={quality}")
    }
}

fn number(name: &str, value: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let found = value.parse().ok().filter(|number| range.contains(number));
    found
        .ok_or_else(|| format!("{name} must be a number from {} to {}", range.start(), range.end()))
}

fn one_of(name: &str, value: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    let found = choices.iter().copied().find(|choice| *choice == value);
    found.ok_or_else(|| format!("{name} must be one of {}", choices.join(", ")))
}
