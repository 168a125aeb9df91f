//! The image service's results, in memory.

use bytes::Bytes;
use http::HeaderValue;
use tindra_protocol::Digest;

use crate::{
    Sizes,
    bounded::{Bounded, bounded},
};

pub(crate) const MAX_PICTURE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub(crate) struct Picture {
    pub content_type: HeaderValue,
    pub content: Bytes,
}

/// By a digest of the site, the source and the options.
pub(crate) type Pictures = Bounded<Digest, Picture>;

pub(crate) fn cache(sizes: &Sizes) -> Pictures {
    bounded(sizes.image_cache_bytes, MAX_PICTURE_BYTES, |_, picture| picture.content.len())
}
