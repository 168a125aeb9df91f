//! A running `tindra dev`.

use std::{
    env,
    io::{self, BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
};

use nix::sys::signal::Signal;

use super::{Process, Reply, Request, Site, isolation, scaled_flag, wait_for, wait_until};

/// The program under test, with no arguments.
pub(crate) fn tindra() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tindra"));
    command.stdin(Stdio::null());
    // Client commands fall back on these, which could lead to a developer's own server.
    command.env_remove("TINDRA_API").env_remove("TINDRA_TOKEN").env_remove("TINDRA_SITE");
    command.env("XDG_CONFIG_HOME", "/nonexistent");
    command.env("XDG_STATE_HOME", concat!(env!("CARGO_TARGET_TMPDIR"), "/state"));
    command
}

impl Site {
    /// Starts `tindra dev` and waits until it has built the site.
    #[track_caller]
    pub(crate) fn serve(&self, flags: &[&str]) -> Dev {
        let dev = self.spawn(flags);
        dev.wait_for_log("Ready in");
        dev
    }

    /// Starts `tindra dev` and does not wait.
    pub(crate) fn spawn(&self, flags: &[&str]) -> Dev {
        let mut command = self.dev_command();
        command.args(["--listen", "127.0.0.1:0", "--data-dir"]).arg(self.data_dir()).args(flags);
        self.run(command)
    }

    /// `tindra dev` on this site, with the default address and data folder.
    pub(crate) fn dev_command(&self) -> Command {
        let mut command = tindra();
        command.arg("dev").arg(self.path()).args(["--isolation", &isolation()]);
        // A loaded machine must not look like a function that is stuck.
        command.args(["--busy-timeout", &scaled_flag(30_000)]);
        command.args(["--load-timeout", &scaled_flag(60_000)]);
        command.args(env::var("TINDRA_TEST_ARGS").unwrap_or_default().split_whitespace());
        command
    }

    /// Starts `command`, which must be or become `tindra dev`, and captures all that it prints.
    pub(crate) fn run(&self, mut command: Command) -> Dev {
        let (output, input) = io::pipe().unwrap();
        let child = command.stdout(input.try_clone().unwrap()).stderr(input).spawn().unwrap();
        let log = Arc::<Mutex<String>>::default();
        let reader = thread::spawn({
            let log = log.clone();
            move || {
                for line in BufReader::new(output).split(b'\n') {
                    let line = String::from_utf8_lossy(&line.unwrap()).into_owned() + "\n";
                    if env::var_os("TINDRA_TEST_ECHO").is_some() {
                        _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
                    }
                    *log.lock().unwrap() += &line;
                }
            }
        });
        Dev { site: self.clone(), child, log, reader, ended: false }
    }
}

/// Dropping it stops the server, and checks that it exits with 0 and leaves no process. If the test is
/// failing, it prints the server's log.
pub(crate) struct Dev {
    pub(crate) site: Site,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
    ended: bool,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) log: String,
}

impl Ended {
    /// The one error, and all after it, of a run that exited with 1.
    #[track_caller]
    pub(crate) fn only_error(&self) -> &str {
        assert_eq!(self.status.code(), Some(1), "{}", self.log);
        let errors = self.log.lines().filter(|line| line.starts_with("error: "));
        assert_eq!(errors.count(), 1, "{}", self.log);
        &self.log[self.log.find("error: ").unwrap()..]
    }
}

impl Dev {
    /// The plain HTTP address.
    #[track_caller]
    pub(crate) fn address(&self) -> SocketAddr {
        self.printed_address("Listening on http://")
    }

    /// Needs `--tls-listen 127.0.0.1:0`.
    #[track_caller]
    pub(crate) fn tls_address(&self) -> SocketAddr {
        self.printed_address("Listening on https://")
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    #[track_caller]
    pub(crate) fn request(&self, method: &str, path: &str) -> Request {
        Request::new(self.address(), method, path)
    }

    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }

    /// The agent's metrics. Needs `--metrics-listen 127.0.0.1:0`.
    pub(crate) fn metrics(&self) -> String {
        let line = self.wait_for_log("/metrics");
        let address = line.split_once("/metrics").unwrap().0.rsplit('/').next().unwrap();
        Request::new(address.parse().unwrap(), "GET", "/metrics").send().ok()
    }

    /// Standard output and error so far.
    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The first line that holds `text`.
    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        let found = wait_for(&format!("{text:?} in the log"), || {
            let closed = self.reader.is_finished();
            let log = self.log.lock().unwrap();
            let line = log.lines().find(|line| line.contains(text)).map(str::to_owned);
            (line.is_some() || closed).then_some(line)
        });
        let Some(line) = found else { panic!("the server ended without printing {text:?}") };
        line
    }

    /// The `tindra` process: edge and agent.
    pub(crate) fn process(&self) -> Process {
        Process::find(self.child.id()).expect("the server has ended")
    }

    /// Every process that the server has started, at any depth.
    pub(crate) fn descendants(&self) -> Vec<Process> {
        Process::below(self.child.id(), &Process::all())
    }

    /// Sends `signal`, waits for the exit, and checks that no process is left.
    #[track_caller]
    pub(crate) fn stop_with(mut self, signal: Signal) -> Ended {
        self.end(Some(signal))
    }

    /// Waits for the server to exit by itself, and checks that no process is left.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        self.end(None)
    }

    /// Kills it, and waits for nothing that it started.
    pub(super) fn abandon(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.ended = true;
    }

    #[track_caller]
    fn printed_address(&self, prefix: &str) -> SocketAddr {
        let line = self.wait_for_log(prefix);
        line.split_once(prefix).unwrap().1.split('/').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn end(&mut self, signal: Option<Signal>) -> Ended {
        let started = self.descendants();
        if let Some(signal) = signal {
            self.process().signal(signal);
        }
        let status = wait_for("the server to exit", || self.child.try_wait().unwrap());
        wait_until("the server's processes to end", || self.leftovers(&started).is_empty());
        wait_until("the server's output to close", || self.reader.is_finished());
        self.ended = true;
        Ended { status, log: self.log() }
    }

    /// Those of `started` that live, and any orphan that uses this site's folders.
    fn leftovers(&self, started: &[Process]) -> Vec<Process> {
        let all = Process::all();
        let ours = Process::below(std::process::id(), &all);
        let orphans = all.iter().filter(|process| {
            !ours.iter().any(|ours| ours.pid == process.pid) && process.uses(self.site.root())
        });
        started.iter().filter(|process| process.is_alive()).chain(orphans).cloned().collect()
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        let failing = thread::panicking();
        // On its own thread, so that a failed check still lets this one kill the server.
        let stopped = thread::scope(|scope| {
            let running = Process::find(self.child.id()).map(|_| Signal::SIGTERM);
            let this = &mut *self;
            scope.spawn(move || this.end(running).status).join().ok()
        });
        let clean = stopped.is_some_and(|status| status.success());
        if failing || !clean {
            _ = self.child.kill();
            _ = self.child.wait();
            eprintln!("---- the server's log ----\n{}", self.log());
            eprintln!("---- processes left: {:?}", self.leftovers(&[]));
        }
        assert!(failing || clean, "the server did not stop cleanly: {stopped:?}");
    }
}
