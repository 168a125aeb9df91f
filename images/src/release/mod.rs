//! The images that come with a release of Tindra.

mod libraries;
mod platform;
mod runtime;
mod store;
mod transformer;

use std::path::Path;

use tindra_protocol::{Digest, Release, Runtime};

use crate::{
    cache::cache_dir,
    error::{Context, Result},
};

/// Puts Deno's runtime image and the platform image into `object_dir`, from the cache if their inputs have not
/// changed. The release has no Node until [`node_image`] gives it one.
pub fn release(deno: &Path, init_binary: &Path, object_dir: &Path) -> Result<Release> {
    let (cache, inputs) = (cache_dir().join("images/platform"), platform::fingerprint(deno)?);
    Ok(Release {
        deno: runtime_image(Runtime::Deno, deno, init_binary, object_dir)?,
        node: None,
        transformer: None,
        platform: store::provide(&cache, inputs, object_dir, || platform::tree(deno))?,
    })
}

/// Finds Node as [`crate::node`] does, and puts its runtime image into `object_dir`.
pub fn node_image(
    configured: Option<&Path>,
    init_binary: &Path,
    object_dir: &Path,
) -> Result<Digest> {
    runtime_image(Runtime::Node, &crate::tools::node(configured)?, init_binary, object_dir)
}

/// Puts the image service's function image into `object_dir`. The first time, it downloads sharp.
pub fn transformer_image(deno: &Path, object_dir: &Path) -> Result<Digest> {
    let work = tempfile::tempdir().cannot("write in", std::env::temp_dir())?;
    let (cache, inputs) = (cache_dir().join("images/transformer"), transformer::fingerprint());
    store::provide(&cache, inputs, object_dir, || transformer::tree(deno, work.path()))
}

fn runtime_image(
    runtime: Runtime,
    program: &Path,
    init: &Path,
    object_dir: &Path,
) -> Result<Digest> {
    let tree = runtime::tree(runtime, program, init)?;
    let cache = cache_dir().join(format!("images/{runtime}"));
    store::provide(&cache, tree.fingerprint(), object_dir, || Ok(tree))
}
