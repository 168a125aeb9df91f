//! Two more sites, which no promise covers and which must cost the others none: one is hostile, and the other's
//! rows in the database are damaged.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    cluster::Cluster,
    ports::{HTTP_PORT, address},
    schedule::Role,
    wait::wait_until,
};
use crate::{
    http::{Connection, connect},
    shell,
};

const HOSTILE: &str = r#"
export default (request) => {
  const way = new URL(request.url).pathname;
  if (way == "/crash") Deno.exit(1);
  if (way == "/log") for (let line = 0; line < 2000; line++) console.log("x".repeat(500));
  if (way == "/hang") return new Promise(() => {});
  return new Response(new ReadableStream(), { headers: { "content-type": "text/event-stream" } });
};
export const config = { path: "/*" };"#;
const DAMAGED: &str = "damaged";
/// Of the hostile site, in each round.
const REQUESTS: [(&str, usize); 4] = [("/stream", 100), ("/hang", 50), ("/log", 1), ("/crash", 1)];
const FILES: usize = 100;
const ROUND: Duration = Duration::from_secs(4);

fn deploy(cluster: &Cluster, site: &str, files: &[(&str, String)]) -> Result<()> {
    let dir = cluster.dir.join(site);
    shell::write_files(&dir, &[("netlify.toml", "build.publish = 'public'")])?;
    shell::write_files(&dir, files)?;
    let mut deploy = cluster.client();
    deploy.args(["deploy", "--prod", "--retry-for", "2s", "--site", site]).arg(dir);
    shell::output(&mut deploy).map(drop)
}

/// The edges hear of the damage at once, as the site is then changed.
pub(super) fn damage_a_site(cluster: &Cluster) -> Result<()> {
    deploy(cluster, DAMAGED, &[("public/index.html", "mended".into())])?;
    let nodes = cluster.nodes();
    let control = nodes.iter().find(|node| matches!(node.role, Role::Control | Role::Up));
    let control = control.context("there is no control plane")?;
    let file =
        control.disk.join(if control.role == Role::Up { "control/tindra.db" } else { "tindra.db" });
    let sql = "UPDATE sites SET variables = variables || '00' WHERE name = ?1";
    ensure!(rusqlite::Connection::open(file)?.execute(sql, [DAMAGED])? == 1, "no site was damaged");
    cluster.admin().call("PUT", &format!("/v1/sites/{DAMAGED}/settings"), &json!({})).map(drop)
}

/// Whether it is then served.
pub(super) fn mend_the_site(cluster: &Cluster) -> bool {
    let mend = || {
        cluster.admin().call(
            "PATCH",
            &format!("/v1/sites/{DAMAGED}/variables?replace=true"),
            &json!({}),
        )?;
        Connection::open(address(HTTP_PORT))?.get(&format!("{DAMAGED}.localhost"), "/")
    };
    mend().is_ok_and(|response| response.text() == "mended")
}

/// Deploys many files, holds requests open, floods its log and crashes, again and again until `over`.
pub(super) fn be_hostile(cluster: &Cluster, over: &AtomicBool) {
    for round in 0.. {
        let names: Vec<_> = (0..FILES).map(|number| format!("public/{number}.txt")).collect();
        let mut files: Vec<_> =
            names.iter().map(|name| (&**name, format!("{name} {round}"))).collect();
        files.push(("netlify/edge-functions/hostile.js", HOSTILE.into()));
        _ = deploy(cluster, "hostile", &files);
        let send = |path| {
            let mut socket = connect(address(HTTP_PORT)).ok()?;
            write!(socket, "GET {path} HTTP/1.1\r\nhost: hostile.localhost\r\n\r\n")
                .ok()
                .map(|()| socket)
        };
        let mut held = Vec::new();
        for (path, count) in REQUESTS {
            held.extend((0..count).map_while(|_| send(path)));
            if wait_until(ROUND / 4, || over.load(SeqCst)) {
                return;
            }
        }
    }
}
