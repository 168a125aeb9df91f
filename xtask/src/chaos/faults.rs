//! Doing each kind of harm, and undoing it.

use std::{
    cmp::Reverse,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use anyhow::{Context, Result};
use fastrand::Rng;
use nix::sys::{signal::Signal, statvfs::statvfs};

use super::{
    cluster::{Cluster, ClusterNode, lock},
    ports::{API_PORT, HTTP_PORT, WITNESS_PORT},
    sandbox::{resize_disk, tool},
    schedule::{EDGES, Fault, Harm, Role},
    wait::wait_until,
};
use crate::usage::children;

const BLOCK: usize = 4096;

/// Returns when the fault is over and its victim serves again. A signal cuts it short.
pub(super) fn strike(cluster: &Cluster, fault: &Fault) -> Result<()> {
    let Some(node) = victim(cluster, fault) else {
        cluster.say(&format!("no agent is left to {fault}"));
        return Ok(());
    };
    let mut member = lock(&node.member);
    if !member.is_running() {
        cluster.say(&format!("{} has gone, and cannot be used to {fault}", node.name));
        return Ok(());
    }
    let which = if fault.role == Role::Agent { format!(" ({})", node.name) } else { String::new() };
    cluster.say(&format!("{fault}{which}"));
    cluster.history().faults += 1;
    let last = || _ = wait_until(fault.lasts, || cluster.is_stopped());
    match fault.harm {
        Harm::Kill => {
            member.ask_to_end(Signal::SIGKILL);
            member.wait();
            last();
            member.spawn(false)?;
            // Even after a signal, since it is the next agent that clears what a dead one left.
            member.wait_for(None, &AtomicBool::new(false))
        }
        Harm::Pause => {
            member.signal(Signal::SIGSTOP)?;
            last();
            member.signal(Signal::SIGCONT)
        }
        Harm::Partition => {
            partition(node.port)?;
            last();
            tool("nft", &format!("delete table ip cut{}", node.port))
        }
        Harm::Fill => {
            fill(&node.disk)?;
            last();
            Ok(resize_disk(&node.disk, None)?)
        }
        Harm::Corrupt => {
            if fault.role == Role::Edge {
                cluster.history().corrupted.push((fault.rank, cluster.now()));
            }
            corrupt(&node, fault.role, &mut Rng::with_seed(fault.seed));
            Ok(())
        }
    }
    .with_context(|| format!("cannot {fault}"))
}

fn victim(cluster: &Cluster, fault: &Fault) -> Option<Arc<ClusterNode>> {
    let mut nodes = cluster.nodes();
    nodes.retain(|node| [fault.role, Role::Up].contains(&node.role));
    if fault.role == Role::Agent {
        // One that already has a fault goes last.
        let instances =
            |node: &ClusterNode| Some(children(node.member.try_lock().ok()?.pid()?).len());
        nodes.sort_by_cached_key(|node| Reverse(instances(node)));
    }
    nodes.get(fault.rank).or(nodes.last()).cloned()
}

/// Connections stay open and hear nothing. Visitors and the operator still reach the node, and it still
/// reaches the witness, so a POST can run there and its answer be lost.
fn partition(port: u16) -> Result<()> {
    let (table, last_http) = (format!("ip cut{port}"), usize::from(HTTP_PORT) + EDGES - 1);
    let rules = format!(
        "add table {table} ; \
         add chain {table} in {{ type filter hook input priority 0 ; }} ; \
         add chain {table} out {{ type filter hook output priority 0 ; }} ; \
         add rule {table} in tcp dport {port} drop ; \
         add rule {table} out meta skgid {port} tcp sport != {API_PORT}-{last_http} \
           tcp dport != {WITNESS_PORT} drop"
    );
    tool("nft", &rules)
}

/// Shrinks the disk to what it holds. That fails if it has grown meanwhile.
fn fill(disk: &Path) -> Result<()> {
    let shrink = || {
        let found = statvfs(disk)?;
        resize_disk(disk, Some((found.blocks() - found.blocks_free()) * found.fragment_size()))
    };
    Ok((0..1000).fold(shrink(), |tried, _| tried.or_else(|_| shrink()))?)
}

/// Harms about half of the files that a node can get again.
fn corrupt(node: &ClusterNode, role: Role, rng: &mut Rng) {
    let mut files = Vec::new();
    let cached: &[_] = match role {
        Role::Edge => &["blobs"],
        _ => &["agent/store"],
    };
    cached.iter().for_each(|path| list(node.disk.join(path), &mut files));
    files.sort();
    for file in files {
        // An agent checks an image again only when a start fails, so its harm must be of a kind that shows.
        let kinds = if role == Role::Edge { 4 } else { 3 };
        // The node may have removed the file, or be running it.
        _ = harm(&file, rng.u8(..2 * kinds).checked_sub(kinds), rng.u64(..));
    }
}

fn harm(path: &Path, kind: Option<u8>, place: u64) -> io::Result<()> {
    let open = || File::options().read(true).write(true).open(path);
    match kind {
        None => Ok(()),
        Some(0) => fs::remove_file(path),
        Some(1) => open()?.set_len(0),
        Some(2) => open()?.write_all_at(&[0; BLOCK], 0),
        Some(_) => {
            let (file, mut byte) = (open()?, [0]);
            let at = place % file.metadata()?.len().max(1);
            file.read_exact_at(&mut byte, at)?;
            file.write_all_at(&[byte[0] ^ 1], at)
        }
    }
}

/// Links are not followed, so nothing outside the node's disk is reached.
fn list(path: PathBuf, files: &mut Vec<PathBuf>) {
    match fs::symlink_metadata(&path) {
        Ok(found) if found.is_file() => files.push(path),
        Ok(found) if found.is_dir() => {
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            entries.for_each(|entry| list(entry.path(), files));
        }
        _ => {}
    }
}
