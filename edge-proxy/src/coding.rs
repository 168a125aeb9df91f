//! Content codings: Brotli and gzip for visitors, and plain bytes for functions.

use std::{
    io::{self, Write},
    pin::Pin,
    task::{Context, Poll},
};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, header};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tindra_net::{
    Body,
    body::{self, BoxError},
};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{Response, headers};

/// A shorter body fits in one packet as it is.
const MIN_BYTES: u64 = 1024;
const VARY: HeaderValue = HeaderValue::from_static("Accept-Encoding");
/// Input compressed in one go, before other tasks get their turn.
const SLICE_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Coding {
    Brotli,
    Gzip,
}

impl Coding {
    /// The coding that a request prefers. Brotli wins a tie.
    pub(crate) fn accepted(request: &HeaderMap) -> Option<Self> {
        let (mut brotli, mut gzip, mut any) = (None, None, 0.0);
        for (name, weight) in headers::weighted(request, header::ACCEPT_ENCODING) {
            match name {
                "*" => any = weight,
                _ if name.eq_ignore_ascii_case("br") => brotli = Some(weight),
                _ if name.eq_ignore_ascii_case("gzip") => gzip = Some(weight),
                _ => {}
            }
        }
        let (brotli, gzip) = (brotli.unwrap_or(any), gzip.unwrap_or(any));
        (brotli.max(gzip) > 0.0).then_some(if brotli >= gzip { Self::Brotli } else { Self::Gzip })
    }

    /// Labels a response as compressed. Its bytes differ from the plain ones, so its ETag becomes weak.
    pub(crate) fn label(self, response: &mut HeaderMap) {
        let name = if self == Self::Brotli { "br" } else { "gzip" };
        response.insert(header::CONTENT_ENCODING, HeaderValue::from_static(name));
        response.remove(header::CONTENT_LENGTH);
        response.remove(header::ACCEPT_RANGES);
        if let Some(tag) =
            response.get_mut(header::ETAG).filter(|tag| tag.as_bytes().starts_with(b"\""))
            && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
        {
            *tag = weak;
        }
    }

    /// Compresses something that will be sent many times. It blocks.
    pub(crate) fn compress(self, plain: &[u8]) -> io::Result<Bytes> {
        let mut encoder = Encoder::new(self, 8, 21);
        encoder.writer().write_all(plain)?;
        Ok(encoder.finish()?.into_boxed_slice().into())
    }
}

/// Whether a response is worth compressing, and may be. If so, it is marked as varying by coding.
pub(crate) fn negotiable(response: &mut HeaderMap, length: Option<u64>) -> bool {
    let negotiable = length.is_none_or(|length| length >= MIN_BYTES)
        && !response.contains_key(header::CONTENT_ENCODING)
        && headers::text(response, header::CONTENT_TYPE).is_some_and(is_compressible)
        && !headers::has_item(response, header::CACHE_CONTROL, "no-transform");
    if negotiable && !headers::has_item(response, header::VARY, "accept-encoding") {
        response.append(header::VARY, VARY);
    }
    negotiable
}

fn is_compressible(content_type: &str) -> bool {
    const ENDINGS: [&str; 9] =
        ["json", "+xml", "/xml", "javascript", "/wasm", "/ttf", "/otf", "icon", "yaml"];
    let essence = content_type.split(';').next().unwrap_or("").trim().as_bytes();
    let is = |part: Option<&[u8]>, text: &str| {
        part.is_some_and(|part| part.eq_ignore_ascii_case(text.as_bytes()))
    };
    let ends_in =
        |ending: &&str| is(essence.get(essence.len().saturating_sub(ending.len())..), ending);
    !is(Some(essence), "text/event-stream")
        && (is(essence.get(..5), "text/") || ENDINGS.iter().any(ends_in))
}

/// Compresses a response on its way to a visitor, where that pays.
pub(crate) fn compress_response(mut response: Response, coding: Option<Coding>) -> Response {
    if coding.is_none() && response.headers().get(header::VARY) == Some(&VARY) {
        return response;
    }
    let length = response.body().size_hint().exact();
    let is_whole = !matches!(response.status().as_u16(), ..200 | 204 | 206 | 304);
    let negotiable = is_whole && negotiable(response.headers_mut(), length);
    let Some(coding) = coding.filter(|_| negotiable) else { return response };
    coding.label(response.headers_mut());
    let encoder = Some(Encoder::new(coding, 4, 18));
    response.map(|plain| {
        Body::new(Compressed { plain, encoder, unread: Bytes::new(), unflushed: false })
    })
}

/// Undoes a response's content coding, so that a function can read it. An unknown one is left, labelled.
pub(crate) fn decode_response(mut response: Response) -> Response {
    type Decode =
        fn(Pin<Box<dyn tokio::io::AsyncBufRead + Send>>) -> Pin<Box<dyn AsyncRead + Send>>;
    let coding = headers::joined(response.headers(), header::CONTENT_ENCODING);
    let decode: Decode = match coding.map(|coding| coding.to_ascii_lowercase()).as_deref() {
        Some("br") => |coded| Box::pin(BrotliDecoder::new(coded)),
        Some("deflate") => |coded| Box::pin(ZlibDecoder::new(coded)),
        Some("gzip" | "x-gzip") => |coded| {
            let mut decoder = GzipDecoder::new(coded);
            decoder.multiple_members(true);
            Box::pin(decoder)
        },
        _ => return response,
    };
    response.headers_mut().remove(header::CONTENT_ENCODING);
    response.headers_mut().remove(header::CONTENT_LENGTH);
    if response.body().is_end_stream() {
        return response;
    }
    response.map(|coded| {
        let coded = StreamReader::new(coded.into_data_stream().map_err(io::Error::other));
        let plain = ReaderStream::with_capacity(decode(Box::pin(coded)), SLICE_BYTES);
        body::boxed(StreamBody::new(plain.map_ok(Frame::data)))
    })
}

enum Encoder {
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
}

impl Encoder {
    fn new(coding: Coding, level: u32, window_bits: u32) -> Self {
        match coding {
            Coding::Brotli => Self::Brotli(Box::new(brotli::CompressorWriter::new(
                Vec::new(),
                4096,
                level,
                window_bits,
            ))),
            Coding::Gzip => Self::Gzip(Box::new(flate2::write::GzEncoder::new(
                Vec::new(),
                flate2::Compression::new(level),
            ))),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Brotli(encoder) => encoder,
            Self::Gzip(encoder) => encoder,
        }
    }

    fn take_output(&mut self) -> Vec<u8> {
        std::mem::take(match self {
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Gzip(encoder) => encoder.get_mut(),
        })
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }
}

/// Compresses as data comes, and flushes whenever no more is at hand, so a stream is never held back.
struct Compressed {
    plain: Body,
    encoder: Option<Encoder>,
    unread: Bytes,
    unflushed: bool,
}

impl http_body::Body for Compressed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let frame = |output: Vec<u8>| Poll::Ready(Some(Ok(Frame::data(output.into()))));
        while let Some(encoder) = &mut this.encoder {
            if this.unread.is_empty() {
                let ended = this.plain.is_end_stream();
                match if ended {
                    Poll::Ready(None)
                } else {
                    Pin::new(&mut this.plain).poll_frame(cx)
                } {
                    Poll::Ready(Some(next)) => this.unread = next?.into_data().unwrap_or_default(),
                    Poll::Ready(None) => break,
                    Poll::Pending if std::mem::take(&mut this.unflushed) => {
                        encoder.writer().flush()?;
                        return frame(encoder.take_output());
                    }
                    Poll::Pending => return Poll::Pending,
                }
            }
            let slice = this.unread.split_to(this.unread.len().min(SLICE_BYTES));
            encoder.writer().write_all(&slice)?;
            this.unflushed |= !slice.is_empty();
            let output = encoder.take_output();
            if !output.is_empty() {
                return frame(output);
            } else if !this.unread.is_empty() {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        match this.encoder.take() {
            Some(encoder) => frame(encoder.finish()?),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.encoder.is_none()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, stream};
    use http::StatusCode;

    use super::*;

    #[test]
    fn the_heaviest_known_coding_is_chosen() {
        for (header, coding) in [
            ("gzip, deflate, br, zstd", Some(Coding::Brotli)),
            ("br;q=0.5, GZIP", Some(Coding::Gzip)),
            ("br;q=0, *", Some(Coding::Gzip)),
            ("gzip;q=0", None),
            ("identity", None),
        ] {
            assert_eq!(
                Coding::accepted(&headers::map(&[("accept-encoding", header)])),
                coding,
                "{header}"
            );
        }
    }

    #[test]
    fn only_text_of_some_length_is_compressed() {
        let asks = |kind, length| negotiable(&mut headers::map(&[("content-type", kind)]), length);
        assert!(asks("Text/HTML; charset=utf-8", Some(MIN_BYTES)) && asks("image/svg+xml", None));
        assert!(!asks("text/html", Some(MIN_BYTES - 1)));
        assert!(!asks("image/png", None) && !asks("text/event-stream", None));
    }

    #[tokio::test]
    async fn an_unfinished_stream_can_be_decoded_as_far_as_it_has_come() {
        for coding in [Coding::Brotli, Coding::Gzip] {
            let first = Ok::<_, BoxError>(Frame::data(Bytes::from("early bytes")));
            let open = body::boxed(StreamBody::new(stream::iter([first]).chain(stream::pending())));
            let response =
                compress_response(headers::text_response(StatusCode::OK, open), Some(coding));
            assert!(response.headers().contains_key("content-encoding"));
            let frame = decode_response(response).body_mut().frame().await;
            assert_eq!(frame.unwrap().unwrap().into_data().unwrap(), "early bytes");
        }
    }

    #[tokio::test]
    async fn a_long_body_survives_both_codings() {
        let text: String = (0..40_000).map(|number| format!("{number} ")).collect();
        for coding in [Coding::Brotli, Coding::Gzip] {
            let response = headers::text_response(StatusCode::OK, body::full(text.clone()));
            let decoded = decode_response(compress_response(response, Some(coding)));
            assert_eq!(body::collect(decoded.into_body(), usize::MAX).await.unwrap(), text);
        }
    }
}
