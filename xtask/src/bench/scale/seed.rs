//! Puts thousands of sites into a control plane's store.
//!
//! Through the API each takes a dozen calls and commits, which would take hours. So this knows how the
//! store is laid out. If that changes, the control plane refuses to start or the edge serves no copy.

use std::{fs, mem::take};

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, RandomizedNonceKey};
use nix::sys::signal::Signal;
use serde_json::json;
use tindra_protocol::Digest;

use super::super::{
    Programs,
    copies::{self, Build},
    peers,
};
use crate::{
    cluster::{Cluster, Role},
    shell,
};

/// Later sites name an early one's objects, which an edge has by then. A million of their own take 40 GB.
const SITES_WITH_FILES: usize = 100_000;
const ROWS_AT_ONCE: usize = 100_000;

pub(super) fn site_name(number: usize) -> String {
    format!("site-{number}")
}

/// Site 0 has been deployed. Each of the others gets its files, and the function image that `build` gives.
/// The edge must be stopped, and the control plane is left so.
pub(super) fn add_sites(
    cluster: &mut Cluster,
    programs: &Programs,
    sites: usize,
    build: impl Fn(usize) -> Build,
) -> Result<()> {
    let (all, control) = (copies::sites_dir(cluster), cluster.data_dir(Role::Control).to_owned());
    let first = all.join(copies::site_id(cluster, &site_name(0))?);
    let deploy = fs::read_dir(first.join("deploys"))?.next().context("there is no deploy")??;
    let key = hex::decode(fs::read_to_string(control.join("master.key"))?.trim())?;
    cluster.stop(Role::Control, Signal::SIGTERM);

    // The copies are older than its place in the feed, so it has to start from the beginning.
    fs::remove_dir_all(cluster.data_dir(Role::Edge).join("state"))?;

    let store = |id: &str, Build { manifest, image }: Build| {
        let (objects, manifests) =
            (all.join(id).join("blobs"), all.join(id).join("deploys").join(deploy.file_name()));
        fs::create_dir_all(&objects)?;
        fs::create_dir_all(&manifests)?;
        for file in manifest["files"].as_object().context("the manifest has no files")?.values() {
            let digest = file["digest"].as_str().context("a file has no digest")?;
            fs::copy(first.join("blobs").join(digest), objects.join(digest))?;
        }
        let (manifest, image_digest) = (manifest.to_string(), Digest::of(&image));
        fs::write(manifests.join(Digest::of(&manifest).to_string()), &manifest)?;
        fs::write(objects.join(image_digest.to_string()), &image)?;
        anyhow::Ok((Digest::of(manifest), image_digest, image.len()))
    };
    fs::write(cluster.dir().join("seed.ts"), include_str!("seed.ts"))?;
    let (mut rows, mut shared) = (Vec::new(), None);
    for number in 1..sites {
        let id = format!("{number:024x}");
        let (manifest, image, size) = match shared {
            Some(shared) if number >= SITES_WITH_FILES => shared,
            _ => store(&id, build(number))?,
        };
        if number == SITES_WITH_FILES / 2 {
            shared = Some((manifest, image, size));
        }
        rows.push(json!({
            "sites": { "id": id, "name": site_name(number), "variables": no_variables(&key, &id)? },
            "deploys": { "site": id, "manifest": manifest },
            "site_changes": { "site": id, "version": number },
            "blobs": { "site": id, "digest": image, "size": size },
        }));
        if rows.len() == ROWS_AT_ONCE || number == sites - 1 {
            fs::write(cluster.dir().join("copies.json"), serde_json::to_vec(&take(&mut rows))?)?;
            let mut seed = peers::deno(programs, cluster.dir(), "seed.ts");
            shell::output(seed.arg(control.join("tindra.db")).arg("copies.json"))?;
        }
    }
    Ok(())
}

/// An empty set of variables, sealed for one site.
fn no_variables(key: &[u8], site: &str) -> Result<String> {
    let mut bytes = b"{}".to_vec();
    let nonce = RandomizedNonceKey::new(&AES_256_GCM_SIV, key)
        .and_then(|key| {
            key.seal_in_place_append_tag(Aad::from(format!("variables/{site}")), &mut bytes)
        })
        .map_err(|_| anyhow!("the master key is not 256 bits"))?;
    Ok(format!("{}:{}{}", Digest::of(key).short(), hex::encode(nonce.as_ref()), hex::encode(bytes)))
}
