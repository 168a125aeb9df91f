//! A cached Next.js page, a cached image, and Blobs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use super::{
    Bench,
    pair::{self, Entrant, Measure},
    report::Figures,
    server::Server,
    up::Up,
};
use crate::{http::Connection, node, shell};

const BLOBS_FUNCTION: &str = r#"import { getDeployStore, getStore } from "@netlify/blobs";
const store = getStore({ name: "bench", consistency: "strong" });
const text = "0123456789abcde\n".repeat(64);
export default async (request) => {
  if (request.url.endsWith("/read")) return new Response(await store.get("text"));
  if (request.url.endsWith("/write")) await store.set("text", text);
  if (!request.url.endsWith("/list")) return new Response(text);
  for await (const { blobs } of getDeployStore().list({ paginate: true })) return new Response(`${blobs.length} keys`);
};
export const config = { path: "/*" };"#;

/// A copy of a test fixture in `dir`, with its packages.
fn install(name: &str, dir: &Path) -> Result<PathBuf> {
    let (fixture, site) = (shell::root().join("tests/fixtures").join(name), dir.join(name));
    shell::run(Command::new("cp").arg("-RT").arg(fixture).arg(&site))?;
    shell::run(node::npm()?.args(["ci", "--ignore-scripts", "--silent"]).current_dir(&site))?;
    Ok(site)
}

pub(super) fn next(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let site = install("next", dir.path())?;
    shell::run(
        node::npm()?
            .args(["run", "build"])
            .env("TINDRA", &bench.programs.tindra)
            .current_dir(&site),
    )?;
    let cluster = bench.cluster("")?;
    cluster.deploy(&site, "next")?;
    let mut peer = Server::new()?;
    let mut start = Command::new(node::ensure()?);
    start.args(["node_modules/next/dist/bin/next", "start", "-H", "127.0.0.1", "-p"]);
    peer.spawn(
        start.arg(peer.address.port().to_string()).env("NEXT_TELEMETRY_DISABLED", "1"),
        &site,
    )?;
    Server::wait_for_log(&site, "Ready in")?;

    let entrant = |key, address, path| Entrant { key, address, host: "next.localhost", path };
    let pages =
        [entrant("next/tindra", cluster.edge, "/"), entrant("next/peer", peer.address, "/")];
    pair::run(bench, figures, Measure::RequestsPerSecond, b"Made at build time", pages)?;

    // The static file is the transformed image itself.
    let image = "/.netlify/images?url=/dot.svg&w=128&fm=png";
    let bytes = Connection::open(cluster.edge)?.get("next.localhost", image)?.body;
    fs::write(site.join(".netlify/static/same.png"), bytes)?;
    cluster.deploy(&site, "next")?;
    let files = [
        entrant("next/image", cluster.edge, image),
        entrant("next/file", cluster.edge, "/same.png"),
    ];
    pair::run(bench, figures, Measure::RequestsPerSecond, b"PNG", files)
}

pub(super) fn blobs(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let site = install("blobs", dir.path())?;
    fs::remove_dir_all(site.join("netlify/functions"))?;
    fs::write(site.join("netlify/edge-functions/edge.js"), BLOBS_FUNCTION)?;

    let up = Up::start(&bench.programs.tindra, dir.path(), "--isolation process")?;
    let keys = site.join(".netlify/blobs/deploy");
    fs::create_dir_all(&keys)?;
    for (name, range) in [("small", 0..10_000), ("large", 10_000..100_000)] {
        range
            .into_iter()
            .try_for_each(|number| fs::write(keys.join(format!("{number:06}")), ""))?;
        up.deploy(&site, name, &["--prod"])?;
    }

    let entrant = |key, host, path| Entrant { key, address: up.address, host, path };
    Connection::open(up.address)?.get("small.localhost", "/write")?;
    let reads = [
        entrant("blobs/read", "small.localhost", "/read"),
        entrant("blobs/hello", "small.localhost", "/"),
    ];
    pair::run(bench, figures, Measure::Median, b"0123456789abcde", reads)?;
    let lists = [
        entrant("blobs/list-large", "large.localhost", "/list"),
        entrant("blobs/list-small", "small.localhost", "/list"),
    ];
    pair::run(bench, figures, Measure::Median, b"1000 keys", lists)
}
