//! What a process holds, from `/proc`.

use std::{collections::HashSet, fmt, fs};

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    /// Its children, whether they run or are yet to be reaped.
    pub(crate) processes: u64,
    /// All but its `connections`.
    pub(crate) descriptors: u64,
    /// TCP connections that are open at both ends. Pools keep these on purpose.
    pub(crate) connections: u64,
    /// Resident and anonymous, which leaves out the program and the page cache.
    pub(crate) memory_kib: u64,
}

impl Usage {
    pub(crate) fn of(pid: u32) -> Result<Self> {
        let path = format!("/proc/{pid}/net/tcp");
        let sockets = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let established: HashSet<_> = sockets.lines().filter_map(established).collect();

        let mut usage = Self {
            processes: children(pid).len() as u64,
            memory_kib: private_kib(pid)?,
            ..Self::default()
        };
        for entry in fs::read_dir(format!("/proc/{pid}/fd"))?.flatten() {
            match fs::read_link(entry.path()) {
                Ok(to) if established.contains(&*to.to_string_lossy()) => usage.connections += 1,
                Ok(_) => usage.descriptors += 1,
                Err(_) => {}
            }
        }
        Ok(usage)
    }

    /// The larger of each figure.
    pub(crate) fn most(self, other: Self) -> Self {
        Self {
            processes: self.processes.max(other.processes),
            descriptors: self.descriptors.max(other.descriptors),
            connections: self.connections.max(other.connections),
            memory_kib: self.memory_kib.max(other.memory_kib),
        }
    }

    /// Each figure, by name.
    pub(crate) fn figures(self) -> [(&'static str, u64); 4] {
        [
            ("processes", self.processes),
            ("descriptors", self.descriptors),
            ("connections", self.connections),
            ("KiB", self.memory_kib),
        ]
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.figures().map(|(name, value)| format!("{value} {name}")).join(", "))
    }
}

/// Resident memory that no file backs.
pub(crate) fn private_kib(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let field = field.with_context(|| format!("process {pid} has ended"))?;
    Ok(field.trim_end_matches("kB").trim().parse()?)
}

/// For a line of `/proc/net/tcp`, where a descriptor of that socket leads.
fn established(line: &str) -> Option<String> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let inode = fields.get(9).filter(|_| fields[3] == "01")?;
    Some(format!("socket:[{inode}]"))
}

pub(crate) struct Process {
    pub(crate) pid: u32,
    pub(crate) parent: u32,
    pub(crate) name: String,
    pub(crate) ended: bool,
}

pub(crate) fn processes() -> impl Iterator<Item = Process> {
    let process = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let (name, fields) = stat.split_once(" (")?.1.rsplit_once(") ")?;
        let mut fields = fields.split(' ');
        let ended = fields.next()? == "Z";
        Some(Process { pid, parent: fields.next()?.parse().ok()?, name: name.into(), ended })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(process)
}

pub(crate) fn children(parent: u32) -> Vec<Process> {
    processes().filter(|process| process.parent == parent).collect()
}

#[cfg(test)]
mod tests {
    use std::{
        io::Read,
        net::{TcpListener, TcpStream},
        os::fd::OwnedFd,
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_connection_counts_apart_from_other_descriptors() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let far = listener.accept().unwrap().0;
        let mut shell = Command::new("sh")
            .args(["-c", "exec 3<&0; cat <&3 & echo; wait"])
            .stdin(OwnedFd::from(near))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let usage = Usage::of(shell.id()).unwrap();
        drop(far);
        shell.wait().unwrap();
        assert_eq!((usage.processes, usage.connections), (1, 2));
        assert!(usage.descriptors >= 2 && usage.memory_kib > 0, "{usage}");
    }
}
