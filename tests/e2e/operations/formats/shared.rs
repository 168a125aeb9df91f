//! The stores that replicas share. Each `postgres-N.sql` is the database that goes with the objects and the
//! master key in `stored-N.tar.gz`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{ANSWER, LOGGED, fixtures_of, holds_what_was_set, unpack};
use crate::harness::{Cluster, Plan, Postgres, S3Server, Site};

/// The test of backups runs this, as the servers are slow to start. `s3` has the bucket `tindra`.
pub(crate) fn each_releases_postgresql_and_s3_are_served(postgres: &Postgres, s3: &S3Server) {
    for (index, fixture) in fixtures_of("stored").iter().enumerate() {
        let (home, name) = (unpack(fixture), format!("fixture_{index}"));
        let database = postgres.create_database(&name);
        postgres.load(&name, &dump_of(fixture));
        let objects = home.data_dir().join("control/objects");
        upload(s3, &objects, &format!("tindra/{name}"));
        fs::remove_dir_all(objects).unwrap();

        let bucket = format!(
            "[s3]\nbucket = 'tindra'\nprefix = '{name}'\nendpoint = {:?}\n\
             access_key_id = {:?}\nsecret_access_key = {:?}",
            s3.endpoint(),
            S3Server::KEY_ID,
            S3Server::SECRET,
        );
        let cluster = start(&home, &(settings(&home, &database) + &bucket));
        assert!(cluster.run(&["logs", "--site", "shop"]).contains(LOGGED));
        assert_eq!(cluster.get("shop", "/hello").ok(), ANSWER);
        holds_what_was_set(&home, cluster.api_address());
    }
}

pub(super) fn dump_of(archive: &Path) -> PathBuf {
    let name = archive.file_name().unwrap().to_str().unwrap();
    archive.with_file_name(name.replace("stored", "postgres").replace("tar.gz", "sql"))
}

/// For `tindra control`, with a fixture's key and admin token.
pub(super) fn settings(home: &Site, database: &str) -> String {
    let (folder, key) = (home.root().join("replica"), home.data_dir().join("control/master.key"));
    format!(
        "data_dir = {folder:?}\nkey_file = {key:?}\ndatabase = {database:?}\n\
         [logs]\nage = '99years'\n"
    )
}

/// Its nodes take the places of the fixture's, so that nothing calls the addresses that those had.
pub(super) fn start(home: &Site, settings: &str) -> Cluster {
    let folder = home.root().join("replica");
    fs::create_dir_all(&folder).unwrap();
    fs::copy(home.data_dir().join("admin.token"), folder.join("admin.token")).unwrap();
    let plan = Plan { edges: 0, agents: 0, control: settings.into(), ..Plan::default() };
    let mut cluster = plan.start();
    cluster.add_agent("local", "", &[]);
    cluster.settle();
    cluster.add_edge("local", "");
    cluster.settle();
    cluster
}

fn upload(s3: &S3Server, path: &Path, key: &str) {
    if path.is_file() {
        return s3.put(key, &fs::read(path).unwrap());
    }
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
        upload(s3, &entry.path(), &format!("{key}/{}", entry.file_name().display()));
    }
}
