//! A real PostgreSQL on loopback. The control plane's own tests include this file too.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command},
};

use tempfile::TempDir;

use super::{skip, wait_until};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    programs: PathBuf,
    home: TempDir,
    port: u16,
    server: Option<Child>,
}

impl Postgres {
    /// `None`, with a loud skip, if it is not installed.
    pub(crate) fn start() -> Option<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders =
            versions.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
        let Some(programs) = folders.find(|folder| folder.join("initdb").exists()) else {
            skip("it needs PostgreSQL (Debian: postgresql)");
            return None;
        };
        let home = tempfile::Builder::new().prefix("tindra-postgres-").tempdir().unwrap();
        if is_root() {
            chown(home.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let mut postgres = Self { programs, home, port: 0, server: None };
        postgres.run("initdb", &["-U", "tindra", "-A", "trust", "-E", "UTF8", "--no-sync"]);
        // It cannot bind port 0, and another process may take a free port first.
        for _ in 0..5 {
            postgres.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            if postgres.launch() {
                return Some(postgres);
            }
        }
        panic!("PostgreSQL did not start:\n{}", postgres.log());
    }

    pub(crate) fn url(&self) -> String {
        self.url_of("postgres")
    }

    /// The URL of a new, empty database.
    pub(crate) fn create_database(&self, name: &str) -> String {
        self.run(
            "createdb",
            &["-h", "127.0.0.1", "-p", &self.port.to_string(), "-U", "tindra", name],
        );
        self.url_of(name)
    }

    /// Its tables as plain statements, without what ties a dump to one version of PostgreSQL.
    pub(crate) fn dump(&self, name: &str) -> String {
        let dump = self.run("pg_dump", &["--inserts", "--no-owner", &self.url_of(name)]);
        let tied =
            |line: &str| ["--", "SET ", "SELECT pg_", "\\"].iter().any(|it| line.starts_with(it));
        let lines = dump.lines().filter(|line| !line.is_empty() && !tied(line));
        lines.flat_map(|line| [line, "\n"]).collect()
    }

    pub(crate) fn load(&self, name: &str, dump: &Path) {
        let statements = fs::read_to_string(dump).unwrap();
        self.run("psql", &["-X", "-c", &statements, &self.url_of(name)]);
    }

    fn url_of(&self, database: &str) -> String {
        format!("postgres://tindra@127.0.0.1:{}/{database}", self.port)
    }

    fn launch(&mut self) -> bool {
        let mut command = self.command("postgres");
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-k", "", "-F"]);
        let log = File::create(self.home.path().join("log")).unwrap();
        let mut server = command.stderr(log).spawn().unwrap();
        let mut ended = false;
        wait_until("PostgreSQL", || {
            ended = server.try_wait().unwrap().is_some();
            ended || self.log().contains("ready to accept connections")
        });
        self.server = Some(server);
        !ended
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap()
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.home.path()).env("LC_ALL", "C");
        command.env("PGDATA", self.home.path().join("data"));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        _ = self.command("pg_ctl").args(["stop", "-m", "immediate"]).output();
        if let Some(server) = &mut self.server {
            _ = server.kill();
            _ = server.wait();
        }
    }
}

fn is_root() -> bool {
    Path::new("/proc/self").metadata().unwrap().uid() == 0
}
