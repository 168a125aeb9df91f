//! A `tindra up`, and a browser to look at its console with.

use std::{fs, net::SocketAddr};

use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::{Dev, Reply, Request, Site, isolation, scaled_flag, tindra};

/// What the site's `/hello` logs.
pub(super) const MARKUP: &str =
    r#"<img src="/stolen" onerror="document.title='stolen'"><b>bold</b>"#;

pub(super) struct Rig {
    pub(super) browser: Browser,
    pub(super) server: Dev,
    pub(super) api: SocketAddr,
    pub(super) admin: String,
}

impl Rig {
    pub(super) fn start(browser: Browser) -> Self {
        let (home, mut command) = (Site::bare(), tindra());
        command.args(["up", "--listen", "0", "--api-listen", "0", "--poll-wait", "200ms"]);
        command.args(agent_flags()).arg(home.data_dir());
        let server = home.run(command);
        let api = printed(&server, "API on http://").parse().unwrap();
        let admin = fs::read_to_string(home.data_dir().join("admin.token")).unwrap().trim().into();
        Self { browser, server, api, admin }
    }

    pub(super) fn add_green_agent(&self) -> Dev {
        let token = self.api("POST", "/v1/join-tokens", json!({ "role": "agent" })).json();
        let (home, mut command) = (Site::bare(), tindra());
        command.args(["agent", "--name", "green-1", "--fleet", "green", "--leave-delay", "200ms"]);
        command.args(["--control", &printed(&self.server, "Nodes join at ")]);
        command.args(["--join-token", token["token"].as_str().unwrap()]);
        command.args(agent_flags()).arg(home.data_dir());
        home.run(command)
    }

    /// Publishes a site whose `/hello` answers `version`, and gives the deploy's ID. It does not load
    /// while the variable `BROKEN` names that version.
    pub(super) fn deploy(&self, name: &str, version: &str) -> String {
        let hello = format!(
            "if (Netlify.env.get('BROKEN') === {version:?}) throw new Error('it is broken'); \
             export default () => {{ console.log({MARKUP:?} + '\\x1b[31m'); \
             return new Response({version:?}); }};"
        );
        let boom = "export default ({ url }: Request) => { \
            throw new Error(`no stock ${new URL(url).search}`); };";
        let site = Site::new().function("hello", "/hello", &hello).function("boom", "/boom", boom);
        let mut command = tindra();
        command.arg("deploy").arg(site.path()).args(["--site", name, "--prod"]);
        command.env("TINDRA_API", format!("http://{}", self.api)).env("TINDRA_TOKEN", &self.admin);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let site = self.api("GET", &format!("/v1/sites/{name}"), json!({})).json();
        site["published"].as_str().unwrap().into()
    }

    pub(super) fn api(&self, method: &str, path: &str, body: Value) -> Reply {
        let request = Request::new(self.api, method, path);
        let request = request.header("authorization", &format!("Bearer {}", self.admin));
        if matches!(method, "POST" | "PATCH") { request.body(body.to_string()) } else { request }
            .send()
    }

    pub(super) fn visit(&self, path: &str) -> Reply {
        self.server.request("GET", path).header("host", "shop.localhost").send()
    }

    pub(super) fn url(&self, fragment: &str) -> String {
        format!("http://{}/{fragment}", self.api)
    }

    pub(super) fn open(&mut self, fragment: &str) {
        self.browser.open(&self.url(fragment));
    }

    pub(super) fn sign_in(&mut self, secret: &str) {
        self.browser.tab_to("Token");
        self.browser.type_text(secret);
        self.browser.press("Enter");
    }

    /// The browser's console has one error with each of these words, and nothing else.
    #[track_caller]
    pub(super) fn assert_complaints(&mut self, words: &[&str]) {
        let found = self.browser.complaints(words.len());
        let expected = found.iter().zip(words).all(|(complaint, word)| complaint.contains(word));
        assert!(expected && found.len() == words.len(), "{found:#?}");
    }
}

/// They end where the data folder goes.
fn agent_flags() -> Vec<String> {
    let (isolation, timeout) = (isolation(), scaled_flag(60_000));
    let flags = format!(
        "--isolation {isolation} --pool-size 0 --no-shedding --load-timeout {timeout} \
         --busy-timeout {timeout} --data-dir"
    );
    flags.split(' ').map(Into::into).collect()
}

fn printed(server: &Dev, start: &str) -> String {
    server.wait_for_log(start).strip_prefix(start).unwrap().into()
}
