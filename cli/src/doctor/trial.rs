//! A one-function site under `tindra dev`, in a process of its own that can be given up on.

use std::{
    env,
    ffi::OsString,
    fmt,
    fs::{self, File},
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::Serialize;
use tempfile::TempDir;

use super::Flags;

const GREETING: &str = "Hello, world!";
const POLL: Duration = Duration::from_millis(20);
/// Getting ready is the images, a boot, a snapshot and a restore.
const STEPS_TO_READY: u32 = 4;
/// Each is given `--start-timeout`.
const DEADLINES: [&str; 6] = ["start", "load", "busy", "response", "queue", "invoke"];
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Isolation {
    Process,
    Firecracker,
}

impl fmt::Display for Isolation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::Process { "process" } else { "firecracker" })
    }
}

/// The site, and a data folder that its trials use one after another.
pub(super) struct Trials {
    site: TempDir,
    data: TempDir,
    flags: Vec<OsString>,
    /// For each step of a start.
    pub(super) timeout: Duration,
}

impl Trials {
    /// Fails if the site cannot be built.
    pub(super) fn prepare(flags: &Flags, deno: &Path, data: TempDir) -> Result<Self> {
        let site = tempfile::Builder::new().prefix("tindra-doctor-").tempdir()?;
        let functions = site.path().join("netlify/edge-functions");
        fs::create_dir_all(&functions)?;
        let source = format!(
            "export default () => new Response({GREETING:?});\nexport const config = {{ path: \"/\" }};\n"
        );
        fs::write(functions.join("hello.js"), source)?;
        let mut explain = own_program()?;
        explain.args(["explain", "/", "--dir"]).arg(site.path()).arg("--deno").arg(deno);
        let built = explain.output()?;
        ensure!(built.status.success(), "{}", last_error(&String::from_utf8_lossy(&built.stderr)));

        let (timeout, given) = (flags.start_timeout, &flags.isolation);
        let mut words: Vec<OsString> = vec!["--deno".into(), deno.into()];
        words
            .extend(DEADLINES.map(|of| format!("--{of}-timeout={}ms", timeout.as_millis()).into()));
        for (flag, path) in [("--firecracker", &given.firecracker), ("--kernel", &given.kernel)] {
            words.extend(path.iter().flat_map(|path| [flag.into(), path.into()]));
        }
        if given.allow_firecracker_without_seccomp {
            words.push("--allow-firecracker-without-seccomp".into());
        }
        Ok(Self { site, data, flags: words, timeout })
    }

    pub(super) fn data_dir(&self) -> &Path {
        self.data.path()
    }

    /// Returns once it serves. `more` are flags of `tindra dev`.
    pub(super) fn start(&self, isolation: Isolation, more: &[&str]) -> Result<Trial> {
        let log = self.data.path().join("log");
        let output = File::create(&log)?;
        let mut dev = own_program()?;
        dev.arg("dev").arg(self.site.path()).arg("--data-dir").arg(self.data.path().join("data"));
        dev.args(["--listen=127.0.0.1:0", "--freeze-after=none", "--drain-timeout=1s"]);
        dev.arg(format!("--isolation={isolation}")).args(&self.flags).args(more);
        let child = dev.stdout(output.try_clone()?).stderr(output).spawn()?;
        let mut server = Server { child, log, timeout: self.timeout };
        let address = server.ready()?;
        Ok(Trial { server, address })
    }
}

/// In its own group, so that Ctrl-C ends the doctor and does not look like a finding.
fn own_program() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env_remove("TINDRA_LOG_FORMAT").stdin(Stdio::null()).process_group(0);
    Ok(command)
}

/// From the last line that begins an error, or else all of `log`.
fn last_error(log: &str) -> &str {
    let error = log.rsplit_once("\nerror: ").map(|(_, error)| error);
    error.or(log.strip_prefix("error: ")).unwrap_or(log).trim()
}

/// Dropping it stops the process.
struct Server {
    child: Child,
    log: PathBuf,
    timeout: Duration,
}

impl Server {
    fn ready(&mut self) -> Result<SocketAddr> {
        let (began, most) = (Instant::now(), self.timeout.saturating_mul(STEPS_TO_READY));
        loop {
            let ended = self.child.try_wait()?.is_some();
            let log = self.log();
            ensure!(!ended, "{}", last_error(&log));
            if log.contains("Ready in") {
                let (_, rest) = log.split_once("Listening on http://").context("no address")?;
                return Ok(rest.lines().next().unwrap_or_default().parse()?);
            }
            if began.elapsed() > most {
                bail!("nothing had started after {}", humantime::format_duration(most));
            }
            sleep(POLL);
        }
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let pid = Pid::from_raw(self.child.id().cast_signed());
        let mut running = || matches!(self.child.try_wait(), Ok(None));
        let began = Instant::now();
        if running() && kill(pid, Signal::SIGTERM).is_ok() {
            while running() && began.elapsed() < self.timeout {
                sleep(POLL);
            }
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub(super) struct Trial {
    server: Server,
    address: SocketAddr,
}

/// The function's own answer.
pub(super) struct Answer {
    /// How its instance was found: `warm`, `restored` and so on.
    pub(super) kind: String,
    /// From connecting.
    pub(super) first_byte: Duration,
    /// Those of `Server-Timing`, in milliseconds.
    pub(super) stages: Vec<(String, f64)>,
}

impl Trial {
    pub(super) fn request(&self) -> Result<Answer> {
        let began = Instant::now();
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(self.server.timeout.saturating_mul(2)))?;
        stream.write_all(b"GET / HTTP/1.0\r\nhost: localhost\r\n\r\n")?;
        let mut response = vec![0];
        stream.read_exact(&mut response).context("the function did not answer")?;
        let first_byte = began.elapsed();
        stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;

        let response = String::from_utf8_lossy(&response);
        let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
        if body != GREETING {
            let log = self.server.log();
            bail!("{}\n{}", body.trim(), log.lines().last().unwrap_or_default());
        }
        let lines = head.lines().filter_map(|line| line.strip_prefix("server-timing:"));
        let entries: Vec<_> = lines.flat_map(|line| line.split(',')).map(str::trim).collect();
        let kind = entries.iter().find_map(|entry| entry.strip_prefix("start;desc="));
        let kind = kind.and_then(|rest| rest.split(';').next()).context("no Server-Timing")?;
        let stage = |entry: &&str| {
            let millis = entry.rsplit_once(";dur=")?.1.parse().ok()?;
            Some((entry.split(';').next()?.to_owned(), millis))
        };
        Ok(Answer {
            kind: kind.into(),
            first_byte,
            stages: entries.iter().filter_map(stage).collect(),
        })
    }
}
