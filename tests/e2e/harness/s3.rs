//! A real S3-compatible server on loopback: SeaweedFS. The control plane's own tests include this file too.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use tempfile::TempDir;

use super::{skip, wait_until};

const PORT_FLAGS: [&str; 8] = [
    "s3.port",
    "filer.port",
    "master.port",
    "volume.port",
    "s3.port.grpc",
    "filer.port.grpc",
    "master.port.grpc",
    "volume.port.grpc",
];

pub(crate) struct S3Server {
    server: Child,
    home: TempDir,
    ports: [u16; 8],
}

impl S3Server {
    pub(crate) const KEY_ID: &str = "tindra";
    pub(crate) const SECRET: &str = "only-for-tests";

    /// `None`, with a loud skip, if it is neither installed nor installable.
    pub(crate) fn start() -> Option<Self> {
        let Some(program) = program() else {
            skip("it needs SeaweedFS: put `weed` or `micromamba` on PATH");
            return None;
        };
        // It cannot bind port 0, and another process may take a free port first.
        let mut log = String::new();
        for _ in 0..5 {
            let mut s3 = Self::launch(&program);
            let mut ended = false;
            wait_until("SeaweedFS", || {
                ended = s3.server.try_wait().unwrap().is_some();
                ended || status(s3.ports[0], "GET /status", b"") == Some(200)
            });
            if !ended {
                return Some(s3);
            }
            log = fs::read_to_string(s3.home.path().join("log")).unwrap();
        }
        panic!("SeaweedFS did not start:\n{log}");
    }

    pub(crate) fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    /// Returns once it can be written to.
    pub(crate) fn create_bucket(&self, name: &str) {
        // A bucket is a folder of the filer's, which needs no signature.
        let filer = self.ports[1];
        wait_until("a bucket", || {
            status(filer, &format!("POST /buckets/{name}/"), b"") == Some(201)
        });
        self.put(&format!("{name}/probe"), &[b'x'; 4096]);
    }

    /// `key` begins with the bucket.
    pub(crate) fn put(&self, key: &str, bytes: &[u8]) {
        let line = format!("PUT /buckets/{key}");
        wait_until("a volume", || status(self.ports[1], &line, bytes) == Some(201));
    }

    fn launch(program: &Path) -> Self {
        let home = tempfile::Builder::new().prefix("tindra-s3-").tempdir().unwrap();
        let held = PORT_FLAGS.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = held.map(|listener| listener.local_addr().unwrap().port());
        let log = File::create(home.path().join("log")).unwrap();
        let server = Command::new(program)
            .args([
                "-logtostderr",
                "server",
                "-s3",
                "-dir=.",
                "-ip=127.0.0.1",
                "-s3.port.iceberg=0",
            ])
            .args(["-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"])
            .args(["-volume.max=1000", "-volume.minFreeSpace=0"])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(PORT_FLAGS.iter().zip(ports).map(|(flag, port)| format!("-{flag}={port}")))
            .envs([("AWS_ACCESS_KEY_ID", Self::KEY_ID), ("AWS_SECRET_ACCESS_KEY", Self::SECRET)])
            // One volume to a bucket, since a new master is slow to make more.
            .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
            .current_dir(home.path())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        Self { server: server.unwrap(), home, ports }
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        _ = self.server.kill();
        _ = self.server.wait();
        // No flag moves these.
        for (flag, port) in PORT_FLAGS.iter().zip(self.ports) {
            if let Some(part) = flag.strip_suffix(".port.grpc") {
                _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{port}.sock"));
            }
        }
    }
}

fn status(port: u16, line: &str, body: &[u8]) -> Option<u16> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    write!(stream, "{line} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).ok()?;
    stream.write_all(body).ok()?;
    let mut reply = String::new();
    BufReader::new(stream).read_line(&mut reply).ok()?;
    reply.split(' ').nth(1)?.parse().ok()
}

/// From PATH, or else from conda-forge, installed once beside the test programs.
fn program() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let find = |name| env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.exists());
    find("weed").or_else(|| {
        let prefix = env::current_exe().unwrap().ancestors().nth(3)?.join("seaweedfs");
        let lock = File::create(prefix.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        let program = prefix.join("bin/weed");
        if !program.exists() {
            let mut install = Command::new(find("micromamba")?);
            install.args(["create", "-y", "-c", "conda-forge", "seaweedfs", "-p"]).arg(prefix);
            install.output().ok()?;
        }
        program.exists().then_some(program)
    })
}
