//! A `tindra up` whose settings are in a file, and whose log is JSON.

use std::{fs, net::SocketAddr, ops::Deref, process::Command};

use serde_json::Value;

use crate::harness::{Dev, Request, Site, isolation, scaled_flag, tindra};

pub(crate) struct Up(pub(crate) Dev);

impl Up {
    pub(crate) fn start(home: &Site) -> Self {
        Self::start_with(home, "")
    }

    /// With `more` settings.
    pub(crate) fn start_with(home: &Site, more: &str) -> Self {
        let own = format!(
            "data_dir = 'data'\nlisten = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
             metrics_listen = '127.0.0.1:0'\nlog_format = 'json'\nallow_egress = ['127.0.0.1/32']\n\
             isolation = '{}'\npool_size = 0\nload_timeout = '{}'\nbusy_timeout = '{}'\n",
            isolation(),
            scaled_flag(60_000),
            scaled_flag(30_000),
        );
        let mut settings: toml::Table = own.parse().unwrap();
        settings.extend(more.parse::<toml::Table>().unwrap());
        fs::write(home.root().join("up.toml"), settings.to_string()).unwrap();
        let mut command = tindra();
        command.arg("up").arg(home.root().join("up.toml"));
        let server = home.run(command);
        server.wait_for_log("Ready in");
        Self(server)
    }

    /// The address in the message that begins with `what`.
    pub(crate) fn printed(&self, what: &str) -> SocketAddr {
        let line: Value = serde_json::from_str(&self.wait_for_log(what)).unwrap();
        let (_, rest) = line["message"].as_str().unwrap().split_once("://").unwrap();
        rest.split('/').next().unwrap().parse().unwrap()
    }

    pub(crate) fn token(&self) -> String {
        fs::read_to_string(self.site.data_dir().join("admin.token")).unwrap().trim().into()
    }

    pub(crate) fn api(&self, token: &str, method: &str, path: &str) -> Request {
        Request::new(self.printed("API on"), method, path)
            .header("authorization", &format!("Bearer {token}"))
            .header("content-type", "application/json")
    }

    pub(crate) fn visit(&self, host: &str, path: &str) -> Request {
        Request::new(self.printed("Listening on"), "GET", path).header("host", host)
    }

    #[track_caller]
    pub(crate) fn deploy(&self, site: &Site, token: &str) {
        let mut command = tindra();
        command.arg("deploy").arg(site.path()).args(["--site", "shop", "--prod"]);
        command.env("TINDRA_API", format!("http://{}", self.printed("API on")));
        succeed(command.env("TINDRA_TOKEN", token));
    }
}

impl Deref for Up {
    type Target = Dev;

    fn deref(&self) -> &Dev {
        &self.0
    }
}

/// Its standard output.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{command:?}: {out}{err}");
    out
}
