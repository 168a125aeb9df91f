//! `tindra backup` and `tindra restore`.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    thread,
};

use serde_json::{Value, json};

use crate::{
    cluster::site,
    harness::{Postgres, Request, S3Server, Site, tindra},
    operations::{
        formats::shared::each_releases_postgresql_and_s3_are_served,
        readiness,
        scrape::Scrape,
        up::{Up, succeed},
    },
};

const SECRET: &str = "correct-horse-battery";
const DOMAIN: &str = "shop.example";

/// What is left once the server is gone.
struct Saved {
    archive: PathBuf,
    key: PathBuf,
    admin: String,
    owner: String,
    large: Vec<u8>,
}

#[test]
fn a_destroyed_server_comes_back_from_its_backup_through_either_kind_of_store() {
    let shelf = Site::bare();
    let saved = serve_and_back_up(shelf.root());
    a_backup_that_cannot_be_restored_changes_nothing(&saved, shelf.root());
    let home = Site::bare();
    let said = match pass_through_postgresql_and_s3(&saved, shelf.root()) {
        Some(with_key) => succeed(&mut restore_to(&with_key, &home.data_dir())),
        None => {
            succeed(restore_to(&saved.archive, &home.data_dir()).arg("--key-file").arg(&saved.key))
        }
    };
    assert!(said.contains("1 site and 2 deploys"), "{said}");

    let up = Up::start(&home);
    assert_eq!(up.visit(DOMAIN, "/hello").send().ok(), format!("two {SECRET}"));
    assert!(up.visit("shop.localhost", "/large.bin").send().body == saved.large);
    let token = up.token();
    let blob = |key| up.api(&token, "GET", &format!("/api/v1/blobs/shop/site:notes/{key}")).send();
    assert!(blob("small").ok() == "note" && blob("large").body == saved.large);
    for old in [&saved.admin, &saved.owner] {
        assert_eq!(up.api(old, "GET", "/v1/whoami").send().status, 401);
    }
    let client = |words: &str| {
        let mut command = tindra();
        command.args(words.split(' ')).env("TINDRA_TOKEN", &token);
        command.env("TINDRA_API", format!("http://{}", up.printed("API on")));
        command
    };
    let (all, of_shop) =
        (succeed(&mut client("audit")), succeed(&mut client("audit --site shop --before 20")));
    assert!(all.contains("backup.restore") && !of_shop.contains("backup.restore"), "{all}");
    assert!(of_shop.contains("site.create"), "{of_shop}");
    succeed(&mut client("rollback --site shop"));
    assert_eq!(up.visit(DOMAIN, "/hello").send().ok(), format!("one {SECRET}"));

    let again =
        fail(restore_to(&saved.archive, &home.data_dir()).arg("--key-file").arg(&saved.key));
    assert!(again.contains("has already used"), "{again}");
    assert_eq!(up.visit(DOMAIN, "/hello").send().status, 200);
}

fn serve_and_back_up(shelf: &Path) -> Saved {
    let home = Site::bare();
    let up = Up::start(&home);
    let admin = up.token();
    let call = |method, path: &str, body: Value| {
        let reply = up.api(&admin, method, path).body(body.to_string()).send();
        assert!(reply.status < 300, "{path}: {}", reply.text());
        reply.body
    };
    let mut large = vec![0; (1 << 20) + 1];
    fastrand::Rng::with_seed(6).fill(&mut large);
    up.deploy(&site("one"), &admin);
    call("PATCH", "/v1/sites/shop/variables", json!({ "SECRET": SECRET }));
    assert!(up.api(&admin, "PUT", &format!("/v1/sites/shop/domains/{DOMAIN}")).send().status < 300);
    let owner =
        call("POST", "/v1/tokens", json!({ "name": "it's \"CI\"", "scope": { "site": "shop" } }));
    let owner =
        serde_json::from_slice::<Value>(&owner).unwrap()["secret"].as_str().unwrap().to_owned();
    up.deploy(&site("two").file("public/large.bin", &large), &owner);

    for (key, content) in [("small", &b"note"[..]), ("large", &large)] {
        let put = up.api(&owner, "PUT", &format!("/api/v1/blobs/shop/site:notes/{key}"));
        put.body(content).send().ok();
    }

    let (archive, key) = (shelf.join("first.tar"), shelf.join("master.key"));
    let mut backup = tindra();
    backup.arg("backup").arg(&archive).arg("--data-dir").arg(home.data_dir());
    let done = AtomicBool::new(false);
    let output = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                call(
                    "POST",
                    "/v1/tokens",
                    json!({ "name": "meanwhile", "scope": { "site": "shop" } }),
                );
            }
        });
        let output = backup.output();
        done.store(true, SeqCst);
        output.unwrap()
    });
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("control/master.key (fingerprint "), "{output:?}");
    assert!(fail(&mut backup).contains("it exists"));
    fs::copy(home.data_dir().join("control/master.key"), &key).unwrap();

    // It is a plain tar file, private, as of one moment, and with no secret in the clear.
    assert_eq!(fs::metadata(&archive).unwrap().permissions().mode() & 0o077, 0);
    let unpacked = tempfile::tempdir().unwrap();
    succeed(Command::new("tar").arg("-xf").arg(&archive).current_dir(&unpacked));
    succeed(Command::new("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(&unpacked));
    let [tokens, audit] = ["tokens", "audit"].map(|table| {
        let rows = fs::read_to_string(unpacked.path().join(format!("tables/{table}.jsonl")));
        rows.unwrap().matches("meanwhile").count()
    });
    assert_eq!(tokens, audit);
    let text = String::from_utf8_lossy(&fs::read(&archive).unwrap()).into_owned();
    for secret in [SECRET, &admin, fs::read_to_string(&key).unwrap().trim()] {
        assert!(!text.contains(secret));
    }
    Saved { archive, key, admin, owner, large }
}

fn a_backup_that_cannot_be_restored_changes_nothing(saved: &Saved, shelf: &Path) {
    let (whole, target) = (fs::read(&saved.archive).unwrap(), shelf.join("target"));
    let refused = |bytes: &[u8], key: Option<&Path>, why: &str| {
        let copy = shelf.join("copy.tar");
        fs::write(&copy, bytes).unwrap();
        let mut restore = restore_to(&copy, &target);
        let error = fail(restore.args(key.iter().flat_map(|key| [Path::new("--key-file"), key])));
        assert!(error.contains(why) && !target.exists(), "{error}");
    };
    let key = Some(&*saved.key);
    for length in [1024, whole.len() / 2, whole.len() - 1500, whole.len() - 1] {
        refused(&whole[..length], key, "cut short");
    }
    let mut flipped = whole.clone();
    let at = whole.windows(64).position(|bytes| bytes == &saved.large[..64]).unwrap();
    flipped[at] ^= 1;
    refused(&flipped, key, "does not match its checksums");
    let mut newer = whole.clone();
    newer[512..][..11].copy_from_slice(br#"{"format":2"#);
    refused(&newer, key, "upgrade Tindra");
    for other in [&b""[..], b"not an archive"] {
        refused(other, key, "not a file from `tindra backup`");
    }

    refused(&whole, None, "give --key-file");
    let wrong = shelf.join("wrong.key");
    fs::write(&wrong, "ab".repeat(32)).unwrap();
    refused(&whole, Some(&wrong), "is the wrong key");

    let as_saved_on_windows = shelf.join("windows.key");
    let text = fs::read_to_string(&saved.key).unwrap();
    fs::write(&as_saved_on_windows, format!("\u{feff}{} \r\n", text.trim())).unwrap();
    let mut check = tindra();
    check
        .arg("restore")
        .arg(&saved.archive)
        .args(["--check", "--key-file"])
        .arg(as_saved_on_windows);
    assert!(succeed(&mut check).contains("is whole"));
    let nothing =
        fail(tindra().arg("backup").arg(shelf.join("none.tar")).arg("--data-dir").arg(&target));
    assert!(nothing.contains("no control plane has used") && !target.exists(), "{nothing}");
}

/// Returns a backup, with its key, of a control plane that was itself restored.
fn pass_through_postgresql_and_s3(saved: &Saved, shelf: &Path) -> Option<PathBuf> {
    let (postgres, s3) = (Postgres::start()?, S3Server::start()?);
    s3.create_bucket("tindra");
    each_releases_postgresql_and_s3_are_served(&postgres, &s3);
    let home = Site::bare();
    let settings = |name: &str| {
        let (database, endpoint) = (postgres.create_database(name), s3.endpoint());
        let text = format!(
            "data_dir = '{name}'\ndatabase = '{database}'\nmetrics_listen = '127.0.0.1:0'\n\
             [s3]\nbucket = 'tindra'\nendpoint = '{endpoint}'\n\
             access_key_id = '{}'\nsecret_access_key = '{}'\n",
            S3Server::KEY_ID,
            S3Server::SECRET,
        );
        let file = home.root().join(format!("{name}.toml"));
        fs::write(&file, text).unwrap();
        file
    };
    let restore = |file: &Path| {
        let mut command = tindra();
        command.arg("restore").arg(&saved.archive).arg("--config").arg(file);
        command.args(["--keep-tokens", "--key-file"]).arg(&saved.key);
        command
    };
    let file = settings("shared");
    succeed(&mut restore(&file));
    assert!(fail(&mut restore(&file)).contains("has already used that database"));
    assert!(fail(&mut restore(&settings("other"))).contains("the object store holds sites"));

    let mut command = tindra();
    command.arg("control").arg(&file);
    let control = home.run(command);
    let line: Value = serde_json::from_str(&control.wait_for_log("\"api\"")).unwrap();
    let address =
        |field: &str| line[field].as_str().unwrap().split('/').nth(2).unwrap().parse().unwrap();
    let variables = Request::new(address("api"), "GET", "/v1/sites/shop/variables");
    let variables = variables.header("authorization", &format!("Bearer {}", saved.owner));
    assert!(variables.send().ok().contains("SECRET"));
    assert!(Scrape::of(address("metrics")).value("tindra_control_stored_bytes") > 1e6);

    let archive = shelf.join("second.tar");
    succeed(tindra().arg("backup").arg(&archive).arg("--include-key").arg("--config").arg(&file));

    assert_eq!(readiness(address("metrics")), "ready");
    drop(postgres);
    assert_eq!(
        readiness(address("metrics")),
        "not ready: the control plane cannot use its database"
    );
    // With no database, it would wait to hand over its leases.
    control.stop_with(nix::sys::signal::Signal::SIGKILL);
    Some(archive)
}

fn restore_to(archive: &Path, data_dir: &Path) -> Command {
    let mut command = tindra();
    command.arg("restore").arg(archive).arg("--data-dir").arg(data_dir);
    command
}

/// The error of a command that must exit with 1.
#[track_caller]
fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}
