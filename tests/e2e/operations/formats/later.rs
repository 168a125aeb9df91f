//! What a later release stored or sends is refused, and left as it is.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use rcgen::{CertificateParams, Issuer, KeyPair};
use serde_json::{Value, json};
use tindra_net::{Credentials, Endpoint, Pool, body};
use tindra_protocol::{
    MachineSpec,
    api::{EdgeInquiry, PurgeExchange},
    fleet::{self, Identity, JoinToken, Role},
    guest::Report,
};

use super::{
    BACKUP, LINK, LOGIN, MARKER, UPGRADE, client, edge, fixtures, saved_certificates, unpack, up,
};
use crate::{
    harness::{Site, deadline, tindra},
    operations::up::{Up, succeed},
};

const JSON: &str = r#"{ "format": 999, "files": "of another shape" }"#;

#[track_caller]
fn asks_for_an_upgrade(said: &str) {
    assert!(said.contains("format 999") && said.contains(UPGRADE), "{said}");
}

/// All that a command prints as it fails.
#[track_caller]
fn refusal(home: &Site, command: Command) -> String {
    let ended = home.run(command).wait();
    assert_eq!(ended.status.code(), Some(1), "{}", ended.log);
    ended.log
}

/// Each file's bytes, and nothing for each folder.
fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        all.insert(path.display().to_string(), fs::read(&path).unwrap_or_default());
        if path.is_dir() {
            all.extend(contents(&path));
        }
    }
    all
}

#[test]
fn a_later_file_is_refused_and_left_alone() {
    let home = unpack(&fixtures().join("stored-1.tar.gz"));
    let refused = |file: &str, newer: &str, open: &dyn Fn() -> String| {
        let path = home.root().join(file);
        let before = fs::read(&path).unwrap_or_default();
        fs::write(&path, newer).unwrap();
        asks_for_an_upgrade(&open());
        assert_eq!(fs::read_to_string(&path).unwrap(), newer);
        fs::write(&path, before).unwrap();
    };
    let run = |words: &str| {
        let mut command = client(&home);
        command.args(words.split(' '));
        refusal(&home, command)
    };
    refused(LOGIN, JSON, &|| run("logs"));
    refused(LINK, JSON, &|| run("logs"));
    refused(LINK, JSON, &|| run("init --site other"));
    for role in ["up", "control", "edge", "agent"] {
        let settings = "\u{feff}a_new_key = true\r\nformat = 999\r\n";
        refused("site/later.toml", settings, &|| run(&format!("{role} later.toml")));
    }
    refused("data/control/objects/format", "999\n", &|| refusal(&home, up(&home, "")));
    refused("data/control/objects/format", "999\n", &|| run("backup new.tar --data-dir ../data"));
    refused("data/keys/edge.json", JSON, &|| format!("{:#}", edge(&home).err().unwrap()));
    refused("data/state/certificates", "tindra vault 999\n", &|| {
        format!("{:#}", saved_certificates(&home).unwrap_err())
    });
}

#[test]
fn no_command_touches_a_later_data_folder() {
    let home = unpack(&fixtures().join("stored-1.tar.gz"));
    fs::write(home.root().join(MARKER), "999\n").unwrap();
    fs::write(home.root().join("control.toml"), "data_dir = 'data'").unwrap();
    let before = contents(&home.data_dir());
    for words in [
        "dev site --listen 127.0.0.1:0 --data-dir data",
        "up --listen 127.0.0.1:0 --api-listen 127.0.0.1:0 --data-dir data",
        "edge --listen 127.0.0.1:0 --data-dir data",
        "agent --data-dir data",
        "control control.toml",
        "backup new.tar --data-dir data",
        "backup new.tar --config control.toml",
        "restore backup.tar --data-dir data",
    ] {
        let mut command = tindra();
        command.args(words.split(' ')).current_dir(home.root());
        asks_for_an_upgrade(&refusal(&home, command));
        assert!(contents(&home.data_dir()) == before, "`tindra {words}` changed the folder");
    }
}

#[test]
fn a_later_token_spec_instance_or_predecessor_asks_for_an_upgrade() {
    let token = "tindra-join999.another.shape".parse::<JoinToken>().unwrap_err();
    asks_for_an_upgrade(&token.to_string());
    let spec = "v999;another=shape".parse::<MachineSpec>().unwrap_err();
    assert!(spec.to_string().contains("upgrade this node"), "{spec}");
    let report = Report::from_line(br#"{"kind":"listening","format":999,"more":[]}"#);
    asks_for_an_upgrade(&report.unwrap_err().to_string());

    let home = Site::bare();
    let mut successor = up(&home, "");
    successor.env("TINDRA_HANDOVER", "1").env("TINDRA_HANDOVER_FORMAT", "999");
    asks_for_an_upgrade(&refusal(&home, successor));
}

/// For a server that runs on a fixture.
pub(super) fn calls_are_refused(up: &Up) {
    let api = |method, path| up.api(&up.token(), method, path);
    asks_for_an_upgrade(&api("GET", "/v1/sites").header("x-tindra-format", "999").send().text());
    let deploy = format!(r#"{{ "manifest": {JSON} }}"#);
    let deploy = api("PUT", "/v1/sites/shop/deploys/0123456789ab").body(deploy).send();
    assert_eq!(deploy.status, 400);
    asks_for_an_upgrade(&deploy.text());

    let address = fs::read_to_string(up.site.data_dir().join("state/edge.address")).unwrap();
    let edge = address.parse::<Endpoint>().unwrap().with_connect_timeout(deadline());
    let pool = Pool::new(edge.secured(&replica_of(&up.site), Role::Edge));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let call = |path: &str, format: u64| {
        let request = http::Request::post(path).header("host", Role::Edge.dns_name());
        let request = request.header(fleet::FORMAT_HEADER, format).body(body::empty()).unwrap();
        let (head, said) = runtime.block_on(pool.send(request)).unwrap().into_parts();
        let said = runtime.block_on(body::collect(said, 4096)).unwrap();
        (head.status, String::from_utf8_lossy(&said).into_owned())
    };
    assert!(call(PurgeExchange::NUDGE_PATH, 1).0.is_success());
    for path in [fleet::LOAD_PATH, EdgeInquiry::PATH, PurgeExchange::NUDGE_PATH, "/admin/new"] {
        let (status, said) = call(path, 999);
        assert_eq!(status, 400, "{path}: {said}");
        asks_for_an_upgrade(&said);
    }
}

/// What another replica would call with, made from the CA and the master key in the fixture's backup.
fn replica_of(home: &Site) -> Credentials {
    let entry =
        |name| succeed(Command::new("tar").arg("-xOf").arg(home.root().join(BACKUP)).arg(name));
    let unhex = |text: &str| -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
        (0..text.len()).step_by(2).map(byte).collect()
    };
    let settings = entry("tables/settings.jsonl");
    let mut rows = settings.lines().map(|row| serde_json::from_str::<Value>(row).unwrap());
    let row = rows.find(|row| row["name"] == json!("authority")).unwrap();
    let sealed: String = serde_json::from_str(row["value"].as_str().unwrap()).unwrap();
    let mut sealed = unhex(sealed.split_once(':').unwrap().1);
    let (nonce, sealed) = sealed.split_first_chunk_mut::<NONCE_LEN>().unwrap();
    let master = RandomizedNonceKey::new(&AES_256_GCM_SIV, &unhex(entry("master.key").trim()));
    let plain = master.unwrap().open_in_place(Nonce::from(&*nonce), Aad::from("authority"), sealed);
    let authority: Value = serde_json::from_slice(plain.unwrap()).unwrap();

    let [ca, ca_key] = ["certificate", "key"].map(|name| authority[name].as_str().unwrap());
    let issuer = Issuer::from_ca_cert_pem(ca, KeyPair::from_pem(ca_key).unwrap()).unwrap();
    let names = Identity { role: Role::Control, name: "later".into() }.dns_names();
    let key = KeyPair::generate().unwrap();
    let certificate = CertificateParams::new(names).unwrap().signed_by(&key, &issuer).unwrap();
    Credentials::from_pem(ca, &certificate.pem(), &key.serialize_pem(), &Default::default())
        .unwrap()
}
