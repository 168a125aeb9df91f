//! An Astro page that is rendered for each request: on Tindra, and from Astro's Node adapter behind nginx.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use tindra_protocol::Digest;

use super::{
    Bench,
    nginx::{self, Nginx},
    pair::{self, Entrant, Measure},
    report::Figures,
    server::Server,
    workloads::Workload,
};
use crate::{node, shell};

const NODE_ADAPTER: &str = "@astrojs/node@11.1.14";
const NODE_CONFIG: &str = "import node from '@astrojs/node';
export default { output: 'server', outDir: 'on-node', adapter: node({ mode: 'middleware' }) };";
const NODE_SERVER: &str = "import { createServer } from 'node:http';
import { handler } from './on-node/server/entry.mjs';
createServer({ keepAliveTimeout: 0 }, handler).listen(process.argv[2]);";
const PAGE: &str =
    "<h1>Hello, world!</h1><ul>{Array.from({ length: 50 }, (_, n) => <li>{n}</li>)}</ul>";

pub(super) const WORKLOAD: Workload = Workload::page("astro", || {
    let items: String = (0..50).map(|number| format!("<li>{number}</li>")).collect();
    format!("<!DOCTYPE html><h1>Hello, world!</h1><ul>{items}</ul>")
});

/// The example site with that page at `/`, built for both. It is kept under `target/`.
pub(super) fn site() -> Result<PathBuf> {
    let example = shell::root().join("examples/astro");
    let lock = fs::read_to_string(example.join("package-lock.json"))?;
    let inputs = Digest::of([&lock, NODE_ADAPTER, NODE_CONFIG, NODE_SERVER, PAGE].concat());
    let dir = shell::target_dir("tmp")?.join(format!("bench-astro-{}", inputs.short()));
    if dir.join("serve.mjs").exists() {
        return Ok(dir);
    }
    fs::create_dir_all(&dir)?;
    shell::run(Command::new("cp").arg("-RT").arg(example).arg(&dir))?;
    fs::write(dir.join("src/pages/index.astro"), PAGE)?;
    fs::write(dir.join("node.config.mjs"), NODE_CONFIG)?;
    for words in [
        &format!("install --ignore-scripts --no-save {NODE_ADAPTER}"),
        "run build -- --config node.config.mjs",
        "run build",
    ] {
        shell::run(node::npm()?.args(words.split(' ')).current_dir(&dir))?;
    }
    fs::write(dir.join("serve.mjs"), NODE_SERVER)?;
    Ok(dir)
}

pub(super) fn run(bench: &Bench, figures: &mut Figures) -> Result<()> {
    let (site, dir) = (site()?, tempfile::tempdir()?);
    let cluster = bench.cluster("")?;
    cluster.deploy(&site, WORKLOAD.id)?;

    let mut peer = Server::new()?;
    let mut astro = Command::new(node::ensure()?);
    astro.env("NODE_ENV", "production").arg(site.join("serve.mjs"));
    peer.spawn(astro.arg(dir.path().join("astro.sock")), dir.path())?;
    let front = Nginx {
        name: "front",
        address: Some(peer.address),
        https: None,
        next: "astro",
        rules: nginx::PROXY,
    };
    peer.spawn(&mut front.command(&bench.programs, &WORKLOAD, dir.path())?, dir.path())?;
    peer.wait_for(&WORKLOAD, dir.path())?;

    let host = &WORKLOAD.host();
    let entrants = [("astro/tindra", cluster.edge), ("astro/peer", peer.address)]
        .map(|(key, address)| Entrant { key, address, host, path: WORKLOAD.path });
    pair::run(
        bench,
        figures,
        Measure::RequestsPerSecond,
        (WORKLOAD.expected)().as_bytes(),
        entrants,
    )
}
