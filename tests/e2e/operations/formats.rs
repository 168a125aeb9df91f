//! What earlier releases stored still opens.
//!
//! Each `fixtures/formats/stored-N.tar.gz` is what one release left on a machine. They are never changed. To
//! add this release's, run the first test with `TINDRA_WRITE_FIXTURE=N`.

mod calls;
mod later;
mod messages;
pub(crate) mod shared;
mod write;
mod write_calls;

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::Read,
    net::SocketAddr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    process::{self, Command},
    time::Duration,
};

use regex::Regex;
use serde_json::Value;
use tindra_cluster::{Joining, Member};
use tindra_control::{Config, Control};
use tindra_protocol::{Digest, api::CertificatePair, fleet::Role};
use tokio::net::TcpListener;

use crate::{
    certificates,
    harness::{Request, Site, deadline, isolation, scaled_flag, tindra, wait_for},
    operations::up::{Up, succeed},
};

const DOMAIN: &str = "shop.example";
const ANSWER: &str = "a page, and a variable";
const LOGGED: &str = "written for the fixture";
const LOGIN: &str = "config/tindra/login.json";
const LINK: &str = "site/.tindra/site";
const MARKER: &str = "data/tindra.format";
const OWNER_TOKEN: &str = "owner.token";
const TLS: &str = "tls_listen = '127.0.0.1:0'";
const BACKUP: &str = "backup.tar";
const UPGRADE: &str = "upgrade Tindra";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/formats")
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
        write::fixtures(&fixtures().join(format!("stored-{number}.tar.gz")));
    }
    for fixture in fixtures_of("stored") {
        let home = unpack(&fixture);
        assert!(stored_log(&unpack(&fixture)).contains(LOGGED));
        let (_, uploaded) = saved_certificates(&home).unwrap().remove(DOMAIN).unwrap();
        let local_ca = fs::read_to_string(home.data_dir().join("tls/ca.pem")).unwrap();
        // Whatever today's date is, both nodes join again.
        [Role::Edge, Role::Agent].into_iter().for_each(|role| set_expiry(&home, role, 0));

        let up = start(&home, up(&home, TLS));
        up.wait_for_log("from the disk");
        assert!(!up.log().contains("cannot restore"), "{}", up.log());
        for (host, trusted) in [(DOMAIN, &uploaded.chain), ("shop.localhost", &local_ca)] {
            let get =
                || certificates::get(up.printed("Listening on https"), host, trusted, "/hello");
            let (_, response) = wait_for("the stored certificate", || get().ok());
            assert!(response.contains(ANSWER), "{response}");
            let (_, moved) =
                certificates::get(up.printed("Listening on https"), host, trusted, "/old").unwrap();
            assert!(moved.contains("location: /hello\r\n"), "{moved}");
        }
        holds_what_was_set(&home, up.printed("API on"));
        later::calls_are_refused(&up);
    }
}

/// The server is started as a release with handover format 1 starts its successor.
#[test]
fn each_releases_backup_is_restored_and_served_from_a_socket_handed_over() {
    for fixture in fixtures_of("stored") {
        let home = unpack(&fixture);
        fs::remove_dir_all(home.data_dir()).unwrap();
        let mut restore = client(&home);
        succeed(
            restore
                .args(["restore", "--keep-tokens"])
                .arg(home.root().join(BACKUP))
                .arg("--data-dir")
                .arg(home.data_dir()),
        );

        let (mut ours, theirs) = UnixStream::pair().unwrap();
        let folder = File::open(home.data_dir()).unwrap();
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        tindra_sys::send_descriptors(&ours, b"http", &[folder.as_fd(), socket.as_fd()]).unwrap();
        let mut command = up(&home, "");
        command.stdin(OwnedFd::from(theirs)).env("TINDRA_HANDOVER", process::id().to_string());
        command.env("TINDRA_HANDOVER_FORMAT", "1");
        let up = start(&home, command);
        ours.set_read_timeout(Some(deadline())).unwrap();
        ours.read_exact(&mut [0]).unwrap();

        assert_eq!(up.printed("Listening on"), socket.local_addr().unwrap());
        assert_eq!(up.visit(DOMAIN, "/hello").send().ok(), ANSWER);
        holds_what_was_set(&home, up.printed("API on"));
    }
}

/// Each `settings-N` has a file for each command, with every key that it took. They are read before the data
/// folder is opened, and one that is refused keeps anything from starting.
#[test]
fn each_releases_settings_are_accepted() {
    for fixture in fixtures_of("settings") {
        let folder = Site::copy_of(fixture).file(MARKER, "999\n");
        for role in ["up", "control", "edge", "agent"] {
            let mut command = tindra();
            command.arg(role).arg(folder.path().join(format!("{role}.toml")));
            let said = folder.run(command).wait().log;
            assert!(said.contains("cannot use the data folder"), "{role}: {said}");
        }
    }
}

/// What `write` set through the API, and no page shows.
fn holds_what_was_set(home: &Site, api: SocketAddr) {
    let login: Value = serde_json::from_slice(&fs::read(home.root().join(LOGIN)).unwrap()).unwrap();
    let get = |token: &str, path| {
        let request = Request::new(api, "GET", path);
        request.header("authorization", &format!("Bearer {token}")).send().json()
    };
    let admin = login["logins"][0]["token"].as_str().unwrap();
    let owner = fs::read_to_string(home.root().join(OWNER_TOKEN)).unwrap();
    assert_eq!(get(&owner, "/v1/sites/shop")["settings"]["limits"]["connections"], 7);
    assert_eq!(get(admin, "/v1/rollouts/1")["to"], "green");
    assert!(get(admin, "/v1/shifts").to_string().contains("west"));
    assert!(get(admin, "/v1/certificates").to_string().contains(DOMAIN));
}

fn unpack(fixture: &Path) -> Site {
    let home = Site::bare();
    succeed(
        Command::new("tar").args(["--no-same-owner", "-xzf"]).arg(fixture).current_dir(home.root()),
    );
    home
}

fn up(home: &Site, more: &str) -> Command {
    let settings = format!(
        "data_dir = 'data'\nlisten = '127.0.0.1:0'\napi_listen = '127.0.0.1:0'\n\
         log_format = 'json'\nisolation = '{}'\npool_size = 0\n\
         load_timeout = '{}'\nbusy_timeout = '{}'\n{more}",
        isolation(),
        scaled_flag(60_000),
        scaled_flag(30_000),
    );
    let file = home.root().join("up.toml");
    fs::write(&file, settings).unwrap();
    let mut command = tindra();
    command.arg("up").arg(file);
    command
}

fn start(home: &Site, command: Command) -> Up {
    let server = home.run(command);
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
    config.logs.age = Duration::from_secs(99 * 365 * 24 * 3600);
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
    let mut key_file: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    key_file["issued"]["expires_at"] = expires_at.into();
    fs::write(file, key_file.to_string()).unwrap();
}

/// It calls nobody.
fn edge(home: &Site) -> anyhow::Result<Member> {
    edge_in(&home.data_dir())
}

fn edge_in(data_dir: &Path) -> anyhow::Result<Member> {
    let joining = Joining {
        role: Role::Edge,
        keys: data_dir.join("keys"),
        control: Vec::new(),
        token: None,
        name: None,
        host: String::new(),
        timeout: Duration::ZERO,
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(Member::open(joining))
}

fn saved_certificates(home: &Site) -> anyhow::Result<BTreeMap<String, (Digest, CertificatePair)>> {
    set_expiry(home, Role::Edge, u64::MAX);
    let key = edge(home)?.storage_key()?;
    let vault = tindra_edge::Vault::new(&home.data_dir().join("state"), "certificates", &key);
    Ok(vault.load()?.unwrap_or_default())
}
