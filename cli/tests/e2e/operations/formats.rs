//! What earlier releases stored still opens, and what a later one stored is refused.
//!
//! Each `fixtures/formats/stored-N.tar.gz` is what one release left on a machine. They are never changed. To
//! add this release's, run the first test with `TINDRA_WRITE_FIXTURE=N`.

mod messages;
mod write;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use regex::Regex;
use serde_json::Value;
use tindra_control::{Config, Control};
use tindra_node::{Joining, Member};
use tindra_protocol::{Digest, api::CertificatePair, fleet::Role};
use tokio::net::TcpListener;

use crate::{
    harness::{Site, isolation, patient_flag, tindra},
    operations::up::{Up, succeed},
};

const DOMAIN: &str = "shop.example";
const ANSWER: &str = "a page, and a variable";
const LOGGED: &str = "written for the fixture";
const LOGIN: &str = "config/tindra/login.json";
const BACKUP: &str = "backup.tar";
const UPGRADE: &str = "upgrade Tindra";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/formats")
}

/// Those whose names begin with `kind`.
fn fixtures_of(kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(fixtures()).unwrap().map(Result::unwrap);
    let entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(kind));
    let found: Vec<_> = entries.map(|entry| entry.path()).collect();
    assert!(!found.is_empty(), "there is no {kind} fixture");
    found
}

#[test]
fn what_each_release_stored_is_served_by_this_one() {
    if let Ok(number) = env::var("TINDRA_WRITE_FIXTURE") {
        write::fixture(&fixtures().join(format!("stored-{number}.tar.gz")));
    }
    for fixture in fixtures_of("stored") {
        let home = unpack(&fixture);
        assert!(stored_log(&unpack(&fixture)).contains(LOGGED));
        assert!(saved_certificates(&home).unwrap().contains_key(DOMAIN));
        // Whatever today's date is, both nodes join again.
        [Role::Edge, Role::Agent].into_iter().for_each(|role| set_expiry(&home, role, 0));

        let up = start(&home, "");
        up.wait_for_log("from the disk");
        assert!(!up.log().contains("cannot restore"), "{}", up.log());
        assert_eq!(up.visit(DOMAIN, "/old").send().header("location"), Some("/hello"));
        assert_eq!(up.visit(DOMAIN, "/hello").send().ok(), ANSWER);

        let call = up.api(&up.token(), "GET", "/v1/sites").header("x-tindra-format", "999").send();
        assert!(call.status == 400 && call.text().contains(UPGRADE), "{}", call.text());

        let mut restore = client(&home);
        restore.arg("restore").arg(home.root().join(BACKUP));
        let said = succeed(restore.arg("--data-dir").arg(home.root().join("restored")));
        assert!(said.contains("1 site"), "{said}");
    }
}

#[test]
fn what_a_later_release_stored_is_refused_and_left_alone() {
    let home = unpack(&fixtures().join("stored-1.tar.gz"));
    let refused = |file: &str, newer: &str, open: &dyn Fn() -> String| {
        let path = home.root().join(file);
        let before = fs::read(&path).unwrap();
        fs::write(&path, newer).unwrap();
        let said = open();
        assert!(said.contains("format 999") && said.contains(UPGRADE), "{file}: {said}");
        assert_eq!(fs::read_to_string(&path).unwrap(), newer);
        fs::write(&path, before).unwrap();
    };
    let json = r#"{ "format": 999, "shape": "another" }"#;
    refused(LOGIN, json, &|| home.run(with(client(&home), "logs")).wait().log);
    refused("data/control/objects/format", "999\n", &|| home.run(up(&home, "")).wait().log);
    refused("data/keys/edge.json", json, &|| format!("{:#}", edge(&home).err().unwrap()));
    refused("data/state/certificates", "tindra vault 999\n", &|| {
        format!("{:#}", saved_certificates(&home).unwrap_err())
    });
}

fn unpack(fixture: &Path) -> Site {
    let home = Site::bare();
    succeed(
        Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(fixture).current_dir(home.root()),
    );
    home
}

fn with(mut command: Command, word: &str) -> Command {
    command.arg(word);
    command
}

fn up(home: &Site, more: &str) -> Command {
    let settings = format!(
        "data_dir = 'data'\nlisten = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
         log_format = 'json'\nisolation = '{}'\npool_size = 0\n\
         load_timeout = '{}'\nbusy_timeout = '{}'\n{more}",
        isolation(),
        patient_flag(60_000),
        patient_flag(30_000),
    );
    let file = home.root().join("up.toml");
    fs::write(&file, settings).unwrap();
    let mut command = with(tindra(), "up");
    command.arg(file);
    command
}

fn start(home: &Site, more: &str) -> Up {
    let server = home.run(up(home, more));
    server.wait_for_log("Ready in");
    Up(server)
}

/// In the site's folder, with the stored login.
fn client(home: &Site) -> Command {
    let mut command = tindra();
    command.env("XDG_CONFIG_HOME", home.root().join("config")).current_dir(home.path());
    command
}

/// Through the stored login and the folder's link. `tindra up` would drop lines as old as a fixture's.
fn stored_log(home: &Site) -> String {
    let mut config = Config::new(home.data_dir().join("control"));
    config.logs.age = Duration::from_secs(40 * 365 * 24 * 3600);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let control = runtime.block_on(Control::open(config)).unwrap();
    let api = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();

    let login = fs::read_to_string(home.root().join(LOGIN)).unwrap();
    let address = Regex::new(r"127\.0\.0\.1:[0-9]+").unwrap();
    let login = address.replace(&login, api.local_addr().unwrap().to_string());
    fs::write(home.root().join(LOGIN), login.as_bytes()).unwrap();
    runtime.spawn(control.clone().serve_api(api));
    let log = succeed(client(home).arg("logs"));
    runtime.block_on(control.shutdown());
    log
}

fn set_expiry(home: &Site, role: Role, expires_at: u64) {
    let file = home.data_dir().join(format!("keys/{role}.json"));
    let mut papers: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    papers["issued"]["expires_at"] = expires_at.into();
    fs::write(file, papers.to_string()).unwrap();
}

/// It calls nobody.
fn edge(home: &Site) -> anyhow::Result<Member> {
    let joining = Joining {
        role: Role::Edge,
        keys: home.data_dir().join("keys"),
        control: Vec::new(),
        token: None,
        name: None,
        host: String::new(),
        patience: Duration::ZERO,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(Member::open(joining))
}

fn saved_certificates(home: &Site) -> anyhow::Result<BTreeMap<String, (Digest, CertificatePair)>> {
    set_expiry(home, Role::Edge, u64::MAX);
    let vault = edge(home)?.vault(&home.data_dir().join("state"), "certificates")?;
    Ok(vault.load()?.unwrap_or_default())
}
