//! Headless Chromium with one tab, driven by the DevTools protocol over a pair of pipes.

use std::{
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::deadline;

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-extensions",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    // A request to any other host is seen by the test, and goes nowhere.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// More stops than any page has.
const MAX_TABS: usize = 100;

pub(super) fn find_chromium() -> Option<PathBuf> {
    let folders: Vec<_> = env::split_paths(&env::var_os("PATH")?).collect();
    let names = ["chromium", "chromium-browser", "google-chrome"].into_iter();
    names.flat_map(|name| folders.iter().map(move |at| at.join(name))).find(|path| path.is_file())
}

pub(super) struct Browser {
    /// The address of each request that the tab has begun, and of each place that it has been.
    pub(super) addresses: Vec<String>,
    complaints: Vec<String>,
    child: Child,
    messages: Receiver<Value>,
    last_id: u64,
    session: Option<Value>,
    home: TempDir,
}

impl Browser {
    pub(super) fn start(program: &Path) -> Self {
        let home = tempfile::Builder::new().prefix("tindra-chromium-").tempdir().unwrap();
        let mut command = Command::new("sh");
        // It reads commands from descriptor 3, and answers on 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#]).arg(program).args(FLAGS);
        command.arg(format!("--user-data-dir={}", home.path().display()));
        // It will not start as root with its sandbox.
        command.args(geteuid().is_root().then_some("--no-sandbox"));
        command.env("HOME", home.path()).env("TMPDIR", home.path()).process_group(0);
        command.stderr(File::create(home.path().join("log")).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let (sender, messages) = mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            let messages = output.split(0).map_while(Result::ok);
            let mut messages = messages.map_while(|json| serde_json::from_slice(&json).ok());
            messages.try_for_each(|message| sender.send(message))
        });
        let (addresses, complaints) = Default::default();
        let mut this =
            Self { addresses, complaints, child, messages, last_id: 0, session: None, home };

        let tab = this.command("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        this.session = Some(this.command("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            this.command(&format!("{domain}.enable"), json!({}));
        }
        this.command("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        this.resize(1280);
        this
    }

    #[track_caller]
    pub(super) fn command(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.exchange(method, params);
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    #[track_caller]
    fn exchange(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If it has gone, that shows below, with its log.
        _ = self.child.stdin.as_mut().unwrap().write_all(format!("{command}\0").as_bytes());
        loop {
            let Ok(message) = self.messages.recv_timeout(deadline()) else {
                let log = fs::read_to_string(self.home.path().join("log")).unwrap();
                panic!("Chromium did not answer {method}:\n{log}");
            };
            if message["id"] == self.last_id {
                return message;
            }
            self.note(message["method"].as_str().unwrap_or_default(), &message["params"]);
        }
    }

    fn note(&mut self, event: &str, about: &Value) {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let grave = |level: &Value| level == "error" || level == "warning";
        match event {
            "Network.requestWillBeSent" => self.addresses.push(text(&about["request"]["url"])),
            "Page.navigatedWithinDocument" => self.addresses.push(text(&about["url"])),
            "Runtime.exceptionThrown" => self.complaints.push(about.to_string()),
            "Runtime.consoleAPICalled" if grave(&about["type"]) => {
                self.complaints.push(about.to_string());
            }
            "Log.entryAdded" if grave(&about["entry"]["level"]) => {
                self.complaints.push(about["entry"].to_string());
            }
            _ => {}
        }
    }

    /// The errors and warnings in the tab's console since the last call, once there are `at_least` so many.
    #[track_caller]
    pub(super) fn complaints(&mut self, at_least: usize) -> Vec<String> {
        self.wait_until("errors in the console", |browser| {
            // Events are read on the way to an answer.
            browser.evaluate("0");
            browser.complaints.len() >= at_least
        });
        std::mem::take(&mut self.complaints)
    }

    pub(super) fn open(&mut self, url: &str) {
        self.command("Page.navigate", json!({ "url": url }));
    }

    pub(super) fn resize(&mut self, width: u32) {
        let size =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.command("Emulation.setDeviceMetricsOverride", size);
    }

    /// Null if it throws, or if the tab is between two documents.
    pub(super) fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        let mut reply = self.exchange("Runtime.evaluate", params);
        let threw = !reply["result"]["exceptionDetails"].is_null();
        if threw { Value::Null } else { reply["result"]["result"]["value"].take() }
    }

    /// The visible text of all that `selector` matches.
    pub(super) fn text(&mut self, selector: &str) -> String {
        let all = format!("[...document.querySelectorAll({selector:?})]");
        let text = self.evaluate(&format!("{all}.map((found) => found.innerText).join('\\n')"));
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub(super) fn wait_until(&mut self, what: &str, holds: impl Fn(&mut Self) -> bool) {
        let give_up = Instant::now() + deadline();
        while !holds(self) {
            if Instant::now() > give_up {
                let (page, complaints) = (self.text("body"), &self.complaints);
                panic!("gave up waiting for {what}. The page says:\n{page}\n{complaints:#?}");
            }
            thread::sleep(Duration::from_millis(30));
        }
    }

    #[track_caller]
    pub(super) fn wait_for(&mut self, selector: &str, text: &str) {
        let what = format!("{text:?} in {selector:?}");
        self.wait_until(&what, |browser| browser.text(selector).contains(text));
    }

    pub(super) fn type_text(&mut self, text: &str) {
        self.command("Input.insertText", json!({ "text": text }));
    }

    /// Tabs to a field, and replaces what it holds.
    #[track_caller]
    pub(super) fn fill(&mut self, name: &str, text: &str) {
        self.tab_to(name);
        self.evaluate("document.activeElement.select()");
        self.type_text(text);
    }

    /// Neither the page nor a card is narrower than its content.
    #[track_caller]
    pub(super) fn assert_fits(&mut self) {
        let spills = "[...document.querySelectorAll('html, .card')].some((it) => it.scrollWidth > it.clientWidth)";
        self.wait_until("the page to fit", |browser| browser.evaluate(spills) == false);
    }

    pub(super) fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "End" => (35, ""),
            _ => panic!("no code is known for {key}"),
        };
        for (kind, text) in [("keyDown", text), ("keyUp", "")] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.command("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until the focus is on a control whose name begins with `name`.
    #[track_caller]
    pub(super) fn tab_to(&mut self, name: &str) {
        let focused = "((it) => it.matches('main, body, dialog') ? '' : \
            it.ariaLabel ?? (it.labels?.[0] ?? it).innerText)(document.activeElement)";
        let mut stops = Vec::new();
        while stops.len() < MAX_TABS {
            let stop = self.evaluate(focused);
            if stop.as_str().is_some_and(|stop| stop.starts_with(name)) {
                return;
            }
            stops.push(stop);
            self.press("Tab");
        }
        panic!("Tab does not lead to {name:?}, but to {}", json!(stops));
    }

    /// Tabs to a link or a button, and presses Enter.
    #[track_caller]
    pub(super) fn activate(&mut self, name: &str) {
        self.tab_to(name);
        self.press("Enter");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = killpg(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGKILL);
        _ = self.child.wait();
    }
}
