//! Archives that this release would not write itself.

use std::{fs, path::Path};

use tindra_protocol::Digest;

use super::{archive::Writer, *};
use crate::{
    Config,
    secrets::MasterKey,
    store::{Store, args, json, migrate::MAIN},
};

const SCHEMA_1: [&str; 11] = [
    "cluster", "settings", "tokens", "audit", "sites", "domains", "deploys", "blobs", "trash",
    "nodes", "shifts",
];

/// As of the first migration, with one object and these rows of `domains`.
fn first_schema(path: &Path, object: &str, domains: &str) -> Backup {
    let key = MasterKey::parse(&"ab".repeat(32)).unwrap();
    let summary = BackupSummary {
        format: FORMAT,
        schema: 1,
        data_schema: 0,
        release: "0.0.1".into(),
        created_at: 0,
        key_fingerprint: key.fingerprint().into(),
        includes_key: true,
        sites: 0,
        deploys: 0,
    };
    let mut writer = Writer::create(path.parent().unwrap(), 0).unwrap();
    let mut add =
        |name: &str, text: &str| writer.add(name, text.len() as u64, text.as_bytes()).unwrap();
    add(SUMMARY, &json(&summary));
    add(KEY, &key.text());
    for table in SCHEMA_1 {
        let rows = match table {
            "cluster" => r#"{"version":7}"#,
            "domains" => domains,
            _ => "",
        };
        add(&table_entry(table), rows);
    }
    add(&format!("{OBJECTS}{object}"), "page");
    writer.finish(path).unwrap();
    Backup::open(path).unwrap()
}

#[tokio::test]
async fn a_failed_restore_leaves_room_for_the_next_and_an_older_backup_is_migrated() {
    let dir = tempfile::tempdir().unwrap();
    let config = Config::new(dir.path().join("data"));
    let (objects, page) =
        (config.data_dir.join("objects"), format!("sites/a/blobs/{}", Digest::of("page")));
    let good = r#"{"host":"a.example","site":"a"}"#;
    for (name, object, domains, why) in [
        ("row", &*page, &*format!("{good}\n{{\"host) --\":1}}"), "bad row at line 2"),
        ("object", "images/other", good, "no site's object"),
    ] {
        let backup = first_schema(&dir.path().join(name), object, domains);
        let error = backup.restore(&config, None, false).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert!(!config.key_file().exists() && !objects.join(object).exists());
    }

    // What a restore that was killed leaves behind.
    let stale = objects.join("sites/stale");
    fs::create_dir_all(objects.join("sites")).unwrap();
    for file in [&stale, &objects.join("restoring")] {
        fs::write(file, "").unwrap();
    }
    first_schema(&dir.path().join("good"), &page, good)
        .restore(&config, None, false)
        .await
        .unwrap();
    assert!(objects.join(page).exists() && !stale.exists() && !objects.join("restoring").exists());

    let mut database = database::Database::open(&config, crate::store::SQLITE_FILE).await.unwrap();
    assert_eq!(database.schema(&MAIN).await.unwrap(), MAIN.scripts.len());
    let mut db = Store::open(&config).await.unwrap().db().await.unwrap();
    assert_eq!(db.number("SELECT COUNT(*) FROM domains", args![]).await.unwrap(), 1);
}
