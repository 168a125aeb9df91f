//! The two images that come with a release of Tindra.

mod libraries;
mod platform;
mod runtime;
mod store;

use std::path::Path;

use tindra_protocol::Release;

use crate::{cache::cache_dir, error::Result};

/// Puts the runtime and platform images into `blob_dir`, from the cache if their inputs have not changed.
pub fn release(deno: &Path, init_binary: &Path, blob_dir: &Path) -> Result<Release> {
    let cache = cache_dir().join("images");
    let tree = runtime::tree(deno, init_binary)?;
    let runtime = store::provide(&cache.join("runtime"), tree.fingerprint(), blob_dir, || Ok(tree));
    let inputs = platform::fingerprint(deno)?;
    let platform = || platform::tree(deno);
    Ok(Release {
        runtime: runtime?,
        platform: store::provide(&cache.join("platform"), inputs, blob_dir, platform)?,
    })
}
